"""Errors of the CT-to-MR registration under a known rigid motion and neck flexion, and on the Visible Human."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlift import Unit, Volume, read_image
from petlift.pseudoct.inputs import find_working_grid, resample_to_array
from petlift.registration.ct_to_mr import register_ct_to_mr, remove_couch_and_holder
from petlift.registration.optimizer import transform_points
from petlift.registration.rigid import register_volumes


class CtRegistrationErrors(NamedTuple):
    mean_skull_mm: float
    max_skull_mm: float
    mean_spine_mm: float
    rigid_mean_spine_mm: float
    """The mean error in the spine without the B-splines."""


def draw_rigid_transform(rng, max_rotation_degrees=12, max_translation_mm=60):
    transform = np.eye(4)
    angles_degrees = rng.uniform(-max_rotation_degrees, max_rotation_degrees, 3)
    transform[:3, :3] = Rotation.from_euler("xyz", angles_degrees, degrees=True).as_matrix()
    transform[:3, 3] = rng.uniform(-max_translation_mm, max_translation_mm, 3)
    return transform


def add_couch(ct):
    """Return `ct` with a head holder that touches the occiput, and a couch below it."""
    x, y, _ = ct.grid.mesh_mm()
    occiput_y_mm = ct.grid.compute_axis_coordinates_mm(1)[(ct.array > -300).any(axis=(0, 2))].min()
    holder_mask = (np.abs(np.hypot(x, y - occiput_y_mm - 104) - 106) < 2.2) & (y < occiput_y_mm + 90)
    couch_mask = np.abs(y - occiput_y_mm + 12) < 2.2
    return ct.with_array(np.where((holder_mask | couch_mask) & (ct.array < -300), 250, ct.array))


def compute_neck_shift_mm(z_mm, flexion_mm):
    """Return the anterior displacement at `z_mm`, which is `flexion_mm` at 125 mm below the brain's centre."""
    return flexion_mm * np.clip((-85 - z_mm) / 40, 0, None) ** 2


def flex_neck(ct, flexion_mm):
    indices = np.indices(ct.grid.shape, np.float32)
    indices[1] -= compute_neck_shift_mm(ct.grid.mesh_mm()[2], flexion_mm) / ct.grid.voxel_mm[1]
    return ct.with_array(ndimage.map_coordinates(ct.array, indices, order=1, mode="nearest"))


def register_raw_ct(ct, t1):
    grid = find_working_grid(t1).grid
    working_t1 = Volume(resample_to_array(t1, grid), grid.affine)
    return register_ct_to_mr(remove_couch_and_holder(replace(ct, unit=Unit.HU)), working_t1)


def measure_ct_registration_errors(t1, ct, seed, flexion_mm=6):
    """Register `ct`, which is aligned with `t1`, after adding a neck flexion, a couch and a random rigid motion."""
    motion = draw_rigid_transform(np.random.default_rng(seed))
    registration = register_raw_ct(replace(add_couch(flex_neck(ct, flexion_mm)), affine=motion @ ct.affine), t1)
    points_mm = ct.grid.to_mm(np.argwhere(ct.array > 300)[::5])
    z_mm = points_mm[:, 2]
    expected_mm = transform_points(motion, points_mm + np.outer(compute_neck_shift_mm(z_mm, flexion_mm), (0, 1, 0)))
    errors_mm, rigid_errors_mm = (
        np.linalg.norm(variant.map_points_to_ct(points_mm) - expected_mm, axis=1)
        for variant in (registration, replace(registration, splines=()))
    )
    skull_errors_mm, spine_mask = errors_mm[z_mm > -70], (z_mm < -105) & (z_mm > -122)
    return CtRegistrationErrors(
        skull_errors_mm.mean(), skull_errors_mm.max(), errors_mm[spine_mask].mean(), rigid_errors_mm[spine_mask].mean()
    )


def measure_visible_human_errors_mm(directory):
    """Return the mean and the maximum error in bone, relative to the rigid CT-to-CT registration to `ct_on_t1`."""
    t1, reference_ct, unregistered_ct = (
        read_image(Path(directory) / f"{name}.nii.gz") for name in ("t1", "ct_on_t1", "ct_unregistered")
    )
    bone_images = [ct.with_array(np.clip(ct.array, 100, 1500)) for ct in (unregistered_ct, reference_ct)]
    reference_transform = register_volumes(*bone_images, affine=False, has_same_contrast=True).fixed_to_moving
    points_mm = reference_ct.grid.to_mm(np.argwhere(reference_ct.array > 300)[::5])
    actual_mm = register_raw_ct(unregistered_ct, t1).map_points_to_ct(points_mm)
    errors_mm = np.linalg.norm(actual_mm - transform_points(reference_transform, points_mm), axis=1)
    return errors_mm.mean(), errors_mm.max()
