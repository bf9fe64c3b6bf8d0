"""Colin27 with its AAL labels (Debian's mricron-data), and synthetic subjects that are warped copies of it."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlift import Grid, Unit, Volume, read_image
from petlift.metrics.image import compute_dice_coefficient
from petlift.registration.label_fusion import Atlas
from petlift.registration.optimizer import transform_points
from petlift.simulation.random_fields import draw_smooth_field
from petlift.transforms.resampling import resample_volume

TEMPLATE_DIRECTORY = Path(os.environ.get("PETLIFT_TEMPLATES", "/usr/share/mricron/templates"))
HIPPOCAMPUS_LABELS = (37, 38)


def load_colin27(template_name="ch2"):
    """Return the atlas with the T1 `template_name`: "ch2", or the skull-stripped "ch2bet"."""
    t1, labels = (read_image(TEMPLATE_DIRECTORY / f"{stem}.nii.gz") for stem in (template_name, "aal"))
    return Atlas(t1, Volume(labels.array.astype(np.int32), labels.affine, Unit.LABEL))


def create_warped_subject(atlas, seed, warp_mm=3.0):
    """Return `atlas` with a random warp, pose and bias field, another contrast, and Rician noise.

    `warp_mm` is the standard deviation, along each axis, of a displacement with a correlation length of 25 mm.
    """
    rng, grid = np.random.default_rng(seed), Grid.create_centered((190, 226, 160), (1.0, 1.0, 1.2))
    matrix = Rotation.from_euler("xyz", rng.uniform(-12, 12, 3), degrees=True).as_matrix() * rng.uniform(0.95, 1.1, 3)
    points_mm = np.stack([axis_mm + warp_mm * draw_smooth_field(grid, 25, rng) for axis_mm in grid.mesh_mm()], axis=-1)
    atlas_points_mm = points_mm @ matrix.T + (0, -18, 10)
    indices = np.moveaxis(transform_points(np.linalg.inv(atlas.t1.affine), atlas_points_mm), -1, 0)
    bias_field = np.exp(0.15 * draw_smooth_field(grid, 70, rng))
    signal = ndimage.map_coordinates(atlas.t1.array, indices, order=1) ** 1.25 * bias_field
    affine = grid.affine.copy()
    affine[:3, 3] += rng.uniform(-80, 80, 3)
    t1 = Volume(np.hypot(signal + rng.normal(0, 10, grid.shape), rng.normal(0, 10, grid.shape)), affine)
    label_array = ndimage.map_coordinates(atlas.labels.array, indices, order=0)
    return Atlas(t1, replace(atlas.labels, array=label_array, affine=affine))


def compute_dice_per_label(actual_labels, expected_labels, label_values):
    actual_array = resample_volume(actual_labels, expected_labels.grid).array
    return [compute_dice_coefficient(actual_array == value, expected_labels.array == value) for value in label_values]
