"""`denoise` with the bundled model, on images that are not in its training data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petlift import Grid, Modality, PetliftError, Unit, Volume, bias, denoise, load_model, nmse
from petlift.denoising.baselines import fit_gaussian_filter
from petlift.denoising.denoiser import BUNDLED_DENOISERS
from petlift.denoising.validation import check_denoiser_input
from petlift.simulation.labels import Tracer
from petlift.transforms.resampling import smooth_volume
from tests.scenes import (
    add_noise,
    create_folded_sphere,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
)
from tests.segmentation.scenes import create_head_pet

GROUND_TRUTH = create_folded_sphere()
NOISY_SCAN = add_noise(GROUND_TRUTH)
OBJECT_MASK = create_sphere_mask(GROUND_TRUTH.grid, 35)


@pytest.fixture(name="model", scope="module")
def load_bundled_model():
    return load_model()


@pytest.fixture(name="estimate", scope="module")
def compute_estimate(model):
    return denoise(NOISY_SCAN, model=model)


def create_head_mr():
    grid = Grid.create_centered((90, 90, 90), (2, 2, 2))
    layers = ((86, 900), (79, -820), (72, 500))  # Radius and intensity increment of the scalp, skull and brain
    array = sum(increment * create_sphere_mask(grid, radius_mm) for radius_mm, increment in layers)
    return Volume(array + 20.5, grid.affine)


def create_body_scan(length_mm):
    """Return a PET of a torso, with a hot brain at its superior end if `length_mm` includes that."""
    grid = Grid.create_centered((80, 56, length_mm // 5), (5, 5, 5))
    x, y, z = grid.mesh_mm()
    torso_mask = ((x / 180) ** 2 + (y / 120) ** 2 < 1) & (z < 250)
    return add_noise(create_pet_volume(1000 * torso_mask + 8000 * create_sphere_mask(grid, 70, (0, 0, 380)) + 1, grid))


def test_bundled_model_is_small_and_its_card_states_training_data(model):
    assert sum(path.stat().st_size for path in BUNDLED_DENOISERS["default"].iterdir()) < 6e6
    assert model.card.training_data["origin"] == "simulated"
    assert "BrainWeb" in model.card.notes


@pytest.mark.parametrize("voxel_mm", [1, 2.5, 5])
def test_denoise_outperforms_gaussian_filter_and_preserves_mean(model, voxel_mm):
    ground_truth = create_folded_sphere(1, voxel_mm=voxel_mm)
    scan, object_mask = add_noise(ground_truth), ground_truth.array > 2000
    result = denoise(scan, model=model)
    filtered_scan = fit_gaussian_filter(scan, ground_truth, object_mask)(scan)
    assert nmse(result, ground_truth, object_mask) < nmse(filtered_scan, ground_truth, object_mask)
    assert abs(bias(result, scan, object_mask)) < 0.01
    assert result.unit == scan.unit
    assert result.grid.has_same_geometry(scan.grid)


@pytest.mark.integration
@settings(max_examples=8)
@given(st.floats(-20, 20))
def test_denoise_is_equivariant_to_intensity_scale(model, estimate, exponent):
    scaled_estimate = denoise(NOISY_SCAN.with_array(NOISY_SCAN.array * 10**exponent), model=model)
    np.testing.assert_allclose(scaled_estimate.array / 10**exponent, estimate.array, atol=1)


def test_denoise_is_independent_of_axis_order(model):
    scan = add_noise(create_folded_sphere(shape=(14, 11, 9)))
    expected_array = denoise(scan, model=model).array
    for reoriented_scan in generate_axis_orientations(scan):
        result = denoise(reoriented_scan, model=model)
        assert result.grid.has_same_geometry(reoriented_scan.grid)
        np.testing.assert_allclose(result.reorient_to_ras().array, expected_array, atol=0.1)


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 23)] * 3))
def test_denoise_preserves_uniform_image_of_any_shape_including_boundaries(model, shape):
    result = denoise(create_pet_volume(np.full(shape, 500), Grid.create_centered(shape, (2, 2, 2))), model=model)
    np.testing.assert_allclose(result.array, 500, rtol=0.02)


def test_denoise_regional_means_are_invariant_to_voxel_shift(model, estimate):
    shifted_scan = Volume(np.pad(NOISY_SCAN.array, [(1, 0), (2, 0), (3, 0)]), NOISY_SCAN.affine)
    result = NOISY_SCAN.with_array(denoise(shifted_scan, model=model).array[1:, 2:, 3:])
    for region_mask in (GROUND_TRUTH.array > 15_000, OBJECT_MASK & (GROUND_TRUTH.array < 8000)):
        assert abs(bias(result, estimate, region_mask)) < 0.005


@pytest.mark.parametrize(("contrast", "diameter_mm"), [(40, 10), (2, 12), (0.2, 14)])
def test_denoise_preserves_lesion_contrast(model, contrast, diameter_mm):
    grid = GROUND_TRUTH.grid
    lesion_mask = create_sphere_mask(grid, diameter_mm / 2, (-11, 6, 4))
    phantom = create_pet_volume(10_000 * create_sphere_mask(grid, 40) * (1 + (contrast - 1) * lesion_mask) + 200, grid)
    phantom = smooth_volume(phantom, 5)  # The scanner's PSF
    noise = 15 * np.sqrt(phantom.array) * np.random.default_rng(0).normal(size=lesion_mask.shape)
    scan = phantom.with_array(phantom.array + noise)
    result = denoise(scan, model=model)
    contrast_recovery = (result.array[lesion_mask].mean() - 10_200) / (scan.array[lesion_mask].mean() - 10_200)
    assert contrast_recovery == pytest.approx(1, abs=0.15)


def test_denoise_preserves_nan_background_and_negative_values(model):
    array = np.where(OBJECT_MASK, NOISY_SCAN.array, np.nan)
    array[18:23, 18:23, 16:21] = -9000
    result = denoise(NOISY_SCAN.with_array(array), model=model).array
    np.testing.assert_array_equal(np.isfinite(result), OBJECT_MASK)
    assert result[20, 20, 18] < -5000


def test_denoise_processes_frames_independently(model, estimate):
    array = NOISY_SCAN.array
    frames = denoise(NOISY_SCAN.with_array(np.stack([0 * array, array / 100, array], 3)), model=model).array
    assert not frames[..., 0].any()
    np.testing.assert_allclose(frames[..., 1:] * (100, 1), np.stack([estimate.array] * 2, 3), atol=1)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (replace(NOISY_SCAN, modality=Modality.MR), "not PET but MR"),
        (replace(NOISY_SCAN, unit=Unit.PER_CM), "its unit is 1/cm"),
        (Volume(NOISY_SCAN.array / 20 - 1000, NOISY_SCAN.affine), "looks like CT"),
        (Volume(OBJECT_MASK, NOISY_SCAN.affine), "mask or labels"),
        (create_head_mr(), "looks like MR"),
        (create_body_scan(960), "scan of the body"),
        (create_body_scan(160), "scan of the body"),
        (add_noise(create_folded_sphere(voxel_mm=0.4)), "0.4 x 0.4 x 0.4 mm"),
    ],
)
def test_denoise_rejects_out_of_domain_image_unless_forced(model, image, expected_message):
    with pytest.raises(PetliftError, match=expected_message):
        denoise(image, model=model)
    assert denoise(image, model=model, force=True).grid.has_same_geometry(image.grid)


@pytest.mark.integration
@pytest.mark.parametrize("column", ["t1", "t2"])
def test_denoise_rejects_skull_stripped_mr_without_metadata(head, model, column):
    with pytest.raises(PetliftError, match=f"looks like MR: .* of {column.upper()}"):
        denoise(Volume(head[column].array * head["brain_mask"].array, head[column].affine), model=model)


@pytest.mark.integration
@pytest.mark.parametrize("tracer", [Tracer.FDG, Tracer.AMYLOID, Tracer.AMINO_ACID])
def test_check_denoiser_input_accepts_skull_stripped_pet_without_metadata(head, model, tracer):
    pet = create_head_pet(head["labels"], tracer)
    assert (
        check_denoiser_input(Volume(pet.array * head["brain_mask"].array, pet.affine), model.card.valid_range) is None
    )
