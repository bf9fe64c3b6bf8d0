"""Classical filters with oracle parameters: each is fitted to the ground truth of the very image that it filters."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.transforms.separable import create_gaussian_operator

VolumeFilter = Callable[[Volume], Volume]
_ParametricFilter = Callable[[Array, Grid, Array], Float32Array]
"""Maps an image, its grid and a vector of non-negative parameters to the filtered image."""


def fit_gaussian_filter(scan: Volume, ground_truth: Volume, brain_mask: Mask) -> VolumeFilter:
    """Return the Gaussian post-filter whose transaxial and axial FWHM minimise the MSE in `brain_mask`."""

    def apply_gaussian(array: Array, grid: Grid, parameters: Array) -> Float32Array:
        transaxial_fwhm_mm, axial_fwhm_mm = parameters
        return create_gaussian_operator(grid, (transaxial_fwhm_mm, transaxial_fwhm_mm, axial_fwhm_mm))(array)

    return _fit_filter(apply_gaussian, [4, 4], scan, ground_truth, brain_mask)


def fit_wiener_filter(scan: Volume, ground_truth: Volume, brain_mask: Mask) -> VolumeFilter:
    """Return the minimum-MSE Gaussian followed by Lee's local Wiener filter, which further smooths uniform regions."""
    mean_activity = float(ground_truth.array[brain_mask].mean())

    def apply_lee_filter(array: Array, grid: Grid, parameters: Array) -> Float32Array:
        prefilter_fwhm_mm, window_fwhm_mm, noise_percent = parameters.tolist()
        array = create_gaussian_operator(grid, prefilter_fwhm_mm)(array / np.float32(mean_activity))
        apply_window = create_gaussian_operator(grid, window_fwhm_mm)
        local_mean = apply_window(array)
        local_variance = np.maximum(apply_window(array**2) - local_mean**2, 0)
        gain = local_variance / (local_variance + np.float32((noise_percent / 100) ** 2 + 1e-9))
        return (apply_window(gain) * array + apply_window((1 - gain) * local_mean)) * np.float32(mean_activity)

    return _fit_filter(apply_lee_filter, [3, 5, 10], scan, ground_truth, brain_mask)


def _fit_filter(
    apply_filter: _ParametricFilter,
    initial_parameters: list[float],
    scan: Volume,
    ground_truth: Volume,
    brain_mask: Mask,
) -> VolumeFilter:
    bounding_box = compute_bounding_box(brain_mask, margin_voxels=6)
    cropped_scan = Volume(np.ascontiguousarray(scan.array[bounding_box]), scan.affine)
    brain_indices = np.flatnonzero(brain_mask[bounding_box])
    expected_values = ground_truth.array[bounding_box].take(brain_indices)

    def compute_log_mse(parameters: Array) -> float:
        filtered_values = apply_filter(cropped_scan.array, cropped_scan.grid, np.abs(parameters)).take(brain_indices)
        return float(np.log(np.mean((filtered_values - expected_values) ** 2) + 1e-30))

    simplex = np.vstack([initial_parameters, initial_parameters * (1 + 0.5 * np.eye(len(initial_parameters)))])
    options = {"initial_simplex": simplex, "xatol": 0.2, "fatol": 1e-3}
    solution = optimize.minimize(compute_log_mse, initial_parameters, method="Nelder-Mead", options=options)
    optimal_parameters = np.abs(solution.x)
    return lambda image: image.with_array(apply_filter(image.array, image.grid, optimal_parameters))
