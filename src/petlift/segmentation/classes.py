"""The output classes of the segmentation networks, and their numbers and names in FreeSurfer's look-up table.

The order of each sequence is that of the stored weights.
"""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from petlift.core.arrays import Array
from petlift.simulation.structures import PARCEL_NAMES


class Contrast(StrEnum):
    """The kinds of head image that the networks distinguish."""

    PET = "PET"
    T1 = "T1-weighted MR"
    T2 = "T2-weighted MR"
    FLAIR = "FLAIR MR"
    ATTENUATION = "CT or an attenuation map"


CONTRASTS = tuple(Contrast)
MR_CONTRASTS = (Contrast.T1, Contrast.T2, Contrast.FLAIR)


class TissueClass(NamedTuple):
    name: str
    left_number: int
    right_number: int


TISSUE_CLASSES = (
    TissueClass("Unknown", 0, 0),
    TissueClass("Cerebral-Cortex", 3, 42),
    TissueClass("Cerebral-White-Matter", 2, 41),
    TissueClass("Lateral-Ventricle", 4, 43),
    TissueClass("Inf-Lat-Vent", 5, 44),
    TissueClass("Cerebellum-White-Matter", 7, 46),
    TissueClass("Cerebellum-Cortex", 8, 47),
    TissueClass("Thalamus", 10, 49),
    TissueClass("Caudate", 11, 50),
    TissueClass("Putamen", 12, 51),
    TissueClass("Pallidum", 13, 52),
    TissueClass("Hippocampus", 17, 53),
    TissueClass("Amygdala", 18, 54),
    TissueClass("Accumbens-area", 26, 58),
    TissueClass("VentralDC", 28, 60),
    TissueClass("3rd-Ventricle", 14, 14),
    TissueClass("4th-Ventricle", 15, 15),
    TissueClass("Brain-Stem", 16, 16),
)
CORTEX_INDEX = 1
TISSUE_NUMBERS = np.array([(tissue.left_number, tissue.right_number) for tissue in TISSUE_CLASSES], np.int16)
"""FreeSurfer's numbers, indexed by tissue class and side (0 is left)."""
PARCEL_NUMBERS = np.add.outer(list(PARCEL_NAMES), (1000, 2000)).astype(np.int16)
"""FreeSurfer's numbers, indexed by parcel class and side."""


def find_tissue_index(name: str) -> int:
    return [tissue.name for tissue in TISSUE_CLASSES].index(name)


def _build_label_names() -> dict[int, str]:
    names: dict[int, str] = {}
    for name, left_number, right_number in TISSUE_CLASSES[CORTEX_INDEX + 1 :]:
        is_paired = left_number != right_number
        names |= {left_number: "Left-" * is_paired + name, right_number: "Right-" * is_paired + name}
    for name, (left_number, right_number) in zip(PARCEL_NAMES.values(), PARCEL_NUMBERS.tolist(), strict=True):
        names |= {left_number: f"ctx-lh-{name}", right_number: f"ctx-rh-{name}"}
    return dict(sorted(names.items()))


SEGMENTATION_LABEL_NAMES = _build_label_names()
"""The name of each label of a segmentation."""

_CHOROID_PLEXUS_NUMBERS = (31, 63)


def convert_numbers_to_classes(numbers: Array) -> Array:
    """Return the tissue class, the side and the parcel class of FreeSurfer `numbers`, along a new first axis.

    A side or a parcel that does not apply is -1. The choroid plexus counts as lateral ventricle.
    """
    lookup_table = np.full((3, PARCEL_NUMBERS.max() + 1), -1, np.int8)
    lookup_table[0] = 0
    numbers_by_tissue = [*enumerate(TISSUE_NUMBERS), (find_tissue_index("Lateral-Ventricle"), _CHOROID_PLEXUS_NUMBERS)]
    for tissue_index, (left_number, right_number) in numbers_by_tissue + [(CORTEX_INDEX, n) for n in PARCEL_NUMBERS]:
        lookup_table[0, [left_number, right_number]] = tissue_index
        if left_number != right_number:
            lookup_table[1, [left_number, right_number]] = 0, 1
    lookup_table[2, PARCEL_NUMBERS] = np.arange(len(PARCEL_NUMBERS))[:, None]
    return lookup_table[:, numbers]
