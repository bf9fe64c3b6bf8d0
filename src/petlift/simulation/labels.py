"""The tissues and regions of a simulated head, with their tracer uptake and CT numbers."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Float32Array, Mask
from petlift.core.volume import Volume
from petlift.simulation.structures import STRUCTURES
from petlift.transforms.separable import create_gaussian_operator


class Label(IntEnum):
    """The basic labels of a simulated head, which `STRUCTURES` subdivide. `labels.csv` has their lower-case names.

    0 to 11 are BrainWeb's tissues, 12 to 17 are tissues of the face and neck, and 20 to 35 are grey matter regions.
    """

    AIR = 0
    CSF = 1
    GREY = 2
    WHITE = 3
    FAT = 4
    MUSCLE = 5
    SKIN = 6
    SKULL = 7
    VESSELS = 8
    AROUND_FAT = 9
    DURA = 10
    MARROW = 11
    EYE = 12
    MUCOSA = 13
    TEETH = 14
    CARTILAGE = 15
    THIN_BONE = 16
    SPINAL_CORD = 17
    LEFT_HIPPOCAMPUS = 20
    RIGHT_HIPPOCAMPUS = 21
    LEFT_TEMPOROPARIETAL = 22
    RIGHT_TEMPOROPARIETAL = 23
    LEFT_FRONTAL = 24
    RIGHT_FRONTAL = 25
    LEFT_OCCIPITAL = 26
    RIGHT_OCCIPITAL = 27
    LEFT_PRECUNEUS = 28
    RIGHT_PRECUNEUS = 29
    LEFT_STRIATUM = 30
    RIGHT_STRIATUM = 31
    LEFT_THALAMUS = 32
    RIGHT_THALAMUS = 33
    LEFT_CEREBELLUM = 34
    RIGHT_CEREBELLUM = 35

    @property
    def structure_name(self) -> str:
        """The lower-case name without its `LEFT_` or `RIGHT_` prefix."""
        return self.name.removeprefix("LEFT_").removeprefix("RIGHT_").lower()


class Tracer(StrEnum):
    """The uptake pattern of a class of tracers."""

    FDG = "fdg"
    AMYLOID = "amyloid"
    STRIATAL = "striatal"
    AMYLOID_POSITIVE = "amyloid-positive"
    TAU = "tau"
    DOPAMINERGIC = "dopaminergic"
    AMINO_ACID = "amino-acid"


LABEL_NAMES = {label.value: label.name.lower() for label in Label}
REGION_LABELS = tuple(label for label in Label if label >= Label.LEFT_HIPPOCAMPUS)
GRAY_MATTER_LABELS = (Label.GREY, *REGION_LABELS)
BRAIN_LABELS = (Label.WHITE, *GRAY_MATTER_LABELS)
NON_BRAIN_LABELS = tuple(label for label in Label if Label.FAT <= label <= Label.SPINAL_CORD)


def _build_parent_lookup_table() -> Array:
    parent_labels = np.zeros(256, np.uint8)
    parent_labels[list(Label)] = list(Label)
    for structure in STRUCTURES:
        sided_name = f"{structure.side}_{structure.parent_name}".upper()
        parent_labels[structure.label] = Label.__members__.get(sided_name) or Label[structure.parent_name.upper()]
    return parent_labels


PARENT_LABELS = _build_parent_lookup_table()
"""The basic label of each label value. A basic label is its own parent."""


def find_labels(*structure_names: str) -> tuple[int, ...]:
    """Return the values of the basic labels and structures with any of `structure_names`, left before right."""
    names = {label.value: label.structure_name for label in Label}
    names |= {structure.label: structure.structure_name for structure in STRUCTURES}
    return tuple(label for label, name in names.items() if name in structure_names)


VENTRICLE_LABELS = find_labels("lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle")
UNPARCELLATED_CORTEX_LABELS = find_labels("grey")[1:]
"""The left and right cerebral cortex that has neither a parcel nor a region."""


def has_structure_labels(labels: Array) -> bool:
    """Return whether `labels` contain any of `STRUCTURES`, as a head from a FreeSurfer label map does."""
    return bool(labels.max() > max(Label))


def get_label_names(labels: Array) -> dict[int, str]:
    """Return the names table of a simulated label image."""
    structures = STRUCTURES if has_structure_labels(labels) else ()
    return LABEL_NAMES | {structure.label: structure.name for structure in structures}


def compute_label_mask(labels: Array, selected_labels: tuple[int, ...]) -> Mask:
    """Return the voxels that have one of `selected_labels`, or a structure that subdivides one of them."""
    return (np.isin(np.arange(len(PARENT_LABELS)), selected_labels) | np.isin(PARENT_LABELS, selected_labels))[labels]


def compute_cortex_mask(labels: Array) -> Mask:
    """Return the cerebral cortex: the grey matter without the deep nuclei, the hippocampi and the cerebellum."""
    excluded_labels = find_labels("hippocampus", "amygdala", "striatum", "pallidum", "thalamus", "cerebellum")
    values = np.arange(len(PARENT_LABELS))
    return (compute_label_mask(values, GRAY_MATTER_LABELS) & ~compute_label_mask(values, excluded_labels))[labels]


def compute_brain_mask(labels: Volume) -> Volume:
    """Return the skull-stripping mask, which includes the ventricles and sulci. `labels` must be RAS-aligned."""
    brain_mask = compute_label_mask(labels.array, (*BRAIN_LABELS, *VENTRICLE_LABELS))
    brain_fraction = create_gaussian_operator(labels.grid, 8)(brain_mask)
    return labels.with_array(ndimage.binary_fill_holes(brain_fraction > 0.25).astype(np.uint8))


def build_label_lookup_table(values: Mapping[str, float]) -> Float32Array:
    """Return an array of `values` indexed by label. The keys of `values` are `structure_name` strings.

    A missing structure defaults to its parent, a missing grey matter region to `values["grey"]`, and the rest to 0.
    """
    lookup_table = np.zeros(len(PARENT_LABELS), np.float32)
    for label in Label:
        lookup_table[label] = values.get(label.structure_name, values["grey"] if label in REGION_LABELS else 0)
    for structure in STRUCTURES:
        parent_value = lookup_table[PARENT_LABELS[structure.label]]
        lookup_table[structure.label] = values.get(structure.structure_name, parent_value)
    return lookup_table


# The CT number in HU, and the FDG uptake relative to grey matter. The values are plausible, but are not measured.
_TISSUE_PROPERTIES = {
    "air": (-1000, 0.00),
    "csf": (10, 0.02),
    "grey": (40, 1.00),
    "white": (28, 0.25),
    "fat": (-90, 0.04),
    "muscle": (45, 0.12),
    "skin": (30, 0.14),
    "skull": (1500, 0.04),
    "vessels": (45, 0.22),
    "around_fat": (-30, 0.08),
    "dura": (60, 0.10),
    "marrow": (700, 0.08),
    "eye": (15, 0.03),
    "mucosa": (30, 0.18),
    "teeth": (1900, 0.01),
    "cartilage": (90, 0.06),
    "thin_bone": (550, 0.06),
    "spinal_cord": (35, 0.25),
}
_RELATIVE_FDG_UPTAKE = {tissue: relative_uptake for tissue, (_, relative_uptake) in _TISSUE_PROPERTIES.items()}
_FDG_UPTAKE = (
    {"hippocampus": 0.75, "cerebellum": 0.85, "striatum": 1.1, "precuneus": 1.1, "occipital": 1.05}
    | {"caudate": 1.0, "putamen": 1.15, "accumbens": 0.95, "pallidum": 0.55, "amygdala": 0.62}
    | {"brain_stem": 0.52, "ventral_diencephalon": 0.52, "cerebellar_white_matter": 0.35, "choroid_plexus": 0.2}
    | {"entorhinal": 0.68, "temporalpole": 0.72, "parahippocampal": 0.78, "inferiortemporal": 0.9, "insula": 0.88}
    | {"isthmuscingulate": 1.1, "posteriorcingulate": 1.08, "transversetemporal": 1.15, "extraocular_muscle": 0.45}
)
_AMYLOID_UPTAKE = {"grey": 0.22, "white": 0.4, "cerebellum": 0.16, "pallidum": 0.34, "choroid_plexus": 0.1}
_STRIATAL_UPTAKE = {"grey": 0.2, "white": 0.17, "cerebellum": 0.16, "thalamus": 0.3, "striatum": 1.1, "pallidum": 0.35}
_RELATIVE_UPTAKE_OVERRIDES = {
    Tracer.FDG: _FDG_UPTAKE,
    Tracer.AMYLOID: _AMYLOID_UPTAKE,
    Tracer.AMYLOID_POSITIVE: _AMYLOID_UPTAKE,
    Tracer.STRIATAL: _STRIATAL_UPTAKE,
    Tracer.DOPAMINERGIC: _STRIATAL_UPTAKE,
    Tracer.TAU: {"grey": 0.11, "white": 0.12, "cerebellum": 0.1, "thalamus": 0.13, "spinal_cord": 0.09, "marrow": 0.05}
    | {"csf": 0.01, "vessels": 0.07, "muscle": 0.06, "skin": 0.05, "mucosa": 0.09, "around_fat": 0.05, "eye": 0.08},
    Tracer.AMINO_ACID: {"grey": 0.1, "white": 0.065, "cerebellum": 0.11, "thalamus": 0.115, "striatum": 0.11}
    | {"csf": 0.01, "vessels": 0.17, "muscle": 0.07, "skin": 0.1, "spinal_cord": 0.07, "choroid_plexus": 0.12},
}

HU_BY_LABEL = build_label_lookup_table({tissue: hu for tissue, (hu, _) in _TISSUE_PROPERTIES.items()})
BQ_PER_ML_PER_SUV = 2000
"""The activity concentration of SUV 1 in an 80 kg subject, 36 minutes after an injection of 203 MBq of F-18."""
_GRAY_MATTER_FDG_BQ_PER_ML = 11 * BQ_PER_ML_PER_SUV
UPTAKE_BQ_PER_ML = {
    tracer: _GRAY_MATTER_FDG_BQ_PER_ML * build_label_lookup_table(_RELATIVE_FDG_UPTAKE | overrides)
    for tracer, overrides in _RELATIVE_UPTAKE_OVERRIDES.items()
}
"""For each tracer, the typical activity concentration indexed by label."""
