"""Oracle BM4D (Maggioni et al. 2013; Mäkinen et al. 2020): its parameters are tuned on each image's ground truth.

BM4D receives the true power spectrum of the image's noise. The scale of that spectrum, and whether a square root
stabilises the variance, are selected on a cube at the centre of the brain. The package `bm4d` is for non-commercial
use, so only the extra `benchmarks` installs it.
"""

from functools import cache

import bm4d
import numpy as np
from scipy import fft, ndimage

from petlift.core.arrays import compute_bounding_box

np.trapz = np.trapezoid  # noqa: NPY201  # bm4d 4.2 uses this name, which NumPy has removed.

_TUNING_CUBE_VOXELS = 36
_STRENGTH_BASE = 1.4


def _run_bm4d(scan, truth, brain_mask, is_stabilized, strength_exponent):
    def transform_values(array):
        return np.sqrt(np.maximum(array, -0.1) + 0.1) if is_stabilized else array

    noise = transform_values(scan) - transform_values(truth)
    window = ndimage.gaussian_filter(brain_mask * 1.0, 2)
    power_spectrum = np.abs(fft.fftn((noise - noise[brain_mask].mean()) * window)) ** 2 / np.mean(window**2)
    power_spectrum = ndimage.gaussian_filter(power_spectrum, np.array(power_spectrum.shape) / 32, mode="wrap")
    estimate = bm4d.bm4d(transform_values(scan), power_spectrum * _STRENGTH_BASE**strength_exponent)
    if is_stabilized:
        estimate = estimate**2
    # Matching the means removes the offset and the bias of the transform.
    return estimate + (scan - estimate)[brain_mask].mean()


def apply_best_bm4d(scan, truth, brain_mask):
    """Return `scan` with the bounding box of `brain_mask` denoised."""
    bounding_box = compute_bounding_box(brain_mask, margin_voxels=4)
    brain_mean = truth.array[brain_mask].mean()
    arrays = scan.array[bounding_box] / brain_mean, truth.array[bounding_box] / brain_mean, brain_mask[bounding_box]
    cube_slices = tuple(
        slice(max(size - _TUNING_CUBE_VOXELS, 0) // 2, (size + _TUNING_CUBE_VOXELS) // 2) for size in arrays[0].shape
    )
    cube_scan, cube_truth, cube_mask = (array[cube_slices] for array in arrays)

    @cache
    def compute_mse(is_stabilized, strength_exponent):
        cube_estimate = _run_bm4d(cube_scan, cube_truth, cube_mask, is_stabilized, strength_exponent)
        return np.mean((cube_estimate - cube_truth)[cube_mask] ** 2)

    is_stabilized, exponent = bool(compute_mse(True, 1) <= compute_mse(False, 1)), 1
    for step in (1, -1):
        while compute_mse(is_stabilized, exponent + step) < 0.998 * compute_mse(is_stabilized, exponent):
            exponent += step
    estimate = scan.array.copy()
    estimate[bounding_box] = _run_bm4d(*arrays, is_stabilized, exponent) * brain_mean
    return scan.with_array(estimate)
