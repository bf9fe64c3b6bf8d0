"""Random objects that are not brains: trunks, limbs, organs and phantoms. The locator learns to ignore them."""

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.simulation.random_fields import draw_log_uniform, draw_smooth_field


def draw_random_object(grid: Grid, rng: np.random.Generator) -> Float32Array:
    """Return the intensities of one or two cylinders or ellipsoids with inserts and texture. They are about 1."""
    center_mm = grid.corners_mm.mean(axis=0)
    roughness = np.float32(rng.choice([0, rng.uniform(0, 0.3)])) * draw_smooth_field(grid, rng.uniform(15, 60), rng)
    intensities = np.zeros(grid.shape, np.float32)
    for _ in range(rng.choice([1, 1, 2])):
        semi_axes_mm = rng.uniform(45, rng.choice([110, 200])) * rng.uniform(0.75, 1.25, 3)
        semi_axes_mm[2] *= rng.choice([1, 1, 10])
        radii = _compute_relative_radii(grid, center_mm + rng.normal(0, 35, 3), semi_axes_mm, 0.1, rng) + roughness
        intensities[radii < 1] = rng.lognormal(0, 0.8) if rng.random() < 0.4 else 1
        intensities[radii < rng.uniform(0.7, 0.97)] = 1
    if rng.random() < 0.3:
        intensities *= np.abs(grid.mesh_mm()[2] - center_mm[2]) < rng.uniform(40, 100)
    is_inside = intensities > 0
    for _ in range(rng.choice([0, int(rng.integers(1, 10))], p=(0.15, 0.85))):
        semi_axes_mm = draw_log_uniform(rng, 6, 90) * rng.uniform(0.6, 1.4, 3)
        radii = _compute_relative_radii(grid, center_mm + rng.normal(0, 45, 3), semi_axes_mm, 1, rng) + roughness
        is_insert = is_inside & (radii < 1)
        intensities[is_insert] = draw_log_uniform(rng, 0.05, 15)
        if rng.random() < 0.3:  # A myocardium, a renal cortex or a necrotic tumour.
            intensities[is_insert & (radii < rng.uniform(0.5, 0.8))] *= rng.uniform(0.1, 0.5)
    texture = np.tanh(np.float32(draw_log_uniform(rng, 0.5, 4)) * draw_smooth_field(grid, rng.uniform(5, 30), rng))
    return intensities * np.exp(np.float32(rng.choice([0, rng.uniform(0, 0.8)], p=(0.25, 0.75))) * texture)


def _compute_relative_radii(
    grid: Grid, center_mm: Array, semi_axes_mm: Array, rotation_sd: float, rng: np.random.Generator
) -> Float32Array:
    """Return each voxel's radius in a randomly rotated ellipsoid, which is 1 on its surface."""
    matrix = (Rotation.from_rotvec(rng.normal(0, rotation_sd, 3)).as_matrix() / semi_axes_mm[:, None]).astype(
        np.float32
    )
    x, y, z = (axis_mm - np.float32(origin_mm) for axis_mm, origin_mm in zip(grid.mesh_mm(), center_mm, strict=True))
    return np.sqrt(sum((row[0] * x + row[1] * y + row[2] * z) ** 2 for row in matrix))
