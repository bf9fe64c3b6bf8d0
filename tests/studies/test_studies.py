"""Each study from end to end, at a very small scale."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import ArgumentError, PetliftError, Protocol, study, write_image
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.manifest import write_manifest
from petlift.datasets.splits import create_test_folds
from petlift.evaluation.image_quality import compute_nema_image_quality
from petlift.evaluation.study_results import Claim, StudyResult
from petlift.simulation.nema import build_nema_phantom
from petlift.studies import wang2018
from petlift.studies.design import BASELINE_EXPERIMENT, Experiment, TrainingSpec
from petlift.studies.run import CostEstimate
from tests.scenes import SHORT_MMR
from tests.studies.tiny_study import TINY_RECIPE_SETTINGS, write_two_group_cohort


@dataclass(frozen=True)
class CompletedStudy:
    cohort_directory: Path
    output_directory: Path
    result: StudyResult
    cost_estimates: list[CostEstimate]


@pytest.fixture(name="wang_study", scope="module")
def run_wang_study(tmp_path_factory):
    cohort_directory = write_two_group_cohort(tmp_path_factory.mktemp("groups"))
    output_directory = tmp_path_factory.mktemp("wang")
    cost_estimates = []
    result = study(
        "wang2018",
        cohort_directory,
        output_directory,
        folds=2,
        settings=TINY_RECIPE_SETTINGS,
        on_cost=cost_estimates.append,
    )
    return CompletedStudy(cohort_directory, output_directory, result, cost_estimates)


def list_nmse_values(result):
    return [score.measures["nmse"] for score in result.scores]


@pytest.mark.integration
def test_wang2018_scores_every_method_once_per_case_and_tests_every_claim(wang_study):
    result = wang_study.result
    methods = sorted({score.method for score in result.scores})
    assert len(methods) == 17
    expected_pairs = [(method, case_number) for method in methods for case_number in range(1, 9)]
    assert sorted((score.method, score.case) for score in result.scores) == expected_pairs
    assert (len(result.verdicts), {verdict.subjects for verdict in result.verdicts}) == (22, {8})
    # Every claim involves a c-GAN, and after one epoch these are worse than their input.
    assert {verdict.outcome for verdict in result.verdicts} == {"undecided"}
    (cost_estimate,) = wang_study.cost_estimates
    assert cost_estimate.cell_count == 28
    assert cost_estimate.training_s > 0
    for filename in ("report.html", "report.json", "scores.csv", "study.json"):
        assert "Rossi" not in (wang_study.output_directory / filename).read_text(encoding="utf-8")


@pytest.mark.integration
def test_study_decides_claims_about_a_trained_model(monkeypatch, tmp_path):
    """The design is that of `wang2018`, reduced to `compact`, which beats its input after a few steps."""
    training = TrainingSpec(
        "compact", "compact", {"patch": 16, "width": 4, "batch": 2, "epochs": 0.02}, is_width_scaled=False
    )
    expected_outcomes = {
        Claim("compact beats the low-dose scan", "compact", "low dose", "nmse"): "confirmed",
        Claim("The low-dose scan beats the Gaussian filter", "low dose", "best Gaussian", "nmse"): "contradicted",
    }
    design = replace(
        wang2018.STUDY,
        create_experiments=lambda cases: [BASELINE_EXPERIMENT, Experiment.from_training(training)],
        figure_captions={},
        claims=list(expected_outcomes),
    )
    monkeypatch.setattr(wang2018, "STUDY", design)
    result = study("wang2018", write_two_group_cohort(tmp_path), tmp_path / "study", folds=2)
    assert {verdict.claim: verdict.outcome for verdict in result.verdicts} == expected_outcomes
    report = json.loads((tmp_path / "study" / "report.json").read_text())
    assert [verdict["outcome"] for verdict in report["verdicts"]] == ["confirmed", "contradicted"]
    html = (tmp_path / "study" / "report.html").read_text(encoding="utf-8")
    assert html.count("<td>confirmed</td>") == html.count("<td>contradicted</td>") == 1


@pytest.mark.integration
def test_wang2018_measures_the_uptake_drift_in_the_hippocampi(wang_study):
    case = read_cohort(wang_study.output_directory / "images")[0]
    low_dose, full_dose, labels = (case.read_image(column).array for column in ("low_dose", "full_dose", "labels"))
    score = next(score for score in wang_study.result.scores if (score.method, score.case) == ("low dose", 1))
    expected_suv_error = abs((low_dose - full_dose)[labels == 1].mean()) / 2000
    assert score.measures["left_suv"] == pytest.approx(expected_suv_error, rel=1e-3)
    errors_percent = wang_study.result.get_metric_values("low dose", "mci", "hippocampi_percent")
    assert np.mean(errors_percent) == pytest.approx(5, abs=1.5)


@pytest.mark.integration
def test_study_resumes_in_a_moved_directory_and_rejects_a_different_plan(wang_study, tmp_path):
    cohort_directory = wang_study.cohort_directory
    shutil.copytree(wang_study.output_directory, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "cells" / "t-DL-2")
    cost_estimates = []
    resumed_result = study(
        "wang2018", cohort_directory, tmp_path, folds=2, settings=TINY_RECIPE_SETTINGS, on_cost=cost_estimates.append
    )
    assert cost_estimates[0].cell_count == 1
    assert list_nmse_values(resumed_result) == list_nmse_values(wang_study.result)
    with pytest.raises(PetliftError, match="different folds"):
        study("wang2018", cohort_directory, tmp_path, folds=4, settings=TINY_RECIPE_SETTINGS)
    with pytest.raises(PetliftError, match="inside the output"):
        study("wang2018", tmp_path / "images", tmp_path, overwrite=True)


@pytest.mark.integration
def test_study_resumes_a_training_with_its_stored_learning_rate(wang_study, tmp_path):
    output_directory = shutil.copytree(wang_study.output_directory, tmp_path / "study")
    task_directory = output_directory / "cells" / "normal_to_mci-1"
    (task_directory / "cell.json").unlink()
    plan_path = task_directory / "fine-tuned" / "plan.json"
    plan_path.write_text(json.dumps(json.loads(plan_path.read_text()) | {"learning_rate": 0.01}))
    resumed_result = study(
        "wang2018", wang_study.cohort_directory, output_directory, folds=2, settings=TINY_RECIPE_SETTINGS
    )
    assert list_nmse_values(resumed_result) == list_nmse_values(wang_study.result)


def test_study_rejects_too_few_subjects_before_any_training(tmp_path):
    with pytest.raises(PetliftError, match=r"has 1 independent subject.* needs at least 2"):
        study(
            "wang2018", write_two_group_cohort(tmp_path, 4), tmp_path / "study", folds=2, settings=TINY_RECIPE_SETTINGS
        )
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("parameter_name", "value"), [("narrow", 0.5), ("shorten", np.nan), ("budget_s", 0), ("budget_s", np.nan)]
)
def test_study_names_an_out_of_range_argument_and_its_value(parameter_name, value, tmp_path):
    with pytest.raises(ArgumentError, match=f"`{parameter_name}` .* got {value}"):
        study("phantom", None, tmp_path / "study", **{parameter_name: value})


@pytest.mark.slow  # Scoring takes over two minutes of 3D reconstructions.
def test_klaeser2019_reports_table_1_and_z_scores(heads, tmp_path):
    cohort_directory = shutil.copytree(heads, tmp_path / "heads")
    training_case, test_case = read_cohort(cohort_directory)
    mirrored_paths = {column: cohort_directory / "flipped" / path.name for column, path in training_case.images.items()}
    for column, path in mirrored_paths.items():
        image = training_case.read_image(column)
        write_image(image.with_array(image.array[::-1]), path)
    mirrored_case = replace(training_case, subject="3", images=mirrored_paths)
    write_manifest([training_case, replace(test_case, split="test"), mirrored_case], cohort_directory)
    settings = {
        recipe: {"width": 2, "steps": 2, "batch": 1}
        for recipe in ("highresnet", "multi-hypothesis", "imitation", "physics")
    }
    result = study("klaeser2019", cohort_directory, tmp_path / "study", settings=settings)
    metrics_by_method = {score.method: score.measures for score in result.scores}
    assert (len(metrics_by_method), {score.case for score in result.scores}) == (7, {2})
    assert 3 < metrics_by_method["water"]["pet_error_percent"] < 15
    z_score_methods = {method for method, metrics in metrics_by_method.items() if "median_z" in metrics}
    assert z_score_methods == {"dropout", "multi-hypothesis", "physics"}
    assert {verdict.outcome for verdict in result.verdicts} == {"undecided"}


@pytest.mark.integration
def test_nema_image_quality_of_the_true_phantom_has_full_recovery_and_no_variability():
    metrics = compute_nema_image_quality(build_nema_phantom().activity)
    assert all(90 < value <= 100.1 for name, value in metrics.items() if name.startswith("recovery"))
    assert all(value < 1e-3 for name, value in metrics.items() if name.startswith("variability"))


@pytest.mark.integration
def test_phantom_study_shows_lower_variability_and_equal_large_sphere_recovery_after_denoising(tmp_path):
    scanner = replace(SHORT_MMR, crystals_per_ring=252, radial_bins=130, gap_period=0)
    result = study("phantom", None, tmp_path, protocol=Protocol(scanner=scanner, voxel_mm=4, subsets=9))
    metrics_by_method = {score.method: score.measures for score in result.scores if score.group == "25%"}
    input_metrics, model_metrics = metrics_by_method["input"], metrics_by_method["bundled model"]
    assert model_metrics["variability_10"] < 0.6 * input_metrics["variability_10"]
    assert model_metrics["recovery_37"] == pytest.approx(input_metrics["recovery_37"], abs=5)
    assert json.loads((tmp_path / "report.json").read_text())["facts"]["Cases"].endswith("simulated")


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["normal", "mci"])), min_size=8), st.integers(2, 3))
def test_create_test_folds_tests_each_case_once_and_never_splits_a_source(source_group_pairs, fold_count):
    source_group_pairs = [*source_group_pairs, *((source, "normal") for source in range(3))]
    cases = [
        Case(subject=str(index), source=str(source), group=group)
        for index, (source, group) in enumerate(source_group_pairs)
    ]
    folds = create_test_folds(cases, fold_count, leave_one_out=True, seed=0)
    assert sorted(index for fold in folds for index in fold) == list(range(len(cases)))
    assert sum(len({cases[index].source for index in fold}) for fold in folds) == len({case.source for case in cases})


def test_study_command_lists_the_studies_and_names_them_for_an_unknown_name(petlift_command, tmp_path):
    _, listing = petlift_command("study", "--list")
    assert [line.split()[0] for line in listing.splitlines()] == ["wang2018", "klaeser2019", "phantom"]
    exit_code, console_output = petlift_command(
        "study", "wang2019", write_two_group_cohort(tmp_path, 2), "-o", tmp_path / "study"
    )
    assert exit_code == 2
    assert "Use wang2018" in console_output
    assert not (tmp_path / "study").exists()
