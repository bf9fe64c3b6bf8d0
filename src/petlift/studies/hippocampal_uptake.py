"""The error of the mean uptake in each hippocampus, as in table 2 of Wang et al. 2018."""

import re
from collections.abc import Mapping

import numpy as np

from petlift.core.arrays import Mask
from petlift.core.suv import compute_suv_factors
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.io.label_names import load_names_for_label_image
from petlift.metrics.image import bias
from petlift.runtime.errors import PetliftError
from petlift.simulation.labels import BQ_PER_ML_PER_SUV

_SIDE_PATTERNS = {"left": r"(^|[\W_])(left|l|lh)($|[\W_])", "right": r"(^|[\W_])(right|r|rh)($|[\W_])"}


def read_hippocampus_masks(case: Case) -> dict[str, Mask]:
    """Return a mask for `left` and for `right`, found by label name. The result is empty if the case has no labels."""
    if "labels" not in case.images:
        return {}
    label_array = case.read_image("labels").array
    label_names = load_names_for_label_image(case.images["labels"])
    masks_by_side = {}
    for side, side_pattern in _SIDE_PATTERNS.items():
        label_values = [
            label_value
            for label_value, label_name in label_names.items()
            if "hippocampus" in label_name.lower() and re.search(side_pattern, label_name.lower())
        ]
        masks_by_side[side] = np.isin(label_array, label_values)
    return masks_by_side


def compute_hippocampal_errors(
    estimate: Volume, full_dose: Volume, masks_by_side: Mapping[str, Mask]
) -> dict[str, float]:
    """Return the absolute errors of the ROI means.

    `left_suv` and `right_suv` are in SUV, and are omitted if the header does not allow the conversion.
    `hippocampi_percent` is the mean over the sides. A side without uptake is omitted.
    """
    suv_factor = _find_suv_factor(full_dose)
    metrics, errors_percent = {}, []
    for side, mask in masks_by_side.items():
        if not full_dose.array[mask].any():
            continue
        error_percent = 100 * abs(bias(estimate, full_dose, mask))
        errors_percent.append(error_percent)
        if suv_factor:
            metrics[f"{side}_suv"] = error_percent / 100 * float(full_dose.array[mask].mean()) * suv_factor
    if errors_percent:
        metrics["hippocampi_percent"] = float(np.mean(errors_percent))
    return metrics


def _find_suv_factor(scan: Volume) -> float | None:
    try:
        return float(compute_suv_factors(scan.unit, scan.acquisition)[0])
    except PetliftError:
        return 1 / BQ_PER_ML_PER_SUV if scan.acquisition.is_simulated else None
