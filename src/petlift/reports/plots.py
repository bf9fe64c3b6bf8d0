"""PNG figures. They use Matplotlib's `Figure` class directly, so they need no display and share no global state."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from petlift.core.arrays import Array, Mask
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume

CT_DISPLAY_RANGE_HU = (-1000, 1700)
DOSE_AXIS_LABEL = "dose, % of full"

NORMAL_AXES = (2, 1, 0)
"""The axes normal to the axial, coronal and sagittal planes of an image in RAS order."""
_CONTOUR_COLORS = ("tab:orange", "tab:cyan", "tab:green")
_OVERLAY_OFFSETS_MM = (-45, 3, 35)
_MAX_PANELS_PER_ROW = 4


def plot_comparison(
    images: Mapping[str, Volume],
    destination: Path | IO[bytes],
    *,
    title: str,
    voxel_index: Sequence[int],
    display_ranges: Sequence[tuple[float, float]],
) -> None:
    """Plot the axial, coronal and sagittal planes through `voxel_index`, with one column for each of `images`.

    `images` maps captions to volumes in RAS order. A display range that is symmetric about zero selects a diverging
    colour map.
    """
    grid = next(iter(images.values())).grid
    x_mm, y_mm, z_mm = np.multiply(grid.shape, grid.voxel_mm)
    row_heights = np.clip([y_mm / x_mm, z_mm / x_mm, z_mm / y_mm], 0.15, 1.1)
    figure = Figure(figsize=(2.7 * len(images) + 0.9, 1.8 + 2.2 * row_heights.sum()), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(3, len(images), squeeze=False, height_ratios=row_heights)
    for column, (caption, volume), display_range in zip(panels.T, images.items(), display_ranges, strict=True):
        column[0].set_title(caption, fontsize=10)
        for panel, normal_axis in zip(column, NORMAL_AXES, strict=True):
            axes_image = panel.imshow(
                np.take(volume.array, voxel_index[normal_axis], normal_axis).T,
                _select_colormap(volume, display_range),
                origin="lower",
                aspect=compute_pixel_aspect(volume, normal_axis),
                vmin=display_range[0],
                vmax=display_range[1],
            )
            # Markers at the edges locate the voxel. A crosshair would cover it.
            column_index, row_index = np.delete(voxel_index, normal_axis)
            panel.plot(column_index, 0, "^", 0, row_index, ">", color="tab:green", markersize=5)
            add_orientation_labels(panel, normal_axis)
        colorbar = figure.colorbar(
            axes_image,
            ax=column[2],
            location="bottom",
            shrink=0.9,
            label="" if volume.unit == Unit.UNKNOWN else volume.unit,
            ticks=MaxNLocator(3, steps=(1, 2, 5, 10)),
        )
        colorbar.ax.tick_params(labelsize=8)
    figure.savefig(destination, dpi=90)


def plot_overlay(image: Volume, contour_masks: Mapping[str, Mask], path: Path, *, center_voxel: Array) -> None:
    """Plot the contours of up to three masks on three planes per axis of `image`, which is in RAS order."""
    figure = Figure(figsize=(11, 11), layout="constrained", facecolor="black")
    display_max = np.percentile(image.array, 99.5)
    for row, normal_axis in zip(figure.subplots(3, 3), NORMAL_AXES, strict=True):
        aspect = compute_pixel_aspect(image, normal_axis)
        for panel, offset_mm in zip(row, _OVERLAY_OFFSETS_MM, strict=True):
            position = center_voxel[normal_axis] + offset_mm / image.grid.voxel_mm[normal_axis]
            slice_index = int(np.clip(position, 0, image.grid.shape[normal_axis] - 1))
            plane = np.take(image.array, slice_index, normal_axis).T
            panel.imshow(plane, "gray", origin="lower", aspect=aspect, vmax=display_max)
            for mask, color in zip(contour_masks.values(), _CONTOUR_COLORS, strict=False):
                plane_mask = np.take(mask, slice_index, normal_axis).T
                if plane_mask.any():
                    panel.contour(plane_mask, [0.5], colors=color, linewidths=0.7)
            add_orientation_labels(panel, normal_axis)
    legend_handles = [
        Line2D([], [], color=color, label=label) for label, color in zip(contour_masks, _CONTOUR_COLORS, strict=False)
    ]
    figure.legend(handles=legend_handles, loc="outside upper center", ncols=len(legend_handles))
    figure.savefig(path, dpi=100)


def plot_scatter(
    x_values: Sequence[float], panels: Mapping[str, Mapping[str, Sequence[float]]], file: IO[bytes], *, x_label: str
) -> None:
    """Plot values against `x_values`, with a line through each method's mean at each distinct x.

    `panels` holds the values by y-axis label and then by method. All x-axes and the first y-axis are logarithmic.
    """
    figure = Figure(figsize=(4 * len(panels), 3.8), layout="constrained")
    log_x_levels, level_indices = np.unique(np.round(np.log(np.maximum(x_values, 1e-9)), 2), return_inverse=True)
    axes = figure.subplots(1, len(panels))
    for panel, (y_label, values_by_method) in zip(axes, panels.items(), strict=True):
        for method, values in values_by_method.items():
            (markers,) = panel.plot(x_values, values, ".", label=method)
            level_means = np.bincount(level_indices, values) / np.bincount(level_indices)
            panel.plot(np.exp(log_x_levels), level_means, color=markers.get_color(), lw=1)
        panel.set(xlabel=x_label, ylabel=y_label, xscale="log")
        if panel is not axes[0] and not np.nan_to_num(list(values_by_method.values())).any():
            panel.set(ylim=(-0.1, 1), yticks=(0, 1))  # Autoscaling would show negative and fractional counts.
        panel.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
    _set_decimal_log_y_axis(axes[0])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(file, dpi=90)


def plot_training_curves(
    history: Sequence[Mapping[str, float]], path: Path, *, curve_labels: Mapping[str, str]
) -> None:
    """Plot columns of `history` against the step, with one line per stage. `curve_labels` maps columns to y-labels."""
    figure = Figure(figsize=(4.5 * len(curve_labels), 3.6), layout="constrained")
    for panel, (column, y_label) in zip(figure.subplots(1, len(curve_labels)), curve_labels.items(), strict=True):
        for stage in sorted({record["stage"] for record in history if column in record}):
            records = [record for record in history if record["stage"] == stage]
            steps = [record["step"] for record in records]
            panel.plot(steps, [record[column] for record in records], ".-", label=f"stage {stage}")
        panel.set(xlabel="step", ylabel=y_label, yscale="log" if column.startswith("validation") else "linear")
    if "input_nmse" in history[0]:
        panel.axhline(history[0]["input_nmse"], color="0.5", linestyle="--", label="low-dose input")
    panel.legend()
    figure.savefig(path, dpi=100)


def plot_validation_histories(
    histories: Mapping[str, Sequence[Sequence[Mapping[str, float]]]], metric_name: str, file: IO[bytes]
) -> None:
    """Plot `metric_name` with one panel per training and one line per fold. Stages are consecutive on the x-axis."""
    column_count = min(len(histories), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(histories) / column_count)
    figure = Figure(figsize=(3.2 * column_count, 2.4 * row_count), layout="constrained")
    for panel_number, (training_name, fold_histories) in enumerate(histories.items(), 1):
        panel = figure.add_subplot(row_count, column_count, panel_number)
        for history in fold_histories:
            completed_stages = [record["stage"] - 1 + record["done"] for record in history]
            panel.plot(completed_stages, [record.get(metric_name, np.nan) for record in history], ".-", lw=1, ms=3)
        panel.set_xlabel("stages completed")
        _set_decimal_log_y_axis(panel)
        panel.set_title(training_name.replace(", ", ",\n"), fontsize=9)
        panel.tick_params(which="both", labelsize=8)
    figure.supylabel(metric_name.replace("_", " "), fontsize=10)
    figure.savefig(file, dpi=90)


def _set_decimal_log_y_axis(panel: Axes) -> None:
    panel.set_yscale("log")
    panel.yaxis.set(major_formatter="{x:g}", minor_locator=LogLocator(subs=(1.5, 2, 3, 5)), minor_formatter="{x:g}")


def _select_colormap(volume: Volume, display_range: tuple[float, float]) -> str:
    if display_range[0] == -display_range[1]:
        return "RdBu_r"
    return "gray" if volume.modality in (Modality.MR, Modality.CT) else "gray_r"


def compute_pixel_aspect(volume: Volume, normal_axis: int) -> float:
    width_mm, height_mm = np.delete(volume.grid.voxel_mm, normal_axis)
    return height_mm / width_mm


def add_orientation_labels(panel: Axes, normal_axis: int) -> None:
    """Replace the axes of `panel` with L and R, or with P and A on a sagittal plane."""
    panel.set_axis_off()
    for x, side_label in zip((0.02, 0.94), "LR" if normal_axis else "PA", strict=True):
        panel.text(x, 0.92, side_label, transform=panel.transAxes, color="0.5")
