from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petlift import Grid, Unit, Volume
from petlift.core.arrays import FWHM_PER_SIGMA
from petlift.transforms.resampling import downsample_volume, resample_volume, smooth_volume
from petlift.transforms.separable import create_gaussian_operator, create_resampling_operator
from tests.scenes import apply_motion, create_sphere_mask, generate_axis_orientations

SHAPES, VOXEL_SIZES_MM = st.tuples(*[st.integers(1, 70)] * 3), st.tuples(*[st.floats(0.7, 4)] * 3)
FINE_GRID = Grid.create_centered((36, 36, 36), (1, 1, 1))


def create_random_volume(grid, order="C"):
    return Volume(np.asarray(np.random.default_rng(0).random(grid.shape, np.float32), order=order), grid.affine)


@given(SHAPES, VOXEL_SIZES_MM, st.floats(0, 30), st.sampled_from("CF"))
def test_smooth_volume_equals_the_gaussian_operator_in_every_slice(shape, voxel_mm, fwhm_mm, order):
    volume = create_random_volume(Grid.create_centered(shape, voxel_mm), order)
    expected = create_gaussian_operator(volume.grid, fwhm_mm)(volume.array)
    actual = smooth_volume(volume, fwhm_mm).array
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert not np.shares_memory(actual, volume.array)


@given(SHAPES, VOXEL_SIZES_MM, SHAPES, VOXEL_SIZES_MM, st.floats(-9, 9))
def test_resample_volume_equals_the_resampling_operator(shape, voxel_mm, target_shape, target_voxel_mm, shift_mm):
    volume = create_random_volume(Grid.create_centered(shape, voxel_mm))
    target_grid = Grid.create_centered(target_shape, target_voxel_mm).translate_origin(np.full(3, shift_mm))
    expected = create_resampling_operator(volume.grid, target_grid)(volume.array)
    # Grids within 0.01 mm of each other are not resampled.
    tolerance = 0.05 if target_grid.has_same_geometry(volume.grid) else 1e-5
    np.testing.assert_allclose(resample_volume(volume, target_grid).array, expected, atol=tolerance)


def test_smooth_volume_matches_scipy_away_from_the_boundary_in_each_frame():
    array = np.random.default_rng(0).random((30, 30, 30, 2), np.float32)
    expected = ndimage.gaussian_filter(array, 4 / FWHM_PER_SIGMA, axes=(0, 1, 2))
    interior = (slice(8, -8),) * 3
    np.testing.assert_allclose(
        smooth_volume(Volume(array, np.eye(4)), 4).array[interior], expected[interior], atol=1e-4
    )


def test_smooth_volume_spreads_nan_only_within_its_kernel():
    array = np.ones(FINE_GRID.shape)
    array[10, 10, 10] = np.nan
    result = smooth_volume(Volume(array, FINE_GRID.affine), 1.1 * FWHM_PER_SIGMA).array
    assert np.isnan(result).sum() == np.isnan(result[6:15, 6:15, 6:15]).sum() == 9**3
    np.testing.assert_allclose(result[np.isfinite(result)], 1, rtol=1e-5)


def test_resample_volume_does_not_depend_on_the_axis_order_of_either_grid():
    volume = create_random_volume(Grid.create_centered((9, 12, 7), (2, 1.5, 3)))
    expected = resample_volume(volume, Grid.create_centered((8, 5, 14), (2.6, 4, 2)), fill_value=-3)
    for source, target in zip(
        generate_axis_orientations(volume), list(generate_axis_orientations(expected))[::-1], strict=True
    ):
        np.testing.assert_allclose(resample_volume(source, target.grid, fill_value=-3).array, target.array, atol=1e-5)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("degrees", [0, 0.01])
def test_resample_volume_gives_block_means_of_a_small_sphere_on_parallel_and_oblique_grids(factor, degrees):
    sphere = Volume(create_sphere_mask(FINE_GRID, 3, (1, 2, 0)), FINE_GRID.affine)
    expected = downsample_volume(sphere, factor, apply_smoothing=False)
    actual = resample_volume(apply_motion(sphere, (0, 0, degrees), (0, 0, 0)), expected.grid)
    np.testing.assert_allclose(actual.array, expected.array, atol=1e-3)


@pytest.mark.parametrize("voxel_mm", [0.6, 1.4, 2.1, 3.5])
@pytest.mark.parametrize("degrees", [(0, 0, 0), (10, 25, -40)])
def test_resample_volume_conserves_activity_and_position(voxel_mm, degrees):
    sphere = apply_motion(Volume(create_sphere_mask(FINE_GRID, 6, (3, -2, 1)), FINE_GRID.affine), degrees, (0.3, 0, 0))
    result = resample_volume(sphere, Grid.create_centered((round(32 / voxel_mm),) * 3, (voxel_mm,) * 3))
    assert result.array.sum() * result.grid.voxel_ml == pytest.approx(sphere.array.sum() / 1000, rel=0.01)
    centers_mm = [image.grid.to_mm(np.array(ndimage.center_of_mass(image.array))) for image in (result, sphere)]
    np.testing.assert_allclose(*centers_mm, atol=0.03 * voxel_mm)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 5)])
@pytest.mark.parametrize("fill_value", [-1000, np.nan])
def test_resample_volume_fills_the_outside_and_gives_missing_voxels_no_weight(degrees, fill_value):
    array = np.where(create_sphere_mask(FINE_GRID, 5), np.nan, 40)
    volume = apply_motion(Volume(array, FINE_GRID.affine, Unit.HU), degrees, (0, 0, 0))
    profile = resample_volume(volume, Grid.create_centered((31, 31, 31), (2, 2, 2)), fill_value=fill_value).array[
        :, 15, 15
    ]
    np.testing.assert_allclose(profile[[0, 9, 12, 15, 30]], [fill_value, 40, 40, np.nan, fill_value], atol=1e-2)


def test_resample_volume_never_averages_labels():
    labels = replace(create_random_volume(FINE_GRID), array=7 * create_sphere_mask(FINE_GRID, 9), unit=Unit.LABEL)
    assert np.unique(resample_volume(labels, Grid.create_centered((12, 12, 12), (2.7,) * 3)).array).tolist() == [0, 7]
