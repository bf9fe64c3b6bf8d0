"""Parsing acquisition metadata from the PET-BIDS and dcm2niix fields of a sidecar."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from math import nan
from typing import Any, cast

from petlift.core.acquisition import DAY_S, HOUR_S, DecayCorrection, to_seconds_since_midnight, wrap_offset_s
from petlift.core.decay import compute_time_tolerance_s, get_half_life_s, parse_radionuclide
from petlift.core.decay_reference import DecayEvidence, FrameTiming
from petlift.core.header_terms import parse_attenuation_status, parse_reconstruction
from petlift.core.injection import InjectionRecord
from petlift.core.quantities import SECONDS_PER_UNIT, Quantity, get_unit_factor
from petlift.core.units import Unit, parse_unit
from petlift.core.validation import HeaderMetadata

SidecarFields = Mapping[str, Any]

# Curated data sets shift time zero by some seconds, but keep the scanner's decay factors.
_CURATED_DECAY_FACTOR_UNCERTAINTY = 0.02
_MIN_PLAUSIBLE_DOSE_MBQ, _MAX_PLAUSIBLE_DOSE_MBQ = 0.01, 1e5


def parse_sidecar(fields: SidecarFields) -> HeaderMetadata:
    """Return the unvalidated metadata of a sidecar whose empty and `n/a` fields have been removed."""
    attenuation_methods = [
        str(fields[key]) for key in ("AttenuationCorrection", "AttenuationCorrectionMethod") if key in fields
    ]
    attenuation_statuses = [
        _read_flag(fields, "AttenuationCorrected"),
        *map(parse_attenuation_status, attenuation_methods),
    ]
    is_untyped_suv = is_from_dcm2niix(fields) and parse_unit(fields.get("Units")) == Unit.SUV
    body_unit = "kg" if "PetliftVersion" in fields else None
    metadata = HeaderMetadata(
        manufacturer=_read_text(fields, "Manufacturer"),
        scanner_model=_read_text(fields, "ManufacturersModelName"),
        reconstruction=parse_reconstruction(_read_text(fields, "ReconstructionMethod"))
        or _read_text(fields, "ReconMethodName"),
        tracer=_read_text(fields, "TracerName", "Radiopharmaceutical"),
        radionuclide=_read_text(fields, "TracerRadionuclide"),
        attenuation_correction=next(
            (text for text in attenuation_methods if parse_attenuation_status(text) is not None), None
        ),
        attenuation_corrected=min((status for status in attenuation_statuses if status is not None), default=None),
        sex=_read_text(fields, "Sex", "PatientSex"),
        # dcm2niix omits the SUV type, so lean-body SUV could be mistaken for body-weight SUV.
        suv_type=_read_text(fields, "SUVType") or ("UNKNOWN" if is_untyped_suv else None),
        weight=_read_quantities(fields, "BodyWeight", "PatientWeight", default_unit=body_unit),
        height=_read_quantities(fields, "BodyHeight", "PatientSize"),
        injected_activity=[*_read_injected_activity(fields), *_read_quantities(fields, "RadionuclideTotalDose")],
        half_life=_read_quantities(fields, "RadionuclideHalfLife"),
        tube_voltage=_read_quantities(fields, "KVP"),
        frame_starts_s=_read_times_s(fields, "FrameTimesStart"),
        frame_durations_s=_read_times_s(fields, "FrameDuration"),
        activity_times_s=_read_times_s(fields, "PetliftActivityTimes"),
        injection_records=_read_injection_records(fields),
        injection_may_be_default="ConversionSoftware" in fields,
    )
    if "InjectedRadioactivity" in fields and _read_unit(fields, "InjectedRadioactivity") is None:
        metadata = metadata.mark_unresolved(
            "injected_bq", "InjectedRadioactivityUnits is not a unit of activity, such as MBq"
        )
    metadata = _add_time_zero(_add_scan_start(metadata, fields), fields)
    return _add_decay_evidence(_add_decay_correction(metadata, fields), fields)


def is_from_dcm2niix(fields: SidecarFields) -> bool:
    return "dcm2niix" in str(fields.get("ConversionSoftware")).lower()


def _read_text(fields: SidecarFields, *keys: str) -> str | None:
    return next((str(fields[key]) for key in keys if key in fields), None)


def _read_flag(fields: SidecarFields, key: str) -> bool | None:
    flag_by_text = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
    return flag_by_text.get(str(fields.get(key)).lower())


def _read_unit(fields: SidecarFields, key: str) -> str | None:
    return _read_text(fields, f"{key}Units", f"{key}Unit")


def _read_numbers(fields: SidecarFields, key: str) -> list[float]:
    """Return a scalar or a list as a list. A non-numeric value becomes NaN, which fails every range check."""

    def parse_number(value: Any) -> float:
        try:
            return nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            return nan

    values = fields.get(key, [])
    return [parse_number(value) for value in (values if isinstance(values, list) else [values])]


def _read_quantities(fields: SidecarFields, *keys: str, default_unit: str | None = None) -> list[Quantity]:
    return [
        Quantity(value, _read_unit(fields, key) or default_unit) for key in keys for value in _read_numbers(fields, key)
    ]


def _read_injected_activity(fields: SidecarFields) -> list[Quantity]:
    """Return InjectedRadioactivity, correcting the scale errors of dcm2niix.

    dcm2niix always writes the unit MBq, but some versions leave the value in Bq, and others divide MBq by 1e6.
    """
    quantities = _read_quantities(fields, "InjectedRadioactivity")
    if not is_from_dcm2niix(fields) or _read_unit(fields, "InjectedRadioactivity") != "MBq":
        return quantities
    return [
        Quantity(quantity.value, "Bq")
        if quantity.value > _MAX_PLAUSIBLE_DOSE_MBQ
        else Quantity(quantity.value * (1e6 if quantity.value < _MIN_PLAUSIBLE_DOSE_MBQ else 1), "MBq")
        for quantity in quantities
    ]


def _read_times_s(fields: SidecarFields, key: str) -> list[float]:
    factor = get_unit_factor(_read_unit(fields, key) or "s", SECONDS_PER_UNIT) or nan
    return [factor * value for value in _read_numbers(fields, key)]


def parse_time_of_day(value: object) -> time | None:
    """Parse `9:30`, `09:30:00.5`, DICOM's `093000.00`, or the time of day of an ISO date and time."""
    text = str(value).rpartition("T")[2]
    if not re.fullmatch(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?|\d{5,6}(\.\d+)?", text):
        return None
    try:
        return time.fromisoformat(re.sub(r"^(\d:|\d{5}(?!\d))", r"0\1", text))
    except ValueError:
        return None


def _read_injection_records(fields: SidecarFields) -> dict[str, InjectionRecord]:
    records = dict[str, InjectionRecord]()
    if offsets_s := _read_times_s(fields, "InjectionStart"):
        records["InjectionStart"] = offsets_s[0] if len(offsets_s) == 1 else nan
    if (injection_time := parse_time_of_day(fields.get("RadiopharmaceuticalStartTime"))) is not None:
        records["RadiopharmaceuticalStartTime"] = injection_time
    return records


def _compute_interval_s(start_time: time, end_time: time) -> float:
    """Return the signed interval between two times of day, within 12 hours either way."""
    return wrap_offset_s(to_seconds_since_midnight(end_time) - to_seconds_since_midnight(start_time))


def _add_scan_start(metadata: HeaderMetadata, fields: SidecarFields) -> HeaderMetadata:
    """Add ScanStart to the frame times if the first frame would otherwise start at the injection, before the scan."""
    scan_start_s = max(_read_times_s(fields, "ScanStart"), default=0)
    tolerance_s = compute_time_tolerance_s(get_half_life_s(parse_radionuclide(metadata.radionuclide)))
    is_start_at_injection = metadata.injection_records.get("InjectionStart") == 0 and 0 in metadata.frame_starts_s[:1]
    if not (is_start_at_injection and scan_start_s > tolerance_s):
        return metadata
    metadata = replace(metadata, frame_starts_s=[scan_start_s + start_s for start_s in metadata.frame_starts_s])
    if _read_times_s(fields, "ImageDecayCorrectionTime") != [0]:
        return metadata
    return metadata.mark_unresolved(
        "decay_reference_s", "ImageDecayCorrectionTime could be from time zero or from ScanStart"
    )


def _add_time_zero(metadata: HeaderMetadata, fields: SidecarFields) -> HeaderMetadata:
    """Set time zero. dcm2niix may omit TimeZero, and measures from SeriesTime, or from an earlier AcquisitionTime."""
    time_zero, series_time, acquisition_time = (
        parse_time_of_day(fields.get(key)) for key in ("TimeZero", "SeriesTime", "AcquisitionTime")
    )
    starts_s = [start_s for start_s in metadata.frame_starts_s if abs(start_s) < DAY_S]
    if (
        time_zero is None
        and acquisition_time is not None
        and (series_time is None or _compute_interval_s(series_time, acquisition_time) < 0)
    ):
        time_zero = (
            datetime.combine(date(2000, 1, 2), acquisition_time) - timedelta(seconds=min(starts_s, default=0))
        ).time()
    time_zero = series_time if time_zero is None else time_zero
    if time_zero is not None and acquisition_time is not None and starts_s:
        # AcquisitionTime can refer to any frame, and a curated TimeZero is less precise than the scanner's clock.
        tolerance_s = compute_time_tolerance_s(get_half_life_s(parse_radionuclide(metadata.radionuclide)))
        error_s = min(abs(start_s - _compute_interval_s(time_zero, acquisition_time)) for start_s in starts_s)
        if error_s > tolerance_s * (3 if "TimeZero" in fields else 1):
            reason = "AcquisitionTime disagrees with time zero and FrameTimesStart"
            return metadata.mark_unresolved("time_zero", reason).mark_unresolved("injection_s", reason)
    return replace(metadata, time_zero=time_zero)


def _add_decay_correction(metadata: HeaderMetadata, fields: SidecarFields) -> HeaderMetadata:
    is_corrected = _read_flag(fields, "ImageDecayCorrected")
    decay_correction: str | None = str(fields.get("DecayCorrection", "")).upper()
    if decay_correction not in ("START", "ADMIN", "NONE"):
        decay_correction = None if is_corrected is None else "START" if is_corrected else "NONE"
    elif is_corrected == (decay_correction == "NONE"):
        reason = f"DecayCorrection is {decay_correction}, and ImageDecayCorrected says otherwise"
        return metadata.mark_unresolved("decay_correction", reason)
    if (
        decay_correction == "NONE"
        and "DecayCorrection" not in fields
        and max(_read_decay_factors(fields), default=1) > 1
    ):
        reason = "ImageDecayCorrected is false, and DecayCorrectionFactor says otherwise"
        return metadata.mark_unresolved("decay_correction", reason)
    return replace(metadata, decay_correction=cast(DecayCorrection | None, decay_correction))


def _read_decay_factors(fields: SidecarFields) -> list[float]:
    return _read_numbers(fields, "DecayCorrectionFactor") or _read_numbers(fields, "DecayFactor")


def _add_decay_evidence(metadata: HeaderMetadata, fields: SidecarFields) -> HeaderMetadata:
    if metadata.decay_correction == "NONE":
        return metadata
    evidence = [
        DecayEvidence("ImageDecayCorrectionTime", reference_s)
        for reference_s in _read_times_s(fields, "ImageDecayCorrectionTime")
    ]
    series_time, acquisition_time = (parse_time_of_day(fields.get(key)) for key in ("SeriesTime", "AcquisitionTime"))
    if metadata.decay_correction == "START" and series_time is not None and "TimeZero" not in fields:
        # dcm2niix writes 0 for any START image. That means SeriesTime, unless post-processing has rewritten it.
        if acquisition_time is not None and _compute_interval_s(series_time, acquisition_time) < -1:
            reason = "SeriesTime is after the scan, so the time of the decay correction is unknown"
            return metadata.mark_unresolved("decay_reference_s", reason)
        evidence = evidence or [DecayEvidence("SeriesTime", 0.0)]
    starts_s = metadata.frame_starts_s
    references_s = _read_times_s(fields, "FrameReferenceTime")
    if starts_s and max(references_s, default=0) > max(starts_s) + 12 * HOUR_S:  # Copied from DICOM, in ms
        references_s = [reference_ms / 1000 for reference_ms in references_s]
    durations_s, decay_factors, frame_references_s = (
        values if len(values) == len(starts_s) else [None] * len(starts_s)
        for values in (metadata.frame_durations_s, _read_decay_factors(fields), references_s)
    )
    return replace(
        metadata,
        decay_evidence=evidence,
        frame_timings=list(map(FrameTiming, starts_s, durations_s, decay_factors, frame_references_s)),
        decay_factor_uncertainty=0 if "SeriesTime" in fields else _CURATED_DECAY_FACTOR_UNCERTAINTY,
    )
