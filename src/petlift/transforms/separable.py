"""The Gaussian filter and the resampler as reusable operators on arrays and tensors."""

from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np

from petlift.core.array_backend import Device, as_tensor, get_device, move_to_device
from petlift.core.arrays import Array, DeviceArray, Float32Array, Vector3, make_contiguous
from petlift.core.grid import Grid
from petlift.runtime.jit import compile_kernel
from petlift.runtime.simd import (
    VECTOR_WIDTH,
    add_scaled_vector,
    create_zero_vector,
    load_masked_vector,
    store_masked_vector,
)
from petlift.runtime.threads import map_in_threads, split_range
from petlift.transforms.axis_weights import (
    compute_band_limits,
    compute_gaussian_weights,
    compute_linear_weights,
    compute_overlap_weights,
    compute_resampling_weights,
    is_identity_matrix,
)


@compile_kernel
def _multiply_banded(left_stack: Float32Array, right_stack: Float32Array, result: Float32Array, bands: Array) -> None:
    """Compute `result = left_stack @ right_stack`. A stack of one matrix is broadcast.

    `bands[row_index, vector_index]` is the range of the inner axis that contributes to one SIMD vector of a result row.
    """
    inner_size, column_count = right_stack.shape[1:]
    for matrix_index in range(len(result)):
        left_matrix = left_stack[matrix_index % len(left_stack)]
        right_offset = matrix_index % len(right_stack) * inner_size * column_count
        for row_index in range(result.shape[1]):
            row_bands = bands[row_index if len(bands) > 1 else 0]
            row_offset = (matrix_index * result.shape[1] + row_index) * column_count
            for vector_index in range(-(-column_count // VECTOR_WIDTH)):
                start, accumulator = vector_index * VECTOR_WIDTH, create_zero_vector()
                band = row_bands[vector_index if len(row_bands) > 1 else 0]
                for k in range(band[0], band[1]):
                    vector = load_masked_vector(
                        right_stack, right_offset + k * column_count + start, column_count - start
                    )
                    accumulator = add_scaled_vector(accumulator, left_matrix[row_index, k], vector)
                store_masked_vector(result, row_offset + start, column_count - start, accumulator)


def _multiply_axis(array: Float32Array, matrix: Float32Array, axis: int) -> Float32Array:
    result = np.empty((*array.shape[:axis], len(matrix), *array.shape[axis + 1 :]), np.float32)
    bands = compute_band_limits(matrix, VECTOR_WIDTH)[None] if axis == 2 else compute_band_limits(matrix, 1)[:, None]
    matrix_stack = np.ascontiguousarray(matrix.T if axis == 2 else matrix)[None]

    def multiply_rows(rows: slice) -> None:
        if axis == 0:
            flat_array, flat_result = array.reshape(1, len(array), -1), result.reshape(1, len(result), -1)
            _multiply_banded(matrix_stack[:, rows], flat_array, flat_result[:, rows], bands[rows])
        elif axis == 1:
            _multiply_banded(matrix_stack, array[rows], result[rows], bands)
        else:
            _multiply_banded(array[rows], matrix_stack, result[rows], bands)

    map_in_threads(multiply_rows, split_range(len(result)))
    return result


class SeparableOperator:
    """A linear map with one (output, input) matrix for each of the three axes. Identity matrices are skipped."""

    def __init__(self, matrices: Sequence[Array]) -> None:
        self.matrices = [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]
        self._transposes_by_device: dict[Device, list[DeviceArray]] = {}
        self._active_axes = [axis for axis, matrix in enumerate(self.matrices) if not is_identity_matrix(matrix)]

    @overload
    def __call__(self, array: Array) -> Float32Array: ...
    @overload
    def __call__(self, array: DeviceArray) -> DeviceArray: ...
    def __call__(self, array: DeviceArray) -> DeviceArray:
        if tuple(array.shape) != (expected_shape := tuple(matrix.shape[1] for matrix in self.matrices)):
            raise ValueError(f"Expected an image of shape {expected_shape}, got {tuple(array.shape)}.")
        if device := get_device(array):
            if device not in self._transposes_by_device:
                self._transposes_by_device[device] = [move_to_device(device, matrix.T) for matrix in self.matrices]
            tensor, transposes = as_tensor(array), self._transposes_by_device[device]
            for axis in self._active_axes:
                tensor = (tensor.movedim(axis, -1) @ as_tensor(transposes[axis])).movedim(-1, axis)
            return tensor.contiguous()
        result = make_contiguous(np.asarray(array, np.float32))
        for axis in self._active_axes:
            result = _multiply_axis(result, self.matrices[axis], axis)
        return result

    def create_transpose(self) -> "SeparableOperator":
        return SeparableOperator([matrix.T for matrix in self.matrices])

    def compose_operator(self, inner_operator: "SeparableOperator") -> "SeparableOperator":
        """Return the operator that applies `inner_operator` and then this one, in a single pass."""
        # einsum does not call BLAS, whose worker threads would keep spinning while the kernels run.
        matrix_pairs = zip(self.matrices, inner_operator.matrices, strict=True)
        return SeparableOperator([np.einsum("ij,jk", *pair) for pair in matrix_pairs])


def create_gaussian_operator(grid: Grid, fwhm_mm: float | Vector3) -> SeparableOperator:
    """Return `smooth_volume` as an operator."""
    return SeparableOperator(compute_gaussian_weights(grid, fwhm_mm))


def create_resampling_operator(source: Grid, target: Grid) -> SeparableOperator:
    """Return `resample_volume` as an operator, for RAS-aligned grids."""
    return SeparableOperator([compute_resampling_weights(*sampling) for sampling in _iterate_axes(source, target)])


def create_rebinning_operator(source: Grid, target: Grid) -> SeparableOperator:
    """Return the operator that averages over each target voxel, whatever its size, which conserves activity."""
    return SeparableOperator([compute_overlap_weights(*sampling) for sampling in _iterate_axes(source, target)])


def create_interpolation_operator(source: Grid, target: Grid) -> SeparableOperator:
    """Return linear interpolation with constant extrapolation, for target voxels no larger than the source's."""
    return SeparableOperator([compute_linear_weights(*sampling[:3]) for sampling in _iterate_axes(source, target)])


def _iterate_axes(source: Grid, target: Grid) -> Iterator[tuple[Array, float, Array, float]]:
    """Yield the voxel centres and the voxel size of `source` and of `target`, for each axis."""
    for axis in range(3):
        source_centers_mm, target_centers_mm = (grid.compute_axis_coordinates_mm(axis) for grid in (source, target))
        yield source_centers_mm, source.voxel_mm[axis], target_centers_mm, target.voxel_mm[axis]
