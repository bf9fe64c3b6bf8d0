"""Conversion between FreeSurfer's label numbers and the labels of a simulated head."""

import numpy as np

from petlift.core.arrays import Array
from petlift.runtime.errors import DataError
from petlift.simulation.labels import PARENT_LABELS, Label, find_labels
from petlift.simulation.structures import CORTEX_REGION_NAMES, STRUCTURES

_BASIC_REGION_NUMBERS = {"hippocampus": (17, 53), "thalamus": (10, 49), "cerebellum": (8, 47)}
_CSF_NUMBER = 24
_REQUIRED_NUMBERS = (2, 3, 4, 8, 10, 11, 12, 16, 17, 18, 41, 42, 43, 47, 49, 50, 51, 53, 54)
# The numbers that merge into another label. A pair is the left and the right number.
_MERGED_BILATERAL_NUMBERS = {
    "cerebral_white_matter": ((25, 57), (78, 79)),  # lesions and hypointensities
    "choroid_plexus": ((136, 163), (137, 164)),  # as in SynthSeg's training maps
    "grey": ((1000, 2000), (1004, 2004), (29, 61), (81, 82)),  # no parcel, undetermined and hypointensities
    "thalamus": ((9, 48),),
}
_MERGED_NUMBERS = {
    "white": (77, 80, 251, 252, 253, 254, 255),  # hypointensities and the corpus callosum
    "csf": (1, 6, 40, 45, 72),
    "vessels": (30, 62, 502, 514),
    "optic_nerve": (85, 530),
    "eye": (506,),
    "muscle": (507,),
    "extraocular_muscle": (508,),
    "mucosa": (509,),
    "skin": (511,),
    "spinal_cord": (512,),
    "skull": (515,),
    "marrow": (516,),
}


def _build_number_lookup_table() -> Array:
    numbers = np.zeros(len(PARENT_LABELS), np.int32)
    numbers[Label.CSF] = _CSF_NUMBER
    for name, sided_numbers in (_BASIC_REGION_NUMBERS | dict.fromkeys(CORTEX_REGION_NAMES, (3, 42))).items():
        numbers[list(find_labels(name)[:2])] = sided_numbers
    for structure in STRUCTURES:
        numbers[structure.label] = structure.freesurfer_number
    return numbers


FREESURFER_NUMBERS = _build_number_lookup_table()
"""FreeSurfer's number for each label of a head from a FreeSurfer label map. It is 0 outside the brain and its CSF."""


def _index_labels_by_number() -> dict[int, int]:
    # The structures follow the basic labels, so 3 and 42 become the cortex without a region.
    labels_by_number = {int(number): label for label, number in enumerate(FREESURFER_NUMBERS) if number}
    for name, number_pairs in _MERGED_BILATERAL_NUMBERS.items():
        for numbers in number_pairs:
            labels_by_number.update(zip(numbers, find_labels(name)[-2:], strict=True))
    for name, merged_numbers in _MERGED_NUMBERS.items():
        labels_by_number |= dict.fromkeys(merged_numbers, find_labels(name)[0])
    return labels_by_number | {0: Label.AIR}


_LABELS_BY_NUMBER = _index_labels_by_number()


def convert_freesurfer_numbers(numbers: Array) -> Array:
    """Return the `uint8` labels for an integer array, or raise `DataError` unless it is a FreeSurfer segmentation."""
    present_numbers = set(np.unique(numbers).tolist())
    # The parcels of an aparc+aseg replace the cortex of its aseg.
    cortex_numbers = {{1: 3, 2: 42}.get(number // 1000) for number in present_numbers}
    for problem, problem_numbers in (
        ("has the unknown labels", present_numbers - _LABELS_BY_NUMBER.keys()),
        ("lacks the labels", set(_REQUIRED_NUMBERS) - present_numbers - cortex_numbers),
    ):
        if problem_numbers:
            raise DataError(
                f"`anatomy` is neither in BrainWeb's numbering (0 to {Label.MARROW}) nor in FreeSurfer's: it {problem} "
                f"{sorted(problem_numbers)[:8]}. Pass a BrainWeb model, an aseg or an aparc+aseg."
            )
    lookup_table = np.zeros(max(_LABELS_BY_NUMBER) + 1, np.uint8)
    lookup_table[list(_LABELS_BY_NUMBER)] = list(_LABELS_BY_NUMBER.values())
    return lookup_table[numbers]
