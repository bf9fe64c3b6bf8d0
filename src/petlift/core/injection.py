"""Resolution of the injection time from all header fields that record it."""

from collections.abc import Mapping
from datetime import datetime, time
from math import isfinite

from petlift.core.acquisition import DAY_S, HOUR_S, Acquisition, to_seconds_since_midnight
from petlift.core.decay import compute_remaining_fraction, compute_time_tolerance_s
from petlift.runtime.errors import MetadataError

InjectionRecord = float | time | datetime
"""Seconds from time zero, a time of day, or a date and time."""

_MAX_DATELESS_HALF_LIFE_S = 11.5 * HOUR_S
_MAX_DATED_HALF_LIVES = 2
_MAX_UPTAKE_HALF_LIVES = 5
_MAX_PERFUSION_HALF_LIFE_S = 660  # Rb-82, O-15 and N-13, whose static frames do start at the injection
_MIN_REMAINING_FRACTION = 0.02
_MIN_SUMMED_SCAN_S = 2400
_MIN_LATE_FRAME_S = 240


def resolve_injection(
    acquisition: Acquisition,
    records: Mapping[str, InjectionRecord],
    *,
    time_zero: datetime | None = None,
    is_confirmed: bool = False,
    may_be_default: bool = False,
) -> Acquisition:
    """Set `injection_s` if all records agree and are plausible, or mark it unresolved.

    Args:
        acquisition: The metadata so far, including the half-life and the frame times.
        records: The injection time according to each header field, by field name.
        time_zero: Time zero including its date, if the header has a date.
        is_confirmed: Whether the user supplied the value, which skips the plausibility checks.
        may_be_default: Whether the software that wrote the header defaults the injection time to the scan start.
    """
    if not records:
        return acquisition
    try:
        offsets_s = _compute_offsets_s(acquisition, _drop_midnight_records(records), time_zero, is_confirmed)
        source, injection_s = next(iter(offsets_s.items()))
        tolerance_s = compute_time_tolerance_s(acquisition.half_life_s)
        description = ", ".join(f"{name} gives {acquisition.format_time(value)}" for name, value in offsets_s.items())
        if not max(offsets_s.values()) - min(offsets_s.values()) <= tolerance_s:
            raise MetadataError(f"the records of the injection time disagree ({description})")
        if not is_confirmed:
            _check_plausibility(acquisition, injection_s, may_be_default)
    except MetadataError as error:
        return acquisition.mark_unresolved("injection_s", str(error))
    if is_confirmed:
        return acquisition.with_confirmed_value("injection_s", injection_s, "the injection time")
    return acquisition.with_derived_value("injection_s", injection_s, f"the injection is at {source}")


def _drop_midnight_records(records: Mapping[str, InjectionRecord]) -> Mapping[str, InjectionRecord]:
    """Drop the records at 00:00:00, which anonymisers write, unless there are no others."""
    return {
        source: record
        for source, record in records.items()
        if (record.time() if isinstance(record, datetime) else record) != time()
    } or records


def _compute_offsets_s(
    acquisition: Acquisition, records: Mapping[str, InjectionRecord], time_zero: datetime | None, is_confirmed: bool
) -> dict[str, float]:
    """Return each record in seconds from time zero, with those that need no inferred date first."""
    max_uptake_s = (30 if is_confirmed else _MAX_DATED_HALF_LIVES) * (acquisition.half_life_s or DAY_S / 2)
    offsets_s, times_of_day = dict[str, float](), dict[str, time]()
    for source, record in records.items():
        if isinstance(record, time):
            times_of_day[source] = record
        elif not isinstance(record, datetime):
            if not isfinite(record):
                raise MetadataError(f"{source} is not a finite number")
            offsets_s[source] = record
        elif time_zero and -HOUR_S <= acquisition.scan_start_s - (record - time_zero).total_seconds() <= max_uptake_s:
            offsets_s[source] = (record - time_zero).total_seconds()
        else:  # Anonymisers shift only some of the dates.
            times_of_day[source] = record.time()
    for source, time_of_day in times_of_day.items():
        if not offsets_s:
            offsets_s[source] = infer_offset_s(acquisition, time_of_day)
        elif acquisition.time_zero is not None:
            offsets_s[source] = acquisition.compute_offset_s(time_of_day, near_s=next(iter(offsets_s.values())))
    return offsets_s


def is_time_of_day_resolvable(acquisition: Acquisition) -> bool:
    """Return whether `infer_offset_s` can relate a time of day to the scan."""
    return acquisition.time_zero is not None and (acquisition.half_life_s or 0) <= _MAX_DATELESS_HALF_LIFE_S


def infer_offset_s(acquisition: Acquisition, time_of_day: time) -> float:
    """Return a time of day as an offset, on the day that puts it at most an hour after the start of the scan.

    Raises:
        MetadataError: The day cannot be inferred.
    """
    if acquisition.time_zero is None:
        raise MetadataError("the scan's own time of day is unknown")
    if not is_time_of_day_resolvable(acquisition):
        raise MetadataError("a time has no date within two half-lives of the scan, and the half-life is over 11.5 h")
    return acquisition.compute_offset_s(time_of_day, near_s=acquisition.scan_start_s + HOUR_S - DAY_S / 2)


def check_uptake_time(acquisition: Acquisition, injection_s: float) -> None:
    """Raise `MetadataError` if the injection is after the scan, or more than five half-lives before it."""
    uptake_s, end_s = acquisition.scan_start_s - injection_s, acquisition.scan_end_s
    if not uptake_s <= _MAX_UPTAKE_HALF_LIVES * (acquisition.half_life_s or float("inf")):
        raise MetadataError(
            f"an injection at {acquisition.format_time(injection_s)} gives an uptake time of {uptake_s / HOUR_S:.1f} h"
        )
    if not injection_s < (acquisition.scan_start_s + HOUR_S if end_s is None else end_s):
        raise MetadataError("the injection is recorded after the end of the scan")


def _check_plausibility(acquisition: Acquisition, injection_s: float, may_be_default: bool) -> None:
    """Check the uptake time, and reject the placeholders that scanners and converters write for a missing value."""
    check_uptake_time(acquisition, injection_s)
    uptake_s, half_life_s = acquisition.scan_start_s - injection_s, acquisition.half_life_s or float("inf")
    if acquisition.time_zero is not None and uptake_s > _MAX_DATED_HALF_LIVES * half_life_s:
        is_midnight = (to_seconds_since_midnight(acquisition.time_zero) + injection_s) % DAY_S == 0
        if is_midnight:
            raise MetadataError("the injection time of 00:00:00 is a placeholder")
    durations_s = acquisition.frame_durations_s or (0.0,)
    if not compute_remaining_fraction(uptake_s + durations_s[0] / 2, half_life_s) >= _MIN_REMAINING_FRACTION:
        raise MetadataError(
            f"an injection at {acquisition.format_time(injection_s)} leaves under {_MIN_REMAINING_FRACTION:.0%} of the "
            "dose by the middle of the first frame"
        )
    frame_count = max(len(durations_s), len(acquisition.frame_starts_s or ()))
    has_early_frames = frame_count > 1 and not (may_be_default and durations_s[0] >= _MIN_LATE_FRAME_S)
    # A converter's default is time zero, which can precede the start that it reports for one bed position.
    is_default = may_be_default and injection_s == 0 and 0 < uptake_s < _MIN_SUMMED_SCAN_S - sum(durations_s)
    has_uptake_period = abs(uptake_s) > 1 and not is_default
    can_start_at_injection = (
        has_early_frames or sum(durations_s) >= _MIN_SUMMED_SCAN_S or half_life_s <= _MAX_PERFUSION_HALF_LIFE_S
    )
    if acquisition.frame_starts_s is not None and not has_uptake_period and not can_start_at_injection:
        raise MetadataError(
            "the injection time equals the start of a static scan, which is a placeholder for a missing uptake time"
        )
