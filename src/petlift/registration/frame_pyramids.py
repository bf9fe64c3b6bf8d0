"""The smoothed, downsampled frames of a dynamic scan, from which motion is estimated."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, BoxSlices, make_contiguous, replace_non_finite
from petlift.core.volume import Volume
from petlift.runtime.errors import DataError
from petlift.runtime.threads import map_in_threads
from petlift.transforms.missing_voxels import fill_missing_voxels
from petlift.transforms.resampling import downsample_volume, smooth_volume

_VOXEL_MM = 3.6
_FINE_FWHM_MM = 5.0
_COARSE_FWHM_MM = 18.0


@dataclass(frozen=True, eq=False)
class FramePyramid:
    """One frame at two resolutions, on one grid in RAS order.

    Attributes:
        coarse_image: The finite image for the initial search.
        fine_image: The finite image for the final estimate.
        validity: 0 near a non-finite voxel or the edge of the FOV, which do not move with the head, and otherwise 1.
    """

    coarse_image: Volume
    fine_image: Volume
    validity: Volume


def find_acquired_box(scan: Volume) -> BoxSlices:
    """Return the box of a dynamic `scan` without the outer planes that are zero or non-finite in every frame."""
    box = []
    for axis in range(3):
        planes = np.moveaxis(scan.array, axis, 0)
        box.append(slice(_count_empty_planes(planes), len(planes) - _count_empty_planes(planes[::-1])))
    return tuple(box)


def build_frame_pyramids(scan: Volume) -> list[FramePyramid]:
    """Return the pyramid of each frame of a dynamic `scan`, scaled by one factor to a maximum frame mean of 1."""
    scan = scan.crop_box(find_acquired_box(scan))

    def downsample_frame(index: int) -> Volume:
        frame = Volume(scan.array[..., index], scan.affine)
        frame = downsample_volume(frame, _VOXEL_MM, apply_smoothing=False).reorient_to_ras()
        return frame.with_array(make_contiguous(frame.array))

    frames = map_in_threads(downsample_frame, range(scan.frame_count))
    scale = max(np.abs(replace_non_finite(frame.array)).mean() for frame in frames) or 1
    return map_in_threads(lambda frame: _build_pyramid(frame.with_array(frame.array / scale)), frames)


def _build_pyramid(frame: Volume) -> FramePyramid:
    validity = frame.with_array(ndimage.binary_erosion(np.isfinite(frame.array), iterations=2))
    frame = frame.with_array(fill_missing_voxels(frame.array, mirror=False))
    return FramePyramid(smooth_volume(frame, _COARSE_FWHM_MM), smooth_volume(frame, _FINE_FWHM_MM), validity)


def _count_empty_planes(planes: Array) -> int:
    """Return the number of leading `planes` without data."""
    for index, plane in enumerate(planes):
        if replace_non_finite(plane).any():
            return index
    raise DataError("the image has no activity")
