"""The image quality phantom of NEMA NU 2-2018: a torso with six hot spheres around a lung insert."""

import numpy as np

from petlift.core.arrays import Array
from petlift.core.grid import Grid
from petlift.core.hu_conversion import WATER_MU_PER_CM
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.simulation.lesions import Lesion
from petlift.simulation.subjects import Subject

NEMA_SPHERE_CONTRAST = 4.0
NEMA_FOV_MM = 334.0
NEMA_SPHERES = tuple(
    Lesion((57.2 * np.cos(np.pi * index / 3), 57.2 * np.sin(np.pi * index / 3), 0.0), diameter_mm, NEMA_SPHERE_CONTRAST)
    for index, diameter_mm in enumerate((37, 10, 13, 17, 22, 28))
)

_BACKGROUND_BQ_PER_ML = 5300
_PHANTOM_GRID = Grid.create_centered((304, 232, 180), (1.0, 1.0, 1.0))


def compute_torso_depth_mm(x: Array, y: Array) -> Array:
    """Return the signed distance from the torso's wall, which is positive inside.

    The cross-section is a semicircle of radius 147 mm on a base with corners of radius 77 mm.
    """
    y = y + 35
    return np.where(y > 0, 147 - np.hypot(x, y), 77 - np.hypot(np.maximum(np.abs(x) - 70, 0), y))


def build_nema_phantom() -> Subject:
    """Return the phantom, with walls of zero thickness and no activity outside the torso."""
    x, y, _ = _PHANTOM_GRID.mesh_mm()
    torso_mask = np.broadcast_to(compute_torso_depth_mm(x, y) > 0, _PHANTOM_GRID.shape)
    lung_mask = np.broadcast_to(np.hypot(x, y) < 25, _PHANTOM_GRID.shape)
    activity = np.float32(_BACKGROUND_BQ_PER_ML) * (torso_mask & ~lung_mask)
    for sphere in NEMA_SPHERES:
        activity[sphere.compute_mask(_PHANTOM_GRID)] *= NEMA_SPHERE_CONTRAST
    mu_per_cm = WATER_MU_PER_CM * (torso_mask - 0.7 * lung_mask)
    return Subject(
        activity=Volume(activity, _PHANTOM_GRID.affine, Unit.BQ_PER_ML, Modality.PET),
        mu_map=Volume(mu_per_cm, _PHANTOM_GRID.affine, Unit.PER_CM, Modality.OTHER),
    )
