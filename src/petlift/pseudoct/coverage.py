"""Checks that MR covers the head. Tissue that is truncated or removed would be air in the attenuation map."""

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask
from petlift.core.hu_conversion import BONE_THRESHOLD_HU
from petlift.core.volume import Volume
from petlift.pseudoct.inputs import WORKING_VOXEL_MM, WorkingGrid, compute_coverage_fraction, resample_to_array
from petlift.runtime.errors import FORCE_HINT, DataError
from petlift.transforms.acquired_region import trim_padding
from petlift.transforms.head_mask import fill_slice_holes

_MAX_MEDIAL_CUT_CM2 = 75
"""A cross-section of this area at the vertex removes about 15 mm, which is the scalp and the skull."""
_LATERAL_OFFSET_MM = 58
"""A cut is lateral if it is further than this from the midsagittal plane, and medial otherwise."""
_MAX_LATERAL_SKULL_CUT_CM2, _MAX_LATERAL_CUT_CM2 = 16, 150
"""Limits for each side. A sagittal slab may truncate the ears and the scalp, but only the surface of the skull."""
_MIN_HEAD_HEIGHT_MM = 135
_MAX_FACE_RECESSION_MM = 25

_COVERAGE_HINT = f"Use a scan of the whole head, {FORCE_HINT}."


def check_vertex_valid(missing_mask: Volume, working_grid: WorkingGrid) -> None:
    """Raise `DataError` if `missing_mask` covers the vertex, from which the network's coordinates are measured."""
    if not missing_mask.array.any():
        return
    vertex_mask = working_grid.head_mask & (working_grid.grid.mesh_mm()[2] > working_grid.center_mm[2] + 65)
    if not resample_to_array(missing_mask, working_grid.grid)[vertex_mask].mean() < 0.5:
        raise DataError(f"The T1 is NaN at the vertex, so the head cannot be located. {_COVERAGE_HINT}")


def check_skull_coverage(image: Volume, image_name: str, working_grid: WorkingGrid, ct_hu: Array) -> None:
    """Raise `DataError` if the FOV of `image` truncates the skull, which the pseudo-CT `ct_hu` locates."""
    head_mask = working_grid.head_mask
    x, _, z = working_grid.compute_centered_mesh_mm()
    cut_mask = head_mask & (z > -45) & ndimage.binary_dilation(~_compute_fov_mask(image, working_grid))

    medial_cut_cm2 = _compute_area_cm2(cut_mask & (np.abs(x) <= _LATERAL_OFFSET_MM))
    head_height_mm = np.ptp(np.flatnonzero(head_mask.any(axis=(0, 1)))) * WORKING_VOXEL_MM[2]
    if not (medial_cut_cm2 < _MAX_MEDIAL_CUT_CM2 and head_height_mm > _MIN_HEAD_HEIGHT_MM):
        raise DataError(
            f"The {image_name} does not cover the skull from the vertex to its base, and the remainder would be air: "
            f"the head's height is {head_height_mm:.0f} mm (minimum {_MIN_HEAD_HEIGHT_MM}), and its cross-section at "
            f"the FOV edge is {medial_cut_cm2:.0f} cm2 (maximum {_MAX_MEDIAL_CUT_CM2}). {_COVERAGE_HINT}"
        )

    lateral_cut_masks = cut_mask & (x < -_LATERAL_OFFSET_MM), cut_mask & (x > _LATERAL_OFFSET_MM)
    skull_mask = fill_slice_holes((ct_hu > BONE_THRESHOLD_HU) & head_mask, axis=0)
    skull_cut_cm2 = max(_compute_area_cm2(mask & skull_mask) for mask in lateral_cut_masks)
    head_cut_cm2 = max(map(_compute_area_cm2, lateral_cut_masks))
    if not (skull_cut_cm2 < _MAX_LATERAL_SKULL_CUT_CM2 and head_cut_cm2 < _MAX_LATERAL_CUT_CM2):
        raise DataError(
            f"The FOV of the {image_name} truncates the skull laterally, and the remainder would be air: its edge "
            f"intersects {skull_cut_cm2:.0f} cm2 of skull (maximum {_MAX_LATERAL_SKULL_CUT_CM2}) and "
            f"{head_cut_cm2:.0f} cm2 of head (maximum {_MAX_LATERAL_CUT_CM2}). {_COVERAGE_HINT}"
        )


def check_face_coverage(t1: Volume, working_grid: WorkingGrid) -> None:
    """Raise `DataError` if `t1` is defaced.

    An intact face extends about as far anteriorly as the forehead. Defacing leaves exact zeros in that region.
    """
    head_mask = working_grid.head_mask
    _, y, z = working_grid.compute_centered_mesh_mm()
    slice_z_mm = z.ravel()
    anterior_edge_mm = np.where(head_mask, y, -np.inf).max(axis=(0, 1))
    forehead_mm = anterior_edge_mm[np.abs(slice_z_mm) < 25].max()
    face_slice_mask = (slice_z_mm < -45) & (slice_z_mm > -95) & np.isfinite(anterior_edge_mm)
    if not (
        face_slice_mask.any() and np.median(anterior_edge_mm[face_slice_mask]) < forehead_mm - _MAX_FACE_RECESSION_MM
    ):
        return
    recess_mask = (
        _compute_fov_mask(t1, working_grid)
        & head_mask.any(axis=(1, 2), keepdims=True)
        & face_slice_mask
        & (y > anterior_edge_mm + 4)
        & (y < forehead_mm)
    )
    if recess_mask.any() and np.mean(resample_to_array(t1, working_grid.grid)[recess_mask] == 0) >= 0.8:
        raise DataError(f"The T1 is defaced, and the face would be air. Use the unprocessed image, {FORCE_HINT}.")


def _compute_fov_mask(image: Volume, working_grid: WorkingGrid) -> Mask:
    return compute_coverage_fraction(trim_padding(image).grid, working_grid.grid) > 0.5


def _compute_area_cm2(surface_mask: Mask) -> float:
    return float(surface_mask.sum() * WORKING_VOXEL_MM[0] ** 2 / 100)
