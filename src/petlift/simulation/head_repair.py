"""Repair of an automatic whole-head segmentation: islands, stray air, and a field of view that ends above the neck."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box
from petlift.core.volume import Volume
from petlift.simulation.labels import BRAIN_LABELS, Label, compute_label_mask
from petlift.simulation.segmented_heads import (
    COARSE_SEGMENTED_HEAD_GRID,
    SEGMENTED_HEAD_GRID,
    SegmentedHead,
    compute_facial_mask,
    compute_temporal_mask,
)
from petlift.simulation.shapes import compute_bilateral_ellipsoid_mask
from petlift.simulation.surfaces import compute_face_depth_mm
from petlift.transforms.head_mask import fill_slice_holes, find_largest_component
from petlift.transforms.resampling import resample_volume
from petlift.transforms.separable import (
    create_gaussian_operator,
    create_interpolation_operator,
    create_rebinning_operator,
)

_CUT_MARGIN_MM = 3
"""The labels are unreliable within this distance of the edge of the field of view."""
_EXTRUSION_MM = 130
_MIN_NECK_DEPTH_MM = 120
"""A map that ends less than this distance inferior to the anterior commissure gets a generated jaw and neck."""
_BLEND_DISTANCE_MM = 35
_MIN_AIR_CAVITY_MM3 = 60
_ORBIT_CENTER_MM, _ORBIT_SEMI_AXES_MM = (29, 42, -35), (19, 26, 18)


def repair_head(labels: Volume) -> SegmentedHead:
    """Return the repaired head for whole-head `labels` whose affine maps to standard space."""
    extruded_labels, cut_plane = _extrude_neck(labels)
    head_labels = resample_volume(extruded_labels, SEGMENTED_HEAD_GRID).array
    _fill_stray_air(head_labels)
    head_labels[head_labels == Label.SKIN] = Label.MUSCLE
    orbit_mask = compute_bilateral_ellipsoid_mask(SEGMENTED_HEAD_GRID, _ORBIT_CENTER_MM, _ORBIT_SEMI_AXES_MM)
    head_labels[orbit_mask & (head_labels == Label.MUSCLE)] = Label.FAT

    tissue_fraction = create_rebinning_operator(SEGMENTED_HEAD_GRID, COARSE_SEGMENTED_HEAD_GRID)(head_labels > 0)
    head_mask = fill_slice_holes(tissue_fraction > 0.5)
    head = SegmentedHead(head_labels, _compute_signed_depth_mm(head_mask), None)
    return head if cut_plane[3] < -_MIN_NECK_DEPTH_MM else _replace_lower_head(head, cut_plane)


def _extrude_neck(labels: Volume) -> tuple[Volume, Array]:
    """Return the head without islands and with its last reliable slice repeated inferiorly, and that slice's plane.

    The plane is `(a, b, c, d)`, where `a x + b y + c z + d` is the distance inferior to it.
    """
    labels = labels.reorient_to_ras()
    head_mask = find_largest_component(labels.array > 0)
    labels = labels.with_array(labels.array * head_mask).crop_box(compute_bounding_box(head_mask))
    slice_mm = labels.grid.voxel_mm[2]
    labels = labels.crop_box((slice(0, None), slice(0, None), slice(round(_CUT_MARGIN_MM / slice_mm), None)))
    # Where the field of view cuts the face, the segmentation closes it with bone.
    anterior_labels = labels.array[:, -round(_CUT_MARGIN_MM / labels.grid.voxel_mm[1]) - 1 :]
    anterior_labels[compute_label_mask(anterior_labels, (Label.SKULL, Label.MARROW))] = Label.MUSCLE
    slice_index_plane = np.linalg.inv(labels.affine)[2]
    slice_count = round(_EXTRUSION_MM / slice_mm)
    extruded_labels = replace(
        labels,
        array=np.pad(labels.array, [(0, 0), (0, 0), (slice_count, 0)], mode="edge"),
        affine=labels.grid.translate_origin(-slice_count * labels.affine[:3, 2]).affine,
    )
    return extruded_labels, -slice_index_plane / np.linalg.norm(slice_index_plane[:3])


def _fill_stray_air(labels: Array) -> None:
    """Give the nearest tissue's label to enclosed air that is not a sinus, an airway or in a temporal bone."""
    air_mask = labels == Label.AIR
    component_labels, _ = ndimage.label(air_mask)
    is_cavity = np.bincount(component_labels.ravel()) >= _MIN_AIR_CAVITY_MM3
    smooth_mask = create_gaussian_operator(SEGMENTED_HEAD_GRID, 5)
    intracranial_mask = smooth_mask(compute_label_mask(labels, (*BRAIN_LABELS, Label.CSF))) > 0.35
    valid_mask = ~intracranial_mask & (compute_temporal_mask() | (compute_facial_mask() & is_cavity[component_labels]))
    stray_mask = air_mask & ~valid_mask & fill_slice_holes(~air_mask)
    if stray_mask.any():
        border_mask = ~air_mask & (smooth_mask(stray_mask) > 0.002)
        nearest_indices = KDTree(np.argwhere(border_mask), balanced_tree=False).query(np.argwhere(stray_mask))[1]
        labels[stray_mask] = labels[border_mask][nearest_indices]


def _compute_signed_depth_mm(mask: Mask) -> Float32Array:
    """Return the smoothed distance inside the boundary of a coarse `mask`, which is negative outside."""
    inner_distance_mm, outer_distance_mm = (ndimage.distance_transform_edt(region, 2) for region in (mask, ~mask))
    depth_mm = np.where(mask, inner_distance_mm - 1, 1 - outer_distance_mm)
    return create_gaussian_operator(COARSE_SEGMENTED_HEAD_GRID, 3)(depth_mm)


def _replace_lower_head(head: SegmentedHead, cut_plane: Array) -> SegmentedHead:
    """Return `head` with plain soft tissue inferior to `cut_plane`, whose outline blends into a generic one."""
    x, y, z = COARSE_SEGMENTED_HEAD_GRID.mesh_mm()
    a, b, c, d = cut_plane.tolist()
    cut_distance_mm = a * x + b * y + c * z + d
    face_weight = np.clip(cut_distance_mm / _BLEND_DISTANCE_MM, 0, 1)
    face_depth_mm = compute_face_depth_mm(COARSE_SEGMENTED_HEAD_GRID)
    skin_depth_mm = (1 - face_weight) * head.skin_depth_mm + face_weight * face_depth_mm
    upsample_array = create_interpolation_operator(COARSE_SEGMENTED_HEAD_GRID, SEGMENTED_HEAD_GRID)
    missing_mask = upsample_array(cut_distance_mm) > 0
    head.labels[missing_mask] = np.where(upsample_array(skin_depth_mm)[missing_mask] > 0, Label.MUSCLE, Label.AIR)
    return SegmentedHead(head.labels, skin_depth_mm, missing_mask)
