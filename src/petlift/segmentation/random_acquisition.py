"""A fast imitation of acquisition and reconstruction, with random resolution and noise. It projects nothing."""

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.segmentation.classes import Contrast
from petlift.simulation.random_fields import draw_log_uniform
from petlift.transforms.separable import (
    create_gaussian_operator,
    create_interpolation_operator,
    create_rebinning_operator,
)

_REFERENCE_PET_VOXEL_ML = 0.01
"""The voxel volume to which the drawn PET noise level refers."""


def acquire_random_image(
    intensities: Float32Array, grid: Grid, output_grid: Grid, contrast: Contrast, rng: np.random.Generator
) -> Float32Array:
    """Return a blurred, coarsely sampled and noisy version of `intensities` on `grid`, whose typical value is 1."""
    acquire_image = _acquire_pet if contrast == Contrast.PET else _acquire_anatomical_image
    image, acquisition_grid = acquire_image(intensities, grid, rng)
    return create_rebinning_operator(grid, output_grid).compose_operator(
        create_interpolation_operator(acquisition_grid, grid)
    )(image)


def _acquire_pet(activity: Float32Array, grid: Grid, rng: np.random.Generator) -> tuple[Float32Array, Grid]:
    voxel_mm = draw_log_uniform(rng, 1.6, 3.2) if rng.random() < 0.8 else rng.uniform(3.2, 5)
    slice_mm = min(voxel_mm * rng.choice([1, rng.uniform(0.8, 2.1)]), 5.5)
    psf_fwhm_mm = (2.2 + 6.5 * rng.beta(2, 3)) * np.array([1, 1, rng.uniform(0.85, 1.25)])
    image, grid = _sample_voxels(activity, grid, psf_fwhm_mm, np.array([voxel_mm, voxel_mm, slice_mm]), rng)
    if rng.random() < 0.2:  # The Gibbs overshoot of resolution modelling.
        image = image + np.float32(rng.uniform(0.2, 0.9)) * (image - create_gaussian_operator(grid, 7)(image))
    if rng.random() < 0.4:  # Residual scatter, and the slow convergence of OSEM in cold regions.
        image = image + np.float32(rng.uniform(0, 0.2)) * (create_gaussian_operator(grid, 40)(image) - image)
    is_fbp = rng.random() < 0.15
    noise_sd = draw_log_uniform(rng, 0.05, 0.7) * np.sqrt(_REFERENCE_PET_VOXEL_ML / grid.voxel_ml)
    noise = np.float32(noise_sd) * rng.standard_normal(grid.shape, np.float32)
    if rng.random() < 0.5:
        noise = np.float32(1.3) * create_gaussian_operator(grid, rng.uniform(0.8, 1.8) * voxel_mm)(noise)
    if is_fbp:
        image = image + noise * (np.float32(0.4) + np.float32(0.5) * create_gaussian_operator(grid, 60)(image))
    else:
        image = np.maximum(image + noise * np.maximum(image, 0) ** np.float32(rng.uniform(0.5, 0.9)), 0)
    return create_gaussian_operator(grid, max(rng.uniform(-2.5, 7), 0))(image), grid


def _acquire_anatomical_image(signal: Float32Array, grid: Grid, rng: np.random.Generator) -> tuple[Float32Array, Grid]:
    voxel_mm = np.full(3, rng.uniform(1, 1.5) if rng.random() < 0.75 else rng.uniform(1.5, 2.8))
    if rng.random() < 0.3:
        voxel_mm[rng.choice(3, p=(0.15, 0.15, 0.7))] = rng.uniform(2.5, 7)
    image, grid = _sample_voxels(signal, grid, np.full(3, rng.uniform(0.5, 2.6)), voxel_mm, rng)
    noise = np.float32(draw_log_uniform(rng, 0.01, 0.12) / min(grid.voxel_mm)) * rng.standard_normal(
        grid.shape, np.float32
    )
    return np.abs(image + noise) ** np.float32(rng.lognormal(0, 0.12)), grid


def _sample_voxels(
    intensities: Float32Array, grid: Grid, fwhm_mm: Array, voxel_mm: Array, rng: np.random.Generator
) -> tuple[Float32Array, Grid]:
    """Blur `intensities`, and average them over voxels of at least `voxel_mm` at a random offset."""
    voxel_mm = np.maximum(voxel_mm, grid.voxel_mm)
    min_corner_mm, max_corner_mm = grid.corners_mm[[0, -1]]
    sampled_grid = Grid.from_bounds(min_corner_mm - rng.uniform(0, voxel_mm / 2), max_corner_mm, tuple(voxel_mm))
    operator = create_rebinning_operator(grid, sampled_grid).compose_operator(
        create_gaussian_operator(grid, tuple(fwhm_mm))
    )
    for matrix in operator.matrices:  # The outer voxels overlap `grid` only in part.
        matrix /= np.maximum(matrix.sum(axis=1, keepdims=True), 1e-6)
    return operator(intensities), sampled_grid
