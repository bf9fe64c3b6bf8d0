"""Reading of one series of a DICOM export, which is a directory, a zip archive or one Enhanced file."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import pixel_array

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array
from petlift.core.facts import NO_FACTS, Facts
from petlift.core.grid import Grid
from petlift.core.limits import check_image_shape, check_voxel_count, check_voxel_size
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.io.dicom.acquisition import extract_acquisition
from petlift.io.dicom.enhanced import is_enhanced, split_enhanced_frames
from petlift.io.dicom.files import FileEntry, open_file_entries
from petlift.io.dicom.geometry import SliceStack, build_slice_stack
from petlift.io.dicom.origin import get_patient, get_provenance
from petlift.io.dicom.padding import restore_missing_voxels
from petlift.io.dicom.pixel_data import check_pixel_data, decompress_images
from petlift.io.dicom.series import DicomSeries, find_series, get_patient_key, iter_image_headers, select_series
from petlift.io.dicom.tags import get_positive_number
from petlift.io.dicom.timing import compute_slice_decay_factors
from petlift.io.dicom.values import determine_unit, find_philips_calibration, rescale_pixels
from petlift.runtime.errors import FileReadError, wrap_read_errors

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class DicomScan:
    """A loaded series. Its headers identify the patient, so they must reach no output other than DICOM.

    Attributes:
        stack: The sorted datasets and their grid.
        modality: PET, MR or CT.
        unit: The unit of the values that `to_volume` returns.
        acquisition: The validated metadata, with the user's overrides.
        factor_tag: The tag of the private per-slice factor that converts counts to `unit`, or None.
    """

    stack: SliceStack
    modality: Modality
    unit: Unit
    acquisition: Acquisition
    factor_tag: int | None

    @property
    def grid(self) -> Grid:
        return self.stack.grid

    def to_volume(self) -> Volume:
        """Return the rescaled values as a volume. The scan must have been loaded with its pixels."""
        frames = self.stack.frames
        array = np.empty((len(frames), len(frames[0]), *self.grid.shape[1::-1]), np.float32)
        for frame_values, frame in zip(array, frames, strict=True):
            factors = self._compute_slice_factors(frame)
            for z, image in enumerate(frame):
                frame_values[z] = rescale_pixels(image, self.unit, factors[z])
                if "PixelPaddingValue" in image:
                    restore_missing_voxels(image, pixel_array(image), frame_values[z])
        values = self.stack.interpolate_slices(array.T)
        volume = Volume(values, self.grid.affine, self.unit, self.modality, self.acquisition)
        return replace(volume, patient=get_patient(frames[0][0]), provenance=get_provenance(frames[0][0]))

    def _compute_slice_factors(self, frame: Sequence[Dataset]) -> Array:
        """Return each slice's calibration factor, times its decay factor if the series is not decay-corrected."""
        tag, half_life_s = self.factor_tag, self.acquisition.half_life_s
        factors = np.array([(get_positive_number(image, tag) or 1) if tag else 1 for image in frame])
        if self.acquisition.decay_correction == "NONE" and half_life_s and self.unit == Unit.BQ_PER_ML:
            return factors * compute_slice_decay_factors(frame, half_life_s)
        return factors


@contextmanager
def open_dicom_export(path: Path) -> Iterator[list[DicomSeries]]:
    """Yield the series of the export at `path`. Their files can be read only inside the `with` block."""
    # pydicom's warnings quote header values, which can identify the patient.
    with warnings.catch_warnings(action="ignore"), open_file_entries(path) as files, wrap_read_errors(str(path)):
        yield find_series(files, str(path))


@contextmanager
def open_dicom_series(path: Path, selector: str | None, preferred_modality: Modality | None) -> Iterator[DicomSeries]:
    """Yield the series of the export at `path` that `select_series` selects."""
    with open_dicom_export(path) as series_list:
        yield select_series(series_list, selector, preferred_modality, str(path))


def read_dicom(
    path: Path, *, series: str | None, preferred_modality: Modality | None, facts: Facts = NO_FACTS
) -> Volume:
    """Return the selected series of the export at `path` as a volume, with the overrides in `facts`."""
    with open_dicom_series(path, series, preferred_modality) as selected_series:
        return load_scan(selected_series, str(path), facts).to_volume()


def read_first_patient_key(path: Path) -> tuple[str, str] | None:
    """Return the patient key of the first image of the export at `path`, or None if it has no image."""
    with warnings.catch_warnings(action="ignore"), open_file_entries(path) as files:
        return next((get_patient_key(header) for _, header in iter_image_headers(files, str(path))), None)


def load_scan(series: DicomSeries, location: str, facts: Facts = NO_FACTS, *, load_pixels: bool = True) -> DicomScan:
    """Read all files of a series, and determine its grid, unit and acquisition metadata.

    Args:
        series: A series of an export that is still open.
        location: The name of the series in error messages.
        facts: Values that override the header.
        load_pixels: Also read and decompress the pixel data, which `DicomScan.to_volume` requires.
    """
    check_voxel_count((series.header.Columns, series.header.Rows, series.image_count))
    datasets_by_file = {file: _read_dataset(file, location, load_pixels=load_pixels) for file in series.files}
    if load_pixels:
        decompress_images(datasets_by_file)
    images = [
        image
        for dataset in datasets_by_file.values()
        for image in (split_enhanced_frames(dataset, location) if is_enhanced(dataset) else [dataset])
    ]
    unit, factor_tag = determine_unit(images, location), None
    stack = build_slice_stack(images, location)
    check_image_shape((*stack.grid.shape, len(stack.frames)))
    check_voxel_size(stack.grid.voxel_mm, location)
    acquisition = extract_acquisition(stack.frames, half_life_s=facts.half_life_s)
    if unit == Unit.COUNTS and facts.unit is None:
        unit, factor_tag, acquisition = find_philips_calibration(images, acquisition)
    if stack.section_note:
        acquisition = acquisition.with_rule("coverage", stack.section_note)
    unit, acquisition = facts.override_header(unit, acquisition)
    logger.info(
        "DICOM %s series: shape %s, %d frames, unit %s", series.modality, stack.grid.shape, len(stack.frames), unit
    )
    if stack.fractional_indices is not None:
        logger.info("Interpolating %d unevenly spaced slices to even spacing", len(stack.frames[0]))
    return DicomScan(stack, series.modality, unit, acquisition, factor_tag)


def _read_dataset(file: FileEntry, location: str, *, load_pixels: bool) -> Dataset:
    with wrap_read_errors(f"{file} of {location}"), file.open_stream() as stream:
        dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=not load_pixels)
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        if frame_count != 1 and not is_enhanced(dataset):
            raise FileReadError(
                f"{location} has a file with {frame_count} frames and no per-frame positions. "
                "Export the original series."
            )
        if load_pixels:
            check_pixel_data(dataset, frame_count, location)
        return dataset
