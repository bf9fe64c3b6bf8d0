"""The HTML report of one scan's ROI statistics."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from math import isnan
from pathlib import Path

from petlift.evaluation.region_table import LabeledScan, RegionSelection, Row
from petlift.reports.region_curves import CurveFigure
from petlift.reports.region_outlines import REFERENCE_COLOR, plot_region_outlines
from petlift.reports.rendering import render_png, write_html
from petlift.runtime.messages import format_message

_OUTLINE_COLORS = (
    *("#1f77ff", "#ff9500", "#00b050", "#b04bff", "#00c2d1", "#d4c000", "#ff5fc8"),
    *("#7fd000", "#6fa8ff", "#b5742a", "#00d9a0"),
)
"""Visible on both ends of a grey scale, and distinct from `REFERENCE_COLOR`."""
_NOTE_COLUMN_PREFIXES = ("window_", "motion_correction", "suvr_labels", "alignment", "segmentation_")
"""Columns that are the same in every row, and that the notes state."""
_HEADING_WORDS = {"bq_per_ml": "Bq/mL", "suvr": "SUVR", "suv": "SUV", "_ml": " mL", "_percent": " %", "_": " "}


def write_region_report(
    selection: RegionSelection,
    scan: LabeledScan,
    rows: Sequence[Row],
    path: Path,
    *,
    title: str,
    curves: CurveFigure | None,
    notes: Sequence[str],
    warnings: Sequence[str],
) -> None:
    """Write a page with the outlines of the labels on the scan, the curves, and `rows` with the composites first."""
    colors = dict(zip(selection.label_values.tolist(), cycle(_OUTLINE_COLORS)))
    if selection.suvr_reference:
        colors |= dict.fromkeys(selection.suvr_reference.label_values, REFERENCE_COLOR)
    columns = [
        column
        for column in rows[0]
        if not column.startswith(_NOTE_COLUMN_PREFIXES) and any(_format_cell(column, row[column]) for row in rows)
    ]
    write_html(
        "region_report.html",
        path,
        title=title,
        warnings=[format_message(warning) for warning in warnings],
        notes=[format_message(note) for note in notes],
        outlines_png=render_png(partial(plot_region_outlines, *scan, colors)),
        has_reference=selection.suvr_reference is not None,
        is_dynamic=scan[0].is_dynamic,
        curves=curves,
        headings=[_format_heading(column) for column in columns],
        rows=[
            (colors.get(row["label"]), [_format_cell(column, row[column]) for column in columns])
            for row in sorted(rows, key=lambda row: row["label"] is not None)
        ],
    )


def _format_heading(column: str) -> str:
    for text, replacement in _HEADING_WORDS.items():
        column = column.replace(text, replacement)
    return column


def _format_cell(column: str, value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if isnan(value):
        return ""
    if column.endswith("_s"):
        return f"{value:g}"
    if column.endswith(("_mm", "volume_ml", "_percent")):
        return f"{value:z.{1 if abs(value) >= 1 else 2}f}"
    if "_suv" in column:
        return f"{value:z.3f}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"
