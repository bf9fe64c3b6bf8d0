"""The acquired FOV of an MR image, as opposed to the zero padding that resampling to a larger grid adds."""

import numpy as np

from petlift.core.arrays import Mask
from petlift.core.volume import Volume
from petlift.transforms.foreground import compute_typical_intensity

_MIN_EDGE_AREA_CM2 = 50
_MIN_BACKGROUND_FRACTION = 0.1


def trim_padding(mr: Volume) -> Volume:
    """Crop the empty planes at each side of `mr` where its data ends abruptly. A masked head tapers, and keeps them."""
    data_mask, box = _compute_data_mask(mr), []
    for axis in range(3):
        voxel_counts = data_mask.sum(axis=tuple(dimension for dimension in range(3) if dimension != axis))
        first_index, last_index = np.flatnonzero(voxel_counts)[[0, -1]]
        is_abrupt = voxel_counts * np.prod(np.delete(mr.grid.voxel_mm, axis)) / 100 > _MIN_EDGE_AREA_CM2
        box.append(
            slice(first_index if is_abrupt[first_index] else 0, last_index + 1 if is_abrupt[last_index] else None)
        )
    return mr.crop_box(tuple(box))


def find_imaged_region(mr: Volume) -> Volume:
    """Return 1 inside the acquired FOV of `mr`, and 0 in the padding, whose boundary may be oblique.

    Only the noise in the air shows that boundary, so an image with a masked background gives 1 everywhere.
    """
    data_mask = _compute_data_mask(mr)
    air_mask = data_mask & (np.abs(mr.array) < 0.1 * compute_typical_intensity(mr.compute_mean_frame().array))
    fov_mask = np.full(data_mask.shape, air_mask.sum() < _MIN_BACKGROUND_FRACTION * data_mask.sum())
    for axis in range(3):  # Zeros between voxels with data are acquired values.
        suffix_mask = np.flip(np.logical_or.accumulate(np.flip(data_mask, axis), axis), axis)
        fov_mask |= np.logical_or.accumulate(data_mask, axis) & suffix_mask
    return Volume(fov_mask, mr.affine)


def _compute_data_mask(mr: Volume) -> Mask:
    return np.asarray(np.isfinite(mr.array) & (mr.array != 0))
