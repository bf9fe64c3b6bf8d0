"""Sorting of DICOM slices by position and time, and the voxel grid that they define."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from petlift.core.arrays import Array
from petlift.core.grid import LPS_TO_RAS, Grid
from petlift.io.dicom.frames import check_series_complete, sort_by_time
from petlift.io.dicom.tags import get_positive_number
from petlift.runtime.errors import FileReadError

_GEOMETRY_KEYWORDS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_POSITION_TOLERANCE_MM = 0.01
_MAX_GAP_RATIO = 1.25
"""In unevenly spaced CT, a gap of this multiple of the expected spacing or more indicates a missing slice."""


@dataclass(frozen=True, repr=False)
class SliceStack:
    """The sorted images of a series, and their grid.

    Attributes:
        frames: The datasets, indexed by frame and then by position along the slice normal.
        grid: The evenly spaced grid, with the axes (column, row, slice). A gantry tilt appears as a shear.
        fractional_indices: For unevenly spaced CT, the position of each grid slice as an index into a frame's images.
        section_note: The slice range, if the images are a section of a longer series.
    """

    frames: list[list[Dataset]]
    grid: Grid
    fractional_indices: Array | None
    section_note: str | None

    def interpolate_slices(self, array: Array) -> Array:
        """Interpolate `array`, with the axes (x, y, image, frame), linearly to the slices of `grid`."""
        if self.fractional_indices is None:
            return array
        lower_indices = np.minimum(self.fractional_indices.astype(int), array.shape[2] - 2)
        weights = (self.fractional_indices - lower_indices).astype(np.float32)[:, None]
        return array[:, :, lower_indices] * (1 - weights) + array[:, :, lower_indices + 1] * weights


def build_slice_stack(images: Sequence[Dataset], location: str) -> SliceStack:
    """Sort `images` and compute their grid. A series is dynamic only if its slice positions repeat.

    Args:
        images: Classic single-frame datasets, in any order.
        location: The name of the series in error messages.
    """
    _check_common_geometry(images, location)
    first_image = images[0]
    row_direction, column_direction = np.array(first_image.ImageOrientationPatient, float).reshape(2, 3)
    slice_normal = np.cross(row_direction, column_direction)
    slices = _group_by_position(images, slice_normal, location)
    first_frame = [slice_images[0] for slice_images in slices]
    origins_mm = np.array([image.ImagePositionPatient for image in first_frame], float)
    fractional_indices = _compute_fractional_indices(first_frame, origins_mm, slice_normal, location)
    section_note = check_series_complete(slices, origins_mm @ slice_normal, location)

    slice_count = len(slices if fractional_indices is None else fractional_indices)
    row_spacing_mm, column_spacing_mm = map(float, first_image.PixelSpacing)
    slice_step_mm = (origins_mm[-1] - origins_mm[0]) / (slice_count - 1)
    lps_affine = np.eye(4)
    lps_affine[:3] = np.column_stack(
        [row_direction * column_spacing_mm, column_direction * row_spacing_mm, slice_step_mm, origins_mm[0]]
    )
    grid = Grid((first_image.Columns, first_image.Rows, slice_count), LPS_TO_RAS @ lps_affine)
    return SliceStack([list(frame) for frame in zip(*slices, strict=True)], grid, fractional_indices, section_note)


def _check_common_geometry(images: Sequence[Dataset], location: str) -> None:
    for keyword in _GEOMETRY_KEYWORDS:
        if not all(image.get(keyword) for image in images):
            raise FileReadError(f"{location} has images without {keyword}. Export the original series.")
    first_image = images[0]
    if not all(
        (image.Rows, image.Columns) == (first_image.Rows, first_image.Columns)
        and _is_close(image.PixelSpacing, first_image.PixelSpacing)
        and _is_close(image.ImageOrientationPatient, first_image.ImageOrientationPatient)
        for image in images
    ):
        raise FileReadError(
            f"{location} mixes matrix sizes, orientations or pixel sizes in one series. "
            "Export each reconstruction separately."
        )


def _is_close(values: Sequence[float], reference_values: Sequence[float]) -> bool:
    return all(abs(value - reference) <= 1e-3 for value, reference in zip(values, reference_values, strict=True))


def _group_by_position(images: Sequence[Dataset], slice_normal: Array, location: str) -> list[list[Dataset]]:
    """Return `images` indexed by position along `slice_normal` and then by frame."""
    positions_mm = np.array([image.ImagePositionPatient for image in images], float) @ slice_normal
    order = np.argsort(positions_mm, kind="stable")
    index_groups = np.split(order, np.flatnonzero(np.diff(positions_mm[order]) > _POSITION_TOLERANCE_MM) + 1)
    if len(index_groups) < 2:
        raise FileReadError(f"{location} has a single slice. Pass the directory or zip with the complete series.")
    return [sort_by_time([images[index] for index in indices], location) for indices in index_groups]


def _compute_fractional_indices(
    images: list[Dataset], origins_mm: Array, slice_normal: Array, location: str
) -> Array | None:
    """Return the positions of evenly spaced slices as indices into `images`, or None if they are evenly spaced already.

    Only CT may change its spacing within a series, and one isolated wide gap is a missing slice.
    """
    positions_mm = origins_mm @ slice_normal
    gaps_mm = np.diff(positions_mm)
    if _is_on_line(origins_mm, np.linspace(0, 1, len(images)), tolerance_mm=0.1 * gaps_mm.min()):
        return None
    fractions = (positions_mm - positions_mm[0]) / np.ptp(positions_mm)
    thicknesses_mm = np.array([get_positive_number(image, "SliceThickness") or np.inf for image in images])
    neighbor_gaps_mm = np.maximum(np.append(gaps_mm[1:], 0), np.append(0, gaps_mm[:-1]))
    adjacent_thicknesses_mm = np.maximum(thicknesses_mm[1:], thicknesses_mm[:-1])
    expected_gaps_mm = np.minimum(neighbor_gaps_mm, np.maximum(adjacent_thicknesses_mm, gaps_mm.min()))
    outlier_index = int(np.argmax(gaps_mm / expected_gaps_mm))
    if not (
        images[0].Modality == "CT"
        and _is_on_line(origins_mm, fractions, tolerance_mm=0.1 * gaps_mm.min())
        and gaps_mm[outlier_index] < _MAX_GAP_RATIO * expected_gaps_mm[outlier_index]
    ):
        raise FileReadError(
            f"{location} has a missing slice or uneven spacing: {gaps_mm[outlier_index]:.2f} mm between the slices at "
            f"{positions_mm[outlier_index]:.2f} and {positions_mm[outlier_index + 1]:.2f} mm, and "
            f"{gaps_mm.min():.2f} mm elsewhere. Export the complete series."
        )
    slice_count = round(np.ptp(positions_mm) / max(gaps_mm.min(), gaps_mm.max() / 10)) + 1
    return np.interp(np.linspace(0, 1, slice_count), fractions, np.arange(len(images)))


def _is_on_line(points_mm: Array, fractions: Array, *, tolerance_mm: float) -> bool:
    """Return whether each point lies at its fraction of the segment from the first point to the last."""
    expected_points_mm = points_mm[0] + np.outer(fractions, points_mm[-1] - points_mm[0])
    return bool(np.linalg.norm(points_mm - expected_points_mm, axis=1).max() < tolerance_mm)
