"""Encoding of a volume as a new DICOM series in the study of a source series."""

import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset

from petlift.core.hu_conversion import AIR_HU
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.io.atomic import stage_output_directory
from petlift.io.dicom.derived import reorient_to_grid
from petlift.io.dicom.file_names import DICOM_OUTPUT_PATTERN, format_slice_filename
from petlift.io.dicom.padding import mark_missing_voxels
from petlift.io.dicom.read import DicomScan
from petlift.io.dicom.write_ct import AXIAL_GRID, build_ct_images
from petlift.io.dicom.write_pet import build_pet_images
from petlift.runtime.errors import wrap_read_errors


def build_padded_images(volume: Volume, source: DicomScan) -> Iterator[Dataset]:
    """Return the slices of `volume` as CT if its unit is HU, otherwise as PET, with NaN as the PixelPaddingValue."""
    is_ct = volume.unit == Unit.HU
    build_images = build_ct_images if is_ct else build_pet_images
    finite_mask = np.isfinite(volume.array)
    if finite_mask.all():
        return build_images(volume, source)
    missing_mask = ~np.isfinite(reorient_to_grid(volume, AXIAL_GRID if is_ct else source.grid).array)
    filled_volume = volume.with_array(np.where(finite_mask, volume.array, AIR_HU if is_ct else 0))
    return mark_missing_voxels(build_images(filled_volume, source), missing_mask)


def write_series(images: Iterable[Dataset], output_directory: Path, *, source_path: Path, overwrite: bool) -> None:
    """Write one file per image atomically, then delete the remaining files of an earlier series by petlift.

    Args:
        images: Complete datasets, with distinct values of InstanceNumber.
        output_directory: Files in it that do not match `DICOM_OUTPUT_PATTERN` are left unchanged.
        source_path: The export whose attributes `images` copy. An encoding error is attributed to it.
        overwrite: Allow a non-empty `output_directory`.
    """
    filenames = set()
    with (
        warnings.catch_warnings(action="ignore"),  # pydicom's warnings quote header values.
        stage_output_directory(output_directory, overwrite=overwrite) as staging_directory,
    ):
        for image in images:
            filenames.add(filename := format_slice_filename(image.InstanceNumber))
            # Encoding to memory keeps a write failure, such as a full disk, from being reported as a damaged header.
            with wrap_read_errors(f"the headers in {source_path}"), io.BytesIO() as buffer:
                pydicom.dcmwrite(buffer, image, enforce_file_format=True)
                file_bytes = buffer.getvalue()
            (staging_directory / filename).write_bytes(file_bytes)
    for path in output_directory.glob(DICOM_OUTPUT_PATTERN):
        if path.name not in filenames:
            path.unlink()


def read_written_header(directory: Path) -> tuple[Dataset, int] | None:
    """Return one header of the series that petlift wrote in `directory` and its file count, or None."""
    paths = sorted(directory.glob(DICOM_OUTPUT_PATTERN))
    if not paths:
        return None
    with wrap_read_errors(str(paths[-1])):
        return pydicom.dcmread(paths[-1], stop_before_pixels=True), len(paths)
