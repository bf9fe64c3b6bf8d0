"""Reorientation, resampling and rebinning of volumes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import Grid, Unit, Volume
from petlift.transforms.resampling import resample_volume
from petlift.transforms.separable import create_rebinning_operator
from tests.scenes import (
    compute_center_of_mass_mm,
    create_folded_sphere,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
)


def test_reorient_to_ras_gives_same_image_for_all_48_orientations():
    volume = create_folded_sphere(shape=(9, 8, 7))
    for oriented_volume in generate_axis_orientations(volume):
        np.testing.assert_array_equal(oriented_volume.reorient_to_ras().array, volume.array)
        assert oriented_volume.reorient_to_ras().grid.has_same_geometry(volume.grid)


def test_resample_volume_preserves_center_of_mass_and_label_values():
    grid, target_grid = Grid.create_centered((40, 36, 30), (1.5, 1.5, 2)), Grid.create_centered((20, 20, 20), (3, 3, 3))
    sphere_mask = create_sphere_mask(grid, 7, (-12, 6, 9))
    for oriented_volume in list(generate_axis_orientations(create_pet_volume(sphere_mask, grid)))[::7]:
        np.testing.assert_allclose(
            compute_center_of_mass_mm(resample_volume(oriented_volume, target_grid)), (-12, 6, 9), atol=0.5
        )
    assert set(
        resample_volume(Volume(sphere_mask * np.uint8(38), grid.affine, Unit.LABEL), target_grid).array.flat
    ) == {0, 38}


@given(st.floats(1, 5), st.floats(1, 5))
def test_rebinning_operator_conserves_activity(source_voxel_mm, target_voxel_mm):
    source_grid, target_grid = (
        Grid.create_centered((9, 8, 7), (source_voxel_mm,) * 3),
        Grid.create_centered((50,) * 3, (target_voxel_mm,) * 3),
    )
    image = np.random.default_rng(0).random(source_grid.shape)
    assert create_rebinning_operator(source_grid, target_grid)(image).sum() * target_voxel_mm**3 == pytest.approx(
        image.sum() * source_voxel_mm**3, rel=1e-4
    )


@given(st.floats(1, 6), st.integers(2, 10), st.sampled_from([0.0, np.nan]))
def test_resample_volume_preserves_nan_voxels_and_adjacent_values(voxel_mm, nan_slice_count, fill_value):
    image = create_pet_volume(np.full((16, 16, 16), 1000.0), Grid.create_centered((16, 16, 16), (3, 3, 3)))
    image.array[..., :nan_slice_count] = np.nan
    grid = Grid.create_centered((int(40 / voxel_mm),) * 3, (voxel_mm,) * 3)
    array = resample_volume(image, grid, fill_value=fill_value).array
    depth_mm = grid.compute_axis_coordinates_mm(2) + 24 - 3 * nan_slice_count
    np.testing.assert_allclose(array[..., depth_mm > 1], 1000, rtol=1e-4)
    assert np.isnan(array[..., depth_mm < -1]).all()
