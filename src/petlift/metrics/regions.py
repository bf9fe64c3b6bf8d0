"""ROI statistics: mean, maximum and peak."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft

from petlift.core.arrays import Array, Mask, Vector3, compute_bounding_box
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError
from petlift.runtime.threads import get_thread_count

ROI_STATISTIC_NAMES = ("mean", "max", "peak")

_PEAK_RADIUS_MM = (3 * 1000 / (4 * np.pi)) ** (1 / 3)


def compute_roi_statistics(image: Volume, labels: Volume, label_values: Array) -> tuple[Array, Array]:
    """Return the voxel counts, with axes (frame, ROI), and the statistics, with axes (frame, ROI, statistic).

    NaN voxels are excluded. The peak is the highest mean in a 1 mL sphere that is centred in the ROI, as in PERCIST.
    `label_values` must be sorted.
    """
    if not image.grid.has_same_geometry(labels.grid):
        raise DataError("The image and its labels are on different grids. Resample the labels.")
    roi_count = len(label_values)
    statistics = np.full((image.frame_count, roi_count, len(ROI_STATISTIC_NAMES)), np.nan)
    voxel_counts = np.zeros(statistics.shape[:2], int)
    if not (roi_mask := np.isin(labels.array, label_values)).any():
        return voxel_counts, statistics
    kernel = _create_sphere_kernel(image.grid.voxel_mm)
    box = compute_bounding_box(roi_mask, margin_voxels=max(kernel.shape) // 2)
    frames = image.array.reshape(*image.grid.shape, -1)[box]
    sum_spheres, valid_mask = _create_convolution(kernel, frames.shape[:3]), None
    for frame, frame_counts, rows in zip(np.moveaxis(frames, 3, 0), voxel_counts, statistics, strict=True):
        if valid_mask is None or not np.array_equal(valid_mask, np.isfinite(frame)):
            valid_mask = np.isfinite(frame)
            voxel_indices = np.nonzero(roi_mask[box] & valid_mask)
            roi_indices = np.searchsorted(label_values, labels.array[box][voxel_indices])
            sphere_weights = sum_spheres(valid_mask)[voxel_indices]
        frame_counts[:] = np.bincount(roi_indices, minlength=roi_count)
        roi_sums = np.bincount(roi_indices, frame[voxel_indices], roi_count)
        rows[:, 0] = roi_sums / np.where(frame_counts, frame_counts, np.nan)
        np.fmax.at(rows[:, 1], roi_indices, frame[voxel_indices])
        np.fmax.at(rows[:, 2], roi_indices, sum_spheres(np.where(valid_mask, frame, 0))[voxel_indices] / sphere_weights)
    return voxel_counts, statistics


def append_union_statistics(voxel_counts: Array, statistics: Array, union_masks: Sequence[Mask]) -> tuple[Array, Array]:
    """Extend the results of `compute_roi_statistics` with one ROI for each of `union_masks`, which select ROIs.

    The result equals that of a merged label: the mean is weighted by volume, and the maximum and peak are the highest.
    """
    all_counts, all_statistics = [voxel_counts], [statistics]
    for union_mask in union_masks:
        part_counts, part_statistics = voxel_counts[:, union_mask], statistics[:, union_mask]
        union_counts = part_counts.sum(axis=1, keepdims=True)
        union_sums = np.nansum(part_statistics[..., 0] * part_counts, axis=1, keepdims=True)
        union_statistics = np.fmax.reduce(part_statistics, axis=1, keepdims=True)
        union_statistics[..., 0] = union_sums / np.where(union_counts, union_counts, np.nan)
        all_counts.append(union_counts)
        all_statistics.append(union_statistics)
    return np.concatenate(all_counts, axis=1), np.concatenate(all_statistics, axis=1)


def find_truncated_rois(image: Volume, labels: Volume, label_values: Array) -> Mask:
    """Return whether each ROI reaches a face of the grid or contains a NaN voxel, with axes (frame, ROI)."""
    faces = [np.moveaxis(labels.array, axis, 0)[[0, -1]].ravel() for axis in range(3)]
    is_on_face = np.isin(label_values, np.concatenate(faces))
    frames = np.moveaxis(image.array, 3, 0) if image.is_dynamic else [image.array]
    return np.array(
        [
            is_on_face if valid_mask.all() else is_on_face | np.isin(label_values, labels.array[~valid_mask])
            for valid_mask in map(np.isfinite, frames)
        ]
    )


def _create_convolution(kernel: Array, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    """Return a function that convolves an array of `shape` with `kernel`, by FFT with zero padding."""
    axis_sizes = list(zip(shape, kernel.shape, strict=True))
    padded_shape = [fft.next_fast_len(size + kernel_size - 1, real=True) for size, kernel_size in axis_sizes]
    output_box = tuple(slice(kernel_size // 2, kernel_size // 2 + size) for size, kernel_size in axis_sizes)
    kernel_spectrum = fft.rfftn(kernel, padded_shape)

    def convolve_array(array: Array) -> Array:
        with fft.set_workers(get_thread_count()):
            output = fft.irfftn(fft.rfftn(array.astype(float), padded_shape) * kernel_spectrum, padded_shape)[
                output_box
            ]
        # FFT rounding errors would otherwise appear where the exact result is 0.
        return np.where(np.abs(output) > 1e-14 * np.abs(output).max(), output, 0)

    return convolve_array


def _create_sphere_kernel(voxel_mm: Vector3) -> Array:
    """Return the fraction of each voxel that is inside a 1 mL sphere."""
    oversampling = int(np.clip(7 * max(voxel_mm), 1, 7))
    radii_voxels = [round(_PEAK_RADIUS_MM / size_mm) for size_mm in voxel_mm]
    axes_mm = [
        (np.arange((2 * radius + 1) * oversampling) / oversampling + 0.5 / oversampling - radius - 0.5) * size_mm
        for radius, size_mm in zip(radii_voxels, voxel_mm, strict=True)
    ]
    x, y, z = np.ix_(*axes_mm)
    sphere_mask = x**2 + y**2 + z**2 <= _PEAK_RADIUS_MM**2
    block_shape = [size for radius in radii_voxels for size in (2 * radius + 1, oversampling)]
    return sphere_mask.reshape(block_shape).mean(axis=(1, 3, 5))
