"""Cubic resampling of an image on its own grid, for a rigid motion that must not change the resolution."""

import numpy as np

from petlift.core.arrays import Array, Float32Array, make_contiguous
from petlift.runtime.jit import compile_kernel
from petlift.runtime.threads import map_in_threads, split_range

_PADDING_VOXELS = 2


@compile_kernel
def _compute_cubic_weights(fraction: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return the weights of Keys' kernel (a = -0.5) for the voxels at offsets -1, 0, 1 and 2."""
    float32_half, float32_one, remainder = np.float32(0.5), np.float32(1), np.float32(1) - fraction
    first_weight, last_weight = (
        -float32_half * fraction * remainder * remainder,
        -float32_half * fraction * fraction * remainder,
    )
    return (
        first_weight,
        remainder - (float32_one + float32_one) * first_weight + last_weight,
        fraction + first_weight - (float32_one + float32_one) * last_weight,
        last_weight,
    )


@compile_kernel
def _interpolate_planes(padded_array: Float32Array, matrix: Array, result: Float32Array, start: int, stop: int) -> None:
    nx, ny, nz = result.shape
    values, x_stride, y_stride = (
        padded_array.ravel(),
        padded_array.shape[1] * padded_array.shape[2],
        padded_array.shape[2],
    )
    for i in range(start, stop):
        for j in range(ny):
            for k in range(nz):
                x = matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3]
                y = matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3]
                z = matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3]
                if not (-0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5):
                    result[i, j, k] = np.nan
                    continue
                x, y, z = x + _PADDING_VOXELS, y + _PADDING_VOXELS, z + _PADDING_VOXELS
                x_weights = _compute_cubic_weights(np.float32(x - int(x)))
                y_weights = _compute_cubic_weights(np.float32(y - int(y)))
                z_weights = _compute_cubic_weights(np.float32(z - int(z)))
                corner = (int(x) - 1) * x_stride + (int(y) - 1) * y_stride + int(z) - 1
                sum_0 = sum_1 = sum_2 = sum_3 = np.float32(0)
                for a in range(4):
                    for b in range(4):
                        # An unsigned index spares Numba's check for negative indices.
                        index, weight = np.uint64(corner + a * x_stride + b * y_stride), x_weights[a] * y_weights[b]
                        sum_0 += weight * values[index]
                        sum_1 += weight * values[index + np.uint64(1)]
                        sum_2 += weight * values[index + np.uint64(2)]
                        sum_3 += weight * values[index + np.uint64(3)]
                value = z_weights[0] * sum_0 + z_weights[1] * sum_1 + z_weights[2] * sum_2 + z_weights[3] * sum_3
                result[i, j, k] = (
                    value if np.isfinite(value) else padded_array[int(x + 0.5), int(y + 0.5), int(z + 0.5)]
                )


def resample_cubic(array: Array, target_to_source: Array) -> Float32Array:
    """Return the values of a 3D `array` at its own voxel indices, mapped by the 4 x 4 matrix `target_to_source`.

    The result is NaN outside the array. Within two voxels of a non-finite value, it is the nearest voxel's value.
    Linear interpolation, as in `resample_volume`, would widen the PSF by up to 1.2 voxels in quadrature.
    """
    padded_array = np.pad(make_contiguous(np.asarray(array, np.float32)), _PADDING_VOXELS, mode="edge")
    matrix, result = np.ascontiguousarray(target_to_source, np.float64), np.empty(array.shape, np.float32)
    map_in_threads(
        lambda planes: _interpolate_planes(padded_array, matrix, result, planes.start, planes.stop),
        split_range(len(result)),
    )
    return result
