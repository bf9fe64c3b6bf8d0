"""The alignment of a label image with a PET or MR scan."""

import numpy as np

from petlift.core.volume import Volume
from petlift.registration.appearance_models import AppearanceModel, build_label_model
from petlift.registration.image_alignment import check_residual_scale
from petlift.registration.offset import Offset, measure_offset
from petlift.registration.optimizer import sample_image
from petlift.registration.sampling import COARSE_VOXEL_MM, CoarseImage, subsample_volume
from petlift.runtime.errors import AlignmentError

MIN_BRAIN_VOLUME_ML = 100
MIN_BRAIN_EXTENTS_MM = (55, 90, 110)
"""In ascending order. The smallest allows for labels that were cropped to a short axial FOV."""
_MAX_EXTENT_MM = 330
_MIN_REGION_COUNT = 5
_BRAIN_EXTENT_RANGE_MM = (110, 135, 55), (175, 215, 190)
"""The minima and maxima along x, y and z for under `_MIN_REGION_COUNT` regions, which could be a large tumour."""
_MIN_COEFFICIENT_OF_VARIATION = 0.07
"""Below this, after smoothing with a FWHM of 10 mm, a scan counts as uniform inside its labels."""
_MIN_REGISTERED_FIT = 0.03
_MAX_SCALE_FACTOR = 1.25
"""Brains differ by less along any direction. Labels fitted to another object usually need more."""


def is_whole_brain(labels: Volume) -> bool:
    """Return whether `labels` span most of a brain and at most a head. The offset of small ROIs is not measurable."""
    sparse_labels = subsample_volume(labels, COARSE_VOXEL_MM)
    points_mm = sparse_labels.grid.to_mm(np.argwhere(sparse_labels.array > 0))
    if len(points_mm) * sparse_labels.grid.voxel_ml < MIN_BRAIN_VOLUME_ML:
        return False
    extents_mm = np.ptp(points_mm, axis=0)
    if len(np.unique(sparse_labels.array[sparse_labels.array > 0])) < _MIN_REGION_COUNT:
        min_extents_mm, max_extents_mm = _BRAIN_EXTENT_RANGE_MM
        return bool(((min_extents_mm <= extents_mm) & (extents_mm <= max_extents_mm)).all())
    return bool((np.sort(extents_mm) >= MIN_BRAIN_EXTENTS_MM).all() and extents_mm.max() <= _MAX_EXTENT_MM)


def measure_label_offset(labels: Volume, scan: Volume) -> Offset | None:
    """Return the offset of `labels` from `scan`, or None for small ROIs and for ROIs in a uniform phantom."""
    return _measure_brain_label_offset(labels, scan) if is_whole_brain(labels) else None


def check_label_alignment(labels: Volume, scan: Volume, *, scan_name: str, hint: str) -> None:
    """Raise `AlignmentError` if `labels` span a brain and have a significant offset from `scan`."""
    if is_whole_brain(labels):
        check_brain_label_alignment(labels, scan, scan_name=scan_name, hint=hint)


def check_brain_label_alignment(brain_labels: Volume, scan: Volume, *, scan_name: str, hint: str) -> None:
    """Raise `AlignmentError` if `brain_labels`, which must satisfy `is_whole_brain`, have a significant offset."""
    offset = _measure_brain_label_offset(brain_labels, scan)
    if offset is not None and offset.is_significant:
        raise AlignmentError(f"The labels are out of alignment with {scan_name} by {offset}. {hint}")


def register_brain_labels(brain_labels: Volume, scan: Volume, *, affine: bool) -> Offset:
    """Return the offset that maps `brain_labels`, which must satisfy `is_whole_brain`, onto `scan`.

    Raises:
        AlignmentError: The fit is poor, or the registration is rigid and the brains differ in size.
    """
    model = build_label_model(brain_labels)
    coarse_scan = CoarseImage.from_volume(scan, model.object_points_mm)
    offset = measure_offset(model, coarse_scan, affine=affine)
    registered_model = build_label_model(offset.transform_volume(brain_labels))
    affine_offset = offset if affine else measure_offset(registered_model, coarse_scan, affine=True, is_local=True)
    if not (
        offset.fit >= _MIN_REGISTERED_FIT
        and affine_offset.max_scale_factor <= _MAX_SCALE_FACTOR
        and not _is_uniform(registered_model, coarse_scan)
    ):
        raise AlignmentError(
            f"The labels do not fit the scan at any position: R squared is {offset.fit:.0%} (minimum "
            f"{_MIN_REGISTERED_FIT:.0%}), at a scale factor of {affine_offset.max_scale_factor:.2f} (maximum "
            f"{_MAX_SCALE_FACTOR}). Check that the scan shows their brain, or pass their T1 as `t1`."
        )
    if not affine:
        check_residual_scale(affine_offset, "The labelled brain")
    return offset


def _measure_brain_label_offset(brain_labels: Volume, scan: Volume) -> Offset | None:
    model = build_label_model(brain_labels)
    coarse_scan = CoarseImage.from_volume(scan, model.object_points_mm)
    return None if _is_uniform(model, coarse_scan) else measure_offset(model, coarse_scan)


def _is_uniform(model: AppearanceModel, scan: CoarseImage) -> bool:
    points_mm = model.object_points_mm[scan.sample_valid_fraction(model.object_points_mm) > 0.9]
    values = sample_image(scan.block_means.with_array(scan.relative_values), points_mm)
    return bool(values.size and values.std() < _MIN_COEFFICIENT_OF_VARIATION * values.mean())
