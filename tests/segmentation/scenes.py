"""PET images with known labels for the segmentation tests."""

import numpy as np

from petlift import Grid, Modality, Unit, Volume
from petlift.simulation.labels import UPTAKE_BQ_PER_ML, Tracer
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.scenes import add_noise, create_sphere_mask


def create_head_pet(labels, tracer=Tracer.FDG, grid=None, seed=0):
    """Return a blurred, noisy PET of a simulated head's `labels`, on their grid by default."""
    activity = Volume(UPTAKE_BQ_PER_ML[tracer][labels.array], labels.affine, Unit.BQ_PER_ML, Modality.PET)
    return add_noise(resample_volume(smooth_volume(activity, 5), grid or labels.grid), 0.08, seed)


def compute_centroid_mm(labels, values):
    return labels.grid.to_mm(np.argwhere(np.isin(labels.array, values)).mean(axis=0))


def create_whole_body_pet(head_pet):
    """Return a 1.2 m scan with 4 mm voxels, of `head_pet` on a trunk with a heart, a liver and a very hot bladder."""
    grid = Grid.create_centered((110, 90, 300), (4, 4, 4)).translate_origin(np.array([20, -15, -470]))
    x, y, z = grid.mesh_mm()
    activity = 2000.0 * ((((x / 170) ** 2 + (y / 110) ** 2 < 1) & (z < -170)) | ((np.hypot(x, y) < 55) & (z < -125)))
    for radius_mm, center_mm, increment in (
        (45, (-30, 25, -330), 20_000),
        (32, (-30, 25, -330), -18_000),
        (75, (60, 0, -440), 4000),
        (40, (0, 40, -760), 200_000),
    ):
        activity += increment * create_sphere_mask(grid, radius_mm, center_mm)
    body = smooth_volume(Volume(activity, grid.affine, Unit.BQ_PER_ML, Modality.PET), 7)
    return body.with_array(add_noise(body, 0.02).array + resample_volume(head_pet, grid).array)
