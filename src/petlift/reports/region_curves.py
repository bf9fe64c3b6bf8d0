"""The figure of the regions' time-activity curves and of the head's motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import color_sequences
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.evaluation.region_table import Row, group_rows_by_region, select_curve_column
from petlift.reports.rendering import render_png

_CURVE_COLORS = [to_hex(color) for name in ("tab10", "Accent") for color in color_sequences[name]][:12]
_AXIS_LABELS = {"mean_bq_per_ml": "mean, Bq/mL", "mean_suv": "mean SUV", "mean_value": "mean", "mean_suvr": "SUVR"}


@dataclass(frozen=True)
class CurveFigure:
    png: bytes
    legend: list[tuple[str, str]]
    """The colour and the name of each curve. The page shows them, because the figure's font lacks most scripts."""
    region_count: int


def plot_region_curves(
    frame_rows: Sequence[Row], displacements_mm: Array, frames: Volume, window_bounds_s: tuple[float, float] | None
) -> CurveFigure | None:
    """Plot the composites and then the labels with the most activity. Return None for a static scan."""
    if not frames.is_dynamic:
        return None
    all_regions = group_rows_by_region(frame_rows, frames.frame_count)
    regions = sorted(all_regions, key=_get_curve_priority)[: len(_CURVE_COLORS)]
    injection_s = frames.acquisition.injection_s
    origin_s = frames.acquisition.scan_start_s if injection_s is None else injection_s
    if "frame_end_s" in frame_rows[0]:
        times = [((row["frame_start_s"] + row["frame_end_s"]) / 2 - origin_s) / 60 for row in regions[0]]
        time_label = f"minutes after {'the start of the scan' if injection_s is None else 'the injection'}"
    else:
        times, time_label = [row["frame"] for row in regions[0]], "frame"
    columns = [column for column in (select_curve_column(frame_rows[0]), "mean_suvr") if column in frame_rows[0]]
    has_motion = bool(np.isfinite(displacements_mm).any())

    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, len(columns) + has_motion, squeeze=False, sharex=True)[0]
    for panel, column in zip(panels, columns, strict=False):
        for rows, color in zip(regions, _CURVE_COLORS, strict=False):
            panel.plot(times, [row[column] for row in rows], ".-", color=color, linewidth=1)
        panel.set_ylabel(_AXIS_LABELS[column])
    if has_motion:
        panels[-1].plot(times, displacements_mm, "k.-", linewidth=1)
        panels[-1].set(ylabel="motion before correction, mm", ylim=(0, max(2, 1.1 * np.nanmax(displacements_mm))))
    for panel in panels:
        panel.set_xlabel(time_label)
        if time_label == "frame":
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if window_bounds_s:
            panel.axvspan(*((bound_s - origin_s) / 60 for bound_s in window_bounds_s), color="0.9", zorder=0)
    legend = [
        (color, rows[0]["name"] or f"label {rows[0]['label']}")
        for rows, color in zip(regions, _CURVE_COLORS, strict=False)
    ]
    return CurveFigure(render_png(partial(figure.savefig, dpi=100)), legend, len(all_regions))


def _get_curve_priority(region_rows: Sequence[Row]) -> float:
    """Return a sort key that keeps the composites in their order, before the labels by descending activity."""
    if region_rows[0]["label"] is None:
        return -np.inf
    return -float(np.nansum([row["voxels"] * row[select_curve_column(row)] for row in region_rows]))
