"""Synthetic FreeSurfer label maps and atlases, derived from the built-in head."""

from functools import cache

import numpy as np

from petlift import Unit, Volume
from petlift.simulation.heads import STANDARD_GRID, load_builtin_head
from petlift.simulation.labels import GRAY_MATTER_LABELS, Label
from petlift.simulation.structures import PARCEL_NAMES
from petlift.transforms.resampling import resample_volume
from tests.scenes import create_sphere_mask

ASEG_GRID = STANDARD_GRID.bin_voxels(2)
MARKER_CENTER_MM = (-30, 25, 20)
"""The centre of a lesion in the left white matter, which makes the map asymmetric."""


@cache
def create_aseg():
    """Return a brain-only aseg with 2 mm voxels, in standard space."""
    labels = resample_volume(Volume(load_builtin_head().labels, STANDARD_GRID.affine, Unit.LABEL), ASEG_GRID).array
    is_left = np.broadcast_to(ASEG_GRID.mesh_mm()[0] < 0, labels.shape)
    numbers = np.zeros(labels.shape, np.int32)
    for selected_labels, sided_numbers in (
        (GRAY_MATTER_LABELS, (3, 42)),
        ((Label.WHITE,), (2, 41)),
        ((Label.LEFT_HIPPOCAMPUS, Label.RIGHT_HIPPOCAMPUS), (17, 53)),
        ((Label.LEFT_THALAMUS, Label.RIGHT_THALAMUS), (10, 49)),
        ((Label.LEFT_CEREBELLUM, Label.RIGHT_CEREBELLUM), (8, 47)),
    ):
        mask = np.isin(labels, selected_labels)
        numbers[mask] = np.where(is_left[mask], *sided_numbers)
    for (x, y, z), radius_mm, sided_numbers in (
        ((13, 9, 9), 7, (11, 50)),
        ((26, 1, -2), 9, (12, 51)),
        ((23, -4, -20), 6, (18, 54)),
        ((12, -12, 24), 7, (4, 43)),
        ((0, -30, -35), 12, (16, 16)),
        ((0, 20, 12), 5, (253, 253)),
    ):
        for side_sign, number in zip((-1, 1), sided_numbers, strict=True):
            numbers[create_sphere_mask(ASEG_GRID, radius_mm, (side_sign * x, y, z))] = number
    numbers[create_sphere_mask(ASEG_GRID, 5, MARKER_CENTER_MM)] = 30
    return Volume(numbers, ASEG_GRID.affine, Unit.LABEL)


def compute_parcel_indices(y_mm):
    """Return FreeSurfer's parcel indices for an atlas of coronal slabs of equal thickness."""
    return np.array(list(PARCEL_NAMES))[np.clip((y_mm + 102) // 5, 0, len(PARCEL_NAMES) - 1).astype(int)]


def create_aparc_aseg():
    """Return `create_aseg` with the parcels of `compute_parcel_indices`."""
    aseg = create_aseg()
    indices = compute_parcel_indices(ASEG_GRID.mesh_mm()[1])
    return aseg.with_array(np.select([aseg.array == 3, aseg.array == 42], [1000 + indices, 2000 + indices], aseg.array))
