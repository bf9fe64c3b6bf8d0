"""The tables that describe LORs and segments to the CPU and Triton kernels of Joseph's projector."""

import numpy as np

from petlift.core.arrays import Array
from petlift.core.grid import Grid
from petlift.core.sinogram_layout import SinogramLayout

# The Triton kernels address the fields of both tables by position.
RAY_DTYPE = np.dtype(
    [
        ("axis", np.int64),  # the image axis, 0 or 1, along which the ray advances by one voxel per step
        ("first_step", np.int64),  # the steps that can intersect the image are range(first_step, stop_step)
        ("stop_step", np.int64),
        ("lateral_offset", np.float64),  # the index on the other axis is lateral_offset + step * lateral_slope
        ("lateral_slope", np.float64),
        ("position_offset", np.float64),  # likewise the position on the LOR, from -1/2 at one end to 1/2 at the other
        ("position_slope", np.float64),
        ("length_mm", np.float64),
    ]
)
SEGMENT_DTYPE = np.dtype(
    [
        ("first_plane", np.int64),
        ("plane_count", np.int64),
        ("first_slice", np.int64),
        ("axial_extent", np.float64),  # in slices, from one end of a LOR to the other
        ("axial_extent_mm", np.float64),
        ("stride", np.int64),  # slices between planes; the CPU kernels require 1
    ]
)


def build_segment_table(layout: SinogramLayout, *, is_dense: bool) -> Array:
    """Return one row per segment. A dense table has a plane on every slice, also for segments whose stride is 2."""
    rows, first_plane = [], 0
    for segment in layout.segments:
        axial_extent = 2 * segment.mean_ring_difference
        plane_count, stride = segment.plane_count, segment.stride
        if is_dense:
            plane_count, stride = (plane_count - 1) * stride + 1, 1
        rows.append(
            (first_plane, plane_count, segment.first_slice, axial_extent, axial_extent * layout.slice_mm, stride)
        )
        first_plane += plane_count
    return np.array(rows, SEGMENT_DTYPE)


def build_ray_table(endpoints_mm: Array, grid: Grid, radius_mm: float) -> Array:
    """Return one row per transaxial LOR, with the steps that it takes through `grid` within `radius_mm` of the axis."""
    origin_mm = np.array([grid.compute_axis_coordinates_mm(axis)[0] for axis in (0, 1)])
    voxel_mm, matrix_size = np.array(grid.voxel_mm[:2]), np.array(grid.shape[:2])
    midpoints_mm, directions_mm = endpoints_mm.mean(axis=1), endpoints_mm[:, 1] - endpoints_mm[:, 0]
    midpoints, directions = (midpoints_mm - origin_mm) / voxel_mm, directions_mm / voxel_mm
    rays, row_indices = np.zeros(len(endpoints_mm), RAY_DTYPE), np.arange(len(endpoints_mm))
    rays["axis"] = axes = (np.abs(directions[:, 1]) >= np.abs(directions[:, 0]) * (1 - 1e-9)).astype(int)
    center_steps, step_extents = midpoints[row_indices, axes], directions[row_indices, axes]
    rays["length_mm"] = np.linalg.norm(directions_mm, axis=1)
    rays["position_slope"], rays["position_offset"] = 1 / step_extents, -center_steps / step_extents
    rays["lateral_slope"] = directions[row_indices, 1 - axes] / step_extents
    rays["lateral_offset"] = midpoints[row_indices, 1 - axes] - center_steps * rays["lateral_slope"]

    # A step is used if it lies between the detectors, within the radius, and within one voxel of the image.
    half_chords_mm = np.sqrt(np.maximum((radius_mm + voxel_mm.max()) ** 2 - (midpoints_mm**2).sum(axis=1), 0))
    half_ranges = np.abs(step_extents) * np.minimum(half_chords_mm / rays["length_mm"], 0.5)
    slopes = np.where(rays["lateral_slope"] == 0, 1e-12, rays["lateral_slope"])
    boundary_steps = (np.stack([np.full(len(rays), -1), matrix_size[1 - axes]]) - rays["lateral_offset"]) / slopes
    first_steps = np.ceil(np.maximum(center_steps - half_ranges, boundary_steps.min(axis=0)))
    stop_steps = np.floor(np.minimum(center_steps + half_ranges, boundary_steps.max(axis=0))) + 1
    rays["first_step"], rays["stop_step"] = np.clip([first_steps, stop_steps], 0, matrix_size[axes])
    return rays
