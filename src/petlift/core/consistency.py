"""Range and consistency checks of an `Acquisition`, whatever its source."""

from itertools import pairwise
from math import isclose

from petlift.core import header_terms
from petlift.core.acquisition import MAX_FRAME_DURATION_S, MAX_TIME_S, Acquisition
from petlift.core.decay import get_half_life_s, parse_radionuclide
from petlift.core.quantities import QUANTITY_SPECS

HALF_LIFE_TOLERANCE = 0.025  # Relative. Scanners store rounded values from older nuclear data evaluations.


def validate_acquisition(acquisition: Acquisition, frame_count: int | None = None) -> Acquisition:
    """Mark as unresolved each field of `acquisition` that is out of range or inconsistent with another."""
    for field_name, spec in QUANTITY_SPECS.items():
        if (value := getattr(acquisition, field_name)) is not None and (error := spec.describe_range_error(value)):
            acquisition = acquisition.mark_unresolved(field_name, f"the {error}")
    for field_name, choices in (("sex", ("M", "F", "O")), ("decay_correction", ("START", "ADMIN", "NONE"))):
        if getattr(acquisition, field_name) not in (None, *choices):
            acquisition = acquisition.mark_unresolved(field_name, f"{field_name} must be one of {', '.join(choices)}")
    for field_name, label in (("injection_s", "injection time"), ("decay_reference_s", "time of the decay correction")):
        if not abs(value := getattr(acquisition, field_name) or 0) < MAX_TIME_S:
            acquisition = acquisition.mark_unresolved(field_name, f"the {label} is out of range, got {value:g} s")
    return _check_frame_times(_check_half_life(acquisition), frame_count)


def _check_half_life(acquisition: Acquisition) -> Acquisition:
    radionuclide = parse_radionuclide(acquisition.radionuclide) or header_terms.infer_radionuclide(acquisition.tracer)
    expected_half_life_s, header_half_life_s = get_half_life_s(radionuclide), acquisition.half_life_s
    if not expected_half_life_s or not header_half_life_s or acquisition.is_confirmed("half_life_s"):
        return acquisition
    if isclose(header_half_life_s, expected_half_life_s, rel_tol=HALF_LIFE_TOLERANCE):
        return acquisition
    conflict = (
        f"the half-life is stated as {header_half_life_s:g} s, but that of {radionuclide} is {expected_half_life_s:g} s"
    )
    return acquisition.mark_unresolved("half_life_s", conflict)


def _check_frame_times(acquisition: Acquisition, frame_count: int | None) -> Acquisition:
    frame_count = frame_count or len(acquisition.frame_starts_s or ())
    for field_name, label in (
        ("frame_starts_s", "frame start times"),
        ("frame_durations_s", "frame durations"),
        ("activity_times_s", "frame activity times"),
    ):
        if (times_s := getattr(acquisition, field_name)) is None:
            continue
        if field_name == "frame_durations_s":
            is_valid = all(0 < duration_s <= MAX_FRAME_DURATION_S for duration_s in times_s)
        else:
            is_valid = all(abs(time_s) < MAX_TIME_S for time_s in times_s) and all(
                start_s < next_s for start_s, next_s in pairwise(times_s)
            )
        if not is_valid:
            acquisition = acquisition.mark_unresolved(field_name, f"the {label} are out of range or out of order")
        elif frame_count and len(times_s) != frame_count:
            acquisition = acquisition.mark_unresolved(
                field_name, f"there are {len(times_s)} {label} for {frame_count} frame(s)"
            )
    starts_s, durations_s = acquisition.frame_starts_s or (), acquisition.frame_durations_s or ()
    frames = zip(acquisition.activity_times_s or (), starts_s, durations_s, strict=False)
    if any(not start_s - 1 <= time_s <= start_s + duration_s + 1 for time_s, start_s, duration_s in frames):
        reason = "the frame activity times are outside their frames"
        return acquisition.mark_unresolved("activity_times_s", reason).mark_unresolved("frame_starts_s", reason)
    # Some published data sets store the frame end times in the duration field.
    intervals = zip(pairwise(starts_s), durations_s, strict=False)
    has_overlap = any(start_s + duration_s > next_start_s + 1 for (start_s, next_start_s), duration_s in intervals)
    if acquisition.decay_correction == "NONE" and has_overlap:
        return acquisition.mark_unresolved("frame_durations_s", "the frame durations make the frames overlap")
    return acquisition
