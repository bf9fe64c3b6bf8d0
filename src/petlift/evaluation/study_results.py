"""The scores of a study, and the statistical test of each of its claims. Field names are keys in `report.json`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from petlift.metrics.statistics import compute_paired_p_value

SIGNIFICANCE_LEVEL = 0.05
MIN_RELATIVE_CHANGE = 0.01

_FINAL_QUARTER_START = 0.76
"""A margin above 0.75 includes the validation at the first step past three quarters of a stage."""
_MIN_STEPS_FOR_CONVERGENCE = 50

ClaimOutcome = Literal["confirmed", "contradicted", "undecided"]
TrainingHistory = list[dict[str, float]]
"""The rows of a training's `history.csv`."""


@dataclass(frozen=True)
class CaseScore:
    """The metrics of one method on one case.

    Attributes:
        method: The name of the method.
        case: The case's 1-based index in the cohort. Subject IDs are not stored, as they can identify patients.
        group: The case's `group` in the manifest.
        subject: A number that is equal for cases that share a subject or a source anatomy.
        measures: The values, by metric name.
    """

    method: str
    case: int
    group: str
    subject: int
    measures: dict[str, float]


@dataclass(frozen=True)
class Claim:
    """The hypothesis that one method has a lower value of a metric than another.

    Attributes:
        text: The claim as the report states it.
        less: The method that is claimed to have the lower value.
        more: The method that is claimed to have the higher value.
        measure: The name of the metric.
    """

    text: str
    less: str
    more: str
    measure: str


@dataclass(frozen=True, kw_only=True)
class ClaimResult:
    """The verdict on one claim.

    Attributes:
        claim: The claim that was tested.
        outcome: `confirmed` or `contradicted` if `p_value` is below 0.05, the magnitude of `change` is at least 0.01,
            and neither method has a larger error than the study's baseline. Otherwise `undecided`.
        change: The ratio of the means of `claim.less` and `claim.more`, minus 1.
        p_value: The p-value of a two-sided t-test, paired by subject, or None for fewer than two subjects.
        subjects: The number of independent subjects on which both methods were scored.
    """

    claim: Claim
    outcome: ClaimOutcome
    change: float
    p_value: float | None
    subjects: int


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """The result of `study`.

    Attributes:
        name: The name of the study.
        facts: Descriptions of the cohort, the folds and the scale, by their heading in the report.
        scores: One entry for each method on each test case.
        verdicts: One entry for each claim whose methods and metric were scored.
        histories: The rows of each training's `history.csv`, by training name and then by fold.
    """

    name: str
    facts: dict[str, str]
    scores: list[CaseScore]
    verdicts: list[ClaimResult]
    histories: dict[str, list[TrainingHistory]]

    def get_metric_values(self, method: str, group: str, metric_name: str) -> list[float]:
        """Return one metric of one method for the cases of one group.

        Args:
            method: The name of the method.
            group: A `group` of the manifest, or an empty string for cases without one.
            metric_name: A key of `CaseScore.measures`.

        Returns:
            The values, in the order of `scores`. Cases that lack the metric are omitted.
        """
        return [
            score.measures[metric_name]
            for score in self.scores
            if (score.method, score.group) == (method, group) and metric_name in score.measures
        ]


def find_failed_methods(scores: Sequence[CaseScore], baseline_method: str, metric_name: str) -> set[str]:
    """Return the methods whose mean of the error `metric_name` exceeds that of `baseline_method` on the same cases."""
    baseline_errors = {score.case: score.measures[metric_name] for score in scores if score.method == baseline_method}
    excess_errors: dict[str, float] = defaultdict(float)
    for score in scores:
        excess_errors[score.method] += score.measures[metric_name] - baseline_errors[score.case]
    return {method for method, excess_error in excess_errors.items() if excess_error > 0}


def evaluate_claim(
    claim: Claim, scores: Sequence[CaseScore], failed_methods: Collection[str] = ()
) -> ClaimResult | None:
    """Test `claim` by a t-test, paired by subject. Return None if no case has a score for both of its methods.

    A claim about one of `failed_methods` is undecided: that method has not learned at the study's scale.
    """
    candidate_scores, comparator_scores = (
        {score.case: score for score in scores if score.method == method and claim.measure in score.measures}
        for method in (claim.less, claim.more)
    )
    case_numbers = sorted(candidate_scores.keys() & comparator_scores.keys())
    if not case_numbers:
        return None
    candidate_values = [candidate_scores[number].measures[claim.measure] for number in case_numbers]
    comparator_values = [comparator_scores[number].measures[claim.measure] for number in case_numbers]
    subject_ids = [str(candidate_scores[number].subject) for number in case_numbers]
    subject_count = len(set(subject_ids))
    p_value = compute_paired_p_value(candidate_values, comparator_values, subject_ids) if subject_count > 1 else None
    relative_change = float(np.mean(candidate_values) / np.mean(comparator_values) - 1)

    outcome: ClaimOutcome = "undecided"
    has_failed_method = claim.less in failed_methods or claim.more in failed_methods
    is_significant = p_value is not None and p_value < SIGNIFICANCE_LEVEL
    if is_significant and abs(relative_change) >= MIN_RELATIVE_CHANGE and not has_failed_method:
        # The sign must be that of the t-statistic, which weights subjects equally. `relative_change` weights cases.
        differences = np.subtract(candidate_values, comparator_values)
        subject_means = [differences[np.equal(subject_ids, subject_id)].mean() for subject_id in set(subject_ids)]
        outcome = "confirmed" if np.mean(subject_means) < 0 else "contradicted"
    return ClaimResult(claim=claim, outcome=outcome, change=relative_change, p_value=p_value, subjects=subject_count)


def compute_final_quarter_improvement(history: Sequence[Mapping[str, float]], metric_name: str) -> float | None:
    """Return the relative decrease of the validation error `metric_name` in the last quarter of the final stage.

    Return None if the stage is too short to have a validation before that quarter.
    """
    records = [record for record in history if record["stage"] == history[-1]["stage"] and metric_name in record]
    earlier_errors = [
        record[metric_name]
        for record in records
        if record["done"] <= _FINAL_QUARTER_START and record["step"] >= _MIN_STEPS_FOR_CONVERGENCE
    ]
    return 1 - records[-1][metric_name] / earlier_errors[-1] if earlier_errors else None
