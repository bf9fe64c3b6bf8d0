"""Extraction of the acquisition metadata from the headers of a DICOM series."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from statistics import median

from pydicom import Dataset

from petlift.core.acquisition import Acquisition
from petlift.core.decay import parse_radionuclide
from petlift.core.header_terms import parse_tracer
from petlift.core.quantities import Quantity
from petlift.core.validation import HeaderMetadata, build_acquisition
from petlift.io.dicom.private_tags import (
    PHILIPS_ACTIVITY_FACTOR_TAG,
    PHILIPS_SUV_FACTOR_TAG,
    get_vendor,
    read_field_status,
)
from petlift.io.dicom.tags import (
    get_code_string,
    get_corrections,
    get_first_item,
    get_number,
    get_positive_number,
    get_text,
)
from petlift.io.dicom.timing import DicomFrames, add_timing


def extract_acquisition(frames: DicomFrames, *, half_life_s: float | None = None) -> Acquisition:
    """Return the validated acquisition metadata of a series.

    Args:
        frames: The headers, indexed by frame and then by slice.
        half_life_s: Overrides the header's half-life. It is needed here because the timing checks depend on it.
    """
    images = [image for frame in frames for image in frame]
    first_image = images[0]
    metadata = HeaderMetadata(
        manufacturer=get_text(first_image, "Manufacturer"), scanner_model=get_text(first_image, "ManufacturerModelName")
    )
    if first_image.Modality != "PT":
        return build_acquisition(replace(metadata, tube_voltage=_read_quantities([first_image], "KVP")))
    # Values are collected from all slices and all radiopharmaceuticals, so that validation can detect a conflict.
    radiopharmaceuticals = [
        item for image in images for item in image.get("RadiopharmaceuticalInformationSequence") or ()
    ]
    unresolved_fields, confirmed_fields = read_field_status(first_image)
    if half_life_s:
        half_lives = [Quantity(half_life_s)]
        unresolved_fields.discard("half_life_s")
        confirmed_fields.add("half_life_s")
    else:
        half_lives = _read_quantities(radiopharmaceuticals, "RadionuclideHalfLife")
    corrections = set(map(get_corrections, images)) - {""}
    metadata = replace(
        metadata,
        reconstruction=get_text(first_image, "ReconstructionMethod"),
        attenuation_correction=get_text(first_image, "AttenuationCorrectionMethod"),
        attenuation_corrected=all("ATTN" in codes for codes in corrections) if corrections else None,
        sex=get_text(first_image, "PatientSex"),
        suv_type=_read_suv_type(images),
        weight=_read_quantities(images, "PatientWeight", "kg" if "weight_kg" in confirmed_fields else None),
        height=_read_quantities(images, "PatientSize"),
        injected_activity=_read_quantities(radiopharmaceuticals, "RadionuclideTotalDose"),
        half_life=half_lives,
        suv_factor=_read_philips_suv_factor(images),
        confirmed_fields=confirmed_fields,
        unresolved_fields=dict.fromkeys(
            unresolved_fields, "the series that this one is derived from had missing or conflicting values"
        ),
    )
    if get_code_string(first_image, "Units") == "CM2ML" and get_code_string(first_image, "SUVType") not in ("", "BSA"):
        metadata = metadata.mark_unresolved("unit", "Units is CM2ML, and SUVType is not BSA. Give `unit`")
    if radiopharmaceuticals:
        metadata = _add_tracer(metadata, radiopharmaceuticals[0])
    acquisition = build_acquisition(add_timing(metadata, frames, radiopharmaceuticals), len(frames))
    return _flag_uncorrected_bed_positions(acquisition, frames)


def _read_quantities(datasets: Sequence[Dataset], keyword: str, unit: str | None = None) -> list[Quantity]:
    """Return the distinct non-zero values of `keyword`, in order of occurrence."""
    values = dict.fromkeys(get_number(dataset, keyword) for dataset in datasets)
    return [Quantity(value, unit) for value in values if value]


def _read_suv_type(images: Sequence[Dataset]) -> str | None:
    if get_code_string(images[0], "Units") != "GML":
        return None
    suv_types = {get_code_string(image, "SUVType") for image in images}
    return suv_types.pop() if len(suv_types) == 1 else "UNKNOWN"


def _add_tracer(metadata: HeaderMetadata, radiopharmaceutical: Dataset) -> HeaderMetadata:
    tracer_code = get_first_item(radiopharmaceutical, "RadiopharmaceuticalCodeSequence")
    radionuclide_code = get_first_item(radiopharmaceutical, "RadionuclideCodeSequence")
    tracer = parse_tracer(get_text(radiopharmaceutical, "Radiopharmaceutical"))
    return replace(
        metadata,
        tracer=tracer or get_text(tracer_code, "CodeMeaning"),
        radionuclide=parse_radionuclide(get_text(radionuclide_code, "CodeMeaning")),
    )


def _read_philips_suv_factor(images: Sequence[Dataset]) -> tuple[float, float] | None:
    """Return the median ratio of Philips' SUV factor to its activity factor, and the relative rounding error."""
    if get_vendor(images[0]) != "Philips":
        return None
    ratios, relative_errors = [], []
    for image in images:
        suv_factor = get_positive_number(image, PHILIPS_SUV_FACTOR_TAG)
        activity_factor = get_positive_number(image, PHILIPS_ACTIVITY_FACTOR_TAG)
        if suv_factor and activity_factor:
            last_digit_exponent = int(Decimal(get_code_string(image, PHILIPS_SUV_FACTOR_TAG)).as_tuple().exponent)
            rounding_fraction = 0.5 * 10.0**last_digit_exponent / suv_factor
            ratios.append(suv_factor / activity_factor)
            relative_errors.append(rounding_fraction / (1 - rounding_fraction))
    return (median(ratios), median(relative_errors)) if ratios else None


def _flag_uncorrected_bed_positions(acquisition: Acquisition, frames: DicomFrames) -> Acquisition:
    """Mark the slices unresolved if they differ in start time, lack decay correction, and have no half-life."""
    if acquisition.decay_correction != "NONE" or acquisition.half_life_s:
        return acquisition
    if all(len({get_code_string(image, "AcquisitionTime") for image in frame}) == 1 for frame in frames):
        return acquisition
    reason = "the slices were scanned at different times, with no decay correction. Give `half_life_s`"
    return acquisition.mark_unresolved("decay_correction", reason).mark_unresolved("slices", reason)
