"""The typical intensity of an image, and its foreground mask."""

import numpy as np

from petlift.core.arrays import Array, Mask
from petlift.core.volume import Volume
from petlift.transforms.resampling import smooth_volume


def compute_typical_intensity(array: Array) -> float:
    """Return the intensity-weighted mean of a 3D `array`, which is near grey matter's in FDG PET; 0 if it is empty.

    The result is proportional to `array`, and zero voxels have no weight. Means over 4^3 voxels suppress the noise.
    """
    padded_array = np.pad(array, [(0, -size % 4) for size in array.shape])
    x, y, z = (size // 4 for size in padded_array.shape)
    block_means = np.abs(padded_array.reshape(x, 4, y, 4, z, 4).sum(1, np.float64).sum(2).sum(3)) / 64
    return float((block_means**2).sum() / block_means.sum()) if block_means.any() else 0.0


def compute_foreground_mask(pet: Volume, threshold_fraction: float = 0.3) -> Mask:
    """Return where the smoothed `pet` exceeds `threshold_fraction` of its typical intensity.

    For FDG, the default selects the brain.
    """
    mean_frame = pet.compute_mean_frame()
    return smooth_volume(mean_frame, 8).array > threshold_fraction * compute_typical_intensity(mean_frame.array)
