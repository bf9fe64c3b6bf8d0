"""Image quality metrics."""

import numpy as np
import pytest

from petlift import DataError, Grid, MetadataError, Unit, bias, nmse, psnr_db, ssim
from tests.scenes import add_noise, create_folded_sphere, create_pet_volume


def test_metrics_match_their_definitions_inside_mask():
    grid, mask = Grid.create_centered((3, 1, 1), (1, 1, 1)), np.reshape([True, True, False], (3, 1, 1))
    reference = create_pet_volume(np.reshape([1000, 3000, 0], grid.shape), grid)
    image = create_pet_volume(np.reshape([1, 5, 99], grid.shape), grid, Unit.KBQ_PER_ML)
    assert nmse(image, reference, mask) == pytest.approx(0.4)
    assert bias(image, reference, mask) == pytest.approx(0.5)
    assert psnr_db(image, reference, mask) == pytest.approx(10 * np.log10(2))
    assert psnr_db(image, reference, mask, joint_range=True) == pytest.approx(10 * np.log10(8))


def test_nmse_rejects_different_grids_and_incompatible_units():
    reference = create_folded_sphere()
    mask = reference.array > 0
    with pytest.raises(DataError, match="grids"):
        nmse(create_folded_sphere(voxel_mm=2), reference, mask)
    with pytest.raises(MetadataError, match="unit"):
        nmse(create_pet_volume(reference.array, reference.grid, Unit.SUV), reference, mask)


@pytest.mark.parametrize("compute_metric", [bias, nmse, psnr_db, ssim])
def test_metrics_exclude_nan_voxels(compute_metric):
    reference = create_folded_sphere()
    image, mask = add_noise(reference), reference.array > 2000
    expected_value = compute_metric(image, reference, mask & (np.arange(36) >= 12))
    image.array[..., :12] = np.nan
    assert compute_metric(image, reference, mask) == pytest.approx(
        expected_value, rel=0.02 if compute_metric is ssim else 1e-6
    )
