"""Positioning a patient's images in the scanner."""

import numpy as np

from petlift.core.arrays import Vector3
from petlift.core.grid import Grid
from petlift.core.position import Position
from petlift.core.scanner_geometry import ScannerGeometry
from petlift.core.sinogram_layout import SinogramLayout
from petlift.core.volume import Volume
from petlift.transforms.resampling import resample_volume

_MIN_ACTIVITY_FRACTION_IN_FOV = 0.999


def transform_to_scanner_grid(volume: Volume, position: Position) -> Volume:
    """Return `volume` on a RAS-aligned grid in scanner coordinates. Only an oblique image is resampled."""
    scanner_volume = position.to_scanner(volume)
    if (grid := scanner_volume.grid).is_ras_aligned:
        return scanner_volume
    corners_mm = grid.corners_mm
    return resample_volume(
        scanner_volume, Grid.from_bounds(corners_mm.min(axis=0), corners_mm.max(axis=0), grid.voxel_mm)
    )


def crop_to_axial_fov(volume: Volume, geometry: ScannerGeometry) -> Volume:
    """Return the slices of `volume`, in scanner coordinates, that are in the axial FOV; all slices if none is."""
    slice_indices = np.flatnonzero(np.abs(volume.grid.compute_axis_coordinates_mm(2)) <= geometry.axial_fov_mm / 2)
    if not slice_indices.size:
        return volume
    return volume.crop_box((slice(None), slice(None), slice(slice_indices[0], slice_indices[-1] + 1)))


def select_isocenter_mm(activity: Volume, layout: SinogramLayout) -> Vector3:
    """Return the origin if the FOV around it contains the activity, and otherwise the centre of the image."""
    samples = np.abs(activity.array[::2, ::2, ::2])
    x, y, z = activity.grid.to_mm(2 * np.argwhere(samples > 0)).T
    fov_mask = (np.hypot(x, y) < layout.fov_radius_mm) & (np.abs(z) < layout.axial_fov_mm / 2)
    if samples[samples > 0] @ fov_mask >= _MIN_ACTIVITY_FRACTION_IN_FOV * samples.sum(dtype=np.float64):
        return 0.0, 0.0, 0.0
    x, y, z = activity.grid.corners_mm.mean(axis=0).round(4).tolist()
    return x, y, z
