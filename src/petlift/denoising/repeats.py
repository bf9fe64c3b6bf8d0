"""Noise2Noise training data: two scans of one head with independent counts, in place of a full-dose target.

The expectation of either scan is the noise-free image, so a squared error against the second scan has the same
minimiser as one against that image (Lehtinen et al., ICML 2018). If they share counts, the model learns to keep noise.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from petlift.core.arrays import Mask
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError
from petlift.transforms.resampling import smooth_volume

_MIN_VARIANCE_FRACTION = 0.04
"""The fraction of the variance of the difference image that each scan must contribute."""


def extract_last_two_frames(scan: Volume) -> tuple[Volume, Volume]:
    """Return the last two frames of a dynamic `scan`, between which the uptake changes least."""
    return _extract_frame(scan, -2), _extract_frame(scan, -1)


def _extract_frame(scan: Volume, frame_index: int) -> Volume:
    frame_timing: dict[str, Any] = {
        field_name: (times_s[frame_index],)
        for field_name in ("frame_starts_s", "frame_durations_s", "activity_times_s")
        if (times_s := getattr(scan.acquisition, field_name))
    }
    array = np.ascontiguousarray(scan.array[..., frame_index])
    return replace(scan, array=array, acquisition=replace(scan.acquisition, bids={}, **frame_timing))


def check_independent_counts(first_scan: Volume, second_scan: Volume, head_mask: Mask) -> None:
    """Raise `DataError` unless two scans on one grid both contribute noise to their difference.

    The anatomy cancels in the difference. A scan that contains the other's counts is uncorrelated with it.
    """
    first_high_pass, second_high_pass = (
        (scan.array - smooth_volume(scan, 3 * max(scan.grid.voxel_mm)).array)[head_mask]
        / scan.array[head_mask].mean(dtype=float)
        for scan in (first_scan, second_scan)
    )
    difference = first_high_pass - second_high_pass
    min_contribution = min(difference @ first_high_pass, -difference @ second_high_pass)
    if not min_contribution > _MIN_VARIANCE_FRACTION * (difference @ difference):
        raise DataError(
            "The two scans share counts, or one has over 20 times the counts of the other: each must contribute over "
            f"{_MIN_VARIANCE_FRACTION:.0%} of the variance of their difference. Use frames that do not overlap in "
            "time, from the same reconstruction, or list the longer scan as full_dose."
        )
