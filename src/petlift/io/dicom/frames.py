"""Temporal ordering of the images at one slice position, and the completeness check of a series."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset

from petlift.core.acquisition import MIN_WHOLE_BODY_LENGTH_MM
from petlift.core.arrays import Array
from petlift.io.dicom.tags import get_acquisition_datetime, get_code_string, get_number
from petlift.runtime.errors import FileReadError

_DAY = timedelta(days=1)
_IDENTITY_KEYWORDS = ("SOPInstanceUID", "ReferencedFrameNumber", "AcquisitionTime", "PixelData")
_ORDER_KEYWORDS = ("FrameReferenceTime", "ImageIndex", "TemporalPositionIndex", "TemporalPositionIdentifier")
_MIN_OMITTED_LENGTH_MM = 100
"""A shorter omission from a whole-body series indicates lost files, not a deliberately exported section."""


def sort_by_time(images: list[Dataset], location: str) -> list[Dataset]:
    """Return the images at one position without duplicates, in the order that most time and index attributes give."""
    # An export can contain the same image twice.
    images = list({tuple(map(image.get, _IDENTITY_KEYWORDS)): image for image in images}.values())
    if len(images) == 1:
        return images
    key_lists: list[Sequence[datetime | float | None]] = [
        *_list_start_time_candidates(images),
        *([get_number(image, keyword) for image in images] for keyword in _ORDER_KEYWORDS),
    ]
    orders = [
        [index for _, index in sorted((key, index) for index, key in enumerate(keys))]
        for keys in key_lists
        if None not in keys and len(set(keys)) == len(images)
    ]
    if not orders:
        raise FileReadError(
            f"{location} has {len(images)} images at one position, and no time or index attribute that orders them. "
            "Export each echo or reconstruction separately."
        )
    return [images[index] for index in max(orders, key=orders.count)]


def check_series_complete(slices: list[list[Dataset]], slice_positions_mm: Array, location: str) -> str | None:
    """Raise `FileReadError` if the series lacks images, unless it is a contiguous section of a whole-body series.

    Args:
        slices: The headers, indexed by position and then by frame.
        slice_positions_mm: The coordinate of each position along the slice normal.
        location: The name of the series in error messages.

    Returns:
        A note with the slice range of a section, or None for a complete series.
    """
    frame_count = _check_frame_counts(slices, slice_positions_mm, location)
    header, slice_count = slices[0][0], len(slices)
    expected_slice_count = int(get_number(header, "NumberOfSlices") or 0)
    # Some writers count the images of all frames in NumberOfSlices.
    if slice_count >= expected_slice_count or expected_slice_count == slice_count * frame_count:
        return None
    indices = sorted(int(get_number(images[0], "ImageIndex") or 0) for images in slices)
    spacing_mm = np.ptp(slice_positions_mm) / (slice_count - 1)
    is_whole_body = (
        "WHOLE" in get_code_string(header, "SeriesType")
        or expected_slice_count * spacing_mm >= MIN_WHOLE_BODY_LENGTH_MM
    )
    is_section = (
        (expected_slice_count - slice_count) * spacing_mm >= _MIN_OMITTED_LENGTH_MM
        and indices == list(range(indices[0], indices[0] + slice_count))
        and 0 < indices[0] <= indices[-1] <= expected_slice_count
    )
    if not (is_whole_body and is_section):
        raise FileReadError(
            f"{location} has {slice_count} of its {expected_slice_count} slices (NumberOfSlices). "
            "Export the complete series."
        )
    return f"the image is slices {indices[0]} to {indices[-1]} of a series of {expected_slice_count}"


def _check_frame_counts(slices: list[list[Dataset]], slice_positions_mm: Array, location: str) -> int:
    """Return the frame count, after checking that every position has it and that it reaches NumberOfTimeSlices."""
    frame_counts, header = [len(images) for images in slices], slices[0][0]
    frame_count = max(frame_counts)
    if min(frame_counts) != frame_count:
        raise FileReadError(
            f"{location} has {frame_count} frames, but only {min(frame_counts)} of the slice at "
            f"{slice_positions_mm[np.argmin(frame_counts)]:.2f} mm. Export the complete series."
        )
    # NumberOfTimeSlices is defined only for a dynamic series, but GE also sets it in a static one.
    series_type = get_code_string(header, "SeriesType")
    is_static = frame_count == 1 and ("STATIC" in series_type or "WHOLE" in series_type)
    expected_frame_count = 1 if is_static else int(get_number(header, "NumberOfTimeSlices") or 0)
    if frame_count < expected_frame_count:
        raise FileReadError(
            f"{location} has {frame_count} of its {expected_frame_count} frames (NumberOfTimeSlices). "
            "Export the complete series."
        )
    return frame_count


def _list_start_time_candidates(images: Sequence[Dataset]) -> list[list[datetime]]:
    """Return each interpretation of the start times, the most probable first, or none if a time is missing.

    If all frames share one date, those after midnight appear to start almost a day before the others.
    """
    start_times = [start_time for image in images if (start_time := get_acquisition_datetime(image))]
    if len(start_times) < len(images):
        return []
    if len({start_time.date() for start_time in start_times}) > 1:
        return [start_times]
    latest_time = max(start_times)
    unwrapped_times = [start_time + _DAY * (latest_time - start_time > _DAY / 2) for start_time in start_times]
    return [start_times] if unwrapped_times == start_times else [unwrapped_times, start_times]
