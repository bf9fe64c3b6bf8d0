"""Demons and the B-spline fit, on sinusoidal deformations that no affine transform can approximate."""

import numpy as np
import pytest
from scipy import ndimage

from petlift import Grid, Unit, Volume
from petlift.registration.bspline import compute_uniform_weights, fit_spline
from petlift.registration.demons import run_multiresolution_demons, warp_images
from petlift.registration.label_fusion import Atlas, fuse_atlases
from petlift.segmentation.brain import propagate_atlas_labels
from petlift.transforms.resampling import resample_volume
from tests.scenes import create_sphere_mask

VOXEL_MM = 2
GRID = Grid.create_centered((48, 48, 48), (VOXEL_MM,) * 3)
OBJECT_MASK, INTERIOR_MASK = create_sphere_mask(GRID, 42), create_sphere_mask(GRID, 32)
VOXEL_CENTERS_MM = np.stack(np.broadcast_arrays(*GRID.mesh_mm()))


def create_texture():
    """Return a sphere with a smooth random pattern of values from 0 to 1."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(GRID.shape), 2.5)
    return (OBJECT_MASK * (0.6 + 0.4 * np.tanh(noise / noise.std()))).astype(np.float32)


def create_displacement_field_mm(amplitude_mm, wavelength_mm):
    """Return a field, (3, x, y, z), each of whose components is a cosine along the next axis."""
    return amplitude_mm * np.cos(2 * np.pi * VOXEL_CENTERS_MM[[1, 2, 0]] / wavelength_mm)


def warp_with_scipy(array, field_mm, order=1):
    return ndimage.map_coordinates(array, np.indices(GRID.shape) + field_mm / VOXEL_MM, order=order, mode="nearest")


def create_atlas_and_subject():
    """Return an atlas with one label for each sign of its pattern, and a deformed copy."""
    texture, field_mm = create_texture(), create_displacement_field_mm(3, 60)
    label_array = (OBJECT_MASK * (1 + (texture > 0.6))).astype(np.uint8)
    return (
        Atlas(Volume(t1, GRID.affine), Volume(labels, GRID.affine, Unit.LABEL))
        for t1, labels in (
            (texture, label_array),
            (warp_with_scipy(texture, field_mm), warp_with_scipy(label_array, field_mm, order=0)),
        )
    )


def compute_label_accuracy(actual_labels, expected_labels):
    return np.mean((resample_volume(actual_labels, GRID).array == expected_labels.array)[INTERIOR_MASK])


def test_warp_images_matches_scipy():
    texture, field_mm = create_texture(), create_displacement_field_mm(3, 60)
    actual = warp_images(texture[None], (field_mm / VOXEL_MM).astype(np.float32))[0]
    np.testing.assert_allclose(actual, warp_with_scipy(texture, field_mm), atol=1e-3)


def test_run_multiresolution_demons_recovers_displacement_field():
    texture, expected_mm = create_texture(), create_displacement_field_mm(3, 60)
    actual_mm = VOXEL_MM * run_multiresolution_demons(warp_with_scipy(texture, expected_mm), texture, GRID)
    errors_mm = np.linalg.norm(actual_mm - expected_mm, axis=0)[INTERIOR_MASK]
    assert errors_mm.mean() < 1


@pytest.mark.integration
def test_fuse_atlases_corrects_non_affine_deformation():
    atlas, subject = create_atlas_and_subject()
    accuracy = compute_label_accuracy(fuse_atlases(subject.t1, [atlas]), subject.labels)
    assert accuracy > 0.9


def test_propagate_atlas_labels_corrects_non_affine_deformation():
    atlas, subject = create_atlas_and_subject()
    accuracy = compute_label_accuracy(
        propagate_atlas_labels(subject.t1, subject.labels.array > 0, atlas), subject.labels
    )
    assert accuracy > 0.9


@pytest.mark.integration
def test_fit_spline_recovers_displacement_field_between_inverted_contrasts():
    texture, expected_mm = create_texture(), create_displacement_field_mm(2, 80)
    fixed_image = Volume(1 - warp_with_scipy(texture, expected_mm), GRID.affine)
    spline = fit_spline(
        Volume(texture, GRID.affine),
        fixed_image,
        OBJECT_MASK,
        spacing_mm=25,
        regularization_weight=1e-4,
        weight_function=compute_uniform_weights,
    )
    errors_mm = np.linalg.norm(spline(VOXEL_CENTERS_MM[:, INTERIOR_MASK].T) - expected_mm[:, INTERIOR_MASK].T, axis=1)
    assert errors_mm.mean() < 0.5
