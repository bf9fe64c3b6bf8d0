"""Numba kernels for Joseph's projector, which process a whole axial column of voxels at a time.

All planes of a cylindrical scanner's sinogram share their transaxial weights. Each step along a transaxial LOR
therefore interpolates one axial column, and each segment uses that column, shifted by a whole number of slices and
linearly interpolated with its neighbour. The columns of a batch of steps are held in a buffer, which is padded with
zeros so that no shift needs a bounds check.

The kernels take the tables of `ray_tables.py`, and arrays that are float32 and C-contiguous.
"""

import numpy as np

from petlift.core.arrays import Array, Float32Array, Shape
from petlift.runtime.jit import compile_kernel
from petlift.runtime.simd import (
    VECTOR_WIDTH,
    add_scaled_vector,
    create_zero_vector,
    load_masked_vector,
    load_vector,
    shift_lanes_left,
    shift_lanes_right,
    store_masked_vector,
    store_vector,
)

STEPS_PER_BATCH = 68
"""Half the width of a head in voxels. Smaller batches fit in the L1 cache, but their set-up cost makes them slower."""


@compile_kernel
def _allocate_column_buffer(slice_count: int, segments: Array) -> tuple[Float32Array, int, int]:
    """Return a buffer for a batch of columns, the aligned offset of the first column, and the column stride."""
    max_overhang = 2 + int(np.max(np.abs(segments["axial_extent"]) / 2 - segments["first_slice"]))
    padding = -(-max_overhang // VECTOR_WIDTH) * VECTOR_WIDTH
    column_stride = -(-slice_count // VECTOR_WIDTH) * VECTOR_WIDTH + padding + VECTOR_WIDTH
    buffer = np.zeros(VECTOR_WIDTH + padding + STEPS_PER_BATCH * column_stride, np.float32)
    alignment_offset = -np.int64(buffer.ctypes.data // 4) % VECTOR_WIDTH
    return buffer, int(alignment_offset) + padding, column_stride


@compile_kernel
def _find_adjacent_columns(ray: Array, step: int, shape: Shape) -> tuple[int, float, int, float]:
    """Return the offset and weight of both image columns adjacent to a step. Outside the image, weights are 0."""
    size = shape[1] if ray["axis"] == 0 else shape[0]
    x_stride, y_stride = shape[1] * shape[2], shape[2]
    step_stride, lateral_stride = (x_stride, y_stride) if ray["axis"] == 0 else (y_stride, x_stride)
    position = ray["lateral_offset"] + step * ray["lateral_slope"]
    lower_index = int(np.floor(position))
    fraction = position - lower_index
    return (
        step * step_stride + min(max(lower_index, 0), size - 1) * lateral_stride,
        1 - fraction if 0 <= lower_index < size else 0.0,
        step * step_stride + min(max(lower_index + 1, 0), size - 1) * lateral_stride,
        fraction if 0 <= lower_index + 1 < size else 0.0,
    )


@compile_kernel
def _compute_axial_shifts(
    ray: Array, segment: Array, first_step: int, origin: int, column_stride: int, offsets: Array, weights: Float32Array
) -> None:
    """Fill in, for each step of a batch, the buffer offset of a segment's first plane and its two axial weights."""
    axial_extent = segment["axial_extent"]
    step_mm = abs(ray["position_slope"]) * np.sqrt(ray["length_mm"] ** 2 + segment["axial_extent_mm"] ** 2)
    intercept, slope = axial_extent * ray["position_offset"], axial_extent * ray["position_slope"]
    origin += segment["first_slice"]
    for k in range(STEPS_PER_BATCH):
        shift = intercept + slope * (first_step + k)
        integer_shift = np.floor(shift)
        offsets[k] = origin + k * column_stride + np.int32(integer_shift)
        weights[k] = step_mm * (1 - (shift - integer_shift))
        weights[STEPS_PER_BATCH + k] = step_mm * (shift - integer_shift)


@compile_kernel
def forward_project_rays(image: Float32Array, rays: Array, segments: Array, sinogram: Float32Array) -> None:
    """Add each ray's line integrals to its row of `sinogram`."""
    slice_count = image.shape[2]
    buffer, origin, column_stride = _allocate_column_buffer(slice_count, segments)
    offsets, weights = np.empty(STEPS_PER_BATCH, np.int64), np.empty(2 * STEPS_PER_BATCH, np.float32)
    for row_index in range(len(rays)):
        ray = rays[row_index]
        for first_step in range(ray["first_step"], ray["stop_step"], STEPS_PER_BATCH):
            step_count = min(STEPS_PER_BATCH, ray["stop_step"] - first_step)
            for k in range(step_count):
                lower_offset, lower_weight, upper_offset, upper_weight = _find_adjacent_columns(
                    ray, first_step + k, image.shape
                )
                for z in range(0, slice_count, VECTOR_WIDTH):
                    voxels = load_masked_vector(image, lower_offset + z, slice_count - z)
                    column = add_scaled_vector(create_zero_vector(), lower_weight, voxels)
                    voxels = load_masked_vector(image, upper_offset + z, slice_count - z)
                    store_vector(
                        buffer, origin + k * column_stride + z, add_scaled_vector(column, upper_weight, voxels)
                    )
            for segment in segments:
                _compute_axial_shifts(ray, segment, first_step, origin, column_stride, offsets, weights)
                plane_count, row_offset = segment["plane_count"], row_index * sinogram.shape[1] + segment["first_plane"]
                next_upper_sum = create_zero_vector()
                # Both axial weights are accumulated from one load; the upper sum is then shifted down by one plane.
                for plane_index in range(plane_count // VECTOR_WIDTH * VECTOR_WIDTH, -1, -VECTOR_WIDTH):
                    lower_sum = load_masked_vector(sinogram, row_offset + plane_index, plane_count - plane_index)
                    upper_sum = create_zero_vector()
                    for k in range(step_count):
                        column = load_vector(buffer, offsets[k] + plane_index)
                        lower_sum = add_scaled_vector(lower_sum, weights[k], column)
                        upper_sum = add_scaled_vector(upper_sum, weights[STEPS_PER_BATCH + k], column)
                    integrals = add_scaled_vector(lower_sum, 1.0, shift_lanes_left(upper_sum, next_upper_sum))
                    store_masked_vector(sinogram, row_offset + plane_index, plane_count - plane_index, integrals)
                    next_upper_sum = upper_sum


@compile_kernel
def back_project_rays(
    sinogram: Float32Array, rays: Array, segments: Array, axis: int, start: int, stop: int, image: Float32Array
) -> None:
    """Add the back projection of the rays along `axis` to the image rows `start:stop`, at most one batch of steps.

    Calls for different rows share no voxel, so threads need no copy of the image and the summation order is fixed.
    """
    slice_count = image.shape[2]
    buffer, origin, column_stride = _allocate_column_buffer(slice_count, segments)
    offsets, weights = np.empty(STEPS_PER_BATCH, np.int64), np.empty(2 * STEPS_PER_BATCH, np.float32)
    for row_index in range(len(rays)):
        ray = rays[row_index]
        first_step = max(ray["first_step"], start)
        step_count = min(ray["stop_step"], stop) - first_step
        if ray["axis"] != axis or step_count <= 0:
            continue
        for segment in segments:
            _compute_axial_shifts(ray, segment, first_step, origin, column_stride, offsets, weights)
            plane_count, row_offset = segment["plane_count"], row_index * sinogram.shape[1] + segment["first_plane"]
            previous_values = create_zero_vector()
            for plane_index in range(0, plane_count + 1, VECTOR_WIDTH):
                values = load_masked_vector(sinogram, row_offset + plane_index, plane_count - plane_index)
                shifted_values = shift_lanes_right(previous_values, values)
                for k in range(step_count):
                    column = add_scaled_vector(load_vector(buffer, offsets[k] + plane_index), weights[k], values)
                    column = add_scaled_vector(column, weights[STEPS_PER_BATCH + k], shifted_values)
                    store_vector(buffer, offsets[k] + plane_index, column)
                previous_values = values
        for k in range(step_count):
            lower_offset, lower_weight, upper_offset, upper_weight = _find_adjacent_columns(
                ray, first_step + k, image.shape
            )
            for z in range(0, slice_count, VECTOR_WIDTH):
                column, lane_count = load_vector(buffer, origin + k * column_stride + z), slice_count - z
                store_vector(buffer, origin + k * column_stride + z, create_zero_vector())
                voxels = load_masked_vector(image, lower_offset + z, lane_count)
                store_masked_vector(
                    image, lower_offset + z, lane_count, add_scaled_vector(voxels, lower_weight, column)
                )
                voxels = load_masked_vector(image, upper_offset + z, lane_count)
                store_masked_vector(
                    image, upper_offset + z, lane_count, add_scaled_vector(voxels, upper_weight, column)
                )


@compile_kernel
def copy_planes_to_indices(values: Float32Array, plane_indices: Array, destination: Float32Array) -> None:
    """Assign `destination[:, plane_indices] = values`."""
    for row_index in range(len(values)):
        for plane_index in range(len(plane_indices)):
            destination[row_index, np.uint64(plane_indices[plane_index])] = values[row_index, plane_index]
