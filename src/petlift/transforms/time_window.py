"""The mean of a dynamic scan's frames over a time window."""

from dataclasses import dataclass, replace
from math import isfinite
from typing import Literal, get_args

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array
from petlift.core.consistency import validate_acquisition
from petlift.core.decay import compute_mean_activity_time_s, compute_remaining_fraction
from petlift.core.suv_requirements import check_required_fields
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.runtime.errors import ArgumentError, DataError, MetadataError

WindowOrigin = Literal["injection", "scan"]

_MIN_COVERED_FRACTION = 0.95
_TIME_ROUNDING_S = 1
_DECAY_INDEPENDENT_UNITS = (Unit.SUV, Unit.SUV_AREA, Unit.SUVR)
_ORIGIN_DESCRIPTIONS = {"injection": "the injection", "scan": "the start of the first frame"}


@dataclass(frozen=True)
class TimeWindow:
    """An interval in seconds from `origin`, which is the injection or the start of the first frame."""

    start_s: float
    end_s: float
    origin: WindowOrigin

    def __post_init__(self) -> None:
        if not (isfinite(self.end_s) and 0 <= self.start_s < self.end_s):
            raise ArgumentError(
                f"`window_s` needs a start >= 0 and a later, finite end, got {self.start_s:g} s to {self.end_s:g} s."
            )
        if self.origin not in get_args(WindowOrigin):
            raise ArgumentError(f"`window_origin` must be injection or scan, got {self.origin!r}.")

    def __str__(self) -> str:
        return f"{self.start_s / 60:g} to {self.end_s / 60:g} min after {_ORIGIN_DESCRIPTIONS[self.origin]}"


@dataclass(frozen=True)
class WindowMean:
    """The mean image of a window, and how it was computed."""

    image: Volume
    bounds_s: tuple[float, float]
    """The window, in seconds from the scan's time zero."""
    overlaps_s: Array
    """The duration of each frame that is inside the window."""
    description: str


def get_frame_bounds_s(scan: Volume, result_name: str) -> tuple[Array, Array]:
    """Return the start and the end of each frame, or raise a `MetadataError` that names `result_name`."""
    acquisition = validate_acquisition(scan.acquisition, scan.frame_count)
    check_required_fields(acquisition, ["frame_starts_s", "frame_durations_s"], result_name)
    starts_s = np.array(acquisition.frame_starts_s, float)
    ends_s = starts_s + np.array(acquisition.frame_durations_s)
    if (ends_s[:-1] > starts_s[1:] + _TIME_ROUNDING_S).any():
        raise MetadataError(f"No {result_name}: the frame durations make the frames overlap. Correct FrameDuration.")
    return starts_s, ends_s


def compute_window_mean(scan: Volume, window: TimeWindow) -> WindowMean:
    """Average the decay-corrected frames, each weighted by its duration inside `window`.

    Frames without decay correction are first corrected to the start of the first frame. A voxel that is NaN in a frame
    of the window is NaN in the result, because a mean of the other frames would be that of another window.
    """
    if not scan.is_dynamic:
        raise DataError("`window_s` averages the frames of a dynamic scan, and this scan has one frame. Omit it.")
    starts_s, ends_s = get_frame_bounds_s(scan, "window mean")
    origin_s = _get_origin_s(scan.acquisition, window)
    start_s, end_s = origin_s + window.start_s, origin_s + window.end_s
    # Rounding keeps a frame that only touches the window, and its NaN voxels, out of the mean.
    overlaps_s = (np.minimum(ends_s, end_s) - np.maximum(starts_s, start_s)).clip(0).round(3)
    if (covered_fraction := overlaps_s.sum() / (end_s - start_s)) < _MIN_COVERED_FRACTION:
        raise DataError(
            f"The frames cover {covered_fraction:.0%} of the window {window}, and the minimum is "
            f"{_MIN_COVERED_FRACTION:.0%}. They span {(starts_s[0] - origin_s) / 60:.4g} to "
            f"{(ends_s[-1] - origin_s) / 60:.4g} min. Change `window_s` or `window_origin`."
        )
    frame_indices = np.flatnonzero(overlaps_s)
    weights = overlaps_s / overlaps_s.sum() * _compute_decay_factors(scan)
    mean_array = np.zeros_like(scan.array[..., 0])
    for index in frame_indices:
        mean_array += np.float32(weights[index]) * scan.array[..., index]

    acquisition = replace(
        scan.acquisition, frame_starts_s=(start_s,), frame_durations_s=(end_s - start_s,), activity_times_s=None
    )
    clauses = [f"Frames {frame_indices[0] + 1} to {frame_indices[-1] + 1} were averaged over {window}"]
    clauses += [
        f"frame {index + 1} counts for {overlaps_s[index]:g} of its {duration_s:g} s"
        for index in frame_indices
        if overlaps_s[index] < (duration_s := ends_s[index] - starts_s[index]) - _TIME_ROUNDING_S
    ]
    if overlaps_s.sum() < end_s - start_s - _TIME_ROUNDING_S:
        clauses.append(f"the frames cover {covered_fraction:.1%} of the window")
    if acquisition.decay_correction == "NONE":
        acquisition = replace(acquisition, decay_correction="START", decay_reference_s=float(starts_s[0]))
        clauses.append("the values were decay-corrected to the start of the first frame")
    image = replace(scan, array=mean_array, acquisition=acquisition)
    return WindowMean(image, (start_s, end_s), overlaps_s, f"{'; '.join(clauses)}.")


def _get_origin_s(acquisition: Acquisition, window: TimeWindow) -> float:
    if window.origin == "scan":
        return acquisition.scan_start_s
    try:
        check_required_fields(acquisition, ["injection_s"], "window mean")
    except MetadataError as error:
        raise MetadataError(f'{error} To count from the first frame, pass `window_origin="scan"`.') from None
    return acquisition.injection_s or 0.0


def _compute_decay_factors(scan: Volume) -> Array:
    """Return the factors that give all frames one decay reference."""
    acquisition = validate_acquisition(scan.acquisition, scan.frame_count)
    if scan.unit in _DECAY_INDEPENDENT_UNITS:
        return np.ones(scan.frame_count)
    # An unresolved reference can mean that each frame has its own.
    field_names = {"NONE": ["half_life_s"], "START": ["decay_reference_s"]}.get(acquisition.decay_correction or "", [])
    check_required_fields(acquisition, ["decay_correction", *field_names], "window mean")
    if acquisition.decay_correction != "NONE":
        return np.ones(scan.frame_count)
    half_life_s = acquisition.half_life_s or np.inf
    activity_times_s = acquisition.activity_times_s or [
        start_s + compute_mean_activity_time_s(duration_s, half_life_s)
        for start_s, duration_s in zip(
            acquisition.frame_starts_s or (), acquisition.frame_durations_s or (), strict=True
        )
    ]
    return np.array(
        [compute_remaining_fraction(acquisition.scan_start_s - time_s, half_life_s) for time_s in activity_times_s]
    )
