"""The acquisition attributes of one frame of a derived PET series."""

import re
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset
from pydicom.uid import PositronEmissionTomographyImageStorage

from petlift.core.acquisition import Acquisition
from petlift.core.decay import compute_mean_activity_time_s
from petlift.core.decay_reference import compute_frame_reference_offset_s
from petlift.io.dicom.derived import build_code_sequence, build_study_header, copy_attributes, format_decimal_string
from petlift.io.dicom.private_tags import write_field_status, write_private_decay_time
from petlift.io.dicom.tags import (
    TimedEvent,
    get_acquisition_datetime,
    get_code_string,
    get_corrections,
    get_event_datetime,
    get_first_item,
    get_radiopharmaceutical,
)
from petlift.io.dicom.timing import compute_activity_time, get_frame_duration_s

_METHOD_KEYWORDS = "ReconstructionMethod AttenuationCorrectionMethod ScatterCorrectionMethod RandomsCorrectionMethod"
_CONFIRMABLE_FIELDS = ("weight_kg", "injected_bq", "half_life_s", "injection_s", "decay_reference_s")


def build_frame_header(source_slice: Dataset, acquisition: Acquisition, time_zero: datetime | None) -> Dataset:
    """Return the attributes that all slices of one derived frame share.

    Args:
        source_slice: The earliest slice of the source frame.
        acquisition: The validated metadata of the source series, which takes precedence over `source_slice`.
        time_zero: The start of the first frame of the source series, if it is known.
    """
    header = build_study_header(source_slice, PositronEmissionTomographyImageStorage, "PT")
    copy_attributes(
        source_slice,
        header,
        required="CorrectedImage CollimatorType AcquisitionDate AcquisitionTime ActualFrameDuration",
        optional=f"SeriesDate SeriesTime DecayCorrection FrameReferenceTime {_METHOD_KEYWORDS}",
    )
    header.ImageType = ["DERIVED", "PRIMARY"]
    header.CountsSource = get_code_string(source_slice, "CountsSource") or "EMISSION"
    _set_patient_attributes(header, source_slice, acquisition)
    radiopharmaceutical = _build_radiopharmaceutical(get_radiopharmaceutical(source_slice), acquisition, time_zero)
    header.RadiopharmaceuticalInformationSequence = [radiopharmaceutical]
    if unresolved_fields := _list_unresolved_fields(acquisition):
        # Without a dose, no viewer computes an SUV from the unreliable times that DICOM requires.
        radiopharmaceutical.pop("RadionuclideTotalDose", None)
    write_field_status(header, unresolved_fields, list(filter(acquisition.is_confirmed, _CONFIRMABLE_FIELDS)))
    _set_corrections(header, source_slice, acquisition)
    header.setdefault("FrameReferenceTime", 0)
    if header.get("DecayCorrection") != "NONE":
        header.DecayFactor = 1  # A placeholder, which `_set_times` replaces if the times determine the factor.
    if time_zero:
        _set_times(header, source_slice, acquisition, time_zero)
    return header


def _set_patient_attributes(header: Dataset, source_slice: Dataset, acquisition: Acquisition) -> None:
    for keyword in ("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"):
        setattr(header, keyword, _copy_valid_code(source_slice, keyword))
    source_orientation = get_first_item(source_slice, "PatientOrientationCodeSequence")
    for orientation in header.PatientOrientationCodeSequence:
        if modifier := _copy_valid_code(source_orientation, "PatientOrientationModifierCodeSequence"):
            orientation.PatientOrientationModifierCodeSequence = modifier
    header.PatientWeight = acquisition.weight_kg and format_decimal_string(acquisition.weight_kg)
    header.PatientSize = acquisition.height_cm and format_decimal_string(acquisition.height_cm / 100)
    header.PatientSex = acquisition.sex


def _set_corrections(header: Dataset, source_slice: Dataset, acquisition: Acquisition) -> None:
    """Make DecayCorrection and CorrectedImage consistent with `acquisition`."""
    if decay_correction := acquisition.decay_correction:
        header.DecayCorrection = decay_correction
        if codes := re.findall(r"\w+", get_corrections(source_slice)):
            decay_codes = [] if decay_correction == "NONE" else ["DECY"]
            header.CorrectedImage = [code for code in codes if code != "DECY"] + decay_codes
    if acquisition.attenuation_corrected is False and (codes := re.findall(r"\w+", get_corrections(header))):
        header.CorrectedImage = [code for code in codes if code != "ATTN"] or ["NORM"]


def _list_unresolved_fields(acquisition: Acquisition) -> set[str]:
    """Return the unresolved fields that a reader would otherwise take from mandatory attributes."""
    unresolved_fields = {"decay_correction", "half_life_s", "slices", "unit"} & set(acquisition.doubts)
    if acquisition.decay_correction == "START" and acquisition.decay_reference_s is None:
        unresolved_fields.add("decay_reference_s")
    if acquisition.decay_correction == "NONE":
        unresolved_fields |= {"frame_starts_s", "frame_durations_s"} & set(acquisition.doubts)
    return unresolved_fields


def _copy_valid_code(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return a copy of a code sequence, or an empty one if its item is incomplete, as scanners often write it."""
    item = get_first_item(dataset, keyword)
    values = [item.get("CodeValue"), item.get("CodingSchemeDesignator"), item.get("CodeMeaning")]
    return build_code_sequence(*map(str, values)) if all(values) else []


def _build_radiopharmaceutical(source_item: Dataset, acquisition: Acquisition, time_zero: datetime | None) -> Dataset:
    """Return an item with the dose in Bq and the resolved injection time, which other software may fail to derive."""
    item = Dataset()
    copy_attributes(
        source_item,
        item,
        optional="Radiopharmaceutical RadiopharmaceuticalRoute RadiopharmaceuticalVolume RadionuclidePositronFraction",
    )
    item.RadionuclideCodeSequence = _copy_valid_code(source_item, "RadionuclideCodeSequence")
    if tracer_code := _copy_valid_code(source_item, "RadiopharmaceuticalCodeSequence"):
        item.RadiopharmaceuticalCodeSequence = tracer_code
    if acquisition.injected_bq:
        item.RadionuclideTotalDose = format_decimal_string(acquisition.injected_bq)
    if acquisition.half_life_s:
        item.RadionuclideHalfLife = format_decimal_string(acquisition.half_life_s)
    if "injection_s" not in acquisition.doubts:
        copy_attributes(source_item, item, optional="RadiopharmaceuticalStartTime RadiopharmaceuticalStartDateTime")
    if time_zero and acquisition.injection_s is not None:
        injection_time = time_zero + timedelta(seconds=acquisition.injection_s)
        item.RadiopharmaceuticalStartTime = f"{injection_time:%H%M%S.%f}"
        item.RadiopharmaceuticalStartDateTime = f"{injection_time:%Y%m%d%H%M%S.%f}"
    return item


def _set_times(header: Dataset, source_slice: Dataset, acquisition: Acquisition, time_zero: datetime) -> None:
    """Set all timing attributes so that every convention of other software gives the same decay reference time."""
    frame_start = get_acquisition_datetime(source_slice) or time_zero
    duration_s = get_frame_duration_s(source_slice) or 0.0
    if acquisition.is_confirmed("frame_durations_s") and acquisition.frame_durations_s:
        duration_s = acquisition.frame_durations_s[0]
        header.ActualFrameDuration = round(1000 * duration_s)
    half_life_s = acquisition.half_life_s if duration_s else None
    if (
        acquisition.activity_times_s
        and half_life_s
        and (activity_time := compute_activity_time(source_slice, half_life_s))
    ):
        frame_start = activity_time - timedelta(seconds=compute_mean_activity_time_s(duration_s, half_life_s))
    _set_event_datetime(header, "Acquisition", frame_start)

    references_s = {"START": acquisition.decay_reference_s, "ADMIN": acquisition.injection_s}
    reference_s = references_s.get(acquisition.decay_correction or "")
    series_start = get_event_datetime(source_slice, "Series") or time_zero
    if acquisition.decay_correction == "START" and reference_s is not None:
        series_start = time_zero + timedelta(seconds=reference_s)
        write_private_decay_time(header, series_start)
    elif not time_zero - timedelta(hours=12) < series_start <= min(time_zero, frame_start):
        series_start = min(time_zero, frame_start)
    _set_event_datetime(header, "Series", series_start)

    frame_offset_s = (frame_start - series_start).total_seconds()
    frame_reference_s = frame_offset_s + compute_frame_reference_offset_s(acquisition, duration_s)
    header.FrameReferenceTime = format_decimal_string(round(1000 * frame_reference_s))
    if reference_s is not None and half_life_s:
        frame_start_s = (frame_start - time_zero).total_seconds()
        decay_time_s = frame_start_s + compute_mean_activity_time_s(duration_s, half_life_s) - reference_s
        header.DecayFactor = format_decimal_string(2 ** np.clip(decay_time_s / half_life_s, -100, 100))


def _set_event_datetime(header: Dataset, event: TimedEvent, timestamp: datetime) -> None:
    setattr(header, f"{event}Date", f"{timestamp:%Y%m%d}")
    setattr(header, f"{event}Time", f"{timestamp:%H%M%S.%f}")
