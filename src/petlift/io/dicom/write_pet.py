"""Encoding of a volume as a derived PET series that fuses with its source and gives the same SUV in other software."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from pydicom import Dataset

from petlift.core.acquisition import Acquisition
from petlift.core.suv import compute_suv_factors
from petlift.core.units import BQ_PER_ML_FACTORS, Modality, Unit
from petlift.core.volume import Volume
from petlift.io.dicom.derived import iter_positioned_slices, quantize_to_int16, reorient_to_grid, set_pixels
from petlift.io.dicom.pet_header import build_frame_header
from petlift.io.dicom.read import DicomScan
from petlift.io.dicom.timing import find_earliest_slice, get_time_zero
from petlift.io.dicom.values import PET_UNITS
from petlift.runtime.errors import DataError, MetadataError, PetliftError

_SUV_FIELD_PLACEHOLDERS = {"weight_kg": 70.0, "injected_bq": 1e8, "half_life_s": None}
_SUV_TOLERANCE = 5e-3


def build_pet_images(volume: Volume, source: DicomScan) -> Iterator[Dataset]:
    """Yield the slices of `volume`, frame by frame, with the acquisition attributes of `source`.

    All slices of a frame take the times of its earliest source slice, to which reading decay-corrected their values.
    """
    if source.modality != Modality.PET:
        raise DataError(f"The source series of a PET image must be PET, got {source.modality}.")
    frames = source.stack.frames
    if volume.frame_count != len(frames):
        raise DataError(
            f"The image has {volume.frame_count} frames and its source series has {len(frames)}. They must be equal."
        )
    if volume.unit in BQ_PER_ML_FACTORS:
        volume = volume.to_unit(Unit.BQ_PER_ML)
    units_code = next((code for code, unit in PET_UNITS.items() if unit == volume.unit), None)
    if not units_code:
        raise MetadataError(f"DICOM has no PET unit for an image whose unit is {volume.unit}. Give `unit`.")
    _check_suv_preserved(volume, source.acquisition)
    volume = reorient_to_grid(volume, source.grid)
    slice_count, time_zero = volume.grid.shape[2], get_time_zero(frames)
    for frame_index, frame in enumerate(frames):
        header = build_frame_header(find_earliest_slice(frame), source.acquisition, time_zero)
        header.Units, header.NumberOfSlices = units_code, slice_count
        if volume.unit in (Unit.SUV, Unit.SUV_AREA):
            header.SUVType = "BSA" if volume.unit == Unit.SUV_AREA else volume.acquisition.suv_type or "BW"
        header.SeriesType = ["DYNAMIC" if volume.is_dynamic else "STATIC", "IMAGE"]
        if volume.is_dynamic:
            header.NumberOfTimeSlices = len(frames)
        frame_volume = volume.with_array(volume.array[..., frame_index]) if volume.is_dynamic else volume
        for slice_number, (image, values) in enumerate(iter_positioned_slices(frame_volume, header, frame), 1):
            stored_values, slope = quantize_to_int16(values)
            set_pixels(image, stored_values, slope=slope)
            image.ImageIndex = frame_index * slice_count + slice_number
            yield image


def _check_suv_preserved(volume: Volume, source_acquisition: Acquisition) -> None:
    """Raise `MetadataError` if `volume` would have a different SUV with the header of the source series."""
    acquisition = volume.acquisition
    if acquisition.suv_type == "UNKNOWN":
        raise MetadataError('The SUV type of the image is unknown. If it is SUVbw, give `unit="g/mL"`.')
    source_correction = source_acquisition.decay_correction
    is_preserved = source_correction is None or acquisition.decay_correction in (None, source_correction)
    # A value that only one side has cannot conflict, and one that both lack must not prevent the comparison.
    for field_name, placeholder in _SUV_FIELD_PLACEHOLDERS.items():
        value, source_value = getattr(acquisition, field_name), getattr(source_acquisition, field_name)
        acquisition = acquisition.with_value(field_name, value or source_value or placeholder)
        source_acquisition = source_acquisition.with_value(field_name, source_value or value or placeholder)
    with suppress(PetliftError):
        factors = compute_suv_factors(Unit.BQ_PER_ML, acquisition, volume.frame_count)
        source_factors = compute_suv_factors(Unit.BQ_PER_ML, source_acquisition, volume.frame_count)
        is_preserved = np.allclose(source_factors / factors, 1, atol=_SUV_TOLERANCE)
    if volume.unit == Unit.BQ_PER_ML and not is_preserved:
        raise MetadataError(
            "The image and its source series differ in weight, dose or decay correction, so its SUV would change. "
            'Pass the series that it was derived from as `like`, or write it with `units="suv"`.'
        )
