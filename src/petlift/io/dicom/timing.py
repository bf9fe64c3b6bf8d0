"""Extraction of the frame times, the decay reference and the injection time from the headers of a PET series."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from math import isclose
from typing import cast, get_args

import numpy as np
from pydicom import Dataset

from petlift.core.acquisition import DecayCorrection, wrap_offset_s
from petlift.core.arrays import Array
from petlift.core.decay import compute_mean_activity_time_s
from petlift.core.decay_reference import DecayEvidence, FrameTiming
from petlift.core.injection import InjectionRecord
from petlift.core.validation import HeaderMetadata
from petlift.io.dicom.private_tags import DECAY_TIME_TAGS, GE_INJECTION_TIME_TAG, get_vendor, read_private_time
from petlift.io.dicom.tags import (
    MIDNIGHT_ROLLOVER_THRESHOLD,
    get_acquisition_datetime,
    get_code_string,
    get_corrections,
    get_datetime,
    get_event_datetime,
    get_first_item,
    get_number,
    get_positive_number,
    get_radiopharmaceutical,
    get_time_of_day,
)

DicomFrames = Sequence[Sequence[Dataset]]
"""Headers indexed by frame and then by slice."""

_INJECTION_DATETIME_KEYWORD = "RadiopharmaceuticalStartDateTime"
_INJECTION_TIME_KEYWORD = "RadiopharmaceuticalStartTime"


def find_earliest_slice(frame: Sequence[Dataset]) -> Dataset:
    """Return the slice with the earliest acquisition start. Its times represent the frame."""
    return min(frame, key=lambda image: get_acquisition_datetime(image) or datetime.max)


def get_time_zero(frames: DicomFrames) -> datetime | None:
    """Return the start of the first frame, which is the origin of all offsets in seconds."""
    return get_acquisition_datetime(find_earliest_slice(frames[0]))


def get_frame_duration_s(image: Dataset) -> float | None:
    """Return ActualFrameDuration in seconds, if it is positive."""
    duration_ms = get_positive_number(image, "ActualFrameDuration")
    return duration_ms and duration_ms / 1000


def compute_slice_decay_factors(frame: Sequence[Dataset], half_life_s: float) -> Array:
    """Return the factors that decay-correct each uncorrected slice to the activity time of the earliest slice."""
    reference_time = compute_activity_time(find_earliest_slice(frame), half_life_s)
    activity_times = (compute_activity_time(image, half_life_s) for image in frame)
    return np.array(
        [
            2 ** ((timestamp - reference_time).total_seconds() / half_life_s) if timestamp and reference_time else 1
            for timestamp in activity_times
        ]
    )


def compute_activity_time(image: Dataset, half_life_s: float) -> datetime | None:
    """Return the time at which the activity equals the values of a slice without decay correction.

    This is FrameReferenceDateTime if present, otherwise the mean-activity time, or the start if there is no duration.
    """
    activity_time = get_acquisition_datetime(image)
    if activity_time and (duration_s := get_frame_duration_s(image)):
        activity_time += timedelta(seconds=compute_mean_activity_time_s(duration_s, half_life_s))
    return get_datetime(image, "FrameReferenceDateTime", image) or activity_time


def add_timing(
    metadata: HeaderMetadata, frames: DicomFrames, radiopharmaceuticals: Sequence[Dataset]
) -> HeaderMetadata:
    """Return `metadata` with the times that the headers state, in seconds from the start of the first frame."""
    images = [image for frame in frames for image in frame]
    earliest_slices = [find_earliest_slice(frame) for frame in frames]
    first_slice = earliest_slices[0]
    durations_s = [duration_s for image in earliest_slices if (duration_s := get_frame_duration_s(image))]
    metadata = replace(metadata, frame_durations_s=durations_s if len(durations_s) == len(frames) else ())
    metadata = _add_decay_correction(metadata, images)
    if (time_zero := get_acquisition_datetime(first_slice)) is None:
        return metadata
    metadata = replace(
        metadata,
        time_zero=time_zero,
        frame_starts_s=_compute_offsets_s([get_acquisition_datetime(image) for image in earliest_slices], time_zero),
        injection_records=_read_injection_records(radiopharmaceuticals, first_slice, time_zero),
    )
    if metadata.decay_correction == "NONE":
        activity_times = [get_datetime(image, "FrameReferenceDateTime", image) for image in earliest_slices]
        metadata = replace(metadata, activity_times_s=_compute_offsets_s(activity_times, time_zero))
        # A FrameReferenceTime of 0 is a placeholder, except in GE's series.
        if not get_positive_number(first_slice, "FrameReferenceTime") and get_vendor(first_slice) != "GE":
            return metadata
        return replace(
            metadata,
            frame_timings=_read_frame_timings([first_slice], time_zero),
            decay_evidence=_read_series_time(first_slice, time_zero),
        )
    metadata = replace(metadata, frame_timings=_read_frame_timings(images, time_zero))
    if metadata.decay_correction == "START":
        return replace(metadata, decay_evidence=_read_decay_times(images, time_zero))
    return metadata


def _compute_offsets_s(timestamps: Sequence[datetime | None], time_zero: datetime) -> list[float]:
    """Return the offset of each timestamp from `time_zero`, or an empty list if any is missing or duplicated."""
    offsets_s = [(timestamp - time_zero).total_seconds() for timestamp in timestamps if timestamp]
    return offsets_s if len(set(offsets_s)) == len(timestamps) else []


def _compute_wrapped_offset_s(timestamp: datetime, time_zero: datetime) -> float:
    """Return the offset of `timestamp` from `time_zero` modulo one day, in the range of -12 to 12 hours."""
    return wrap_offset_s((timestamp - time_zero).total_seconds())


def _add_decay_correction(metadata: HeaderMetadata, images: Sequence[Dataset]) -> HeaderMetadata:
    """Set DecayCorrection if all slices, CorrectedImage and DecayFactor agree with it, or else mark it unresolved."""
    modes = {get_code_string(image, "DecayCorrection") for image in images}
    if len(modes) > 1:
        return metadata.mark_unresolved("decay_correction", "the slices disagree on DecayCorrection")
    mode = modes.pop()
    if mode not in get_args(DecayCorrection):
        return metadata
    corrections = set(map(get_corrections, images)) - {""}
    if any(("DECY" in codes) == (mode == "NONE") for codes in corrections):
        return metadata.mark_unresolved(
            "decay_correction", f"DecayCorrection is {mode}, and CorrectedImage says otherwise"
        )
    # In Enhanced PET, DecayCorrection and CorrectedImage both derive from DecayCorrected.
    is_uncorroborated = not corrections or "DecayCorrected" in images[0]
    if mode == "NONE" and is_uncorroborated and any((get_number(image, "DecayFactor") or 1) > 1 for image in images):
        return metadata.mark_unresolved("decay_correction", "DecayCorrection is NONE, and DecayFactor says otherwise")
    return replace(metadata, decay_correction=cast(DecayCorrection, mode))


def _read_frame_timings(images: Sequence[Dataset], time_zero: datetime) -> list[FrameTiming]:
    timings = []
    for image in images:
        if start_time := get_acquisition_datetime(image):
            reference_ms = get_number(image, "FrameReferenceTime")
            timings.append(
                FrameTiming(
                    (start_time - time_zero).total_seconds(),
                    get_frame_duration_s(image),
                    get_number(image, "DecayFactor"),
                    reference_ms and reference_ms / 1000,
                )
            )
    if _has_synthetic_decay_factor(images[0]):
        return [replace(timing, decay_factor=None) for timing in timings]
    return timings


def _has_synthetic_decay_factor(image: Dataset) -> bool:
    """Return whether DecayFactor is no independent evidence: petlift up to 0.4 derived it from FrameReferenceTime."""
    if get_code_string(get_first_item(image, "ContributingEquipmentSequence"), "Manufacturer") != "PETLIFT":
        return False
    half_life_s = get_positive_number(get_radiopharmaceutical(image), "RadionuclideHalfLife") or np.inf
    elapsed_s = np.log2(get_positive_number(image, "DecayFactor") or 1) * min(half_life_s, 1e9)
    return isclose(elapsed_s, (get_number(image, "FrameReferenceTime") or 0) / 1000, abs_tol=0.01)


def _read_decay_times(images: Sequence[Dataset], time_zero: datetime) -> list[DecayEvidence]:
    """Return each distinct decay reference time that an attribute of any slice states."""
    evidence = []
    for image in images:
        if reference_time := get_datetime(image, "DecayCorrectionDateTime", image):
            evidence.append(DecayEvidence("DecayCorrectionDateTime", (reference_time - time_zero).total_seconds()))
        for vendor, tag in DECAY_TIME_TAGS.items():
            if private_time := read_private_time(image, vendor, tag):
                # Anonymisers shift the public dates but not the private ones, so only the time of day is used.
                offset_s = _compute_wrapped_offset_s(private_time, time_zero)
                evidence.append(DecayEvidence(f"the {vendor} private time", offset_s))
    # In Enhanced PET, SeriesTime has no defined relation to the decay correction.
    if not get_code_string(images[0], "DecayCorrected") and not get_code_string(images[0], "DecayCorrectionDateTime"):
        evidence += _read_series_time(images[0], time_zero)
    return list(dict.fromkeys(evidence))


def _read_series_time(image: Dataset, time_zero: datetime) -> list[DecayEvidence]:
    """Return SeriesTime as evidence unless it is after `time_zero`, which shows that post-processing rewrote it."""
    if (series_start := get_event_datetime(image, "Series")) is None:
        return []
    offset_s = _compute_wrapped_offset_s(series_start, time_zero)
    is_before_scan = series_start < time_zero or (
        series_start.date() == time_zero.date() and series_start - time_zero > MIDNIGHT_ROLLOVER_THRESHOLD
    )
    is_usable = abs(offset_s) < 1 or (offset_s < 0 and is_before_scan)
    return [DecayEvidence("SeriesTime", offset_s, is_indirect=True)] if is_usable else []


def _read_injection_records(
    radiopharmaceuticals: Sequence[Dataset], first_slice: Dataset, time_zero: datetime
) -> dict[str, InjectionRecord]:
    """Return each distinct injection time, keyed by the name of its source."""
    items_by_text = {
        (get_code_string(item, _INJECTION_DATETIME_KEYWORD), get_code_string(item, _INJECTION_TIME_KEYWORD)): item
        for item in radiopharmaceuticals
    }
    keyword_records = list[tuple[str, InjectionRecord]]()
    for (datetime_text, time_text), item in items_by_text.items():
        if injection_datetime := get_datetime(item, _INJECTION_DATETIME_KEYWORD, first_slice):
            keyword_records.append((_INJECTION_DATETIME_KEYWORD, injection_datetime))
        # The TM value is redundant if it repeats the digits of the DT value, in any time zone or to the minute.
        digits = datetime_text[8:14]
        is_redundant = injection_datetime and time_text[:6] in (digits, digits[:4], f"{digits[:4]}00")
        if not is_redundant and (time_of_day := get_time_of_day(item, _INJECTION_TIME_KEYWORD)) is not None:
            keyword_records.append((_INJECTION_TIME_KEYWORD, time_of_day))
    records = dict[str, InjectionRecord]()
    for keyword, record in dict.fromkeys(keyword_records):
        records[f"another {keyword}" if keyword in records else keyword] = record
    ge_injection_time = read_private_time(first_slice, "GE", GE_INJECTION_TIME_TAG)
    ge_scan_time = read_private_time(first_slice, "GE", DECAY_TIME_TAGS["GE"])
    # The private times are comparable only if no anonymiser has shifted the public times of day.
    if records and ge_injection_time and ge_scan_time and abs(_compute_wrapped_offset_s(ge_scan_time, time_zero)) < 1:
        records["the GE private time"] = ge_injection_time.time()
    return records
