"""Temporary values for missing voxels, so that a filter or a network does not treat them as zero."""

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask


def _find_fill_sources(missing_mask: Mask, *, mirror: bool = True) -> Array:
    """Return the flat index of the valid voxel that fills each voxel of `missing_mask`, in C order.

    Args:
        missing_mask: A 3D mask with at least one False voxel.
        mirror: Reflect the image at the nearest valid voxel. That preserves the noise texture, whereas repeating the
            nearest voxel produces streaks, which a denoiser would keep as structure.
    """
    nearest_indices = ndimage.distance_transform_edt(missing_mask, return_distances=False, return_indices=True)
    flat_indices = []
    for x, plane_mask in enumerate(missing_mask):  # One plane at a time bounds the size of the index arrays.
        y, z = np.nonzero(plane_mask)
        source_indices = nearest_indices[:, x, y, z]
        if mirror:
            mirrored_indices = np.clip(
                2 * source_indices - [np.full_like(y, x), y, z], 0, np.array(missing_mask.shape)[:, None] - 1
            )
            source_indices = np.where(missing_mask[*mirrored_indices], source_indices, mirrored_indices)
        flat_indices.append(np.ravel_multi_index(tuple(source_indices), missing_mask.shape))
    return np.concatenate(flat_indices)


def fill_missing_voxels(array: Array, *, mirror: bool = True) -> Array:
    """Return a 3D `array` with its non-finite voxels filled from valid ones, or zeros if it has no valid voxel."""
    missing_mask = ~np.isfinite(array)
    if not missing_mask.any():
        return array
    if missing_mask.all():
        return np.zeros_like(array)
    filled_array = np.array(array, order="C")
    filled_array[missing_mask] = filled_array.ravel()[_find_fill_sources(missing_mask, mirror=mirror)]
    return filled_array
