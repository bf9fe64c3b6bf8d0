"""The unit of a DICOM series, and the rescaling of its stored pixel values to that unit."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.pixels import pixel_array

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array
from petlift.core.hu_conversion import AIR_HU
from petlift.core.units import Unit
from petlift.io.dicom.private_tags import PHILIPS_ACTIVITY_FACTOR_TAG, PHILIPS_SUV_FACTOR_TAG, get_vendor
from petlift.io.dicom.tags import get_code_string, get_number, get_positive_number
from petlift.runtime.errors import DataError, MetadataError

PET_UNITS = {
    "BQML": Unit.BQ_PER_ML,
    "GML": Unit.SUV,
    "CM2ML": Unit.SUV_AREA,
    "CNTS": Unit.COUNTS,
    "PROPCNTS": Unit.PROPORTIONAL_COUNTS,
    "1CM": Unit.PER_CM,
}
"""The unit for each value of the Units attribute."""

_PHILIPS_FACTOR_TAGS = {Unit.BQ_PER_ML: PHILIPS_ACTIVITY_FACTOR_TAG, Unit.SUV: PHILIPS_SUV_FACTOR_TAG}
_MIN_VALID_HU = -1100


def determine_unit(images: Sequence[Dataset], location: str) -> Unit:
    """Return the unit of the rescaled values. Reject PET that is gated, mixes units, or has an invalid rescaling."""
    first_image = images[0]
    if first_image.Modality != "PT":
        is_hu = first_image.Modality == "CT" and get_code_string(first_image, "RescaleType") in ("HU", "", "US")
        return Unit.HU if is_hu else Unit.UNKNOWN
    if "GATED" in get_code_string(first_image, "SeriesType") or (get_number(first_image, "NumberOfTimeSlots") or 1) > 1:
        raise DataError(f"{location} is gated. Export an ungated reconstruction.")
    if len({get_code_string(image, "Units") for image in images}) != 1:
        raise MetadataError(f"{location} mixes units: its slices differ in Units. Export it again from the scanner.")
    if any(get_number(image, "RescaleSlope") is None or get_number(image, "RescaleIntercept") for image in images):
        raise MetadataError(
            f"{location} has PET slices without RescaleSlope or with a non-zero intercept (RescaleIntercept), so their "
            "values are unreliable. Export it again from the scanner."
        )
    return PET_UNITS.get(get_code_string(first_image, "Units"), Unit.UNKNOWN)


def find_philips_calibration(
    images: Sequence[Dataset], acquisition: Acquisition
) -> tuple[Unit, int | None, Acquisition]:
    """Find the private Philips scale factor that calibrates a series in counts.

    Returns:
        The calibrated unit, the tag of the factor, and `acquisition` with a note. Without a usable factor, the unit is
        counts and the tag is None.
    """
    if get_vendor(images[0]) == "Philips" and acquisition.attenuation_corrected is not False:
        for unit, tag in _PHILIPS_FACTOR_TAGS.items():
            if not all(get_positive_number(image, tag) for image in images):
                continue
            if unit == Unit.SUV and acquisition.decay_correction in (None, "NONE"):
                reason = "Philips' SUV factor needs a decay-corrected scan"
                return Unit.COUNTS, None, acquisition.mark_unresolved("unit", reason)
            return unit, tag, acquisition.with_rule("unit", f"counts are scaled to {unit} by Philips' factor")
    return Unit.COUNTS, None, acquisition


def rescale_pixels(image: Dataset, unit: Unit, factor: float = 1.0) -> Array:
    """Return stored value x `factor` x RescaleSlope + RescaleIntercept for one slice, in floating point."""
    stored_values, slope = pixel_array(image), get_number(image, "RescaleSlope")
    values = stored_values * (factor * (1.0 if slope is None else slope)) + (get_number(image, "RescaleIntercept") or 0)
    if unit == Unit.HU:
        # Scanners fill the outside of their FOV with PixelPaddingValue, or with a value far below air.
        values[(stored_values == image.get("PixelPaddingValue", np.nan)) | (values < _MIN_VALID_HU)] = AIR_HU
    return values
