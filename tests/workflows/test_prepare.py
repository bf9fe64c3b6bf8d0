from dataclasses import replace

import numpy as np
import pytest

from petlift import Acquisition, Grid, PetliftError, Unit, prepare, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.transforms.resampling import resample_volume
from tests.dicom_series import create_pet_slices, save_series
from tests.scenes import add_noise, apply_motion, build_small_head, create_folded_sphere


def create_pair(seed):
    ground_truth = replace(create_folded_sphere(seed, (44, 52, 40), 3), acquisition=Acquisition(injected_bq=1e8))
    ground_truth = resample_volume(apply_motion(ground_truth, scale_factor=(1, 1.15, 0.9)), ground_truth.grid)
    return {
        "low": add_noise(ground_truth.with_array(ground_truth.array.clip(0)), 0.3, seed),
        "full": add_noise(ground_truth, 0.05, 50 + seed),
    }


def write_subjects(directory, images_by_subject):
    for subject, images in images_by_subject.items():
        for name, image in images.items():
            write_image(image, directory / subject / f"{name}.nii")
    return directory


def add_motion(images):
    return images | {"full": resample_volume(apply_motion(images["full"], (3, 0, 2), (3, 0, -2)), images["full"].grid)}


def create_rescan(scan):
    """Return a second pair of the subject of `scan`, in another pose and with other noise."""
    ground_truth = scan.with_array(scan.array.clip(0))
    return {
        name: apply_motion(add_noise(ground_truth, noise_level, 9), (4, 0, 3), (5, 9, 0))
        for name, noise_level in (("low", 0.3), ("full", 0.02))
    }


def scale_low_dose_by_tenth(images):
    return images | {"low": images["low"].with_array(images["low"].array / 10)}


@pytest.mark.integration
def test_prepare_lists_all_problems_and_writes_nothing(petlift_command, tmp_path):
    cohort_directory = write_subjects(
        tmp_path / "site",
        {
            "a-valid": create_pair(0),
            "b-missing": {"low": create_pair(1)["low"]},
            "c-units": create_pair(2) | {"full": replace(create_pair(2)["full"], unit=Unit.SUV)},
            "d-motion": add_motion(create_pair(3)),
            "e-ratio": scale_low_dose_by_tenth(create_pair(4)),
            "f-swapped": dict(zip(("full", "low"), create_pair(5).values(), strict=True)),
            "g-duplicate": create_rescan(create_pair(0)["full"]),
            "h-other-unit": create_pair(6) | {"full": create_pair(6)["full"].to_unit(Unit.KBQ_PER_ML)},
        },
    )
    exit_code, output_text = petlift_command("prepare", cohort_directory, "-o", tmp_path / "out")
    expected_messages = {
        "b-": "no full_dose",
        "c-": "g/mL",
        "d-": "moved",
        "e-": "0.1 times",
        "f-": "swapped",
        "g-": "same cortical pattern",
    }
    problem_lines = [line for line in output_text.splitlines() if line.startswith("  ")]
    assert (exit_code, len(problem_lines), (tmp_path / "out").exists()) == (2, 6, False)
    for line, (subject, expected_message) in zip(problem_lines, expected_messages.items(), strict=True):
        assert f"/{subject}" in line
        assert expected_message in line

    assert petlift_command("prepare", cohort_directory, "-o", tmp_path / "out", "--skip-bad")[0] == 0
    valid_cases = read_cohort(tmp_path / "out")
    assert [case.subject for case in valid_cases] == ["a-valid", "h-other-unit"]
    assert {path.parent.name for path in (tmp_path / "out").rglob("*.nii.gz")} == {"a-valid", "h-other-unit"}
    checks_text = (tmp_path / "out" / "checks.csv").read_text()
    assert ("--realign" in checks_text, "realign=True" in checks_text) == (True, False)
    np.testing.assert_allclose(valid_cases[1].read_image("full_dose").array, create_pair(6)["full"].array, rtol=1e-5)


def test_prepare_corrects_motion_and_scale_on_request_and_preserves_suv(tmp_path):
    (checked_case,) = prepare(
        write_subjects(tmp_path / "site", {"a": scale_low_dose_by_tenth(add_motion(create_pair(0)))}),
        tmp_path / "out",
        realign=True,
        rescale=True,
    )
    assert (checked_case.metrics["motion_mm"] > 4, checked_case.metrics["ratio"]) == (
        True,
        pytest.approx(0.1, rel=0.02),
    )
    low_dose, full_dose = map(read_cohort(tmp_path / "out")[0].read_image, ("low_dose", "full_dose"))
    assert np.corrcoef(full_dose.array.flat, create_pair(0)["full"].array.flat)[0, 1] > 0.985
    assert low_dose.array.mean() / full_dose.array.mean() == pytest.approx(1, abs=0.03)
    assert low_dose.array.mean() / low_dose.acquisition.injected_bq == pytest.approx(
        create_pair(0)["low"].array.mean() / 1e9, rel=1e-4
    )


@pytest.mark.integration
def test_prepare_detects_duplicate_dicom_patient_without_naming_them(tmp_path):
    for subject, seed in (("a", 0), ("b", 1)):
        for name, image in create_pair(seed).items():
            save_series(create_pet_slices(image.array.clip(0).astype(np.uint16)), tmp_path / "site" / subject / name)
    with pytest.raises(PetliftError, match="same patient in their DICOM") as error:
        prepare(tmp_path / "site", tmp_path / "out")
    assert "Zzyzx" not in str(error.value)


@pytest.mark.integration
def test_prepare_registers_mr_to_pet_grid(tmp_path):
    scan, t1, _ = build_small_head()
    scan = resample_volume(scan, grid := Grid((66, 78, 63), scan.affine @ np.diag([1.5, 1.5, 1.5, 1])))
    images = {
        "low": add_noise(scan),
        "full": add_noise(scan, 0.05, 1),
        "t1": apply_motion(t1, (10, 0, -5), (40, -30, 80)),
    }
    prepare(write_subjects(tmp_path / "site", {"a": images}), tmp_path / "out")
    registered_t1 = read_cohort(tmp_path / "out")[0].read_image("t1")
    assert np.corrcoef(registered_t1.array.flat, resample_volume(t1, grid).array.flat)[0, 1] > 0.98
