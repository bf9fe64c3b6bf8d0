"""Comparison of petlift's readers and writers with dcm2niix, dciodvfy and the BIDS validator."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from petlift import Facts, Unit, convert, denoise, denoise_cohort, info, read_image, to_suv, write_dicom, write_image
from tests.dicom_series import (
    create_mu_map_template,
    create_pet_slices,
    create_slices,
    create_stored_values,
    save_series,
)
from tests.image_files import write_ecat
from tests.io.test_dicom_out import SOURCE_BUILDERS
from tests.scenes import add_noise, create_folded_sphere, write_bids_dataset

pytestmark = pytest.mark.peer

VENDOR_SERIES = {
    "PhilipsGeminiPETMR-Unimedizin": ["reqCTAC", "reqNAC"],
    "GeneralElectricAdvance-JHU": [""],
    "GeneralElectricAdvance-NIMH": ["2d_unif", "3d_unif", "3d375_unif", "long_trans"],
    "GeneralElectricSignaPETMR-NIMH": [""],
}


def run_dcm2niix(directory):
    (output_directory := directory.with_name(f"{directory.name}-nifti")).mkdir()
    executable = Path(os.environ["PETLIFT_PEERS"]) / "bin" / "dcm2niix"
    subprocess.run([executable, "-f", "image", "-o", output_directory, directory], check=True, capture_output=True)
    return read_image(output_directory / "image.nii").reorient_to_ras()


def assert_volumes_close(volume, reference, tolerance_steps=0.0):
    """Compare to within `tolerance_steps` steps of 16-bit quantisation, plus float32 rounding."""
    volume = volume.reorient_to_ras()
    assert volume.grid.has_same_geometry(reference.grid, tolerance_mm=0.02)
    quantization_step = np.abs(volume.array).max() / 32_766
    np.testing.assert_allclose(volume.array, reference.array, rtol=1e-6, atol=tolerance_steps * quantization_step)


def list_dciodvfy_errors(directory):
    """Return the error lines of dciodvfy, whose exit status can be 0 despite them."""
    reports = (
        subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr for path in directory.iterdir()
    )
    lines = [line for report in reports for line in report.splitlines()]
    assert {"PETImage", "CTImage", "MRImage"} & set(lines)
    return {line for line in lines if "Error" in line}


@pytest.mark.parametrize("orientation", [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, 1, 0), (0, 0.8, 0.6, 0, 0.6, -0.8)])
def test_read_image_matches_dcm2niix_for_synthetic_series(tmp_path, orientation):
    images = create_slices(create_stored_values(), slopes=[1, 0.5, 0.25, 0.3, 0.7, 0.1], orientation=orientation)
    directory = save_series(images, tmp_path / "in")
    assert_volumes_close(read_image(directory), run_dcm2niix(directory))


@pytest.mark.parametrize(
    ("name", "series"), [(name, series) for name in VENDOR_SERIES for series in VENDOR_SERIES[name]]
)
def test_vendor_series_match_dcm2niix_and_derived_series_pass_dciodvfy(data, tmp_path, name, series):
    path = data / "phantom-scans" / f"{name}.zip"
    assert len(info(path)) == len(VENDOR_SERIES[name])
    assert info(path, series=series or None)[0].suv.startswith("SUVbw" if series == "reqCTAC" else "No SUV: ")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path / "in", [entry for entry in archive.namelist() if series in entry])
    volume = read_image(path, series=series or None)
    assert_volumes_close(volume, run_dcm2niix(tmp_path / "in"))

    if volume.unit == Unit.PER_CM:
        write_dicom(result := volume.with_array(volume.array.clip(0)), tmp_path / "out", like=path, series=series)
    else:
        result = denoise(path, tmp_path / "out", series=series or None, format="dicom")
    assert not list_dciodvfy_errors(tmp_path / "out")
    assert_volumes_close(result, run_dcm2niix(tmp_path / "out"), tolerance_steps=0.501)
    if volume.acquisition.injected_bq and volume.unit == Unit.BQ_PER_ML:
        # This series starts 4.7 half-lives after its recorded injection, which must therefore be confirmed.
        overrides = {"injected_bq": 75.85e6, "decay_correction": "injection"} if series == "3d375_unif" else {}
        facts = Facts(weight_kg=70, **overrides)
        expected_suv = convert(result, units="suv", facts=facts).array
        actual_suv = convert(tmp_path / "out", units="suv", facts=facts).array
        np.testing.assert_allclose(actual_suv, expected_suv, atol=1e-4 * expected_suv.max())


def test_convert_preserves_suv_of_reference_objects_and_adds_no_dciodvfy_error(data, tmp_path):
    for path in sorted((data / "suv-reference").glob("DRO*.zip")):
        source = convert(path, output_directory := tmp_path / path.stem, format="dicom")
        # The sources use one UID for the study and the frame of reference, and fusion requires both unchanged.
        assert all(
            "StudyInstanceUID has same value as FrameOfReferenceUID" in error
            for error in list_dciodvfy_errors(output_directory)
        )
        assert_volumes_close(source, run_dcm2niix(output_directory), tolerance_steps=0.501)
        np.testing.assert_allclose(to_suv(read_image(output_directory)).array, to_suv(source).array, atol=1e-3)


@pytest.mark.parametrize("source_name", SOURCE_BUILDERS)
def test_derived_pet_passes_dciodvfy_and_matches_dcm2niix(tmp_path, source_name):
    source = convert(save_series(SOURCE_BUILDERS[source_name](), tmp_path / "in"), tmp_path / "out", format="dicom")
    assert not list_dciodvfy_errors(tmp_path / "out")
    assert_volumes_close(source, run_dcm2niix(tmp_path / "out"), tolerance_steps=0.501)


@pytest.mark.parametrize(
    "create_source",
    [create_mu_map_template, lambda: create_pet_slices(create_stored_values(), orientation=(0, 1, 0, 0, 0, -1))],
)
def test_synthetic_ct_passes_dciodvfy_and_matches_dcm2niix(tmp_path, create_source):
    ct = replace(read_image(source_path := save_series(create_source(), tmp_path / "in")), unit=Unit.HU)
    write_dicom(ct := ct.with_array(ct.array * 2 - 1000), tmp_path / "out", like=source_path)
    assert not list_dciodvfy_errors(tmp_path / "out")
    assert_volumes_close(ct, run_dcm2niix(tmp_path / "out"))


def test_mu_map_output_passes_dciodvfy_and_matches_dcm2niix(tmp_path):
    template = read_image(source_path := save_series(create_mu_map_template(), tmp_path / "in"))
    write_dicom(replace(template, array=template.array * 0.96e-4, unit=Unit.PER_CM), tmp_path / "out", like=source_path)
    assert not list_dciodvfy_errors(tmp_path / "out")
    assert_volumes_close(template.with_array(template.array * 0.96), run_dcm2niix(tmp_path / "out"))


def assert_valid_bids(directory):
    command = [Path(sys.executable).with_name("bids-validator-deno"), "--json", directory]
    process = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(process.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert (process.returncode, "PET" in report["summary"]["modalities"]) == (0, True)


def test_denoise_cohort_output_passes_bids_validator(tmp_path):
    denoise_cohort(write_bids_dataset(tmp_path / "raw"), tmp_path / "out", report=True)
    assert_valid_bids(tmp_path / "raw")
    assert_valid_bids(tmp_path / "out")


@pytest.mark.parametrize("name", ["ds004513", "pet001", "pet002", "pet003"])
def test_denoise_cohort_output_for_published_sidecars_passes_bids_validator(data, tmp_path, name):
    source_directory, volume = data / "bids-sidecars" / name, add_noise(create_folded_sphere(shape=(8, 8, 8)))
    for source_path in source_directory.rglob("*.json"):
        target_path = tmp_path / "raw" / source_path.relative_to(source_directory)
        if frame_count := len(json.loads(source_path.read_bytes()).get("FrameDuration", ())):
            dynamic_volume = volume.with_array(np.stack([volume.array] * frame_count, 3))
            write_image(dynamic_volume, target_path.with_suffix(".nii.gz"))
        target_path.parent.mkdir(exist_ok=True)
        target_path.write_bytes(source_path.read_bytes())
    assert {outcome.status for outcome in denoise_cohort(tmp_path / "raw", tmp_path / "out")} == {"done"}
    assert_valid_bids(tmp_path / "out")


@pytest.mark.parametrize("orientation", [3, 8])
def test_read_image_matches_dcm2niix_in_ecat_orientation_and_values(tmp_path, orientation):
    stored_values = np.stack([create_stored_values(seed=seed) for seed in (0, 1)], -1)
    frames = [{"scale_factor": 2}, {"scale_factor": 0.5}]
    path = write_ecat(
        tmp_path / "a.v", stored_values, frames=frames, ecat_calibration_factor=7, patient_orientation=orientation
    )
    actual_volume, expected_volume = read_image(path).reorient_to_ras(), run_dcm2niix(path)
    np.testing.assert_allclose(actual_volume.array, expected_volume.array, rtol=1e-6)
    # dcm2niix puts the origin half a voxel from the centre.
    assert actual_volume.grid.has_same_geometry(expected_volume.grid, tolerance_mm=2.01)
