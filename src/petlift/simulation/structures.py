"""The structures that subdivide the basic labels in a head from a FreeSurfer label map.

The label values and names are stored in simulated cohorts, so they must not change.
"""

from collections.abc import Iterator
from dataclasses import dataclass

SIDES = ("left", "right")
PARCEL_NAMES = dict(
    enumerate(
        """
        bankssts caudalanteriorcingulate caudalmiddlefrontal corpuscallosum cuneus entorhinal fusiform inferiorparietal
        inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal lingual medialorbitofrontal
        middletemporal parahippocampal paracentral parsopercularis parsorbitalis parstriangularis pericalcarine
        postcentral posteriorcingulate precentral precuneus rostralanteriorcingulate rostralmiddlefrontal
        superiorfrontal superiorparietal superiortemporal supramarginal frontalpole temporalpole transversetemporal
        insula
        """.split(),  # noqa: SIM905
        1,
    )
)
"""The Desikan-Killiany parcels, by FreeSurfer's index."""
del PARCEL_NAMES[4]  # FreeSurfer reserves this index, but labels no cortex with it.
PARCEL_LABEL_OFFSETS = (100, 200)
"""The label of a left or right parcel is this offset plus its index. FreeSurfer's offsets are 10 times these."""

_PARCEL_INDICES_BY_REGION = {
    "frontal": (3, 12, 14, 18, 19, 20, 27, 28, 32),
    "occipital": (5, 11, 13, 21),
    "temporoparietal": (1, 8, 31),
    "precuneus": (25,),
}
CORTEX_REGION_NAMES = tuple(_PARCEL_INDICES_BY_REGION)
# The left label (the right one is 1 higher), the parent, and the left and right FreeSurfer numbers.
_BILATERAL_STRUCTURES = {
    "caudate": (36, "striatum", (11, 50)),
    "putamen": (38, "striatum", (12, 51)),
    "accumbens": (40, "striatum", (26, 58)),
    "pallidum": (42, "grey", (13, 52)),
    "amygdala": (44, "grey", (18, 54)),
    "grey": (46, "grey", (3, 42)),
    "cerebral_white_matter": (48, "white", (2, 41)),
    "cerebellar_white_matter": (50, "white", (7, 46)),
    "ventral_diencephalon": (52, "white", (28, 60)),
    "lateral_ventricle": (54, "csf", (4, 43)),
    "inferior_lateral_ventricle": (56, "csf", (5, 44)),
    "choroid_plexus": (58, "csf", (31, 63)),
}
_UNSIDED_STRUCTURES = {
    "third_ventricle": (60, "csf", 14),
    "fourth_ventricle": (61, "csf", 15),
    "brain_stem": (62, "white", 16),
    "optic_nerve": (63, "spinal_cord", 0),
    "extraocular_muscle": (64, "muscle", 0),
}


@dataclass(frozen=True)
class Structure:
    """A subdivision of a basic label, from which it inherits every property that it does not override."""

    label: int
    side: str
    """One of `SIDES`, or empty."""
    structure_name: str
    parent_name: str
    """The `structure_name` of the basic label."""
    freesurfer_number: int
    """0 outside the brain."""

    @property
    def name(self) -> str:
        """The name in `labels.csv`. It includes a parent region's name, so that "striatum" selects the putamen."""
        is_parent_named = self.parent_name in ("striatum", *CORTEX_REGION_NAMES)
        parts = (self.side, self.parent_name if is_parent_named else "", self.structure_name)
        return "_".join(filter(None, dict.fromkeys(parts)))


def _iterate_structures() -> Iterator[Structure]:
    for name, (left_label, parent_name, numbers) in _BILATERAL_STRUCTURES.items():
        for side_index, side in enumerate(SIDES):
            yield Structure(left_label + side_index, side, name, parent_name, numbers[side_index])
    for name, (label, parent_name, number) in _UNSIDED_STRUCTURES.items():
        yield Structure(label, "", name, parent_name, number)
    region_names = {index: name for name, indices in _PARCEL_INDICES_BY_REGION.items() for index in indices}
    for side, offset in zip(SIDES, PARCEL_LABEL_OFFSETS, strict=True):
        for index, name in PARCEL_NAMES.items():
            yield Structure(offset + index, side, name, region_names.get(index, "grey"), 10 * offset + index)


STRUCTURES = tuple(_iterate_structures())
