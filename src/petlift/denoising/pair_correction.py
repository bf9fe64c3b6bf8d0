"""Corrections that give the two scans of a training pair the same scale and the same grid."""

from dataclasses import replace

import numpy as np

from petlift.core.volume import Volume
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import resample_volume


def rescale_low_dose(low_dose: Volume, mean_ratio: float) -> Volume:
    """Divide the values and the injected dose of `low_dose` by `mean_ratio`, which leaves its SUV unchanged."""
    injected_bq = low_dose.acquisition.injected_bq
    acquisition = replace(low_dose.acquisition, injected_bq=injected_bq and injected_bq / mean_ratio)
    return replace(low_dose, array=low_dose.array / np.float32(mean_ratio), acquisition=acquisition)


def resample_to_low_dose_grid(scan: Volume, low_dose: Volume) -> Volume:
    """Return `scan` on the grid of `low_dose`. Outside the FOV of `scan`, it is NaN in the head and 0 in the air."""
    nan_padded_scan, zero_padded_scan = (
        resample_volume(scan, low_dose.grid, fill_value=fill_value) for fill_value in (np.nan, 0)
    )
    head_mask = compute_foreground_mask(low_dose, 0.1)
    return nan_padded_scan.with_array(np.where(head_mask, nan_padded_scan.array, zero_padded_scan.array))
