"""The verdicts on a study's claims, from given scores."""

import pytest

from petlift.datasets.case import Case
from petlift.evaluation.study_results import CaseScore, Claim, evaluate_claim
from petlift.studies.aggregation import aggregate_study_results
from petlift.studies.design import BASELINE_EXPERIMENT
from petlift.studies.experiments import FoldResult, FoldTask
from petlift.studies.scale import StudyScale
from petlift.studies.wang2018 import STUDY

SUBJECT_COUNT = 6
CASES = [Case(subject=f"s{index % SUBJECT_COUNT}") for index in range(2 * SUBJECT_COUNT)]
"""Two cases for each subject."""
NMSE_BY_METHOD_AND_SUBJECT = {
    "low dose": (0.050, 0.052, 0.047, 0.055, 0.049, 0.053),
    "3D c-GANs, 1 stage": (0.020, 0.021, 0.018, 0.024, 0.019, 0.022),
    "no discriminator": (0.017, 0.019, 0.016, 0.020, 0.017, 0.018),
    "L2 for L1": (0.023, 0.019, 0.021, 0.021, 0.018, 0.024),
    "3D c-GANs, 2 stages": (0.01990, 0.02089, 0.01791, 0.02388, 0.01890, 0.02189),
    "six layers, no skips": (0.060, 0.063, 0.058, 0.064, 0.061, 0.062),
}


@pytest.fixture(name="verdicts_by_claim")
def aggregate_stored_scores(tmp_path):
    """Store the scores as the results of two folds, and aggregate them with the claims of `wang2018`."""
    scale = StudyScale(width_divisor=1, length_divisor=1, settings={}, seed=0)
    tasks = []
    for fold_index in range(2):
        test_cases = {index + 1: CASES[index] for index in range(fold_index, len(CASES), 2)}
        task = FoldTask(STUDY, BASELINE_EXPERIMENT, fold_index, [], test_cases, tmp_path, scale, "cpu")
        metrics_by_case = {
            case_number: {
                method: {"nmse": nmse_values[(case_number - 1) % SUBJECT_COUNT]}
                for method, nmse_values in NMSE_BY_METHOD_AND_SUBJECT.items()
            }
            for case_number in test_cases
        }
        task.directory.mkdir()
        fold_result = FoldResult(measures=metrics_by_case, histories={}, examples={})
        (task.directory / "cell.json").write_text(fold_result.model_dump_json())
        tasks.append(task)
    result = aggregate_study_results("wang2018", STUDY, CASES, tasks, {})
    return {verdict.claim.text: verdict for verdict in result.verdicts}


def test_aggregate_study_results_reaches_all_three_outcomes(verdicts_by_claim):
    assert {claim_text: verdict.outcome for claim_text, verdict in verdicts_by_claim.items()} == {
        "c-GANs beat the low-dose scan": "confirmed",
        "The discriminator helps": "contradicted",
        "L1 beats L2": "undecided",
        "A second stage helps": "undecided",
        "Skip connections help": "undecided",
    }
    assert verdicts_by_claim["c-GANs beat the low-dose scan"].change == pytest.approx(124 / 306 - 1)


def test_aggregate_study_results_pairs_by_subject_not_by_case(verdicts_by_claim):
    assert {verdict.subjects for verdict in verdicts_by_claim.values()} == {SUBJECT_COUNT}


@pytest.mark.parametrize(
    ("claim_text", "is_significant", "is_large_change"),
    [
        pytest.param("L1 beats L2", False, True, id="not-significant"),
        pytest.param("A second stage helps", True, False, id="change-below-1-percent"),
        pytest.param("Skip connections help", True, True, id="method-worse-than-baseline"),
    ],
)
def test_each_condition_alone_leaves_a_claim_undecided(verdicts_by_claim, claim_text, is_significant, is_large_change):
    verdict = verdicts_by_claim[claim_text]
    assert verdict.outcome == "undecided"
    assert (verdict.p_value < 0.05, abs(verdict.change) >= 0.01) == (is_significant, is_large_change)


@pytest.mark.parametrize(
    ("differences", "expected_outcome"),
    [((-1, -1.1, -0.9), "confirmed"), ((1, 1.1, 0.9), "contradicted"), ((-1, 0.9, -0.2), "undecided")],
)
def test_evaluate_claim_decides_by_sign_and_p_value(differences, expected_outcome):
    scores = [
        CaseScore(method, index, "", index, {"error": error})
        for index, difference in enumerate(differences)
        for method, error in (("candidate", 5 + difference), ("comparator", 5))
    ]
    assert evaluate_claim(Claim("", "candidate", "comparator", "error"), scores).outcome == expected_outcome
