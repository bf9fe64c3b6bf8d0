"""The figure of the regions' outlines on a PET image."""

from collections.abc import Mapping
from typing import IO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from petlift.core.arrays import Array, compute_bounding_box
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.reports.plots import NORMAL_AXES, add_orientation_labels, compute_pixel_aspect
from petlift.transforms.foreground import compute_foreground_mask

REFERENCE_COLOR = "#e00000"

_PLANE_NAMES = ("sagittal", "coronal", "axial")
_SLICE_QUANTILES = (0.1, 0.37, 0.63, 0.9)
_MIN_RELATIVE_WEIGHT = 0.5
_MARGIN_MM = 12
_MAX_CONTEXT_MM = 120


def plot_region_outlines(image: Volume, labels: Volume, colors: Mapping[int, str], file: IO[bytes]) -> None:
    """Plot four slices in each plane, with the patient's left on the left. The frames of `image` are averaged."""
    create_outline_figure(image, labels, colors).savefig(file, dpi=110)


def create_outline_figure(image: Volume, labels: Volume, colors: Mapping[int, str]) -> Figure:
    image, labels = _crop_to_regions(image.compute_mean_frame().reorient_to_ras(), labels.reorient_to_ras())
    display_max = float(np.percentile(image.array[image.array > 0], 99.9)) if image.array.max() > 0 else 1
    x_mm, y_mm, z_mm = np.multiply(image.grid.shape, image.grid.voxel_mm)
    row_heights = np.clip([y_mm / x_mm, z_mm / x_mm, z_mm / y_mm], 0.2, 1.6)
    figure = Figure(figsize=(12, 1 + 2.75 * row_heights.sum()))
    panels = figure.subplots(
        3,
        len(_SLICE_QUANTILES),
        height_ratios=row_heights,
        gridspec_kw={"left": 0.005, "right": 0.92, "top": 0.97, "bottom": 0.005, "wspace": 0.06, "hspace": 0.1},
    )
    for row, normal_axis, slice_indices in zip(panels, NORMAL_AXES, _select_slices(image, labels), strict=True):
        for panel, slice_index in zip(row, slice_indices, strict=True):
            axes_image = panel.imshow(
                np.take(image.array, slice_index, normal_axis).T,
                "gray_r",
                origin="lower",
                aspect=compute_pixel_aspect(image, normal_axis),
                interpolation="bilinear",
                vmin=0,
                vmax=display_max,
            )
            _draw_outlines(panel, np.take(labels.array, slice_index, normal_axis), colors)
            _mark_orientation(panel, normal_axis)
            center_index = (np.array(image.grid.shape) - 1) / 2
            center_index[normal_axis] = slice_index
            position_mm = image.grid.to_mm(center_index[None])[0, normal_axis]
            panel.set_title(f"{_PLANE_NAMES[normal_axis]}, {'xyz'[normal_axis]} = {position_mm:z.0f} mm", fontsize=9)
    unit_text = "" if image.unit == Unit.UNKNOWN else image.unit
    figure.colorbar(axes_image, figure.add_axes((0.928, 0.3, 0.012, 0.4)), label=unit_text, ticks=MaxNLocator(4))
    return figure


def _draw_outlines(panel: Axes, plane_labels: Array, colors: Mapping[int, str]) -> None:
    """Draw the smaller of two adjacent regions last, so that their common border has its colour."""
    values, pixel_counts = np.unique(plane_labels[plane_labels > 0], return_counts=True)
    for value in values[np.argsort(-pixel_counts)].tolist():
        is_reference = colors[value] == REFERENCE_COLOR
        panel.plot(
            *_compute_border_points(plane_labels == value).T,
            color=colors[value],
            linewidth=1.1 if is_reference else 0.7,
            zorder=2.5 if is_reference else 2,
            scalex=False,
            scaley=False,
        )


def _mark_orientation(panel: Axes, normal_axis: int) -> None:
    """Add the side labels, and a border that separates them from those of the next panel."""
    add_orientation_labels(panel, normal_axis)
    for side_label in panel.texts:
        side_label.set(color="black", weight="bold", bbox={"facecolor": "white", "pad": 1, "linewidth": 0})
    panel.set_axis_on()
    panel.set(xticks=[], yticks=[])


def _crop_to_regions(image: Volume, labels: Volume) -> tuple[Volume, Volume]:
    """Crop to the labels and the activity around them, so that a head in a wide FOV fills its panel."""
    label_mask, min_voxel_mm = labels.array > 0, min(image.grid.voxel_mm)
    if not label_mask.any():
        return image, labels
    context_box = compute_bounding_box(label_mask, margin_voxels=round(_MAX_CONTEXT_MM / min_voxel_mm))
    image, labels = image.crop_box(context_box), labels.crop_box(context_box)
    content_mask = label_mask[context_box] | compute_foreground_mask(image)
    box = compute_bounding_box(content_mask, margin_voxels=round(_MARGIN_MM / min_voxel_mm))
    return image.crop_box(box), labels.crop_box(box)


def _select_slices(image: Volume, labels: Volume) -> list[list[int]]:
    """Return slice indices for each of `NORMAL_AXES`: quantiles of the labelled voxels.

    Each label is weighted by its mean activity and not by its volume, so the slices pass through small structures and
    avoid the neck.
    """
    voxel_indices = np.nonzero(labels.array if labels.array.any() else np.ones_like(labels.array))
    _, region_indices, voxel_counts = np.unique(labels.array[voxel_indices], return_inverse=True, return_counts=True)
    activities = np.abs(image.array[voxel_indices])
    weights = (activities + (_MIN_RELATIVE_WEIGHT * activities.mean() or 1)) / voxel_counts[region_indices]
    weights /= weights.sum()
    return [
        np.searchsorted(np.bincount(voxel_indices[axis], weights).cumsum(), _SLICE_QUANTILES).tolist()
        for axis in NORMAL_AXES
    ]


def _compute_border_points(mask: Array) -> Array:
    """Return the end points of the pixel edges around a 2D `mask`, as one polyline with a NaN after each edge."""
    segments = []
    for axis, (normal, tangent) in enumerate((np.eye(2), np.eye(2)[::-1])):
        midpoints = np.argwhere(np.diff(mask, axis=axis, prepend=False, append=False)) - normal / 2
        segments.append(np.stack([midpoints - tangent / 2, midpoints + tangent / 2, midpoints * np.nan], axis=1))
    return np.concatenate(segments).reshape(-1, 2)
