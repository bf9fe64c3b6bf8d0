"""Checks that reject MR from which no correct attenuation map can be estimated."""

import logging
from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, replace_non_finite
from petlift.core.units import Modality
from petlift.core.volume import Volume
from petlift.pseudoct.coverage import check_face_coverage, check_skull_coverage
from petlift.pseudoct.inputs import WORKING_VOXEL_MM, WorkingGrid, compute_mr_channels
from petlift.runtime.errors import FORCE_HINT, DataError
from petlift.segmentation.classes import Contrast
from petlift.segmentation.contrast import detect_brain_contrast
from petlift.training.model_file import ValidRange

logger = logging.getLogger(__name__)

_MIN_SKULL_CONTRAST = 0.17
"""Simulated heads and Colin27 give >= 0.5, and their skull-stripped versions < 0.05."""


def check_mr(image: Volume, image_name: str) -> None:
    """Raise `DataError` unless `image` can be a 3D magnitude MR image."""
    if image.modality not in (Modality.MR, Modality.UNKNOWN):
        raise DataError(f"The {image_name} is not MR but {image.modality}. Select the MR series.")
    if image.is_dynamic:
        raise DataError(f"The {image_name} must be one 3D image, got {image.frame_count} volumes. Extract one.")
    if not (negative_fraction := np.mean(image.array[::2, ::2, ::2] < -500)) < 0.05:
        raise DataError(
            f"The {image_name} is not a magnitude image: {negative_fraction:.0%} of its voxels are < -500, as in CT. "
            "Select the MR series."
        )


def check_sampling(image: Volume, image_name: str, valid_range: ValidRange) -> None:
    """Raise `DataError` if the voxel size or the slice thickness of `image` exceeds `valid_range`."""
    _, in_plane_mm, slice_mm = sorted(image.grid.voxel_mm)
    max_in_plane_mm, max_slice_mm = valid_range.voxel_mm[1], valid_range.slice_mm[1]
    if not (in_plane_mm <= max_in_plane_mm and slice_mm <= max_slice_mm):
        raise DataError(
            f"The {image_name} is too coarse to resolve the skull: the in-plane voxel size must be <= "
            f"{max_in_plane_mm:g} mm and the slice thickness <= {max_slice_mm:g} mm, got {in_plane_mm:.3g} mm and "
            f"{slice_mm:.3g} mm. Use a scan with higher resolution, {FORCE_HINT}."
        )


def check_skull(t1_channel: Array, working_grid: WorkingGrid) -> None:
    """Raise `DataError` unless `t1_channel` has a dark skull between the scalp and the brain."""
    skull_contrast = _measure_skull_contrast(t1_channel, working_grid)
    logger.info("Skull contrast of the T1: %.2f", skull_contrast)
    if not skull_contrast > _MIN_SKULL_CONTRAST:
        raise DataError(
            f"The T1 is skull-stripped, or not of a head: its scalp-to-skull contrast must be > {_MIN_SKULL_CONTRAST}, "
            f"got {skull_contrast:.2f}. A pseudo-CT needs the skull. Use the unprocessed image of the whole head."
        )


def check_head(images: Mapping[str, Volume], working_grid: WorkingGrid, ct_hu: Array) -> None:
    """Raise `DataError` if the MR is skull-stripped, truncated or defaced, or has the wrong weighting.

    Args:
        images: The T1 and any registered T2, with the keys `T1` and `T2`.
        working_grid: The working grid of the T1.
        ct_hu: The pseudo-CT of `images` on `working_grid`, which locates the skull.
    """
    check_skull(compute_mr_channels([images["T1"]], working_grid)[0], working_grid)
    for image_name, image in images.items():
        _check_weighting(image, image_name)
        check_skull_coverage(image, image_name, working_grid, ct_hu)
    check_face_coverage(images["T1"], working_grid)


def _check_weighting(image: Volume, image_name: str) -> None:
    """Raise `DataError` unless the contrast of `image` is that of its name, `T1` or `T2`."""
    contrast = detect_brain_contrast(Volume(replace_non_finite(image.array), image.affine, modality=Modality.MR))
    if contrast is None:
        raise DataError(f"Found no brain in the {image_name}. Check its orientation and its voxel size, {FORCE_HINT}.")
    if contrast != Contrast[image_name]:
        raise DataError(
            f"The {image_name} is not {image_name}-weighted: it looks like {contrast}. Check the series, {FORCE_HINT}."
        )


def _measure_skull_contrast(channel: Array, working_grid: WorkingGrid) -> float:
    """Return the signal drop between scalp and brain, relative to the brain, as the median over radial profiles."""
    azimuth, elevation = np.meshgrid(np.radians(np.arange(0, 360, 6)), np.radians([10, 20, 30, 40, 50]))
    directions = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    center_mm = (working_grid.center_mm - working_grid.grid.affine[:3, 3])[:, None, None]
    radii_mm = np.arange(140, 10, -1)
    ray_indices = (center_mm + directions.reshape(3, -1, 1) * radii_mm) / WORKING_VOXEL_MM[:, None, None]
    ray_signal, head_fraction = (
        ndimage.map_coordinates(array, ray_indices, np.float32, order=1) for array in (channel, working_grid.head_mask)
    )
    # Each profile covers the 45 mm below the skin: the skull is in the first 25 mm, and the last 15 mm are brain.
    depth_indices = np.minimum((head_fraction > 0.5).argmax(axis=1)[:, None] + np.arange(45), ray_signal.shape[1] - 1)
    # Three adjacent rays are averaged. Otherwise a sulcus of a skull-stripped brain would be mistaken for the skull.
    profiles = np.take_along_axis(ray_signal, depth_indices, 1).reshape(5, -1, 3, 45).mean(axis=2).reshape(-1, 45)
    brain_signal = np.median(profiles[:, 30:], axis=1, keepdims=True) + 1e-6
    relative_drops = (np.minimum(np.maximum.accumulate(profiles, axis=1), brain_signal) - profiles) / brain_signal
    return float(np.median(relative_drops[:, :25].max(axis=1)))
