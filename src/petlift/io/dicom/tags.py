"""Tolerant access to DICOM attributes. A missing or malformed number, date or time is returned as None."""

from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from math import isfinite
from typing import Literal

from pydicom import Dataset
from pydicom.valuerep import DA, DT, TM

from petlift.core.acquisition import DAY_S, HOUR_S

TimedEvent = Literal["Acquisition", "Series"]
"""The prefix of a pair of date and time keywords, such as SeriesDate and SeriesTime."""

MIDNIGHT_ROLLOVER_THRESHOLD = timedelta(hours=18)
"""An event that appears to precede its series by more than this, under the same date, occurred after midnight."""

_UTC_OFFSET_KEYWORDS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "DecayCorrectionDateTime")
_MIN_UTC_OFFSET_S = -11 * HOUR_S
_UTC_OFFSET_STEP_S = 1800
_PLACEHOLDER_DATE = date(2000, 1, 1)


def get_first_item(dataset: Dataset, keyword: str) -> Dataset:
    """Return the first item of the sequence `keyword`, or an empty dataset if it has none."""
    return (dataset.get(keyword) or [Dataset()])[0]


def get_radiopharmaceutical(image: Dataset) -> Dataset:
    """Return the first item of RadiopharmaceuticalInformationSequence, or an empty dataset."""
    return get_first_item(image, "RadiopharmaceuticalInformationSequence")


def get_code_string(dataset: Dataset, key: str | int) -> str:
    """Return the value of a keyword or tag in upper case without padding, or an empty string if it is missing."""
    value = dataset[key].value if key in dataset else None
    if value is None:
        return ""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)  # Private tags in implicit VR are bytes.
    return text.strip(" \0").upper()


def get_corrections(image: Dataset) -> str:
    """Return CorrectedImage as a string, which is empty if the attribute is missing or UNKNOWN."""
    return get_code_string(image, "CorrectedImage").removeprefix("UNKNOWN")


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return a value verbatim. It can identify the patient, so parse or scrub it before it is shown or stored."""
    return str(dataset.get(keyword) or "").strip()


def get_number(dataset: Dataset, key: str | int) -> float | None:
    """Return the value of a keyword or tag if it is one finite number."""
    try:
        value = float(get_code_string(dataset, key))
    except ValueError:
        return None
    return value if isfinite(value) else None


def get_positive_number(dataset: Dataset, key: str | int) -> float | None:
    """Return the value of a keyword or tag if it is one finite number above 0."""
    return value if (value := get_number(dataset, key) or 0) > 0 else None


def get_time_of_day(dataset: Dataset, keyword: str) -> time | None:
    """Return a TM value, with or without the colons of ACR-NEMA."""
    try:
        return TM(get_code_string(dataset, keyword).replace(":", ""))
    except ValueError:
        return None


def find_time_zone(image: Dataset) -> tzinfo | None:
    """Return the time zone of the values without a UTC offset: TimezoneOffsetFromUTC, or that of the DT values."""
    offset_text = get_code_string(image, "TimezoneOffsetFromUTC")
    if offset_text and (timestamp := _parse_datetime(f"20000101000000{offset_text}")):
        return timestamp.tzinfo
    for keyword in _UTC_OFFSET_KEYWORDS:
        if not (timestamp := _parse_datetime(get_code_string(image, keyword))) or not timestamp.tzinfo:
            continue
        if keyword == "AcquisitionDateTime" and (local_time := get_time_of_day(image, "AcquisitionTime")) is not None:
            # The same instant in UTC and in local time gives the local time zone.
            offset_s = (datetime.combine(timestamp, local_time, UTC) - timestamp).total_seconds()
            if offset_s % _UTC_OFFSET_STEP_S == 0:
                return timezone(timedelta(seconds=(offset_s - _MIN_UTC_OFFSET_S) % DAY_S + _MIN_UTC_OFFSET_S))
        return timestamp.tzinfo
    return None


def get_datetime(dataset: Dataset, key: str | int, image: Dataset) -> datetime | None:
    """Return a DT value of at least minute precision as a naive datetime in the time zone of `image`."""
    timestamp = _parse_datetime(get_code_string(dataset, key))
    if timestamp and timestamp.tzinfo and (time_zone := find_time_zone(image)):
        timestamp = timestamp.astimezone(time_zone)
    return timestamp and timestamp.replace(tzinfo=None)


def get_event_datetime(image: Dataset, event: TimedEvent) -> datetime | None:
    """Return the start of `event`. Anonymisers often remove only its date, which other dates then replace."""
    if (time_of_day := get_time_of_day(image, f"{event}Time")) is None:
        return get_datetime(image, "AcquisitionDateTime", image) if event == "Acquisition" else None
    if event_date := _get_date(image, f"{event}Date"):
        return datetime.combine(event_date, time_of_day)
    fallback_date = _get_date(image, "SeriesDate") or _get_date(image, "StudyDate") or _PLACEHOLDER_DATE
    timestamp = datetime.combine(fallback_date, time_of_day)
    series_start = get_event_datetime(image, "Series") if event == "Acquisition" else None
    if series_start and series_start - timestamp > MIDNIGHT_ROLLOVER_THRESHOLD:
        return timestamp + timedelta(days=1)
    return timestamp


def get_acquisition_datetime(image: Dataset) -> datetime | None:
    """Return the start of the acquisition of `image`."""
    return get_event_datetime(image, "Acquisition")


def _parse_datetime(text: str) -> datetime | None:
    try:
        timestamp = DT(text) if text[:12].isdigit() and len(text) >= 12 else None
    except ValueError:
        return None
    return timestamp and datetime.combine(timestamp, timestamp.timetz())


def _get_date(image: Dataset, keyword: str) -> date | None:
    try:
        return DA(get_code_string(image, keyword))
    except ValueError:
        return None
