"""Pseudo-CT from MR with a narrow FOV, MP2RAGE noise or NaN, compared with the result for the complete image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from petlift import DataError, PetliftError, load_ct_model, pseudo_ct, read_image, write_image
from petlift.core.patient import Patient
from petlift.datasets.cohorts import read_cohort
from petlift.metrics.image import compute_dice_coefficient
from petlift.pseudoct.background import remove_background_noise
from petlift.pseudoct.samples import prepare_ct_sample
from petlift.transforms.head_mask import fill_largest_component
from tests.dicom_series import create_mu_map_template, create_pet_slices, save_series
from tests.scenes import create_sphere_mask

COLIN27_PATH = Path("/usr/share/mricron/templates/ch2.nii.gz")


@pytest.fixture(name="model", scope="module")
def load_bundled_model():
    return load_ct_model("simulated")


@pytest.fixture(name="expected_hu", scope="module")
def compute_expected_hu(head, model):
    return pseudo_ct(head["t1"], model=model).ct.array


@pytest.fixture(name="colin27", scope="module")
def load_colin27(model):
    """Return the Colin27 T1 and its pseudo-CT array."""
    if not COLIN27_PATH.exists():
        pytest.skip("Debian's mricron-data is not installed")
    t1 = read_image(COLIN27_PATH)
    return t1, pseudo_ct(t1, model=model).ct.array


def crop_sagittal_slices(t1, start, stop):
    return replace(t1, array=t1.array[start:stop], affine=t1.grid.translate_origin(t1.affine[:3, 0] * start).affine)


def assert_similar_ct(actual_hu, expected_hu, *, min_dice, tolerance):
    """Compare the bone masks by their Dice coefficient, and the total attenuation by its relative difference."""
    assert compute_dice_coefficient(actual_hu > 300, expected_hu > 300) > min_dice
    assert (actual_hu + 1000).sum() == pytest.approx((expected_hu + 1000).sum(), rel=tolerance)


def add_mp2rage_noise(t1, ct_hu):
    max_intensity = 1.5 * np.percentile(t1.array[ct_hu > -100], 80)
    noise = np.random.default_rng(0).uniform(0, max_intensity, ct_hu.shape)
    return t1.with_array(np.where(fill_largest_component(ct_hu > -500), t1.array.clip(max=max_intensity), noise))


@pytest.mark.slow
def test_pseudo_ct_accepts_real_t1_with_truncated_ears(colin27, model):
    t1, reference_hu = colin27
    actual_hu = pseudo_ct(crop_sagittal_slices(t1, 11, 171), model=model).ct.array
    assert_similar_ct(actual_hu, reference_hu[11:171], min_dice=0.93, tolerance=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("intensity_offset", [0, -0.5])
def test_pseudo_ct_accepts_real_t1_with_mp2rage_noise(colin27, model, intensity_offset):
    t1, reference_hu = colin27
    assert remove_background_noise(t1) is t1
    uni_image = add_mp2rage_noise(t1, reference_hu)
    uni_image = uni_image.with_array(uni_image.array / uni_image.array.max() + intensity_offset)
    assert_similar_ct(pseudo_ct(uni_image, model=model).ct.array, reference_hu, min_dice=0.93, tolerance=0.02)


@pytest.mark.integration
def test_pseudo_ct_accepts_truncated_scalp_and_rejects_truncated_skull(head, model, expected_hu):
    start, stop = np.flatnonzero((expected_hu > 300).any(axis=(1, 2)))[[0, -1]] + (0, 1)
    actual_hu = pseudo_ct(crop_sagittal_slices(head["t1"], start, stop), model=model).ct.array
    assert_similar_ct(actual_hu, expected_hu[start:stop], min_dice=0.92, tolerance=0.01)
    zero_padded_t1 = head["t1"].with_array(head["t1"].array * (np.arange(len(expected_hu)) < stop - 7)[:, None, None])
    for t1 in (crop_sagittal_slices(head["t1"], start + 7, stop), zero_padded_t1):
        with pytest.raises(DataError, match="truncates the skull laterally"):
            pseudo_ct(t1, model=model)


@pytest.mark.slow
def test_remove_background_noise_removes_mp2rage_noise_but_not_rician_noise(head, model, expected_hu):
    actual_hu = pseudo_ct(add_mp2rage_noise(head["t1"], expected_hu), model=model).ct.array
    assert_similar_ct(actual_hu, expected_hu, min_dice=0.88, tolerance=0.04)
    noise = np.random.default_rng(0).normal(0, np.median(head["t1"].array[expected_hu > 0]), (2, *expected_hu.shape))
    for column, noise_level in (("t1", 0), ("t1", 0.1), ("t1", 0.3), ("t2", 0.05)):
        image = head[column].with_array(np.hypot(head[column].array + noise_level * noise[0], noise_level * noise[1]))
        assert remove_background_noise(image) is image


@pytest.mark.integration
@pytest.mark.parametrize("has_nan_background", [False, True])
def test_pseudo_ct_preserves_nan_in_head_without_changing_other_voxels(head, model, expected_hu, has_nan_background):
    t1, head_mask = head["t1"], fill_largest_component(expected_hu > -500)
    missing_mask = create_sphere_mask(t1.grid, 12, (10, 0, 20))
    missing_mask[..., 60:62] = True
    background_mask = ~ndimage.binary_dilation(head_mask, iterations=2) & has_nan_background
    result = pseudo_ct(t1.with_array(np.where(missing_mask | background_mask, np.nan, t1.array)), model=model)
    for image in (result.ct, result.mu_map, result.uncertainty):
        assert np.isnan(image.array[missing_mask & ndimage.binary_erosion(head_mask, iterations=2)]).all()
        assert np.isfinite(image.array[~missing_mask]).all()
    assert (result.ct.array[:4] == -1000).all()
    assert_similar_ct(result.ct.array[~missing_mask], expected_hu[~missing_mask], min_dice=0.92, tolerance=0.01)


@pytest.mark.integration
def test_pseudo_ct_rejects_t1_with_nan_at_vertex(head, model):
    with pytest.raises(DataError, match="NaN at the vertex"):
        pseudo_ct(head["t1"].with_array(np.where(np.arange(127) > 88, np.nan, head["t1"].array)), model=model)


@pytest.mark.integration
def test_prepare_ct_sample_has_no_target_where_t1_is_nan(heads, head, tmp_path):
    t1, case = head["t1"], read_cohort(heads)[0]
    missing_mask = create_sphere_mask(t1.grid, 12)
    write_image(t1.with_array(np.where(missing_mask, np.nan, t1.array)), tmp_path / "t1.nii")
    case = replace(case, images=case.images | {"t1": tmp_path / "t1.nii"})
    mr, ct = prepare_ct_sample(case, ("t1",), tmp_path / "sample.npy").load_channels()
    assert np.isfinite(mr).all()
    assert np.isnan(ct).sum() == pytest.approx(missing_mask.sum(), rel=0.5)


@pytest.mark.integration
@pytest.mark.parametrize("parameter_name", ["t2", "pet", "template", "like"])
def test_pseudo_ct_rejects_series_of_different_patient_even_with_force(head, model, tmp_path, parameter_name):
    datasets = create_pet_slices() if parameter_name == "pet" else create_mu_map_template()
    arguments = {parameter_name: save_series(datasets, tmp_path / "other")}
    output_arguments = {"template": {"mu_map": tmp_path / "mu"}, "like": {"output": tmp_path / "ct", "format": "dicom"}}
    t1 = replace(head["t1"], patient=Patient(patient_id="SOMEONE"))
    with pytest.raises(PetliftError, match="differ in PatientID"):
        pseudo_ct(t1, model=model, force=True, **arguments, **output_arguments.get(parameter_name, {}))
