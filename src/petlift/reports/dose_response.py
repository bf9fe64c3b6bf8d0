"""The table and the plot of a denoiser's metrics against dose."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from petlift.evaluation.case_metrics import INPUT_METHOD, MODEL_METHOD, WHOLE_BRAIN_REGION, CaseMetrics
from petlift.evaluation.summary import Evaluation, MetricTable, SummaryStatistics
from petlift.reports.formatting import format_mean_sd
from petlift.reports.plots import DOSE_AXIS_LABEL, plot_scatter
from petlift.reports.rendering import Table, render_png


@dataclass(frozen=True)
class DoseResponse:
    has_doses: bool
    """Whether the headers give every case's dose. They do not show thinning of counts, so otherwise the table uses the
    manifest's groups, and the plot the NMSE of the input."""
    table: Table
    plot_png: bytes


def build_dose_response(evaluation: Evaluation) -> DoseResponse:
    cases = list(evaluation.cases.values())
    has_doses = all(metrics.dose for metrics in cases)
    return DoseResponse(
        has_doses,
        _build_dose_table(cases, has_doses=has_doses),
        _render_dose_plot(cases, list(evaluation.scores), has_doses=has_doses),
    )


def _get_dose_percent(metrics: CaseMetrics) -> float:
    return 100 * (metrics.dose or 0)


def _get_input_nmse(metrics: CaseMetrics) -> float:
    return metrics.scores[INPUT_METHOD]["nmse"]


def _find_max_roi_bias_percent(metrics: CaseMetrics) -> float:
    return max(map(abs, metrics.regions_percent[MODEL_METHOD].values()))


def _find_min_10_mm_recovery(metrics: CaseMetrics) -> float:
    recoveries = metrics.lesions_kept[MODEL_METHOD].items()
    return min((recovery for lesion_type, recovery in recoveries if lesion_type.startswith("10")), default=np.nan)


def _build_dose_table(cases: Sequence[CaseMetrics], *, has_doses: bool) -> Table:
    """Return one row for each dose or group, from the highest dose to the lowest."""
    cases_by_heading: dict[str, list[CaseMetrics]] = defaultdict(list)
    if has_doses:
        for metrics in sorted(cases, key=_get_dose_percent, reverse=True):
            cases_by_heading[f"{_get_dose_percent(metrics):.2g}%"].append(metrics)
    else:
        for metrics in sorted(cases, key=_get_input_nmse):
            cases_by_heading[metrics.group].append(metrics)
    columns: dict[str, tuple[Callable[[CaseMetrics], float], str]] = {
        "Input NMSE": (_get_input_nmse, ".4f"),
        "Model NMSE": (lambda metrics: metrics.scores[MODEL_METHOD]["nmse"], ".4f"),
        "False lesions": (lambda metrics: metrics.scores[MODEL_METHOD]["false_lesions"], ".1f"),
        "Largest ROI bias, %": (_find_max_roi_bias_percent, ".1f"),
        "Lowest contrast recovery, 10 mm": (_find_min_10_mm_recovery, ".0%"),
    }
    rows = []
    for heading, row_cases in cases_by_heading.items():
        cells = [
            format_mean_sd(SummaryStatistics.from_values([get_value(metrics) for metrics in row_cases]), format_spec)
            for get_value, format_spec in columns.values()
        ]
        rows.append([heading or ("All" if len(cases_by_heading) == 1 else "No group"), str(len(row_cases)), *cells])
    return Table(["Dose" if has_doses else "Group", "Cases", *columns], rows)


def _render_dose_plot(cases: Sequence[CaseMetrics], methods: Sequence[str], *, has_doses: bool) -> bytes:
    def collect_values(tables: Sequence[MetricTable], name: str) -> dict[str, list[float]]:
        return {method: [table[method][name] if method in table else np.nan for table in tables] for method in methods}

    score_tables = [metrics.scores for metrics in cases]
    region_tables = [metrics.regions_percent for metrics in cases]
    panels = {
        "NMSE": collect_values(score_tables, "nmse"),
        "false lesions": collect_values(score_tables, "false_lesions"),
        "whole-brain bias, %": collect_values(region_tables, WHOLE_BRAIN_REGION),
    }
    x_values = list(map(_get_dose_percent if has_doses else _get_input_nmse, cases))
    return render_png(partial(plot_scatter, x_values, panels, x_label=DOSE_AXIS_LABEL if has_doses else "input NMSE"))
