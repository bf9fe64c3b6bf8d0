"""The output files of `study`: an HTML report, and its numbers as JSON and CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from petlift.evaluation.study_results import (
    MIN_RELATIVE_CHANGE,
    SIGNIFICANCE_LEVEL,
    StudyResult,
    TrainingHistory,
    compute_final_quarter_improvement,
)
from petlift.evaluation.summary import SummaryStatistics
from petlift.io.tables import write_table
from petlift.reports.evaluation_report import REPORT_HTML_FILENAME, SCORES_FILENAME
from petlift.reports.formatting import MetricFormat, format_mean_sd, format_p_value
from petlift.reports.json_report import write_report_json
from petlift.reports.plots import plot_validation_histories
from petlift.reports.rendering import Table, render_png, write_html

FORMAT_VERSION = 1
WARNING_HEADING = "Warning"
"""The key in `StudyResult.facts` whose text the page highlights."""

_CONVERGENCE_TOLERANCE = 0.03


@dataclass(frozen=True)
class TableSpec:
    """A table with a row for each of `methods` in each group, and a column for each metric name in `metric_formats`."""

    title: str
    methods: Sequence[str]
    metric_formats: Mapping[str, MetricFormat]


def write_study_report(
    result: StudyResult,
    title: str,
    table_specs: Sequence[TableSpec],
    figures: Mapping[str, bytes],
    convergence_metric: str,
    output_directory: Path,
) -> None:
    """Write `report.html`, `report.json` and `scores.csv`.

    `figures` holds PNG images by title. `convergence_metric` is the validation error in the training histories.
    """
    write_report_json(result, FORMAT_VERSION, output_directory)
    score_rows = [
        {"case": score.case, "group": score.group, "method": score.method, **score.measures} for score in result.scores
    ]
    write_table(score_rows, output_directory / SCORES_FILENAME)
    curves_png = None
    if result.histories:
        curves_png = render_png(partial(plot_validation_histories, result.histories, convergence_metric))
    write_html(
        "study_report.html",
        output_directory / REPORT_HTML_FILENAME,
        title=title,
        study_description={heading: text for heading, text in result.facts.items() if heading != WARNING_HEADING},
        warnings=list(filter(None, [result.facts.get(WARNING_HEADING)])),
        significance_level=SIGNIFICANCE_LEVEL,
        min_relative_change=MIN_RELATIVE_CHANGE,
        claim_table=_build_claim_table(result),
        score_tables={table_spec.title: _build_score_table(result, table_spec) for table_spec in table_specs},
        figures=figures,
        convergence_tolerance=_CONVERGENCE_TOLERANCE,
        convergence_table=_build_convergence_table(result, convergence_metric),
        curves_png=curves_png,
    )


def _build_claim_table(result: StudyResult) -> Table:
    rows = [
        [
            verdict.claim.text,
            verdict.claim.measure,
            f"{verdict.change:+.1%}",
            format_p_value(verdict.p_value),
            str(verdict.subjects),
            verdict.outcome,
        ]
        for verdict in result.verdicts
    ]
    return Table(["Claim", "Metric", "Change", "p", "Subjects", "Verdict"], rows)


def _build_score_table(result: StudyResult, table_spec: TableSpec) -> Table:
    """Return the table without the rows and the columns that have no scores."""
    scored_metrics = {metric_name for score in result.scores for metric_name in score.measures}
    metric_formats = {name: value for name, value in table_spec.metric_formats.items() if name in scored_metrics}
    groups = dict.fromkeys(score.group for score in sorted(result.scores, key=lambda score: score.case))
    rows = []
    for group in groups:
        for method in table_spec.methods:
            column_values = [result.get_metric_values(method, group, metric_name) for metric_name in metric_formats]
            if not any(column_values):
                continue
            cells = [
                format_mean_sd(SummaryStatistics.from_values(values) if values else None, metric_format.format_spec)
                for values, metric_format in zip(column_values, metric_formats.values(), strict=True)
            ]
            rows.append([method, group, str(max(map(len, column_values))), *cells])
    headings = [metric_format.heading for metric_format in metric_formats.values()]
    return Table(["Method", "Group", "Cases", *headings], rows)


def _build_convergence_table(result: StudyResult, metric_name: str) -> Table:
    rows = []
    for training_name, fold_histories in result.histories.items():
        improvements = [
            improvement
            for history in fold_histories
            if (improvement := compute_final_quarter_improvement(history, metric_name)) is not None
        ]
        improvement_text, status = "", "too few steps to assess"
        if improvements:
            improvement_text = f"{np.mean(improvements):.1%}"
            status = "still improving" if np.mean(improvements) > _CONVERGENCE_TOLERANCE else "plateau"
        mean_step_count = np.mean([_count_steps(history) for history in fold_histories])
        rows.append([training_name, f"{mean_step_count:,.0f}", improvement_text, status])
    return Table(["Training", "Steps", "Decrease in the last quarter", "Status"], rows)


def _count_steps(history: TrainingHistory) -> float:
    """Return the total over all stages. The `step` column restarts at each stage."""
    final_steps_by_stage = {record["stage"]: record["step"] for record in history}
    return sum(final_steps_by_stage.values())
