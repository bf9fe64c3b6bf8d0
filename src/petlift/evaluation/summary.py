"""Summary statistics of the metrics of a cohort."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petlift.evaluation.case_metrics import MODEL_METHOD, CaseMetrics
from petlift.metrics.statistics import compute_paired_p_value

MetricTable = Mapping[str, Mapping[str, float]]
"""Values by method, and then by metric, region or lesion type."""


@dataclass(frozen=True)
class SummaryStatistics:
    """The mean and the spread of one metric over cases.

    Attributes:
        mean: The arithmetic mean.
        sd: The sample standard deviation, or None for a single case.
    """

    mean: float
    sd: float | None

    @classmethod
    def from_values(cls, values: Sequence[float]) -> "SummaryStatistics":
        """Summarise a metric.

        Args:
            values: One value for each case. There must be at least one.

        Returns:
            Their mean and sample standard deviation.
        """
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)

    @property
    def limits_of_agreement(self) -> tuple[float, float] | None:
        """The Bland-Altman 95% limits of agreement, `mean` ± 1.96 `sd`, or None for a single case."""
        return None if self.sd is None else (self.mean - 1.96 * self.sd, self.mean + 1.96 * self.sd)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `evaluate`. The field names are keys in `report.json`.

    A case number is the case's 1-based index in the cohort. Subject IDs are not stored, as they can identify patients.

    Attributes:
        cases: The metrics of each case, by case number.
        scores: Image metrics, by method and then by metric name.
        regions_percent: Bias of each ROI mean in percent, by method and then by region name.
        lesions_kept: Contrast recovery of inserted lesions as a fraction, by method and then by lesion type. Empty
            for a pseudo-CT model.
        main_measure: The name of the error metric by which methods are compared and cases are ranked.
        p_values: For each baseline, the p-value of a t-test of `main_measure` against the model, paired by subject.
            Empty if there is only one subject.
        seen_in_training: The numbers of the cases whose scan or source anatomy is in the model's training or
            validation data.
        forced: Whether the input checks were skipped.
    """

    cases: dict[int, CaseMetrics]
    scores: dict[str, dict[str, SummaryStatistics]]
    regions_percent: dict[str, dict[str, SummaryStatistics]]
    lesions_kept: dict[str, dict[str, SummaryStatistics]]
    main_measure: str
    p_values: dict[str, float]
    seen_in_training: list[int]
    forced: bool = False

    @classmethod
    def from_cases(
        cls, cases: dict[int, CaseMetrics], subject_ids: Sequence[str], primary_metric: str, seen_in_training: list[int]
    ) -> "Evaluation":
        """Summarise the metrics of a cohort.

        Args:
            cases: The metrics of each case, by case number.
            subject_ids: For each of `cases`, in order, the subject by which the t-tests are paired.
            primary_metric: The value of `main_measure`.
            seen_in_training: The numbers of the cases that overlap the model's training data.

        Returns:
            The summary. A baseline that some case lacks has no p-value.
        """

        def list_errors(method: str) -> list[float]:
            return [metrics.scores[method][primary_metric] for metrics in cases.values()]

        scores = _summarize_tables(metrics.scores for metrics in cases.values())
        p_values = {}
        if len(set(subject_ids)) > 1:
            p_values = {
                method: compute_paired_p_value(list_errors(MODEL_METHOD), list_errors(method), subject_ids)
                for method in scores
                if method != MODEL_METHOD and all(method in metrics.scores for metrics in cases.values())
            }
        return cls(
            cases=cases,
            scores=scores,
            regions_percent=_summarize_tables(metrics.regions_percent for metrics in cases.values()),
            lesions_kept=_summarize_tables(metrics.lesions_kept for metrics in cases.values()),
            main_measure=primary_metric,
            p_values=p_values,
            seen_in_training=seen_in_training,
        )

    def rank_cases_by_error(self) -> list[int]:
        """Return the case numbers in descending order of the model's `main_measure`."""
        return sorted(self.cases, key=lambda number: -self.cases[number].scores[MODEL_METHOD][self.main_measure])


def _summarize_tables(tables: Iterable[MetricTable]) -> dict[str, dict[str, SummaryStatistics]]:
    values_by_method: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for table in tables:
        for method, row in table.items():
            for name, value in row.items():
                values_by_method[method][name].append(value)
    return {
        method: {name: SummaryStatistics.from_values(values) for name, values in values_by_name.items()}
        for method, values_by_name in values_by_method.items()
    }
