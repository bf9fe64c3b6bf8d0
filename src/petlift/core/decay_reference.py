"""Evidence for the decay reference time of an image, derived from each header field that implies it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log2
from typing import Literal

from petlift.core.acquisition import MAX_FRAME_DURATION_S, Acquisition
from petlift.core.decay import (
    CLOCK_ROUNDING_S,
    FLUORINE_18_HALF_LIFE_S,
    compute_mean_activity_time_s,
    compute_time_tolerance_s,
)

ACQUISITION_CLOCK, INJECTION_CLOCK = "acquisition", "injection"

_FramePoint = Literal["start", "middle", "mean"]
"""A time within a frame: its start, its midpoint, or its time of mean activity."""
_FRAME_POINTS: tuple[_FramePoint, ...] = ("start", "middle", "mean")
_VENDOR_FRAME_POINTS: dict[str, _FramePoint] = {"GE": "start", "Philips": "middle"}


@dataclass(frozen=True)
class DecayEvidence:
    """The decay reference time that one header field implies."""

    source: str
    """The name of the header field. It appears in messages and sidecars, so it must not be header text."""
    time_s: float
    """Seconds from time zero. NaN if the field is inconsistent between slices or frames."""
    clock: str | None = None
    """The recorded time that `time_s` is derived from. Two items with the same clock are not independent."""
    is_applied: bool = False
    """Whether `time_s` is derived from a factor that was applied to the pixels."""
    uncertainty_s: float = 0.0
    alternative_s: float | None = None
    """The time under another vendor's convention for the field."""
    is_indirect: bool = False
    """Whether the field records another event. It is then ignored if it is implausible as the decay reference."""

    def supports_time(self, time_s: float, tolerance_s: float) -> bool:
        candidates_s = (self.time_s, inf if self.alternative_s is None else self.alternative_s)
        return any(abs(candidate_s - time_s) <= tolerance_s + self.uncertainty_s for candidate_s in candidates_s)


@dataclass(frozen=True)
class FrameTiming:
    """The timing fields of one frame, or of one slice if the slices differ in them."""

    start_s: float
    duration_s: float | None
    decay_factor: float | None = None
    """The decay correction factor that the scanner applied. 1 is a placeholder."""
    reference_time_s: float | None = None
    """DICOM's FrameReferenceTime: from the decay reference to a point in the frame that depends on the vendor."""


def _get_reference_point(acquisition: Acquisition) -> _FramePoint:
    return _VENDOR_FRAME_POINTS.get(acquisition.manufacturer or "", "mean")


def _compute_point_offset_s(point: _FramePoint, duration_s: float, half_life_s: float) -> float:
    if point == "start" or not 0 < duration_s <= MAX_FRAME_DURATION_S:
        return 0.0
    return duration_s / 2 if point == "middle" else compute_mean_activity_time_s(duration_s, half_life_s)


def compute_frame_reference_offset_s(acquisition: Acquisition, duration_s: float) -> float:
    """Return the offset from the frame start to which FrameReferenceTime refers, by the vendor's convention."""
    half_life_s = acquisition.half_life_s or FLUORINE_18_HALF_LIFE_S
    return _compute_point_offset_s(_get_reference_point(acquisition), duration_s, half_life_s)


def derive_frame_evidence(
    acquisition: Acquisition, timings: Sequence[FrameTiming], factor_uncertainty: float = 0.0
) -> list[DecayEvidence]:
    """Return the decay reference that FrameReferenceTime implies, and the one that DecayFactor implies."""
    # The time of mean activity hardly depends on the half-life, so FrameReferenceTime is evidence without one.
    half_life_s, evidence = acquisition.half_life_s or FLUORINE_18_HALF_LIFE_S, []

    def add_evidence(source: str, delays_s: dict[FrameTiming, float], point: _FramePoint, is_applied: bool) -> None:
        valid_delays_s = {
            timing: delay_s
            for timing, delay_s in delays_s.items()
            if 0 < (timing.duration_s or 0) < inf or point == "start"
        }
        if not valid_delays_s:
            return
        tolerance_s = compute_time_tolerance_s(half_life_s)
        uncertainty_s = is_applied * half_life_s * log2(1 + factor_uncertainty)
        times_s = {
            frame_point: _subtract_delays(valid_delays_s, frame_point, half_life_s, 2 * tolerance_s + uncertainty_s)
            for frame_point in _FRAME_POINTS
        }
        # Another convention is accepted only if it gives exactly the start of the scan.
        start_s = acquisition.scan_start_s
        alternative_s = (
            start_s if any(abs(time_s - start_s) <= CLOCK_ROUNDING_S for time_s in times_s.values()) else None
        )
        evidence.append(
            DecayEvidence(source, times_s[point], ACQUISITION_CLOCK, is_applied, uncertainty_s, alternative_s)
        )

    delays_s = {timing: timing.reference_time_s for timing in timings if timing.reference_time_s is not None}
    if not _is_placeholder(delays_s, compute_time_tolerance_s(half_life_s)):
        point = _get_reference_point(acquisition) if any(delays_s.values()) else "start"
        add_evidence("FrameReferenceTime", delays_s, point, is_applied=False)
    factors = {timing: factor for timing in timings if 0 < (factor := timing.decay_factor or 0) < inf}
    if acquisition.half_life_s and set(factors.values()) != {1}:
        add_evidence(
            "DecayFactor",
            {timing: half_life_s * log2(factor) for timing, factor in factors.items()},
            "mean",
            is_applied=True,
        )
    return evidence


def _is_placeholder(delays_s: dict[FrameTiming, float], tolerance_s: float) -> bool:
    """Return whether frames that start at different times all have the same FrameReferenceTime."""
    starts_s, values_s = [timing.start_s for timing in delays_s], set(delays_s.values())
    return len(values_s) == 1 and max(starts_s) - min(starts_s) > (tolerance_s if any(values_s) else 0)


def _subtract_delays(
    delays_s: dict[FrameTiming, float], point: _FramePoint, half_life_s: float, tolerance_s: float
) -> float:
    """Return the decay reference time that is common to all frames, or NaN.

    Some scanners give all bed positions the start time of the first, and give the slices where two positions overlap
    intermediate values. So one slice for each start time must agree, and the smallest delay is the first bed's.
    """
    times_by_start: dict[float, list[float]] = defaultdict(list)
    for timing, delay_s in delays_s.items():
        offset_s = _compute_point_offset_s(point, timing.duration_s or 0.0, half_life_s)
        times_by_start[timing.start_s].append(timing.start_s + offset_s - delay_s)
    reference_s = max(times_by_start[min(times_by_start)])
    is_consistent = all(
        min(abs(time_s - reference_s) for time_s in times_s) <= tolerance_s for times_s in times_by_start.values()
    )
    return reference_s if is_consistent else float("nan")


def derive_suv_factor_evidence(acquisition: Acquisition, suv_factor: float, uncertainty: float) -> list[DecayEvidence]:
    """Return the decay reference that the vendor's Bq/mL-to-SUV factor implies."""
    weight_kg, dose_bq, half_life_s = acquisition.weight_kg, acquisition.injected_bq, acquisition.half_life_s
    if not (weight_kg and dose_bq and half_life_s) or acquisition.injection_s is None:
        return []
    time_s = acquisition.injection_s + half_life_s * log2(suv_factor * dose_bq / (1000 * weight_kg))
    source = "the scanner's SUV factor (for the header's weight and dose)"
    return [DecayEvidence(source, time_s, INJECTION_CLOCK, True, half_life_s * log2(1 + uncertainty))]
