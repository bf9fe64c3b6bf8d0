"""The image type: voxel values with their geometry, unit and acquisition metadata."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array, BoxSlices, make_contiguous, replace_non_finite
from petlift.core.grid import Grid, Reorientation
from petlift.core.patient import Patient
from petlift.core.provenance import Provenance
from petlift.core.units import BQ_PER_ML_FACTORS, Modality, Unit
from petlift.runtime.errors import DataError, MetadataError


@dataclass(frozen=True, eq=False)
class Volume:
    """A static or dynamic image with its geometry and metadata.

    Attributes:
        array: The voxel values, with axes (x, y, z) or (x, y, z, frame). Integer labels keep their dtype, and all
            other values are converted to float32. A frame axis of length 1 is removed.
        affine: The 4 x 4 matrix from voxel indices to RAS millimetres.
        unit: The unit of the values.
        modality: The imaging modality.
        acquisition: The acquisition metadata.
        patient: The patient identity of an image from DICOM, which prevents combining the images of different
            patients. It is never written.
        provenance: The provenance record of an image that a petlift model computed.

    Raises:
        DataError: `array` is not a real 3D or 4D array, or `affine` is not finite and invertible.
        ResourceError: `array` exceeds the size limits.
    """

    array: Array
    affine: Array
    unit: Unit = Unit.UNKNOWN
    modality: Modality = Modality.UNKNOWN
    acquisition: Acquisition = field(default_factory=Acquisition)
    patient: Patient | None = field(default=None, repr=False, kw_only=True)
    provenance: Provenance | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        array = np.asarray(self.array)
        if array.ndim not in (3, 4):
            raise DataError(f"An image must have 3 or 4 axes, got the shape {array.shape}.")
        if array.dtype.kind not in "biuf":
            raise DataError(
                f"An image must have one real number per voxel, not colour or complex data, got {array.dtype}."
            )
        if not (self.unit == Unit.LABEL and array.dtype.kind in "iu"):
            array = array.astype(np.float32, copy=False)
        object.__setattr__(self, "array", array[..., 0] if array.shape[3:] == (1,) else array)
        object.__setattr__(self, "affine", self.grid.affine)
        object.__setattr__(self, "unit", Unit(self.unit))
        object.__setattr__(self, "modality", Modality(self.modality))

    @property
    def grid(self) -> Grid:
        """The geometry of the three spatial axes."""
        x, y, z = self.array.shape[:3]
        return Grid((x, y, z), self.affine)

    @property
    def is_dynamic(self) -> bool:
        """Whether `array` has a frame axis."""
        return self.array.ndim == 4

    @property
    def frame_count(self) -> int:
        """The number of frames, which is 1 for a static image."""
        return self.array.shape[3] if self.is_dynamic else 1

    def compute_mean_frame(self) -> "Volume":
        """Return the duration-weighted mean of the frames as a finite 3D image, for registration or display.

        Each voxel is averaged over the frames in which it is finite. A voxel that is finite in no frame becomes 0,
        so the result is unsuitable for quantification.
        """
        array = replace_non_finite(self.array)
        if not self.is_dynamic:
            return self.with_array(array)
        durations_s = self.acquisition.frame_durations_s or ()
        weights = np.array(durations_s if len(durations_s) == self.frame_count else [1] * self.frame_count, np.float32)
        weighted_sum, weight_sum = np.zeros_like(array[..., 0]), np.zeros_like(array[..., 0])
        for index, weight in enumerate(weights):
            weighted_sum += weight * array[..., index]
            weight_sum += weight * np.isfinite(self.array[..., index])
        return self.with_array(np.divide(weighted_sum, weight_sum, out=weighted_sum, where=weight_sum > 0))

    def with_array(self, array: Array) -> "Volume":
        """Return a copy with new voxel values and the same grid, unit and metadata.

        Args:
            array: The new values. The number of frames can differ.

        Raises:
            DataError: The spatial shape of `array` differs from the grid's.
        """
        if array.shape[:3] != self.array.shape[:3]:
            raise DataError(
                f"New values must have the shape of the grid, {self.array.shape[:3]}, got {array.shape[:3]}."
            )
        return replace(self, array=array)

    def crop_box(self, box: BoxSlices) -> "Volume":
        """Return a view of a sub-volume, with the patient coordinates of its voxels preserved.

        Args:
            box: One slice for each spatial axis. A slice can have a step.
        """
        box_to_source = np.diag([*(axis_slice.step or 1 for axis_slice in box), 1.0])
        box_to_source[:3, 3] = [axis_slice.start or 0 for axis_slice in box]
        return replace(self, array=self.array[box], affine=self.affine @ box_to_source)

    def reorient_to_ras(self) -> "Volume":
        """Return the image with its axes permuted and flipped to best match RAS, without interpolation."""
        reorientation = Reorientation.from_grid(self.grid)
        return replace(self, array=reorientation.reorient_array(self.array), affine=reorientation.grid.affine)

    def to_unit(self, unit: Unit) -> "Volume":
        """Return the image in a unit that differs by a constant factor. Use `to_suv` for SUV.

        Args:
            unit: The image's current unit, or another unit of activity concentration.

        Raises:
            MetadataError: No constant factor relates the two units.
        """
        if unit == self.unit:
            return self
        if not (self.unit in BQ_PER_ML_FACTORS and unit in BQ_PER_ML_FACTORS):
            raise MetadataError(
                f"An image in {unit} is needed, and this one's unit is {self.unit}."
                + " State it with `unit`, or in a sidecar." * (self.unit == Unit.UNKNOWN)
            )
        return replace(self, array=self.array * (BQ_PER_ML_FACTORS[self.unit] / BQ_PER_ML_FACTORS[unit]), unit=unit)

    def compute_voxel_digest(self) -> str:
        """Return a 16-digit hash of the voxel values in RAS order, which identifies the image but not the patient."""
        return hashlib.sha256(make_contiguous(self.reorient_to_ras().array).data).hexdigest()[:16]
