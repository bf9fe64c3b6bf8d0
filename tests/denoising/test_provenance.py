"""The inputs that `denoise` rejects as not being measured PET, and the provenance of its outputs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

from petlift import (
    Modality,
    PetliftError,
    Unit,
    Volume,
    convert,
    denoise,
    load_model,
    mu_map,
    read_image,
    write_dicom,
    write_image,
)
from petlift.denoising.validation import check_denoiser_input
from petlift.io.dicom.read import load_scan, open_dicom_export
from petlift.transforms.resampling import smooth_volume
from tests.dicom_series import create_pet_slices, save_series
from tests.scenes import add_noise, create_folded_sphere, create_sphere_mask

GROUND_TRUTH = create_folded_sphere(shape=(24, 24, 20))
NOISY_SCAN = add_noise(GROUND_TRUTH)
PIXEL_VALUES = np.abs(NOISY_SCAN.array).astype(np.uint16)
HEAD_MASK = create_sphere_mask(GROUND_TRUTH.grid, 24)


@pytest.fixture(name="model", scope="module")
def load_bundled_model():
    return load_model()


@pytest.fixture(name="export_directory")
def write_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_series(create_pet_slices(PIXEL_VALUES), Path("export"))


def create_label_array():
    x, y, z = np.indices(HEAD_MASK.shape) // 4
    return (1000 + 36 * x + 6 * y + z) * HEAD_MASK


def create_mu_array():
    noise = np.random.default_rng(0).normal(0, 10, HEAD_MASK.shape)
    hu = 1030 * HEAD_MASK + 900 * (HEAD_MASK & ~create_sphere_mask(GROUND_TRUTH.grid, 22)) - 1000 + noise
    return smooth_volume(mu_map(Volume(hu, GROUND_TRUTH.affine, Unit.HU)), 3).array


def read_description(sidecar_path):
    return json.loads(Path(sidecar_path).read_text())["Description"]


@pytest.mark.parametrize("modality", [Modality.UNKNOWN, Modality.PET])
@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (create_label_array(), "labels"),
        (create_mu_array(), "attenuation map"),
        (np.rint(1e4 * create_mu_array()), "attenuation map"),
    ],
)
def test_denoise_rejects_labels_and_attenuation_maps_without_unit(model, array, expected_message, modality):
    with pytest.raises(PetliftError, match=expected_message):
        denoise(Volume(array, GROUND_TRUTH.affine, modality=modality), model=model)


@pytest.mark.parametrize("mean_value", [0.096, 100, 960, 20_000])
@pytest.mark.parametrize("pet", [NOISY_SCAN, GROUND_TRUTH, add_noise(GROUND_TRUTH.with_array(HEAD_MASK), 0.1)])
def test_check_denoiser_input_accepts_pet_without_unit_at_any_scale(model, pet, mean_value):
    array = pet.array * mean_value / pet.array[HEAD_MASK].mean()
    image = Volume(np.rint(array) if mean_value > 1 else array, GROUND_TRUTH.affine)
    assert check_denoiser_input(image, model.card.valid_range) is None


def test_denoise_rejects_measured_attenuation_map_without_unit(model, data):
    with open_dicom_export(data / "phantom-scans" / "GeneralElectricAdvance-NIMH.zip") as all_series:
        scans = [load_scan(series, "the phantom") for series in all_series]
    (measured_mu_map,) = (scan.to_volume() for scan in scans if scan.unit == Unit.PER_CM)
    with pytest.raises(PetliftError, match="looks like an attenuation map"):
        denoise(Volume(measured_mu_map.array, measured_mu_map.affine), model=model)


def test_denoise_rejects_estimate_in_memory_in_both_formats_and_after_convert(model, export_directory):
    estimate = denoise(export_directory, "estimate", format="dicom", model=model)
    convert("estimate", "suv.nii", units="suv")
    convert("suv.nii", "round-trip", format="dicom", like=export_directory)
    for index, path in enumerate(Path("round-trip").iterdir()):
        path.rename(f"round-trip/IM{index}")
    write_image(estimate, "saved.nii")
    write_dicom(estimate, "saved", like=export_directory)
    for image in (
        estimate,
        read_image("saved"),
        read_image("saved.nii"),
        "estimate",
        "suv.nii",
        "round-trip",
        shutil.make_archive("round-trip", "zip", "round-trip"),
    ):
        with pytest.raises(PetliftError, match="already the output of a petlift model"):
            denoise(image, model=model)
    convert(export_directory, "converted.nii")
    np.testing.assert_allclose(denoise("converted.nii", model=model).array, estimate.array, atol=1)


@pytest.mark.parametrize("is_forced", [False, True])
def test_denoise_records_force_and_convert_preserves_it(model, export_directory, is_forced):
    denoise(export_directory, "estimate.nii", model=model, force=is_forced)
    convert("estimate.nii", "series", format="dicom", like=export_directory)
    convert("series", "round-trip.nii")
    header = pydicom.dcmread(next(Path("series").iterdir()))
    description = read_description("estimate.json")
    assert description == header.DerivationDescription == read_description("round-trip.json")
    assert ("--force" in description, "--force" in header.SeriesDescription) == (is_forced, is_forced)


@pytest.mark.parametrize(
    ("description", "expected_description"),
    [
        ("Jane Doe, made by a petlift user", "Converted by petlift"),
        (
            "Doe: Pseudo-CT by a petlift JaneDoe model, weights 0123456789ab, input MRN123456789; see Doe",
            "Pseudo-CT by a petlift model, weights 0123456789ab",
        ),
    ],
)
def test_convert_copies_no_free_text_from_description(tmp_path, description, expected_description):
    write_image(NOISY_SCAN, tmp_path / "a.nii", description=description)
    convert(tmp_path / "a.nii", tmp_path / "b.nii")
    assert read_description(tmp_path / "b.json") == expected_description


def test_convert_and_denoise_reject_like_or_guide_of_different_patient(model, export_directory, petlift_command):
    save_series(create_pet_slices(PIXEL_VALUES, PatientID="OTHER"), Path("other"))
    save_series(create_pet_slices(PIXEL_VALUES, PatientName="ZZYZX^Q"), Path("respelled"))
    for command in ("convert export --units suv", "denoise export"):
        exit_code, output = petlift_command(*f"{command} -o out --format dicom --like other".split())
        assert exit_code == 2
        assert "differ in PatientID" in output
        assert not Path("out").exists()
    guided_model = replace(model, recipe=model.recipe.with_changes(guides=("t1",)))
    with pytest.raises(PetliftError, match="the PET and MR guide 1 differ"):
        denoise(export_directory, model=guided_model, mr="other", force=True)
    convert(export_directory, "out", format="dicom", like="respelled")
    np.testing.assert_allclose(read_image("out").array, read_image(export_directory).array, atol=1)
