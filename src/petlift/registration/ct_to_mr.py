"""Removal of the couch and the head holder from a CT, and its non-rigid registration to an MR image."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask
from petlift.core.grid import Grid
from petlift.core.hu_conversion import AIR_HU
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.registration.bspline import BSplineTransform, compute_uniform_weights, fit_spline
from petlift.registration.optimizer import transform_points
from petlift.registration.rigid import RegistrationResult, register_volumes
from petlift.runtime.errors import AlignmentError, DataError
from petlift.transforms.head_mask import compute_head_mask, fill_largest_component, find_cranium_center_mm
from petlift.transforms.resampling import downsample_volume, resample_volume, smooth_volume
from petlift.transforms.separable import create_interpolation_operator

logger = logging.getLogger(__name__)

_MATTER_THRESHOLD_HU = -400
_OPENING_RADIUS_MM = 6
"""Half the thickness of the thickest couch shell or head holder."""
_NECK_START_MM, _NECK_END_MM = -75, -105
"""The axial positions, relative to the cranium's centre, at which the neck spline's weight leaves 0 and reaches 1."""


def compute_body_mask(ct: Volume) -> Mask:
    """Return the head and neck in a `ct` of about 2 mm voxels. An opening removes the thin couch and holder shells."""
    matter_mask, voxel_mm = ct.array > _MATTER_THRESHOLD_HU, ct.grid.voxel_mm
    core_mask = fill_largest_component(ndimage.distance_transform_edt(matter_mask, voxel_mm) > _OPENING_RADIUS_MM)
    if not core_mask.any():
        raise DataError(
            f"ct shows no head: no object above {_MATTER_THRESHOLD_HU} HU is over {2 * _OPENING_RADIUS_MM} mm thick. "
            "Check that it is in HU."
        )
    core_distance_mm = ndimage.distance_transform_edt(~core_mask, voxel_mm)
    opened_mask = matter_mask & (core_distance_mm <= _OPENING_RADIUS_MM + 1)
    # The ears, the nose and the sinus walls are thin too, but unlike the hardware they stay close to the core.
    component_labels, component_count = ndimage.label(matter_mask & ~opened_mask)
    max_distances_mm = np.zeros(component_count + 1)
    np.maximum.at(max_distances_mm, component_labels[matter_mask], core_distance_mm[matter_mask])
    return fill_largest_component(opened_mask | (matter_mask & (max_distances_mm < 45)[component_labels]))


def remove_couch_and_holder(ct: Volume) -> Volume:
    """Return `ct` with voxels of 1 mm or more, and with `AIR_HU` everywhere outside the patient."""
    fine_ct = downsample_volume(ct.with_array(np.fmax(ct.array, AIR_HU)), 1, apply_smoothing=False)
    coarse_ct = downsample_volume(fine_ct, 2, apply_smoothing=False)
    dilated_mask = ndimage.binary_dilation(compute_body_mask(coarse_ct))
    body_mask = resample_volume(Volume(dilated_mask.astype(np.uint8), coarse_ct.affine, Unit.LABEL), fine_ct.grid).array
    return fine_ct.with_array(np.where(body_mask, fine_ct.array, AIR_HU))


@dataclass(frozen=True)
class CtRegistration:
    """The map from MR to CT coordinates: the sum of the `splines`, followed by `rigid_registration`."""

    rigid_registration: RegistrationResult
    splines: tuple[BSplineTransform, ...]

    def compute_spline_displacements_mm(self, points_mm: Array) -> Array:
        """Return the non-rigid part of the displacement at `points_mm`, (n, 3) positions in the MR."""
        return sum((spline(points_mm) for spline in self.splines), np.zeros_like(points_mm))

    def map_points_to_ct(self, points_mm: Array) -> Array:
        """Return the CT coordinates of `points_mm`, (n, 3) positions in the MR."""
        displaced_points_mm = points_mm + self.compute_spline_displacements_mm(points_mm)
        return transform_points(self.rigid_registration.fixed_to_moving, displaced_points_mm)

    def resample_volume(self, image: Volume, grid: Grid) -> Volume:
        """Resample `image`, in CT coordinates, onto `grid`, in MR coordinates. Voxels outside `image` are NaN."""
        # The map is smooth, so it is evaluated at every fourth voxel and interpolated.
        index_grid = Grid(grid.shape, np.eye(4))
        sparse_grid = Grid.from_bounds(np.zeros(3), np.array(grid.shape), 4)
        points_mm = self.map_points_to_ct(grid.to_mm(4 * np.indices(sparse_grid.shape).reshape(3, -1).T))
        sparse_indices = np.linalg.solve(image.affine[:3, :3], (points_mm - image.affine[:3, 3]).T)
        interpolation = create_interpolation_operator(sparse_grid, index_grid)
        indices = np.stack([interpolation(axis_indices.reshape(sparse_grid.shape)) for axis_indices in sparse_indices])
        fwhm_mm = np.sqrt(np.maximum(min(grid.voxel_mm) ** 2 - np.square(image.grid.voxel_mm), 0) / 2)
        array = ndimage.map_coordinates(smooth_volume(image, fwhm_mm).array, indices, order=1, mode="nearest")
        outside_mask = ((indices < -0.5) | (indices > np.reshape(image.grid.shape, (3, 1, 1, 1)) - 0.5)).any(axis=0)
        return replace(image, array=np.where(outside_mask, np.nan, array), affine=grid.affine)


def register_ct_to_mr(ct: Volume, mr: Volume) -> CtRegistration:
    """Register in the three steps of Kläser et al. 2019: rigid, a coarse B-spline, and a finer B-spline in the neck.

    Args:
        ct: A CT in HU, after `remove_couch_and_holder`.
        mr: An MR image on a RAS-aligned grid with voxels of about 2 mm.
    """
    head_mask = compute_head_mask(mr)
    # The chemical shift displaces fat, which would dominate the metric at its full intensity.
    max_intensity = 1.15 * float(np.median(mr.array[head_mask]))
    mr = mr.with_array(np.minimum(mr.array, max_intensity))
    center_z_mm = find_cranium_center_mm(head_mask, mr.grid)[2]
    neck_z_mm = center_z_mm + _NECK_START_MM

    def compute_neck_weights(points_mm: Array) -> Array:
        fraction = np.clip((points_mm[:, 2] - center_z_mm - _NECK_START_MM) / (_NECK_END_MM - _NECK_START_MM), 0, 1)
        return fraction**2 * (3 - 2 * fraction)

    # The rigid step excludes the neck, where a difference in flexion would rotate the skull.
    z_mm = mr.grid.compute_axis_coordinates_mm(2)
    start_slice = max(int(np.searchsorted(z_mm, neck_z_mm - 10)), 0)
    cranium_affine = mr.grid.translate_origin(np.array([0, 0, z_mm[start_slice] - z_mm[0]])).affine
    cranium_mr = Volume(mr.array[..., start_slice:], cranium_affine)
    rigid_registration = register_volumes(ct, cranium_mr, affine=False, has_same_contrast=False)

    moving_image = _normalize_and_smooth(rigid_registration.transform_volume(ct), AIR_HU, 1500)
    fixed_image = _normalize_and_smooth(mr, 0, max_intensity)
    ct_fov_mask = resample_volume(moving_image.with_array(np.ones(moving_image.grid.shape)), mr.grid).array > 0.99
    metric_mask = ndimage.binary_dilation(head_mask, iterations=3) & ndimage.binary_erosion(ct_fov_mask, iterations=2)
    overlap_count, cranium_count = metric_mask.sum(), head_mask[..., start_slice:].sum()
    if not overlap_count > 0.5 * cranium_count:
        raise AlignmentError(
            f"ct covers too little of the head in t1: {overlap_count / max(cranium_count, 1):.0%}, and over 50% is "
            "required. Check that they are a pair."
        )
    neck_mask = np.broadcast_to(z_mm < neck_z_mm, head_mask.shape)
    splines = [
        fit_spline(
            moving_image,
            fixed_image,
            metric_mask & ~neck_mask,
            spacing_mm=150,
            regularization_weight=2e-3,
            weight_function=compute_uniform_weights,
        )
    ]
    if (metric_mask & (z_mm < neck_z_mm - 15)).any():
        splines.append(
            fit_spline(
                moving_image,
                fixed_image,
                metric_mask & neck_mask,
                spacing_mm=30,
                regularization_weight=1e-4,
                weight_function=compute_neck_weights,
                previous_splines=splines,
            )
        )
    logger.info("Registered CT to MR with %d B-spline(s)", len(splines))
    return CtRegistration(rigid_registration, tuple(splines))


def _normalize_and_smooth(image: Volume, min_value: float, max_value: float) -> Volume:
    return smooth_volume(image.with_array(np.clip((image.array - min_value) / (max_value - min_value), 0, 1)), 2.5)
