"""The metrics of one case, for the model and for its baselines, and the ROIs in which they are measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from petlift.core.arrays import Mask
from petlift.core.grid import Grid
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.transforms.resampling import resample_volume

MODEL_METHOD = "model"
INPUT_METHOD = "input"
GAUSSIAN_METHOD = "best Gaussian"
FULL_DOSE_METHOD = "full dose"
WHOLE_BRAIN_REGION = "whole brain"

_MIN_REGION_VOLUME_ML = 1.0
_MIN_FRACTION_IN_BRAIN = 0.8


@dataclass(frozen=True, kw_only=True)
class CaseMetrics:
    """The metrics of one case. The field names are keys in `report.json`.

    Attributes:
        scores: Image metrics, by method and then by metric name.
        regions_percent: Bias of each ROI mean in percent, by method and then by region name.
        lesions_kept: Contrast recovery of inserted lesions as a fraction, by method and then by lesion type. Empty
            for a pseudo-CT model.
        reference: Description of the reference image.
        dose: Dose of the low-dose scan as a fraction of the full dose, or None if the headers do not state it.
        group: The case's `group` in the manifest.
        simulated: Whether petlift simulated the case.
    """

    scores: dict[str, dict[str, float]]
    regions_percent: dict[str, dict[str, float]]
    lesions_kept: dict[str, dict[str, float]] = field(default_factory=dict)
    reference: str
    dose: float | None = None
    group: str = ""
    simulated: bool


def build_region_masks(
    brain_mask: Mask, grid: Grid, labels: Volume | None, label_names: Mapping[int, str]
) -> dict[str, Mask]:
    """Return ROI masks by name: the whole brain, and the intersection of each label with `brain_mask`.

    A label is omitted unless at least 1 mL, and more than 80% of it, is inside `brain_mask`. Labels with the same name
    are merged.
    """
    region_masks = {WHOLE_BRAIN_REGION: brain_mask}
    if not labels:
        return region_masks
    label_array = resample_labels(labels.compute_mean_frame(), grid).array
    for label_value, voxel_count in zip(*np.unique(label_array[brain_mask], return_counts=True), strict=True):
        label_mask = label_array == label_value
        if (
            label_value
            and voxel_count * grid.voxel_ml >= _MIN_REGION_VOLUME_ML
            and voxel_count > _MIN_FRACTION_IN_BRAIN * label_mask.sum()
        ):
            region_name = label_names.get(int(label_value), f"label {label_value}")
            region_masks[region_name] = region_masks.get(region_name, False) | (label_mask & brain_mask)
    return region_masks


def resample_labels(labels: Volume, grid: Grid) -> Volume:
    """Round `labels` to integers and resample them to `grid` as labels, whatever their stored unit."""
    return resample_volume(Volume(np.rint(labels.array).astype(np.int32), labels.affine, Unit.LABEL), grid)
