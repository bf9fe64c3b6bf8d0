"""Removal of MP2RAGE background noise, which the head mask and the networks would classify as tissue."""

import logging
from itertools import product

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, replace_non_finite
from petlift.core.volume import Volume
from petlift.transforms.head_mask import find_largest_component
from petlift.transforms.resampling import downsample_volume

logger = logging.getLogger(__name__)

_BLOCK_SIZE_MM = 6
_MIN_CLASS_FRACTION = 0.03
"""The fraction of the acquired blocks that noise and tissue must each occupy."""
_ROUGHNESS_THRESHOLD_FRACTION = 0.7
"""0 is the roughness of tissue and 1 that of noise. It exceeds 0.5 because the scalp is rougher than the brain."""


def remove_background_noise(mr: Volume) -> Volume:
    """Set the voxels without signal in a static MP2RAGE UNI image to zero. Return any other image unchanged.

    UNI is a ratio of two images, so in air and bone it is white noise over the whole intensity range. These voxels
    are detected by their roughness, which is low in tissue of any intensity.
    """
    array = replace_non_finite(mr.array)
    intensity_offset = min(float(array.min()), 0)  # UNI is also stored with the range -0.5 to 0.5.

    def compute_block_means(values: Array) -> Array:
        return downsample_volume(mr.with_array(values), _BLOCK_SIZE_MM, apply_smoothing=False).array

    block_roughness, block_signal = compute_block_means(np.abs(ndimage.laplace(array))), compute_block_means(array)
    acquired_mask = compute_block_means(array != 0) > 0.6  # Excludes zero padding.
    if not acquired_mask.any():
        return mr
    rough_mask = block_roughness > np.percentile(block_roughness[acquired_mask], 90) / 2
    # Erosion removes the scalp of a magnitude image, which is rough but thin.
    noise_mask, tissue_mask = (
        ndimage.binary_erosion(mask & acquired_mask, iterations=2) for mask in (rough_mask, ~rough_mask)
    )
    if min(noise_mask.sum(), tissue_mask.sum()) < _MIN_CLASS_FRACTION * acquired_mask.sum():
        return mr
    noise_median, tissue_median = np.median(block_signal[noise_mask]), np.median(block_signal[tissue_mask])
    if not 0.3 < (noise_median - intensity_offset) / (tissue_median - intensity_offset) < 2:
        return mr

    logger.info("Removing MP2RAGE background noise")
    roughness = _compute_directional_roughness(array)
    block_roughness = compute_block_means(roughness)
    noise_roughness, tissue_roughness = np.median(block_roughness[noise_mask]), np.median(block_roughness[tissue_mask])
    smooth_mask = roughness < tissue_roughness + _ROUGHNESS_THRESHOLD_FRACTION * (noise_roughness - tissue_roughness)
    noise_maximum = 2 * noise_median - intensity_offset  # The noise distribution is symmetric.
    bright_mask = array > intensity_offset + 1.1 * (noise_maximum - intensity_offset)
    signal_mask = find_largest_component((smooth_mask | bright_mask) & (array != 0))
    return mr.with_array(np.where(signal_mask | np.isnan(mr.array), mr.array - intensity_offset, 0))


def _compute_directional_roughness(array: Array) -> Array:
    """Return the local mean absolute difference in the smoothest direction. A thin scalp is smooth tangentially."""
    padded_array, roughness = np.pad(array, 1, mode="reflect"), np.full_like(array, np.inf)
    for direction in product((0, 1, -1), repeat=3):
        if direction > (0, 0, 0) and 0 in direction:
            corners = (1 + np.array(direction), 1 - np.array(direction))
            differences = (
                np.abs(array - padded_array[*map(slice, corner, corner + array.shape)]) for corner in corners
            )
            np.minimum(roughness, ndimage.uniform_filter(sum(differences), 3), out=roughness)
    return roughness
