"""Extraction of the acquisition metadata from the header of an Interfile image."""

from datetime import datetime

from petlift.core.acquisition import DecayCorrection
from petlift.core.decay_reference import DecayEvidence
from petlift.core.quantities import Quantity
from petlift.core.validation import HeaderMetadata
from petlift.io.interfile.header import InterfileHeader
from petlift.runtime.errors import FileReadError

_DECAY_CORRECTIONS: dict[str, DecayCorrection] = {"reftime": "START", "none": "NONE"}


def extract_stir_metadata(header: InterfileHeader, frame_count: int) -> HeaderMetadata:
    """Return only the frame times. STIR writes F-18 for an unknown radionuclide, and omits the decay correction."""
    starts_s, durations_s = (
        _get_optional_numbers(header, *(f"{key} [{frame_number}]" for frame_number in range(1, frame_count + 1)))
        for key in ("image relative start time (sec)", "image duration (sec)")
    )
    return HeaderMetadata(frame_starts_s=starts_s, frame_durations_s=durations_s)


def extract_siemens_metadata(header: InterfileHeader) -> HeaderMetadata:
    """Return the metadata, with times as offsets from the study time.

    The time of day is omitted, because the header gives it in UTC and the user gives times in local time.
    """
    injection_s, reference_s = (
        _compute_offset_s(header, event) for event in ("tracer injection", "decay correction reference")
    )
    corrections = header.get_normalized_list("applied corrections")
    doses_bq = _get_optional_numbers(header, "tracer activity at time of injection (Bq)")
    return HeaderMetadata(
        manufacturer="Siemens",
        reconstruction=header.get_text("method of reconstruction"),
        tracer=header.get_text("radiopharmaceutical"),
        radionuclide=header.get_text("isotope name"),
        half_life=[Quantity(value, "s") for value in _get_optional_numbers(header, "isotope gamma halflife (sec)")],
        injected_activity=[Quantity(value, "Bq") for value in doses_bq],
        attenuation_corrected=any("attenuation" in name for name in corrections) if corrections else None,
        frame_starts_s=_get_optional_numbers(header, "image relative start time (sec)"),
        frame_durations_s=_get_optional_numbers(header, "image duration (sec)"),
        injection_records={} if injection_s is None else {"the tracer injection time": injection_s},
        injection_may_be_default=True,
        decay_correction=_DECAY_CORRECTIONS.get(header.get_normalized_text("decay correction")),
        decay_evidence=[] if reference_s is None else [DecayEvidence("the decay correction time", reference_s)],
    )


def _get_optional_numbers(header: InterfileHeader, *keys: str) -> list[float]:
    """Return the numeric value of each key, or an empty list if any is missing or invalid."""
    try:
        return [header.get_float(key) for key in keys]
    except FileReadError:
        return []


def _compute_offset_s(header: InterfileHeader, event: str) -> float | None:
    """Return the seconds from the study time to `event`, or None if either is missing or invalid."""
    texts = (
        f"{header.get_text(f'{name} date (yyyy:mm:dd)')} {header.get_text(f'{name} time (hh:mm:ss GMT+00:00)')}"
        for name in ("study", event)
    )
    try:
        study_time, event_time = (datetime.strptime(text, "%Y:%m:%d %H:%M:%S") for text in texts)
    except ValueError:
        return None
    return (event_time - study_time).total_seconds()
