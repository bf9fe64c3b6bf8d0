"""The one-dimensional weights of the Gaussian filter and of the resampler, as (output, input) matrices."""

from collections.abc import Sequence

import numpy as np

from petlift.core.arrays import FWHM_PER_SIGMA, Array, Float32Array, Vector3
from petlift.core.grid import Grid

_TRUNCATION_SIGMAS = 4
_MIN_WEIGHT = 1e-6
_ROWS_PER_BLOCK = 32


def compute_gaussian_weights(grid: Grid, fwhm_mm: float | Vector3 | Array) -> list[Array]:
    """Return a matrix for each axis. Rows sum to 1, so a uniform image stays uniform up to its boundary."""
    matrices = []
    for size, sigma in zip(grid.shape, np.asarray(fwhm_mm) / FWHM_PER_SIGMA / grid.voxel_mm, strict=True):
        distances = np.arange(size) / max(sigma, 1e-3)
        kernel = np.exp(-0.5 * distances**2) * (distances <= _TRUNCATION_SIGMAS)
        weights = kernel[np.abs(np.subtract.outer(np.arange(size), np.arange(size)))]
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    return matrices


def compute_overlap_weights(
    source_centers: Array, source_spacing: float, target_centers: Array, target_width: float
) -> Array:
    """Return the weights that average the source over each target voxel, which conserves activity."""
    distances = np.abs(np.subtract.outer(target_centers, source_centers))
    overlaps = np.clip((source_spacing + target_width) / 2 - distances, 0, min(source_spacing, target_width))
    weights = overlaps / target_width
    return weights * (weights > _MIN_WEIGHT)


def compute_linear_weights(source_centers: Array, source_spacing: float, target_centers: Array) -> Array:
    """Return the weights of linear interpolation, with constant extrapolation past the outer source voxels."""
    positions = np.clip(target_centers, source_centers[0], source_centers[-1])
    weights = 1 - np.abs(np.subtract.outer(positions, source_centers)) / source_spacing
    return weights * (weights > _MIN_WEIGHT)


def compute_resampling_weights(
    source_centers: Array, source_spacing: float, target_centers: Array, target_width: float
) -> Array:
    """Return overlap weights for downsampling, and linear weights for upsampling. Both are zero outside the source."""
    overlap_weights = compute_overlap_weights(source_centers, source_spacing, target_centers, target_width)
    if target_width >= source_spacing:
        return overlap_weights
    coverage = overlap_weights.sum(axis=1, keepdims=True)
    return compute_linear_weights(source_centers, source_spacing, target_centers) * coverage


def is_identity_matrix(matrix: Array) -> bool:
    return matrix.shape[0] == matrix.shape[1] and np.allclose(matrix, np.eye(len(matrix)), atol=_MIN_WEIGHT)


def compute_band_limits(matrix: Array, rows_per_block: int) -> Array:
    """Return the start and stop of the non-zero columns in each block of rows, with shape (blocks, 2)."""
    nonzero_mask = np.logical_or.reduceat(matrix != 0, np.arange(0, len(matrix), rows_per_block))
    stops = nonzero_mask.any(axis=1) * (nonzero_mask.shape[1] - nonzero_mask[:, ::-1].argmax(axis=1))
    return np.stack([nonzero_mask.argmax(axis=1), stops], 1)


def apply_axis_weights(array: Array, matrices: Sequence[Array]) -> Float32Array:
    """Multiply each axis of a finite 3D array by its matrix, with BLAS, and return a new array.

    `SeparableOperator` computes the same product with a compiled kernel. That is faster when repeated, but importing
    Numba takes longer than a single product.
    """
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return apply_axis_weights(array.T, matrices[::-1]).T
    result = np.ascontiguousarray(array, np.float32)
    for axis in sorted(range(3), key=lambda axis: len(matrices[axis]) / array.shape[axis]):
        if not is_identity_matrix(matrices[axis]):
            result = _multiply_axis(result, matrices[axis].astype(np.float32), axis)
    return result.copy() if np.may_share_memory(result, array) else result


def _multiply_axis(array: Float32Array, matrix: Float32Array, axis: int) -> Float32Array:
    result = np.empty((*array.shape[:axis], len(matrix), *array.shape[axis + 1 :]), np.float32)
    # A stack of matrices whose rows run along `axis`. Each product is small enough to stay in the cache.
    source, target = (np.moveaxis(values, axis, 1) for values in (array, result))
    for block_index, (start, stop) in enumerate(compute_band_limits(matrix, _ROWS_PER_BLOCK)):
        rows = slice(block_index * _ROWS_PER_BLOCK, (block_index + 1) * _ROWS_PER_BLOCK)
        if axis == 2:
            np.matmul(array[..., start:stop], matrix[rows, start:stop].T.copy(), out=result[..., rows])
        else:
            np.matmul(matrix[rows, start:stop], source[:, start:stop], out=target[:, rows])
    return result
