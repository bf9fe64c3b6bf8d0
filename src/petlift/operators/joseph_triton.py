"""Triton kernels for Joseph's projector, on the tables of `ray_tables.py`.

In forward projection, a program handles one LOR and one segment, with one lane per plane. In back projection, it
handles a few steps of one LOR, with one lane per slice, and gathers all segments before it adds to the image. Each step
therefore costs two atomic additions per slice, independent of the number of planes.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.lib.recfunctions import structured_to_unstructured
from torch import Tensor

from petlift.core.arrays import Array, Shape

STEPS_PER_PROGRAM = 8


@triton.jit
def _find_adjacent_columns(ray, step, nx, ny, nz):
    """Return the offset and weight of both image columns adjacent to a step. Outside the image, weights are 0."""
    is_along_x = tl.load(ray) == 0
    size = tl.where(is_along_x, ny, nx)
    step_stride = tl.where(is_along_x, ny * nz, nz)
    lateral_stride = tl.where(is_along_x, nz, ny * nz)
    position = tl.load(ray + 3) + step * tl.load(ray + 4)
    fraction = position - tl.floor(position)
    lower_index = tl.floor(position).to(tl.int32)
    return (
        step * step_stride + tl.minimum(tl.maximum(lower_index, 0), size - 1) * lateral_stride,
        tl.where((lower_index >= 0) & (lower_index < size), 1 - fraction, 0.0),
        step * step_stride + tl.minimum(tl.maximum(lower_index + 1, 0), size - 1) * lateral_stride,
        tl.where((lower_index >= -1) & (lower_index + 1 < size), fraction, 0.0),
    )


@triton.jit
def _compute_axial_shift(ray, segment, step):
    """Return the slice below a segment's first plane at a step, and the weights of that slice and of the next."""
    length_mm, axial_extent_mm = tl.load(ray + 7), tl.load(segment + 4)
    step_mm = tl.abs(tl.load(ray + 6)) * tl.sqrt(length_mm * length_mm + axial_extent_mm * axial_extent_mm)
    shift = tl.load(segment + 3) * (tl.load(ray + 5) + step * tl.load(ray + 6))
    fraction = shift - tl.floor(shift)
    return (tl.load(segment + 2) + tl.floor(shift)).to(tl.int32), step_mm * (1 - fraction), step_mm * fraction


@triton.jit
def forward_project_rays(image, rays, segments, projection, nx, ny, nz, plane_count, LANE_COUNT: tl.constexpr):
    row_index = tl.program_id(0).to(tl.int64)
    ray, segment = rays + 8 * row_index, segments + 6 * tl.program_id(1)
    plane_indices = tl.arange(0, LANE_COUNT)
    plane_mask = plane_indices < tl.load(segment + 1).to(tl.int32)
    slice_offsets = plane_indices * tl.load(segment + 5).to(tl.int32)
    integrals = tl.zeros((LANE_COUNT,), tl.float32)
    step, stop_step = tl.load(ray + 1).to(tl.int32), tl.load(ray + 2).to(tl.int32)
    while step < stop_step:
        lower_offset, lower_weight, upper_offset, upper_weight = _find_adjacent_columns(ray, step, nx, ny, nz)
        first_slice, lower_mm, upper_mm = _compute_axial_shift(ray, segment, step)
        for is_upper in tl.static_range(2):
            z = first_slice + slice_offsets + is_upper
            voxel_mask = plane_mask & (z >= 0) & (z < nz)
            column = lower_weight * tl.load(image + lower_offset + z, voxel_mask, 0.0)
            column += upper_weight * tl.load(image + upper_offset + z, voxel_mask, 0.0)
            integrals += (is_upper * upper_mm + (1 - is_upper) * lower_mm) * column
        step += 1
    row = projection + row_index * plane_count + tl.load(segment).to(tl.int32)
    tl.store(row + plane_indices, integrals, plane_mask)


@triton.jit
def back_project_rays(
    projection,
    rays,
    segments,
    image,
    nx,
    ny,
    nz,
    plane_count,
    segment_count,
    LANE_COUNT: tl.constexpr,
    STEP_COUNT: tl.constexpr,
):
    row_index = tl.program_id(0).to(tl.int64)
    ray = rays + 8 * row_index
    first_step = tl.load(ray + 1).to(tl.int32) + tl.program_id(1) * STEP_COUNT
    stop_step = tl.load(ray + 2).to(tl.int32)
    if first_step < stop_step:
        step, z = first_step + tl.arange(0, STEP_COUNT)[:, None], tl.arange(0, LANE_COUNT)[None, :]
        voxel_mask = (step < stop_step) & (z < nz)
        column = tl.zeros((STEP_COUNT, LANE_COUNT), tl.float32)
        segment_index = 0
        while segment_index < segment_count:
            segment = segments + 6 * segment_index
            first_slice, lower_mm, upper_mm = _compute_axial_shift(ray, segment, step)
            row = projection + row_index * plane_count + tl.load(segment).to(tl.int32)
            log2_stride = tl.load(segment + 5).to(tl.int32) - 1  # The stride is 1 or 2.
            for is_upper in tl.static_range(2):
                slice_offsets = z - first_slice - is_upper
                plane_indices = slice_offsets >> log2_stride
                plane_mask = voxel_mask & (slice_offsets >= 0) & ((slice_offsets & log2_stride) == 0)
                plane_mask = plane_mask & (plane_indices < tl.load(segment + 1).to(tl.int32))
                weight_mm = is_upper * upper_mm + (1 - is_upper) * lower_mm
                column += weight_mm * tl.load(row + plane_indices, plane_mask, 0.0)
            segment_index += 1
        lower_offset, lower_weight, upper_offset, upper_weight = _find_adjacent_columns(ray, step, nx, ny, nz)
        tl.atomic_add(image + lower_offset + z, lower_weight * column, voxel_mask, sem="relaxed")
        tl.atomic_add(image + upper_offset + z, upper_weight * column, voxel_mask, sem="relaxed")


@dataclass(frozen=True)
class TritonProjector:
    """Forward and back projection of float32 tensors on one device."""

    rays: Tensor
    segments: Tensor
    shape: Shape
    plane_count: int
    max_step_count: int

    @classmethod
    def from_tables(cls, rays: Array, segments: Array, shape: Shape, device: torch.device) -> "TritonProjector":
        ray_tensor, segment_tensor = (
            torch.tensor(structured_to_unstructured(table, np.float32), device=device) for table in (rays, segments)
        )
        max_step_count = int(np.max(rays["stop_step"] - rays["first_step"], initial=1))
        return cls(ray_tensor, segment_tensor, shape, int(segments["plane_count"].sum()), max_step_count)

    def forward_project(self, image: Tensor) -> Tensor:
        projection = image.new_empty((len(self.rays), self.plane_count))
        with self._select_device():
            forward_project_rays[len(self.rays), len(self.segments)](
                image.contiguous(),
                self.rays,
                self.segments,
                projection,
                *self.shape,
                self.plane_count,
                self._lane_count,
            )
        return projection

    def back_project(self, projection: Tensor) -> Tensor:
        image, sizes = projection.new_zeros(self.shape), (*self.shape, self.plane_count, len(self.segments))
        with self._select_device():
            back_project_rays[len(self.rays), triton.cdiv(self.max_step_count, STEPS_PER_PROGRAM)](
                projection.contiguous(), self.rays, self.segments, image, *sizes, self._lane_count, STEPS_PER_PROGRAM
            )
        return image

    @property
    def _lane_count(self) -> int:
        return triton.next_power_of_2(self.shape[2])

    def _select_device(self) -> AbstractContextManager[object]:
        """Make the tensors' GPU the current one, because Triton launches on the thread's current GPU."""
        return torch.cuda.device(self.rays.device) if self.rays.is_cuda else nullcontext()
