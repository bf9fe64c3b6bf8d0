"""Backward compatibility with files that each released format version wrote. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from petlift import (
    BIOGRAPH_MMR,
    Protocol,
    Unit,
    denoise,
    denoise_cohort,
    evaluate,
    pseudo_ct,
    read_image,
    reconstruct,
    study,
    to_suv,
    train,
)
from petlift.core.arrays import FWHM_PER_SIGMA
from petlift.datasets.cohorts import read_cohort
from petlift.io.label_names import read_label_names
from petlift.simulation.labels import LABEL_NAMES
from petlift.simulation.lesions import Lesion
from petlift.transforms import resampling

STORED_DIRECTORY = Path(__file__).parent / "stored" / "1"
SUV_PER_BQ_PER_ML = 70_000 / (2e8 * 0.5 ** (3600 / 6586.2))


def read_column_names(table_path):
    return set(table_path.read_text().splitlines()[0].split(","))


def collect_key_paths(node):
    """Return the tuple of keys that leads to each leaf of nested dictionaries."""
    if not isinstance(node, dict):
        return {()}
    return {(key, *key_path) for key, child in node.items() for key_path in collect_key_paths(child)}


def test_read_cohort_reads_stored_images_and_suv():
    cases = read_cohort(STORED_DIRECTORY / "cohort")
    scan = cases[1].read_image("full_dose")
    assert [(case.subject, case.group) for case in cases] == [("s0", "normal"), ("s1", "normal")]
    assert to_suv(scan).array.sum() / scan.array.sum() == pytest.approx(SUV_PER_BQ_PER_ML)


@pytest.mark.parametrize(
    ("model_name", "estimate_name"), [("model", "estimate.nii.gz"), ("wiener-model", "wiener-estimate.nii.gz")]
)
def test_denoise_with_stored_model_reproduces_stored_estimate(model_name, estimate_name):
    estimate = denoise(STORED_DIRECTORY / "cohort" / "0-low_dose.nii.gz", model=STORED_DIRECTORY / model_name)
    np.testing.assert_allclose(estimate.array, read_image(STORED_DIRECTORY / estimate_name).array, atol=1)


@pytest.mark.integration
def test_train_resumes_stored_denoiser_checkpoint(tmp_path):
    shutil.copytree(STORED_DIRECTORY / "unfinished", tmp_path / "model")
    events = []
    train(
        "compact",
        STORED_DIRECTORY / "cohort",
        tmp_path / "model",
        settings={"width": 2, "patch": 16, "epochs": 0.5},
        progress=lambda *event: events.append(event),
    )
    # A restart would report 1/8 after its first step.
    assert min(fraction for task_name, fraction, _ in events if task_name == "Training") > 1 / 8


def test_reconstruct_applies_calibration_of_stored_sinogram():
    image = reconstruct(STORED_DIRECTORY / "sinogram.hs", size=6, voxel_mm=15, subsets=1, iterations=50, fwhm_mm=0)
    assert (image.unit, image.array[2:4, 2:4, 2].mean()) == (Unit.BQ_PER_ML, pytest.approx(1000, rel=0.05))


def test_pseudo_ct_with_stored_model_reproduces_stored_ct():
    t1_path = STORED_DIRECTORY / "ct-cohort" / "0-t1.nii.gz"
    ct = pseudo_ct(t1_path, model=STORED_DIRECTORY / "ct-model", force=True).ct
    assert ct.array.max() > -500
    np.testing.assert_allclose(ct.array, read_image(STORED_DIRECTORY / "pseudo-ct.nii.gz").array, atol=1)


@pytest.mark.integration
def test_train_resumes_stored_imitation_checkpoint_at_phase_3(tmp_path):
    shutil.copytree(STORED_DIRECTORY / "ct-unfinished", tmp_path / "model")
    events = []
    train(
        "imitation",
        STORED_DIRECTORY / "ct-cohort",
        tmp_path / "model",
        settings={"backbone": "unet", "width": 2, "batch": 1, "steps": 10},
        progress=lambda *event: events.append(event),
    )
    resumed_tasks = {name for name, fraction, _ in events if name.startswith("Training") and fraction < 1}
    assert resumed_tasks == {"Training phase 3 of 3"}


@pytest.mark.integration
def test_study_writes_report_from_stored_fold_results(tmp_path):
    """The stored study's images are cropped to a few voxels."""
    shutil.copytree(STORED_DIRECTORY / "study", tmp_path, dirs_exist_ok=True)
    result = study("phantom", None, tmp_path, on_cost=pytest.fail)
    stored_scores = json.loads((STORED_DIRECTORY / "study" / "report.json").read_text())["scores"]
    assert [score.measures for score in result.scores] == [score["measures"] for score in stored_scores]


def test_read_image_reads_suv_and_laterality_of_stored_dicom_series():
    scan, ct = (read_image(STORED_DIRECTORY / "dicom" / name).reorient_to_ras() for name in ("pet", "ct"))
    left_suv, right_suv = to_suv(scan).array[[0, -1]].mean(axis=(1, 2))
    assert (left_suv, right_suv) == pytest.approx((3000 * SUV_PER_BQ_PER_ML, 1000 * SUV_PER_BQ_PER_ML), rel=1e-3)
    assert (ct.unit, ct.array[0].mean(), ct.array[-1].mean()) == (Unit.HU, 1000, 333)


def test_denoise_cohort_skips_cases_of_stored_batch(tmp_path):
    shutil.copytree(STORED_DIRECTORY / "batch", tmp_path, dirs_exist_ok=True)
    outcomes = denoise_cohort(STORED_DIRECTORY / "cohort", tmp_path, model=STORED_DIRECTORY / "model")
    assert [outcome.status for outcome in outcomes] == ["skipped"] * 2
    stored_columns = read_column_names(STORED_DIRECTORY / "batch" / "petlift-summary.csv")
    assert read_column_names(tmp_path / "petlift-summary.csv") >= stored_columns


def compute_reflecting_gaussian_weights(grid, fwhm_mm):
    sigmas = fwhm_mm / FWHM_PER_SIGMA / np.array(grid.voxel_mm)
    return [
        ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0) for size, sigma in zip(grid.shape, sigmas, strict=True)
    ]


@pytest.mark.integration
def test_evaluate_keeps_fields_and_scores_of_stored_report(tmp_path, monkeypatch):
    # The stored scores are over a brain mask whose filter reflected the image at its boundary.
    monkeypatch.setattr(resampling, "compute_gaussian_weights", compute_reflecting_gaussian_weights)
    evaluate(STORED_DIRECTORY / "wiener-model", STORED_DIRECTORY / "cohort", tmp_path, force=True)
    stored_report, report = (
        json.loads((directory / "report.json").read_text()) for directory in (STORED_DIRECTORY / "evaluation", tmp_path)
    )
    assert collect_key_paths(report) >= collect_key_paths(stored_report)
    expected_scores = stored_report["cases"]["2"]["scores"]["model"]
    assert report["cases"]["2"]["scores"]["model"] == pytest.approx(expected_scores, rel=1e-3)
    for table_name in ("scores.csv", "regions.csv"):
        stored_columns = read_column_names(STORED_DIRECTORY / "evaluation" / table_name)
        assert read_column_names(tmp_path / table_name) >= stored_columns


def test_stored_simulation_yields_protocol_lesions_and_label_names():
    ground_truth = json.loads((STORED_DIRECTORY / "simulated" / "truth.json").read_text())
    protocol = Protocol(**ground_truth["protocol"])
    lesions = [Lesion(**lesion_fields) for lesion_fields in ground_truth["lesions"]]
    assert (protocol.scanner, protocol.voxel_mm) == (BIOGRAPH_MMR, 5)
    assert [lesion.contrast > 1 for lesion in lesions] == [True, False]
    assert read_label_names(STORED_DIRECTORY / "simulated" / "labels.csv").items() <= LABEL_NAMES.items()
