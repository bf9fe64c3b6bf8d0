"""Smooth random fields and random spatial deformations."""

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.runtime.jit import compile_kernel
from petlift.runtime.threads import map_in_threads, split_range
from petlift.transforms.separable import SeparableOperator

_SCALE_FACTOR_RANGE = (0.9, 1.02)


def draw_log_uniform(rng: np.random.Generator, min_value: float, max_value: float) -> float:
    return float(np.exp(rng.uniform(np.log(min_value), np.log(max_value))))


def draw_smooth_field(grid: Grid, scale_mm: float, rng: np.random.Generator) -> Float32Array:
    """Draw a Gaussian random field with unit variance and a correlation length of about `scale_mm`."""
    matrices = []
    for axis in range(3):
        positions = grid.compute_axis_coordinates_mm(axis) / scale_mm
        knot_distances = np.abs(np.subtract.outer(positions, np.arange(positions[0] - 2, positions[-1] + 2)))
        weights = np.exp(-(knot_distances**2)) * (knot_distances < 2.5)
        matrices.append(weights / np.linalg.norm(weights, axis=1, keepdims=True))
    return SeparableOperator(matrices)(rng.standard_normal([matrix.shape[1] for matrix in matrices], np.float32))


@compile_kernel
def _warp_slab(
    source: Array,
    affine: Array,
    displacements: tuple[Float32Array, ...],
    start_index: int,
    stop_index: int,
    output: Array,
) -> None:
    """Fill `output[start_index:stop_index]` by nearest-neighbour sampling. Coordinates are in voxels of `source`."""
    x_size, y_size, z_size = source.shape
    for i in range(start_index, stop_index):
        for j in range(output.shape[1]):
            row_origin = affine[:, 0] * i + affine[:, 1] * j + affine[:, 3] + 0.5
            for k in range(output.shape[2]):
                x = row_origin[0] + affine[0, 2] * k + displacements[0][i, j, k]
                y = row_origin[1] + affine[1, 2] * k + displacements[1][i, j, k]
                z = row_origin[2] + affine[2, 2] * k + displacements[2][i, j, k]
                if 0 <= x < x_size and 0 <= y < y_size and 0 <= z < z_size:
                    output[i, j, k] = source[int(x), int(y), int(z)]


def warp_nearest(array: Array, index_affine: Array, displacements: tuple[Float32Array, ...]) -> Array:
    """Sample `array` by nearest neighbour at `index_affine @ index + displacements[index]`, with 0 outside it."""
    source, output = np.ascontiguousarray(array), np.zeros(displacements[0].shape, array.dtype)
    map_in_threads(
        lambda slab: _warp_slab(source, index_affine, displacements, slab.start, slab.stop, output),
        split_range(len(output)),
    )
    return output


class RandomWarp:
    """A random anisotropic scaling, rigid motion and smooth deformation that maps `center_mm` near the origin.

    It contains no reflection, so it preserves left and right. The scaling is centred on `mean_scale_factors`, or by
    default shrinks a head of the standard size slightly.
    """

    def __init__(
        self,
        source_grid: Grid,
        center_mm: Array,
        target_grid: Grid,
        rng: np.random.Generator,
        mean_scale_factors: Array | None = None,
    ) -> None:
        self.source_grid, self.target_grid = source_grid, target_grid
        scale_factors = rng.uniform(*_SCALE_FACTOR_RANGE) * rng.uniform(0.96, 1.04, 3)
        if mean_scale_factors is not None:
            scale_factors *= mean_scale_factors / np.mean(_SCALE_FACTOR_RANGE)
        rotation = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (15, 5, 7), degrees=True).as_matrix()
        target_to_source = np.eye(4)
        target_to_source[:3, :3] = rotation / scale_factors[:, None]
        target_to_source[:3, 3] = center_mm + rng.uniform(-5, 5, 3)
        self._index_affine = np.linalg.inv(source_grid.affine) @ target_to_source @ target_grid.affine
        self._displacements = tuple(
            draw_smooth_field(target_grid, 36, rng) * np.float32(1.6 / voxel_mm) for voxel_mm in source_grid.voxel_mm
        )

    def __call__(self, array: Array) -> Array:
        """Return `array`, which is on the source grid, warped to the target grid by nearest-neighbour sampling."""
        return warp_nearest(array, self._index_affine, self._displacements)
