"""Encoding of an attenuation map as a copy of the scanner's attenuation series, which is called the template."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from pydicom import Dataset
from pydicom.pixels import pixel_array

from petlift.core.arrays import Array
from petlift.core.hu_conversion import check_mu_map_scale
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.io.dicom.derived import UTF8_CHARACTER_SET, build_source_image_sequence
from petlift.io.dicom.read import DicomScan
from petlift.io.dicom.tags import get_number
from petlift.io.dicom.write_pet import build_pet_images
from petlift.runtime.errors import DataError
from petlift.transforms.resampling import resample_volume

_MRAC_SCALE_FACTOR = 10_000
"""The template value that represents 1/cm, unless its header states the unit 1/cm."""
_PIXEL_DEPENDENT_KEYWORDS = ("SmallestImagePixelValue", "LargestImagePixelValue", "PixelData")


def read_template_mu_map(template: DicomScan) -> Volume:
    """Return the attenuation map of `template` in 1/cm."""
    frames = template.stack.frames
    if len(frames) != 1 or template.stack.fractional_indices is not None or "ReferencedFrameNumber" in frames[0][0]:
        raise DataError(
            "The template must be one evenly spaced 3D volume in single-frame DICOM files. "
            "Select the scanner's attenuation series."
        )
    mu_per_cm = template.to_volume().array / _get_scale_factor(template)
    check_mu_map_scale(
        mu_per_cm,
        f"The template is not an attenuation map in 1/cm x {_MRAC_SCALE_FACTOR:,}. "
        "Select the scanner's attenuation series.",
    )
    return Volume(mu_per_cm, template.grid.affine, Unit.PER_CM)


def build_mu_map_images(mu_map: Volume, template: DicomScan, template_mu_map: Volume) -> Iterator[Dataset]:
    """Yield slices with the SOP class, grid, bit depth and private elements of `template`.

    Voxels where `mu_map` is NaN or outside its FOV take their values from `template_mu_map`.
    """
    finite_mask = np.isfinite(mu_map.array)
    mu_per_cm = resample_volume(mu_map.with_array(np.where(finite_mask, mu_map.array, 0)), template.grid).array
    coverage_fraction = resample_volume(mu_map.with_array(finite_mask), template.grid).array
    values = (np.maximum(mu_per_cm, 0) + (1 - coverage_fraction) * template_mu_map.array) * _get_scale_factor(template)
    template_slices = template.stack.frames[0]
    if template.unit == Unit.PER_CM:
        # Such a template is a PET series, whose slices each need a new RescaleSlope.
        images = build_pet_images(Volume(values, template.grid.affine, mu_map.unit), template)
        for image, template_slice in zip(images, template_slices, strict=True):
            image.update({element.tag: element for element in template_slice if element.is_private})
            yield image
    else:
        for z, template_slice in enumerate(template_slices):
            yield _replace_pixels(template_slice, values[..., z].T)


def _get_scale_factor(template: DicomScan) -> int:
    return 1 if template.unit == Unit.PER_CM else _MRAC_SCALE_FACTOR


def _replace_pixels(template_slice: Dataset, values: Array) -> Dataset:
    """Return a copy of `template_slice` that stores `values` with the same slope, intercept and bit depth."""
    intercept = get_number(template_slice, "RescaleIntercept") or 0
    stored_values = np.rint((values - intercept) / (get_number(template_slice, "RescaleSlope") or 1))
    max_stored_value = 2 ** (template_slice.BitsStored - template_slice.PixelRepresentation) - 1
    if not stored_values.max() <= max_stored_value:
        raise DataError(
            f"The attenuation map needs a stored value of {stored_values.max():.0f}, and the template's bit depth "
            f"allows at most {max_stored_value}. Check the image's `unit`."
        )
    elements = deepcopy(template_slice)
    image = Dataset({element.tag: element for element in elements if element.keyword not in _PIXEL_DEPENDENT_KEYWORDS})
    image.SpecificCharacterSet = UTF8_CHARACTER_SET
    image.SourceImageSequence = build_source_image_sequence(template_slice)
    dtype = pixel_array(template_slice).dtype.newbyteorder("<")
    image.add_new("PixelData", "OW", stored_values.astype(dtype).tobytes())
    return image
