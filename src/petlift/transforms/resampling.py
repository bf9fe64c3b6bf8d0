"""Gaussian smoothing and resampling of volumes."""

from dataclasses import replace

import numpy as np

from petlift.core.arrays import Array, Float32Array, Vector3, replace_non_finite
from petlift.core.grid import Grid, Reorientation
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.transforms.axis_weights import (
    apply_axis_weights,
    compute_gaussian_weights,
    compute_overlap_weights,
    compute_resampling_weights,
)

_PARALLEL_TOLERANCE_VOXELS = 1e-3
"""The largest shear over the whole target grid for which its axes count as parallel to the source's."""


def smooth_volume(volume: Volume, fwhm_mm: float | Vector3 | Array) -> Volume:
    """Apply a Gaussian filter to each frame. A voxel with a non-finite value within the kernel becomes NaN."""
    weights = compute_gaussian_weights(volume.grid, fwhm_mm)

    def smooth_frame(frame: Array) -> Float32Array:
        if (finite_mask := np.isfinite(frame)).all():
            return apply_axis_weights(frame, weights)
        result = apply_axis_weights(replace_non_finite(frame), weights)
        result[apply_axis_weights(~finite_mask, weights) > 0] = np.nan
        return result

    if volume.array.ndim == 3:
        return volume.with_array(smooth_frame(volume.array))
    return volume.with_array(np.stack([smooth_frame(frame) for frame in np.moveaxis(volume.array, 3, 0)], axis=3))


def resample_volume(volume: Volume, grid: Grid, *, fill_value: float = 0.0) -> Volume:
    """Resample a static image onto `grid` by patient coordinates, with `fill_value` outside the image.

    Labels take their nearest neighbour. Other images are averaged over each new voxel where that is larger, and
    interpolated linearly where it is smaller. Non-finite voxels have no weight, and a new voxel that has less than half
    its weight is NaN. If `fill_value` is NaN, the space outside the image has no weight either.
    """
    if volume.grid.has_same_geometry(grid):
        return replace(volume, affine=grid.affine)
    if volume.unit == Unit.LABEL:
        array = _interpolate_array(volume.array, np.linalg.inv(volume.affine) @ grid.affine, grid, 0, fill_value)
    elif (finite_mask := np.isfinite(volume.array)).all() and not np.isnan(fill_value):
        array = _resample_array(volume.array, volume.grid, grid, fill_value)
    else:
        total = _resample_array(replace_non_finite(volume.array), volume.grid, grid, np.nan_to_num(fill_value))
        weight = _resample_array(finite_mask, volume.grid, grid, float(not np.isnan(fill_value)))
        array = total / np.where(weight >= 0.5, weight, np.float32(np.nan))
    return replace(volume, array=array, affine=grid.affine)


def downsample_volume(volume: Volume, voxel_mm: float, *, apply_smoothing: bool = True) -> Volume:
    """Average a static image over blocks of whole voxels closest to `voxel_mm`, then optionally smooth by that FWHM."""
    shape = np.array(volume.grid.shape)
    factors = np.clip(np.rint(voxel_mm / np.array(volume.grid.voxel_mm)).astype(int), 1, shape)
    array = volume.array[tuple(slice(size) for size in shape // factors * factors)]
    for axis, factor in enumerate(factors):
        array = sum(array[(slice(None),) * axis + (slice(start, None, factor),)] for start in range(factor)) / factor
    block_to_voxel = np.diag([*factors, 1.0])
    block_to_voxel[:3, 3] = (factors - 1) / 2
    block_means = replace(volume, array=array, affine=volume.affine @ block_to_voxel)
    return smooth_volume(block_means, voxel_mm) if apply_smoothing else block_means


def _resample_array(array: Array, source_grid: Grid, target_grid: Grid, fill_value: float) -> Array:
    reorientation = Reorientation.from_grid(target_grid, target_grid=source_grid)
    shape, target_to_source = reorientation.grid.shape, np.linalg.inv(source_grid.affine) @ reorientation.grid.affine
    steps = np.diag(target_to_source)[:3]
    if (np.abs(target_to_source[:3, :3] - np.diag(steps)) @ shape).max() > _PARALLEL_TOLERANCE_VOXELS:
        return _resample_oblique_array(
            array, np.linalg.inv(source_grid.affine) @ target_grid.affine, target_grid, fill_value
        )
    weights = [
        compute_resampling_weights(np.arange(source_size), 1, origin + step * np.arange(target_size), step)
        for source_size, target_size, origin, step in zip(
            array.shape, shape, target_to_source[:3, 3], steps, strict=True
        )
    ]
    result = apply_axis_weights(array, weights)
    if fill_value:
        x_coverage, y_coverage, z_coverage = np.ix_(*(matrix.sum(axis=1).astype(np.float32) for matrix in weights))
        result += np.float32(fill_value) * (1 - x_coverage * y_coverage * z_coverage)
    return reorientation.restore_orientation(result)


def _resample_oblique_array(array: Array, target_to_source: Array, target_grid: Grid, fill_value: float) -> Array:
    """Interpolate a moving average that is as wide as a target voxel, rounded to whole source voxels.

    As the rotation tends to zero, the result for an integer downsampling factor tends to the mean over each voxel.
    """
    widths = np.maximum(np.rint(np.linalg.norm(target_to_source[:3, :3], axis=1)), 1)
    first_centers = (1 - widths) / 2
    weights = [
        compute_overlap_weights(np.arange(size), 1, first_center + np.arange(size + width - 1), width)
        for size, width, first_center in zip(array.shape, widths, first_centers, strict=True)
    ]
    moving_average = apply_axis_weights(array - np.float32(fill_value), weights) + np.float32(fill_value)
    target_to_average = target_to_source.copy()
    target_to_average[:3, 3] -= first_centers
    return _interpolate_array(moving_average, target_to_average, target_grid, 1, fill_value)


def _interpolate_array(
    array: Array, target_to_source: Array, target_grid: Grid, order: int, fill_value: float
) -> Array:
    from scipy import ndimage

    return ndimage.affine_transform(
        array, target_to_source, output_shape=target_grid.shape, order=order, mode="grid-constant", cval=fill_value
    )
