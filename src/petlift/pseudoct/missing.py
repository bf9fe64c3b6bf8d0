"""Classification of NaN voxels in MR: masked background is air, whereas missing data must not become air."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Mask, replace_non_finite
from petlift.core.volume import Volume
from petlift.pseudoct.background import remove_background_noise
from petlift.pseudoct.inputs import find_working_grid, resample_to_array
from petlift.transforms.foreground import compute_typical_intensity
from petlift.transforms.head_mask import fill_slice_holes
from petlift.transforms.missing_voxels import fill_missing_voxels

_MIN_HOLE_DEPTH_MM = 6
_MAX_CAVITY_SIGNAL_FRACTION = 0.3
"""Relative to the typical intensity of the image."""


def clean_mr(mr: Volume) -> tuple[Volume, Mask]:
    """Return the static image `mr` without NaN or MP2RAGE background noise, and the mask of the filled voxels."""
    mr = remove_background_noise(mr)
    invalid_mask = ~np.isfinite(mr.array)
    if not invalid_mask.any():
        return mr, invalid_mask
    filled_array = fill_missing_voxels(mr.array, mirror=False)
    missing_mask = invalid_mask
    if _has_masked_background(mr, invalid_mask):
        missing_mask = _find_interior_holes(mr.with_array(filled_array), invalid_mask)
    return mr.with_array(np.where(missing_mask, filled_array, replace_non_finite(mr.array))), missing_mask


def _has_masked_background(mr: Volume, invalid_mask: Mask) -> bool:
    """Return whether the majority of the voxels in a shell around the head are invalid."""
    working_grid = find_working_grid(mr)
    head_mask = working_grid.head_mask
    shell_mask = ndimage.binary_dilation(head_mask, iterations=4) & ~ndimage.binary_dilation(head_mask)
    invalid_count, valid_count = (
        resample_to_array(mr.with_array(mask), working_grid.grid)[shell_mask].sum()
        for mask in (invalid_mask, ~invalid_mask)
    )
    return bool(invalid_count > valid_count)


def _find_interior_holes(filled_mr: Volume, invalid_mask: Mask) -> Mask:
    """Return the part of `invalid_mask` inside the head, except air cavities, whose borders have no signal."""
    head_mask = ~invalid_mask
    for axis in range(3):
        slice_masks = np.moveaxis(head_mask, axis, 0)
        nonempty_indices = np.flatnonzero(slice_masks.any(axis=(1, 2)))
        for lower_index, upper_index in pairwise(nonempty_indices):  # Whole slices can be missing.
            slice_masks[lower_index + 1 : upper_index] = slice_masks[lower_index] & slice_masks[upper_index]
    for axis in range(3):
        head_mask = fill_slice_holes(head_mask, axis)
    erosion_size = [2 * round(_MIN_HOLE_DEPTH_MM / voxel_mm) + 1 for voxel_mm in filled_mr.grid.voxel_mm]
    hole_labels, _ = ndimage.label(head_mask & invalid_mask)
    deep_labels = np.unique(hole_labels[ndimage.minimum_filter(head_mask, erosion_size) & invalid_mask])
    border_signals = np.asarray(ndimage.mean(filled_mr.array, hole_labels, deep_labels))
    max_cavity_signal = _MAX_CAVITY_SIGNAL_FRACTION * compute_typical_intensity(filled_mr.array * ~invalid_mask)
    return np.isin(hole_labels, deep_labels[border_signals > max_cavity_signal])
