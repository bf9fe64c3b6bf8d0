"""Random phantoms, which add objects other than brains to a training cohort."""

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.arrays import Array, Mask, Vector3
from petlift.core.grid import Grid
from petlift.core.hu_conversion import WATER_MU_PER_CM
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.simulation.random_fields import draw_log_uniform, draw_smooth_field
from petlift.simulation.subjects import Subject

_PHANTOM_GRID = Grid.create_centered((168, 168, 176), (1.5, 1.5, 1.5))


def draw_phantom(rng: np.random.Generator) -> Subject:
    """Draw a water-filled phantom. It may have a two-level pattern, a smooth variation, and hot and cold inserts."""
    radius_mm = rng.uniform(60, 112)
    semi_axes_mm = (radius_mm, radius_mm * min(rng.uniform(0.7, 1.3), 1), rng.uniform(60, 170))
    body_mask = _compute_solid_mask(rng.uniform(-7, 7, 3), semi_axes_mm, np.eye(3), is_cylinder=rng.random() < 0.7)
    activity = np.ones(_PHANTOM_GRID.shape, np.float32)
    if rng.random() < 0.35:
        pattern_contrast = draw_log_uniform(rng, 0.1, 5)
        pattern_mask = draw_smooth_field(_PHANTOM_GRID, draw_log_uniform(rng, 4, 20), rng) > rng.uniform(0, 1)
        activity[pattern_mask] = pattern_contrast
    if rng.random() < 0.35:
        activity *= np.exp(rng.uniform(0.05, 0.4) * draw_smooth_field(_PHANTOM_GRID, draw_log_uniform(rng, 8, 50), rng))
    for _ in range(rng.choice([0, 6, 20, 40])):
        size_mm = draw_log_uniform(rng, 2, 22)
        insert_mask = _compute_solid_mask(
            rng.uniform(-0.75, 0.75, 3) * semi_axes_mm,
            (size_mm, size_mm * draw_log_uniform(rng, 0.6, 1.6), size_mm * draw_log_uniform(rng, 0.6, 4)),
            Rotation.from_quat(rng.standard_normal(4)).as_matrix(),
            is_cylinder=rng.random() < 0.3,
        )
        activity[insert_mask] = rng.uniform(0, 0.8) if rng.random() < 0.4 else draw_log_uniform(rng, 1.2, 12)
    activity *= np.float32(draw_log_uniform(rng, 6e3, 30e3) / activity[body_mask].mean()) * body_mask
    return Subject(
        activity=Volume(activity, _PHANTOM_GRID.affine, Unit.BQ_PER_ML, Modality.PET),
        mu_map=Volume(body_mask * np.float32(WATER_MU_PER_CM), _PHANTOM_GRID.affine, Unit.PER_CM, Modality.OTHER),
    )


def _compute_solid_mask(center_mm: Array, semi_axes_mm: Vector3, rotation: Array, *, is_cylinder: bool) -> Mask:
    """Return the mask of an ellipsoid, `u + v + w <= 1`, or of an elliptic cylinder, `max(u + v, w) <= 1`.

    Each of `u`, `v` and `w` is `(a x + b y + c z)^2`, for a row `(a, b, c)` of `rotation` divided by its semi-axis.
    """
    offsets_mm = [_PHANTOM_GRID.compute_axis_coordinates_mm(axis) - center_mm[axis] for axis in range(3)]
    box_indices = [np.flatnonzero(np.abs(offset_mm) <= np.linalg.norm(semi_axes_mm)) for offset_mm in offsets_mm]
    x, y, z = np.ix_(*(offsets_mm[axis][box_indices[axis]].astype(np.float32) for axis in range(3)))
    u, v, w = ((a * x + b * y + c * z) ** 2 for a, b, c in (rotation / np.array(semi_axes_mm)[:, None]).tolist())
    solid_mask = np.zeros(_PHANTOM_GRID.shape, bool)
    solid_mask[np.ix_(*box_indices)] = (np.maximum(u + v, w) if is_cylinder else u + v + w) <= 1
    return solid_mask
