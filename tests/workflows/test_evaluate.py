"""`evaluate`, and the scoring of one case."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    Acquisition,
    DataError,
    PetliftError,
    Unit,
    Volume,
    evaluate,
    load_ct_model,
    ssim,
    train,
    write_image,
)
from petlift.datasets.cohorts import read_cohort
from petlift.denoising.baselines import fit_gaussian_filter, fit_wiener_filter
from petlift.evaluation.denoising import evaluate_denoiser
from petlift.metrics.lesions import count_false_lesions
from petlift.transforms.resampling import smooth_volume
from tests.scenes import add_noise, create_folded_sphere, create_sphere_mask


@pytest.fixture(name="dose_cohort", scope="module")
def create_dose_cohort(tmp_path_factory):
    """Write two subjects at 10% and 25% dose, with a label whose name is a formula and HTML markup."""
    directory = tmp_path_factory.mktemp("doses")
    manifest_rows = ["subject,low_dose,full_dose,labels"]
    for index in range(2):
        truth = create_folded_sphere(index)
        for duration_s in (60, 150, 600):
            scan = add_noise(truth, 0.05 * (600 / duration_s) ** 0.5, 1000 * index + duration_s)
            acquisition = Acquisition(frame_starts_s=(0,), frame_durations_s=(duration_s,))
            write_image(replace(scan, acquisition=acquisition), directory / f"{index}-{duration_s}.nii")
        manifest_rows += [
            f"Rossi^Maria{index},{index}-{duration_s}.nii,{index}-600.nii,labels.nii" for duration_s in (60, 150)
        ]
    labels = Volume(create_sphere_mask(truth.grid, 15).astype(np.uint8), truth.affine, Unit.LABEL)
    write_image(labels, directory / "labels.nii")
    (directory / "labels.csv").write_text("index,name\n1,=<script>core\n")
    (directory / "manifest.csv").write_text("\n".join(manifest_rows))
    return directory


@pytest.mark.integration
def test_evaluate_writes_a_self_contained_denoiser_report_without_subject_ids(petlift_command, dose_cohort, tmp_path):
    exit_code, console_output = petlift_command("evaluate", "default", dose_cohort, "-o", tmp_path)
    html = (tmp_path / "report.html").read_text()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (exit_code, report["format_version"], report["seen_in_training"]) == (0, 1, [])
    assert [case["dose"] for case in report["cases"].values()] == [0.1, 0.25, 0.1, 0.25]
    mean_nmse = {method: scores["nmse"]["mean"] for method, scores in report["scores"].items()}
    assert max(mean_nmse["model"], mean_nmse["best Wiener"], mean_nmse["best Gaussian"]) < mean_nmse["input"] / 2
    assert abs(report["regions_percent"]["model"]["=<script>core"]["mean"]) < 2
    assert "<script" not in html
    assert "<th>=&lt;script&gt;core</th>" in html
    assert 'src="http' not in html
    assert html.count("data:image/png") >= 2
    worst_case_number = max(report["cases"], key=lambda number: report["cases"][number]["scores"]["model"]["nmse"])
    assert all(f'alt="Case {number}"' in html for number in (1, worst_case_number))
    with (tmp_path / "regions.csv").open() as file:
        assert {row["region"] for row in csv.DictReader(file)} == {"whole brain", "'=<script>core"}
    assert "Rossi" not in console_output + "".join(path.read_text() for path in tmp_path.iterdir())


@pytest.mark.integration
def test_evaluate_warns_of_overlap_with_the_training_data(petlift_command, dose_cohort, tmp_path):
    train("compact", dose_cohort, tmp_path / "model", settings={"width": 2, "patch": 16, "epochs": 0.05})
    _, console_output = petlift_command("evaluate", tmp_path / "model", dose_cohort, "-o", tmp_path / "report")
    for text in (console_output, (tmp_path / "report" / "report.html").read_text()):
        assert "training data, in case(s) 1, 2, 3, 4" in text
        assert "larger error than" in text


def test_evaluate_denoiser_detects_removed_and_false_lesions():
    truth = create_folded_sphere()
    false_lesion_image = truth.with_array(truth.array * (1 + create_sphere_mask(truth.grid, 6, (10, 0, 0))))
    images = {"low_dose": add_noise(truth, 0.1), "noise_free": truth}
    metrics, _ = evaluate_denoiser(lambda scan: false_lesion_image, images, {})
    assert metrics.scores["model"]["false_lesions"] == 1
    assert count_false_lesions(truth, truth, truth.array > 0) == 0
    assert set(metrics.lesions_kept["model"].values()) == {0}
    assert list(metrics.lesions_kept["input"].values()) == pytest.approx([1] * 6, abs=1e-4)
    gaussian_recovery = metrics.lesions_kept["best Gaussian"]
    assert 0.5 < gaussian_recovery["7 mm, 2:1"] < gaussian_recovery["15 mm, 2:1"]


def test_evaluate_denoiser_ignores_reference_noise_outside_the_brain():
    truth = create_folded_sphere()
    noise_spike = 2 * truth.array.max() * create_sphere_mask(truth.grid, 5, (42, 42, 38))
    images = {"low_dose": add_noise(truth, 0.1), "full_dose": truth.with_array(truth.array + noise_spike)}
    metrics, _ = evaluate_denoiser(lambda scan: truth, images, {})
    assert metrics.scores["model"]["false_lesions"] == 0


def test_evaluate_denoiser_rejects_an_empty_brain_mask():
    truth = create_folded_sphere()
    empty_mask = Volume(np.zeros(truth.grid.shape, np.uint8), truth.affine, Unit.LABEL)
    with pytest.raises(DataError, match="full_dose has no uptake"):
        evaluate_denoiser(lambda scan: scan, {"low_dose": truth, "full_dose": truth, "brain_mask": empty_mask}, {})


def test_fitted_filters_match_a_grid_search_and_raise_ssim():
    truth = create_folded_sphere()
    scan, brain_mask = add_noise(truth), truth.array > 3000
    gaussian_estimate = fit_gaussian_filter(scan, truth, brain_mask)(scan)
    wiener_estimate = fit_wiener_filter(scan, truth, brain_mask)(scan)

    def compute_mse(image):
        return np.mean((image.array - truth.array)[brain_mask] ** 2)

    grid_search_mse = min(compute_mse(smooth_volume(scan, fwhm_mm)) for fwhm_mm in range(1, 9))
    assert compute_mse(wiener_estimate) < 1.01 * compute_mse(gaussian_estimate) < 1.02 * grid_search_mse
    input_ssim, gaussian_ssim, truth_ssim = (
        ssim(image, truth, brain_mask) for image in (scan, gaussian_estimate, truth)
    )
    assert input_ssim < gaussian_ssim < truth_ssim == pytest.approx(1)


def test_evaluate_rejects_a_pair_with_different_means_and_writes_nothing(dose_cohort, tmp_path):
    shutil.copytree(dose_cohort, tmp_path / "site")
    scan = read_cohort(dose_cohort)[2].read_image("low_dose")
    write_image(scan.with_array(scan.array / 10), tmp_path / "site" / "1-60.nii", overwrite=True)
    with pytest.raises(PetliftError, match=r"Line 4.*got 0\.(09|1).*petlift prepare"):
        evaluate("default", tmp_path / "site", tmp_path / "report")
    assert not (tmp_path / "report").exists()


@pytest.mark.slow
def test_evaluate_compares_a_pseudo_ct_with_water_and_atlases_on_test_cases_only(heads, tmp_path):
    header, *case_rows = (heads / "manifest.csv").read_text().replace("sim-00", f"{heads}/sim-00").splitlines()
    (tmp_path / "split.csv").write_text(f"{header},split\n{case_rows[0]},train\n{case_rows[1]},test\n")
    result = evaluate(load_ct_model("simulated"), tmp_path / "split.csv", tmp_path / "report", atlases=heads)
    water_means, atlas_means, model_means = (
        {metric_name: statistics.mean for metric_name, statistics in scores.items()}
        for scores in result.scores.values()
    )
    assert (list(result.cases), result.seen_in_training, result.p_values) == ([2], [], {})
    assert water_means["bone_dice"] == 0 < 0.6 < atlas_means["bone_dice"] < model_means["bone_dice"]
    max_pet_error_percent = max(model_means["pet_error_percent"], atlas_means["pet_error_percent"])
    assert max_pet_error_percent < water_means["pet_error_percent"] * 0.7
    assert result.regions_percent["water"]["left_occipital"].mean < -5
    assert "Median absolute Z" in (tmp_path / "report" / "report.html").read_text()
