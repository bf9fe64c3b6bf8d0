"""The attributes, the geometry and the pixel encoding that all derived DICOM series share."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import datetime

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from petlift import __version__
from petlift.core.arrays import Array
from petlift.core.grid import LPS_TO_RAS, Grid, Reorientation
from petlift.core.volume import Volume
from petlift.io.dicom.tags import get_number
from petlift.runtime.errors import DataError, MetadataError, wrap_read_errors

UTF8_CHARACTER_SET = "ISO_IR 192"

_REQUIRED_STUDY_KEYWORDS = (
    "PatientName PatientID PatientBirthDate PatientSex StudyInstanceUID StudyDate StudyTime StudyID AccessionNumber "
    "ReferringPhysicianName FrameOfReferenceUID PositionReferenceIndicator Manufacturer"
)
_OPTIONAL_STUDY_KEYWORDS = (
    "IssuerOfPatientID PatientAge PatientSize PatientWeight StudyDescription InstitutionName ManufacturerModelName "
    "BodyPartExamined TimezoneOffsetFromUTC"
)
_SERIES_NUMBER_OFFSET = 1000
_MAX_DESCRIPTION_BYTES = 64
"""DICOM limits SeriesDescription to 64 characters, but validators count bytes."""
_MAX_STORED_VALUE = 32_766


def create_uid() -> UID:
    """Return a random UID under the 2.25 root."""
    return generate_uid(prefix=None)


def format_decimal_string(value: float) -> str:
    """Format `value` as a DS value, which has at most 16 characters."""
    return format_number_as_ds(float(value))


def copy_attributes(source: Dataset, target: Dataset, *, required: str = "", optional: str = "") -> None:
    """Copy attributes from `source` to `target`.

    Args:
        source: The dataset to read.
        target: The dataset to modify.
        required: Space-separated keywords that are set to an empty value if `source` has none.
        optional: Space-separated keywords that are omitted if `source` has no value.
    """
    for keyword in (*required.split(), *optional.split()):
        if source.get(keyword) not in (None, ""):
            target[keyword] = deepcopy(source[keyword])
        elif keyword in required.split():
            setattr(target, keyword, None)


def build_code_sequence(value: str, scheme: str, meaning: str) -> list[Dataset]:
    """Return a code sequence with one item."""
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, meaning
    return [item]


def build_study_header(source: Dataset, sop_class: UID, modality: str) -> Dataset:
    """Return a header with the patient, study and frame of reference of `source`, and none of its other attributes."""
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if not source.get(keyword):
            raise MetadataError(
                f"The source series has no {keyword}, so a derived series could not be fused with it. "
                "Write NIfTI instead."
            )
    header = Dataset()
    header.SpecificCharacterSet, header.SOPClassUID, header.Modality = UTF8_CHARACTER_SET, sop_class, modality
    copy_attributes(source, header, required=_REQUIRED_STUDY_KEYWORDS, optional=_OPTIONAL_STUDY_KEYWORDS)
    if source.get("Laterality") or "BodyPartExamined" not in header:
        copy_attributes(source, header, required="Laterality")
    return header


def assign_new_series(images: Iterable[Dataset], source: Dataset, *, title: str, description: str) -> Iterator[Dataset]:
    """Yield `images` with new UIDs and numbers, and with the attributes that record petlift as their creator.

    Args:
        images: The slices of the new series, in order.
        source: One header of the source series.
        title: The prefix of SeriesDescription, which is followed by that of `source`.
        description: The value of DerivationDescription.
    """
    series_uid, creation_time, equipment = create_uid(), datetime.now(), Dataset()
    equipment.Manufacturer, equipment.SoftwareVersions = "petlift", __version__
    equipment.PurposeOfReferenceCodeSequence = build_code_sequence("109102", "DCM", "Processing Equipment")
    series_description = f"{title}: {source.get('SeriesDescription') or ''}".removesuffix(": ")
    series_description = series_description.encode()[:_MAX_DESCRIPTION_BYTES].decode(errors="ignore")
    for instance_number, image in enumerate(images, 1):
        image.SeriesInstanceUID, image.SOPInstanceUID, image.InstanceNumber = series_uid, create_uid(), instance_number
        image.SeriesNumber = (int(get_number(source, "SeriesNumber") or 0) + _SERIES_NUMBER_OFFSET) % 2**31
        image.SeriesDescription, image.DerivationDescription = series_description, description
        image.ContributingEquipmentSequence = [equipment]
        image.InstanceCreationDate, image.InstanceCreationTime = f"{creation_time:%Y%m%d}", f"{creation_time:%H%M%S}"
        with wrap_read_errors("the headers of the source series"):
            # Iteration decodes each element. A raw element in a sequence would keep the source's character set.
            for _ in image.iterall():
                pass
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        yield image


def build_source_image_sequence(source: Dataset) -> list[Dataset]:
    """Return a SourceImageSequence that references the image or frame `source`."""
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = source.SOPClassUID, source.SOPInstanceUID
    copy_attributes(source, item, optional="ReferencedFrameNumber")
    return [item]


def iter_positioned_slices(
    volume: Volume, common_header: Dataset, source_slices: Sequence[Dataset]
) -> Iterator[tuple[Dataset, Array]]:
    """Yield the header and the (row, column) values of each slice of a static `volume`.

    Each header is `common_header` plus the slice geometry and a reference to the nearest of `source_slices`.
    """
    lps_affine = LPS_TO_RAS @ volume.affine
    column_spacing_mm, row_spacing_mm, _ = volume.grid.voxel_mm
    row_direction, column_direction = lps_affine[:3, 0] / column_spacing_mm, lps_affine[:3, 1] / row_spacing_mm
    slice_normal, slice_step_mm = np.cross(row_direction, column_direction), lps_affine[:3, 2]
    source_positions_mm = np.array([source.ImagePositionPatient for source in source_slices], float) @ slice_normal
    for z in range(volume.grid.shape[2]):
        origin_mm = lps_affine[:3, 3] + z * slice_step_mm
        position_mm = origin_mm @ slice_normal
        image = Dataset(dict(common_header.items()))
        image.ImagePositionPatient = _format_decimal_strings(origin_mm, 6)
        image.ImageOrientationPatient = _format_decimal_strings((*row_direction, *column_direction), 9)
        image.PixelSpacing = _format_decimal_strings((row_spacing_mm, column_spacing_mm), 7)
        image.SliceThickness, image.SliceLocation = _format_decimal_strings(
            (slice_step_mm @ slice_normal, position_mm), 6
        )
        nearest_index = int(np.abs(source_positions_mm - position_mm).argmin())
        image.SourceImageSequence = build_source_image_sequence(source_slices[nearest_index])
        yield image, volume.array[:, :, z].T


def reorient_to_grid(volume: Volume, grid: Grid) -> Volume:
    """Return `volume` with its axes permuted and flipped to the orientation nearest to `grid`, without resampling."""
    reorientation = Reorientation.from_grid(volume.grid, target_grid=grid)
    output_grid = reorientation.grid
    row_direction, column_direction = (output_grid.affine[:3, axis] / output_grid.voxel_mm[axis] for axis in (0, 1))
    if not abs(cosine := row_direction @ column_direction) < 1e-4:
        raise DataError(
            f"DICOM requires orthogonal rows and columns, but the slices are sheared (cosine {cosine:.2g}). "
            "Resample the image."
        )
    return replace(volume, array=reorientation.reorient_array(volume.array), affine=output_grid.affine)


def set_pixels(image: Dataset, stored_values: Array, *, slope: str = "1") -> None:
    """Set the 16-bit pixel data of `image`, with RescaleSlope `slope` and RescaleIntercept 0."""
    image.set_pixel_data(np.ascontiguousarray(stored_values), "MONOCHROME2", 16, generate_instance_uid=False)
    image.RescaleSlope, image.RescaleIntercept = slope, "0"


def quantize_to_int16(values: Array) -> tuple[Array, str]:
    """Return int16 stored values and their RescaleSlope, which is rounded to DS precision before the division."""
    slope = f"{np.abs(values).max() / _MAX_STORED_VALUE or 1:.8e}"
    return np.rint(values / np.float64(slope)).astype(np.int16), slope


def _format_decimal_strings(values: Iterable[float], decimal_count: int) -> list[str]:
    return [format_decimal_string(round(value, decimal_count)) for value in values]
