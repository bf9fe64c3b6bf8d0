"""Rasterisation of geometric primitives into a label image."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from petlift.core.arrays import Array, BoxSlices, Float32Array, Mask
from petlift.core.grid import Grid

Point = Sequence[float] | Array


@dataclass(frozen=True)
class Solid:
    """A primitive, as a signed distance field within its bounding box."""

    bounding_box: BoxSlices
    depth_mm: Float32Array
    """The approximate distance of each voxel of `bounding_box` from the surface: positive inside, negative outside."""


class LabelCanvas:
    """A label image on an RAS-aligned 1 mm grid, which `fill_solid` modifies in place within `writable_mask`.

    `roughness_mm` is added to the depth of each solid, to make its surface irregular.
    """

    def __init__(self, labels: Array, grid: Grid, writable_mask: Mask, roughness_mm: Float32Array) -> None:
        self.labels, self.writable_mask = labels, writable_mask
        self._grid, self._roughness_mm = grid, roughness_mm

    def create_ellipsoid(self, center_mm: Point, semi_axes_mm: Point) -> Solid:
        bounding_box, offsets_mm = self._compute_box_and_offsets(np.array([center_mm]), np.array(semi_axes_mm))
        normalized_radius = np.sqrt(
            sum(
                (offset_mm / np.float32(semi_axis_mm)) ** 2
                for offset_mm, semi_axis_mm in zip(offsets_mm, semi_axes_mm, strict=True)
            )
        )
        depth_mm = (1 - normalized_radius) * np.float32(min(semi_axes_mm))
        return Solid(bounding_box, depth_mm + self._roughness_mm[bounding_box])

    def create_tube(self, points_mm: Sequence[Point], radius_mm: float) -> Solid:
        """Return the solid within `radius_mm` of the polyline through `points_mm`."""
        vertices_mm = np.array(points_mm, np.float32)
        bounding_box, offsets_mm = self._compute_box_and_offsets(vertices_mm, np.full(3, radius_mm))
        squared_distances = [
            _compute_squared_segment_distance(offsets_mm, start_mm, end_mm)
            for start_mm, end_mm in pairwise(vertices_mm - vertices_mm[0])
        ]
        depth_mm = np.float32(radius_mm) - np.sqrt(np.minimum.reduce(squared_distances))
        return Solid(bounding_box, depth_mm + self._roughness_mm[bounding_box])

    def get_labels(self, solid: Solid) -> Array:
        """Return a view of the labels in the bounding box of `solid`."""
        return self.labels[solid.bounding_box]

    def fill_solid(self, solid: Solid, label: int, *, min_depth_mm: float = 0.0, mask: Mask | bool = True) -> None:
        """Assign `label` to the voxels deeper than `min_depth_mm` in `mask`, which covers the solid's bounding box."""
        self.get_labels(solid)[(solid.depth_mm > min_depth_mm) & self.writable_mask[solid.bounding_box] & mask] = label

    def _compute_box_and_offsets(self, points_mm: Array, radii_mm: Array) -> tuple[BoxSlices, list[Float32Array]]:
        """Return a padded bounding box, and an open mesh of the offsets of its voxels from `points_mm[0]`."""
        corners_mm = np.stack([points_mm.min(axis=0) - radii_mm - 3, points_mm.max(axis=0) + radii_mm + 4])
        start_indices, stop_indices = np.clip(corners_mm - self._grid.affine[:3, 3], 0, self._grid.shape).astype(int)
        bounding_box = tuple(map(slice, start_indices, stop_indices))
        offsets_mm = (
            self._grid.compute_axis_coordinates_mm(axis)[bounding_box[axis]] - points_mm[0, axis] for axis in range(3)
        )
        return bounding_box, list(np.ix_(*(offset_mm.astype(np.float32) for offset_mm in offsets_mm)))


def evaluate_gaussian(mesh_mm: Sequence[Float32Array], center_mm: Point, radii_mm: Point) -> Float32Array:
    """Return a Gaussian that is 1 at `center_mm` and 1/e at `radii_mm` from it."""
    x, y, z = (np.exp(-(((mesh_mm[axis] - center_mm[axis]) / radii_mm[axis]) ** 2)) for axis in range(3))
    return np.asarray(x * y * z, np.float32)


def compute_bilateral_ellipsoid_mask(grid: Grid, center_mm: Point, semi_axes_mm: Point) -> Mask:
    """Return the voxels inside an ellipsoid at x >= 0, or inside its mirror image."""
    x, y, z = grid.mesh_mm()
    return evaluate_gaussian((np.abs(x), y, z), center_mm, semi_axes_mm) > np.exp(-1)


def _compute_squared_segment_distance(mesh_mm: Sequence[Float32Array], start_mm: Array, end_mm: Array) -> Array:
    """Return `|p - t d|^2` at the nearest `t` in [0, 1], where `p = mesh_mm - start_mm` and `d = end_mm - start_mm`."""
    d = end_mm - start_mm
    p = [mesh_mm[axis] - start_mm[axis] for axis in range(3)]
    t = np.clip(sum(p[axis] * d[axis] for axis in range(3)) / (d @ d), 0, 1)
    return np.asarray(sum((p[axis] - t * d[axis]) ** 2 for axis in range(3)))
