"""NaN voxels are preserved by denoising, training and DICOM output, and are never treated as zero."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petlift import Acquisition, Modality, Unit, Volume, convert, denoise, load_model, read_image, train, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.denoising.inputs import compute_guide_channels
from petlift.denoising.losses import compute_estimation_loss
from petlift.denoising.pairs import prepare_pair
from petlift.denoising.recipes import create_denoiser_recipe
from petlift.transforms.missing_voxels import fill_missing_voxels
from tests.dicom_series import create_pet_slices, create_slices, create_stored_values, save_series
from tests.scenes import add_noise, create_folded_sphere, create_sphere_mask, write_cohort

GROUND_TRUTH = create_folded_sphere(shape=(28, 28, 24))
GRID = GROUND_TRUTH.grid
NOISY_SCAN = add_noise(GROUND_TRUTH)
OBJECT_MASK = create_sphere_mask(GRID, 22)
MISSING_MASKS = {
    "slices": np.broadcast_to(GRID.mesh_mm()[2] < -8, GRID.shape),
    "background": ~create_sphere_mask(GRID, 20),
    "scattered": np.random.default_rng(0).random(GRID.shape) < 0.15,
}


def insert_nan(volume, mask):
    return volume.with_array(np.where(mask, np.nan, volume.array))


@pytest.fixture(name="model", scope="module")
def load_bundled_model():
    return load_model()


@pytest.fixture(name="incomplete_cohort", scope="module")
def write_incomplete_cohort(tmp_path_factory):
    directory = write_cohort(tmp_path_factory.mktemp("incomplete"), subject_count=2)
    for path in [*directory.glob("*-low.nii"), *directory.glob("*-full.nii")]:
        image = read_image(path)
        image.array[np.s_[..., :14] if "low" in path.name else np.s_[:16]] = np.nan
        write_image(image, path, overwrite=True)
    return directory


@pytest.mark.parametrize("mask_name", MISSING_MASKS)
def test_denoise_preserves_nan_and_mean_of_adjacent_voxels(model, mask_name):
    missing_mask = MISSING_MASKS[mask_name]
    result = denoise(insert_nan(NOISY_SCAN, missing_mask), model=model).array
    np.testing.assert_array_equal(np.isnan(result), missing_mask)
    border_mask = ndimage.binary_dilation(missing_mask) & ~missing_mask & OBJECT_MASK
    assert result[border_mask].mean() == pytest.approx(GROUND_TRUTH.array[border_mask].mean(), rel=0.03)


def test_denoise_preserves_missing_frame(model):
    dynamic_scan = NOISY_SCAN.with_array(np.stack([NOISY_SCAN.array, np.full_like(NOISY_SCAN.array, np.nan)], 3))
    result = denoise(dynamic_scan, model=model).array
    assert np.isnan(result[..., 1]).all()
    np.testing.assert_allclose(result[..., 0], denoise(NOISY_SCAN, model=model).array, atol=1)


def test_compute_mean_frame_averages_only_valid_frames():
    array = np.array([[10, np.nan, 40], [np.nan] * 3, [10, 20, 40]]).reshape(3, 1, 1, 3)
    volume = Volume(array, np.eye(4), acquisition=Acquisition(frame_durations_s=(60, 60, 120)))
    np.testing.assert_allclose(volume.compute_mean_frame().array.ravel(), [30, 0, 27.5])


@given(st.integers(0, 1000), st.floats(0, 0.99), st.booleans())
def test_fill_missing_voxels_copies_valid_values_without_changing_them(seed, missing_fraction, is_mirrored):
    rng = np.random.default_rng(seed)
    array = 1 + rng.random(rng.integers(1, 7, 3))
    missing_mask = rng.random(array.shape) < missing_fraction
    missing_mask.flat[0] = False
    result = fill_missing_voxels(np.asfortranarray(np.where(missing_mask, np.nan, array)), mirror=is_mirrored)
    assert np.isin(result, array[~missing_mask]).all()
    np.testing.assert_array_equal(result[~missing_mask], array[~missing_mask])


def test_compute_guide_channels_fills_nan_inside_brain():
    mr = Volume(1000 * create_sphere_mask(GRID, 30), GROUND_TRUTH.affine, modality=Modality.MR)
    incomplete_mr = insert_nan(mr, create_sphere_mask(GRID, 8) | (mr.array == 0))
    (expected_channel,) = compute_guide_channels([mr], GROUND_TRUTH)
    (actual_channel,) = compute_guide_channels([incomplete_mr], GROUND_TRUTH)
    np.testing.assert_allclose(actual_channel[OBJECT_MASK], expected_channel[OBJECT_MASK], rtol=0.02)


@pytest.mark.parametrize("loss_name", ["l1", "l2", "log_l2"])
def test_estimation_loss_has_zero_gradient_at_nan_target(loss_name):
    estimate = torch.ones(1, 1, 1, 1, 2, requires_grad=True)
    compute_estimation_loss(loss_name, estimate, torch.tensor([3, torch.nan]).expand_as(estimate)).backward()
    assert estimate.grad.sign().flatten().tolist() == [-1, 0]


def test_prepare_pair_has_no_target_where_either_scan_is_missing(incomplete_cohort, tmp_path):
    pair = prepare_pair(read_cohort(incomplete_cohort)[0], create_denoiser_recipe("compact", {}), tmp_path / "pair.npy")
    low_dose, target = pair.load_channels()
    expected_mask = np.zeros(pair.shape, bool)
    expected_mask[..., :14] = expected_mask[:16] = True
    np.testing.assert_array_equal(np.isnan(target), expected_mask)
    assert np.isfinite(low_dose).all()
    assert pair.low_to_target_ratio == pytest.approx(1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe_name", "settings"),
    [
        ("compact", {"width": 2, "patch": 16, "epochs": 0.3}),
        ("cgan", {"width": 2, "patch": 32, "stages": 1, "epochs": 1}),
        ("m-sr", {"width": 2, "stages": 1, "epochs": 0.3}),
    ],
)
def test_train_gives_finite_metrics_for_pairs_with_nan(incomplete_cohort, tmp_path, recipe_name, settings):
    metrics = train(recipe_name, incomplete_cohort, tmp_path / "model", settings=settings).card.figures
    assert np.isfinite(list(metrics["stage_1"].values())).all()
    assert abs(metrics["input"]["bias"]) < 0.02
    assert "nan" not in (tmp_path / "model" / "history.csv").read_text()


@pytest.mark.parametrize("unit", [Unit.BQ_PER_ML, Unit.HU])
def test_convert_stores_nan_as_dicom_padding_value(tmp_path, unit):
    pixel_values = create_stored_values()
    datasets = create_pet_slices(pixel_values) if unit == Unit.BQ_PER_ML else create_slices(pixel_values, modality="MR")
    source_directory = save_series(datasets, tmp_path / "like")
    volume = replace(read_image(source_directory), unit=unit)
    volume.array[..., 0] = volume.array[2:4, 1, 3] = np.nan
    volume.array[5, :3, 2] = 0, -0.03, -1024
    convert(volume.reorient_to_ras(), tmp_path / "out", format="dicom", like=source_directory)
    np.testing.assert_allclose(read_image(tmp_path / "out").array, volume.array, atol=1 if unit == Unit.HU else 0.05)
    # Software that ignores PixelPaddingValue must show the missing slice as air or as zero activity.
    nan_slice = pydicom.dcmread(tmp_path / "out" / "petlift-00001.dcm")
    assert nan_slice.pixel_array * nan_slice.RescaleSlope == pytest.approx(-1024 if unit == Unit.HU else 0, abs=1e-6)
