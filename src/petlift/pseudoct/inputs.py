"""Network inputs: MR in RAS orientation at the Biograph mMR's voxel size, cropped to the head and normalised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box, make_contiguous
from petlift.core.grid import Grid, Reorientation
from petlift.core.scanner import BIOGRAPH_MMR
from petlift.core.volume import Volume
from petlift.networks.synthesis import INPUT_SIZE_MULTIPLE
from petlift.runtime.errors import DataError
from petlift.transforms.head_mask import compute_head_mask, find_cranium_center_mm
from petlift.transforms.resampling import resample_volume

WORKING_VOXEL_MM = np.array(BIOGRAPH_MMR.grid().voxel_mm)
HU_PER_UNIT = 1000
"""The network unit of CT is `(HU + 1000) / 1000`, which is 0 for air and 1 for water."""

_MAX_IMAGE_EXTENT_MM = 520
_MIN_HEAD_EXTENT_MM = 80
_MARGIN_VOXELS = 4
_HEAD_RADIUS_MM = 100
_NORMALIZATION_RADIUS_MM = 50


@dataclass(frozen=True)
class WorkingGrid:
    """The RAS-aligned grid around one head on which the networks operate.

    Attributes:
        grid: Its voxel size is `WORKING_VOXEL_MM`, and its axis lengths are multiples of `INPUT_SIZE_MULTIPLE`.
        center_mm: The centre of the cranium.
        head_mask: The head, on `grid`.
    """

    grid: Grid
    center_mm: Array
    head_mask: Mask

    def get_central_slices(self, slice_count: int | None) -> range:
        """Return the indices of `slice_count` axial slices around `center_mm`, or of all slices if it is None."""
        total_count = self.grid.shape[2]
        if not slice_count:
            return range(total_count)
        start_index = round((self.center_mm[2] - self.grid.affine[2, 3]) / WORKING_VOXEL_MM[2]) - slice_count // 2
        return range(max(start_index, 0), min(start_index + slice_count, total_count))

    def compute_box_coordinates(self, corner: Array, shape: Sequence[int]) -> Float32Array:
        """Return the positions of the first and last voxel of a box, in head radii from `center_mm`."""
        corners_mm = self.grid.to_mm(np.stack([corner, corner + np.array(shape) - 1]))
        return np.asarray((corners_mm - self.center_mm) / _HEAD_RADIUS_MM, np.float32)

    def compute_centered_mesh_mm(self) -> list[Array]:
        """Return the x, y and z coordinates of the voxels relative to `center_mm`, as an open mesh."""
        return [axis_mm - center_mm for axis_mm, center_mm in zip(self.grid.mesh_mm(), self.center_mm, strict=True)]

    def resample_to_grid(self, array: Float32Array, target_grid: Grid) -> Float32Array:
        """Resample `array` from this grid to `target_grid`, which may have any axis order. The fill value is zero."""
        reorientation = Reorientation.from_grid(target_grid)
        return reorientation.restore_orientation(resample_to_array(Volume(array, self.grid.affine), reorientation.grid))


def find_working_grid(t1: Volume) -> WorkingGrid:
    """Segment the head in `t1`, and return the working grid that is centred on its bounding box."""
    covering_grid = _compute_covering_grid(t1.grid)
    head_mask = compute_head_mask(Volume(resample_to_array(t1, covering_grid), covering_grid.affine))
    if not head_mask.any():
        raise DataError("The T1 is empty: it has no foreground voxels. Check the image.")
    head_box = compute_bounding_box(head_mask)
    head_shape = np.array([axis_slice.stop - axis_slice.start for axis_slice in head_box])
    if not (extent_mm := max(head_shape * WORKING_VOXEL_MM)) > _MIN_HEAD_EXTENT_MM:
        raise DataError(
            f"The foreground of the T1 is too small for a head: its extent must be > {_MIN_HEAD_EXTENT_MM} mm, got "
            f"{extent_mm:.0f} mm. Correct its voxel size."
        )
    x, y, z = shape = (-(-(head_shape + 2 * _MARGIN_VOXELS) // INPUT_SIZE_MULTIPLE) * INPUT_SIZE_MULTIPLE).tolist()
    lower_padding = (shape - head_shape) // 2
    corner_index = [axis_slice.start for axis_slice in head_box] - lower_padding
    grid = Grid((x, y, z), covering_grid.affine).translate_origin(corner_index * WORKING_VOXEL_MM)
    head_mask = np.pad(head_mask[head_box], np.stack([lower_padding, shape - head_shape - lower_padding], 1))
    return WorkingGrid(grid, find_cranium_center_mm(head_mask, grid), head_mask)


def _compute_covering_grid(grid: Grid) -> Grid:
    """Return a grid of `WORKING_VOXEL_MM` that covers `grid`. If the voxel sizes match, the voxel centres coincide."""
    corners_mm = grid.corners_mm
    if not (extent_mm := np.ptp(corners_mm, axis=0).max()) < _MAX_IMAGE_EXTENT_MM:
        raise DataError(
            f"The extent of the image must be < {_MAX_IMAGE_EXTENT_MM} mm, got {extent_mm:.0f} mm. Crop it to the "
            "head, or correct its voxel size."
        )
    return Grid.from_bounds(corners_mm.min(axis=0), corners_mm.max(axis=0) - 1e-3, tuple(WORKING_VOXEL_MM))


def resample_to_array(volume: Volume, grid: Grid) -> Float32Array:
    """Return the mean frame of `volume` on `grid`. Voxels outside its FOV are zero."""
    mean_frame = volume.compute_mean_frame().reorient_to_ras()
    return make_contiguous(resample_volume(Volume(mean_frame.array, mean_frame.affine), grid).array)


def compute_coverage_fraction(source_grid: Grid, target_grid: Grid) -> Float32Array:
    """Return the fraction of each voxel of `target_grid` that lies inside `source_grid`."""
    return resample_to_array(Volume(np.ones(source_grid.shape, np.float32), source_grid.affine), target_grid)


def compute_mr_channels(images: Sequence[Volume], working_grid: WorkingGrid) -> Float32Array:
    """Return `images` on the working grid as (channel, x, y, z), each divided by its median in the central brain."""
    squared_distance = sum(axis_mm**2 for axis_mm in working_grid.compute_centered_mesh_mm())
    channels = np.maximum([resample_to_array(image, working_grid.grid) for image in images], 0)
    brain_medians = np.median(channels[:, squared_distance < _NORMALIZATION_RADIUS_MM**2], axis=1)
    if not brain_medians.min() > 0:
        raise DataError("An MR image has no signal in the brain. Check that every MR image covers the head.")
    return np.asarray(channels / brain_medians[:, None, None, None], np.float32)


def compress_intensities(channels: Array) -> Float32Array:
    """Map [0, inf) to [-1, 2), which expands the low intensities that separate bone from air and saturates fat."""
    return np.asarray(3 * channels / (channels + 1) - 1, np.float32)
