"""Noise2Noise training on two scans with independent counts."""

from dataclasses import replace

import numpy as np
import pytest

from petlift import Acquisition, PetliftError, denoise, nmse, prepare, read_image, train, write_image
from tests.scenes import add_noise, apply_motion, create_folded_sphere

TINY_SETTINGS = {"width": 4, "patch": 16, "epochs": 0.5, "batch": 4, "learning_rate": 5e-3}


def write_repeat_cohort(directory, create_repeat, *, is_dynamic=False, subject_count=4):
    """Write a cohort whose second scans are `create_repeat(ground_truth, low_dose, seed)`, and return `directory`.

    With `is_dynamic`, the two scans are the last two frames of low_dose, and the manifest has no repeat column.
    """
    rows = ["subject,low_dose" if is_dynamic else "subject,low_dose,repeat"]
    for index in range(subject_count):
        ground_truth = create_folded_sphere(index)
        low_dose = add_noise(ground_truth, 0.3, index)
        repeat_scan = create_repeat(ground_truth, low_dose, 100 + index)
        if is_dynamic:
            acquisition = Acquisition(frame_starts_s=(0, 60, 360), frame_durations_s=(60, 300, 300))
            frames = np.stack([0 * low_dose.array, low_dose.array, repeat_scan.array], 3)
            low_dose = replace(low_dose, array=frames, acquisition=acquisition)
        write_image(low_dose, directory / f"{index}.nii")
        write_image(repeat_scan, directory / f"{index}-repeat.nii")
        rows.append(f"s{index},{index}.nii" + ("" if is_dynamic else f",{index}-repeat.nii"))
    (directory / "manifest.csv").write_text("\n".join(rows))
    return directory


def create_independent_repeat(ground_truth, low_dose, seed):
    return add_noise(ground_truth, 0.3, seed)


def create_overlapping_repeat(ground_truth, low_dose, seed):
    return low_dose.with_array((low_dose.array + add_noise(ground_truth, 0.3, seed).array) / 2)


def create_shifted_repeat(ground_truth, low_dose, seed):
    return apply_motion(create_independent_repeat(ground_truth, low_dose, seed), translation_mm=(5, 0, 0))


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.slow
def test_train_on_repeats_reduces_noise_below_that_of_its_targets(tmp_path, is_dynamic):
    cohort = write_repeat_cohort(tmp_path, create_independent_repeat, is_dynamic=is_dynamic)
    model = train("compact", cohort, tmp_path / "model", settings=TINY_SETTINGS)
    ground_truth = create_folded_sphere(77)
    scan, brain_mask = add_noise(ground_truth, 0.3, 77), ground_truth.array > 2000
    assert nmse(denoise(scan, model=model), ground_truth, brain_mask) < 0.25 * nmse(scan, ground_truth, brain_mask)
    assert model.card.training_data["targets"] == {"repeat": 3}


@pytest.mark.integration
def test_train_and_prepare_reject_scans_that_share_counts(tmp_path):
    cohort = write_repeat_cohort(tmp_path, create_overlapping_repeat)
    with pytest.raises(PetliftError, match="share counts"):
        train("compact", cohort, tmp_path / "model", settings=TINY_SETTINGS)
    with pytest.raises(PetliftError, match="share counts"):
        prepare(cohort, tmp_path / "prepared")


def test_train_rejects_l1_loss_on_repeats(tmp_path):
    """L1 would learn the median instead of the mean."""
    cohort = write_repeat_cohort(tmp_path, create_independent_repeat)
    with pytest.raises(PetliftError, match="use the recipe compact"):
        train("cgan", cohort, tmp_path / "model", settings=TINY_SETTINGS)


def test_prepare_extracts_last_two_frames_with_their_times(tmp_path):
    cohort = write_repeat_cohort(tmp_path, create_independent_repeat, is_dynamic=True, subject_count=1)
    prepare(cohort, tmp_path / "prepared")
    low_dose, repeat_scan = (
        read_image(tmp_path / "prepared" / "s0" / f"{column}.nii.gz") for column in ("low_dose", "repeat")
    )
    assert (low_dose.acquisition.frame_starts_s, repeat_scan.acquisition.frame_starts_s) == ((60,), (360,))
    np.testing.assert_allclose(repeat_scan.array, read_image(tmp_path / "0-repeat.nii").array, atol=1)


def test_prepare_detects_motion_between_repeats(tmp_path):
    cohort = write_repeat_cohort(tmp_path, create_shifted_repeat, subject_count=1)
    with pytest.raises(PetliftError, match="realign"):
        prepare(cohort, tmp_path / "prepared")
