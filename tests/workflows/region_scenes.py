"""Small scans with box-shaped regions, whose statistics are known exactly."""

import csv

import numpy as np

from petlift import Acquisition, Grid, Modality, Unit, Volume
from petlift.io.label_names import write_label_names

GRID = Grid.create_centered((24, 22, 20), (4, 4, 4))
ACQUISITION = Acquisition(weight_kg=70, injected_bq=140e6, decay_correction="ADMIN")
DESIKAN_PARCELS = (
    "bankssts caudalanteriorcingulate caudalmiddlefrontal corpuscallosum cuneus entorhinal fusiform inferiorparietal "
    "inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal lingual medialorbitofrontal "
    "middletemporal parahippocampal paracentral parsopercularis parsorbitalis parstriangularis pericalcarine "
    "postcentral posteriorcingulate precentral precuneus rostralanteriorcingulate rostralmiddlefrontal superiorfrontal "
    "superiorparietal superiortemporal supramarginal frontalpole temporalpole transversetemporal insula"
)
_PAIRED_STRUCTURES = {
    "Cerebral-White-Matter": (2, 41), "Cerebral-Cortex": (3, 42), "Lateral-Ventricle": (4, 43),
    "Cerebellum-Exterior": (6, 45), "Cerebellum-White-Matter": (7, 46), "Cerebellum-Cortex": (8, 47),
    "Thalamus": (9, 48), "Thalamus-Proper": (10, 49), "Caudate": (11, 50), "Putamen": (12, 51), "Pallidum": (13, 52),
    "Hippocampus": (17, 53), "Amygdala": (18, 54), "Accumbens-area": (26, 58), "VentralDC": (28, 60),
}  # fmt: skip
FREESURFER_NAMES = {
    **{
        value: f"{side}-{structure}"
        for structure, values in _PAIRED_STRUCTURES.items()
        for side, value in zip(("Left", "Right"), values, strict=True)
    },
    **{
        offset + index: f"ctx-{side}-{parcel}"
        for side, offset in (("lh", 1000), ("rh", 2000))
        for index, parcel in enumerate(DESIKAN_PARCELS.split(), 1)
    },
    16: "Brain-Stem",
    24: "CSF",
    174: "Pons",
    251: "CC_Posterior",
}
APARC_VALUES = sorted(FREESURFER_NAMES.keys() - {3, 42, 6, 45, 9, 48, 174, 1004, 2004})
"""The values that occur in an `aparc+aseg` image. The table names others too."""


def create_box_labels():
    """Return the hippocampi (17, 53) and the cerebellar cortices (8, 47). Each right box is half as large."""
    array = np.zeros(GRID.shape, np.int32)
    array[4:10, 12:16, 8:12], array[15:18, 12:16, 8:12] = 17, 53
    array[4:10, 4:8, 8:12], array[15:18, 4:8, 8:12] = 8, 47
    return Volume(array, GRID.affine, Unit.LABEL)


def create_box_scan(activities=None, acquisition=ACQUISITION, frame_gains=(1,)):
    """Return a scan with `activities`, in Bq/mL by label, that are scaled by `frame_gains`."""
    array, labels = np.full(GRID.shape, 500, np.float32), create_box_labels().array
    for value, activity in ({17: 3000, 53: 6000, 8: 2000, 47: 2000} | (activities or {})).items():
        array[labels == value] = activity
    return Volume(array[..., None] * np.float32(frame_gains), GRID.affine, Unit.BQ_PER_ML, Modality.PET, acquisition)


def write_freesurfer_names(path):
    write_label_names(FREESURFER_NAMES, path)
    return path


def read_rows(path, delimiter=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
