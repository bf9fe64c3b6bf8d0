"""The transfer of a subject's labels to the grid of each scan, with a check of every alignment involved."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from petlift.core.volume import Volume
from petlift.registration.image_alignment import (
    MIN_IMAGE_FIT,
    check_image_alignment,
    measure_image_offset,
    register_image,
)
from petlift.registration.label_alignment import (
    MIN_BRAIN_EXTENTS_MM,
    MIN_BRAIN_VOLUME_ML,
    check_brain_label_alignment,
    check_label_alignment,
    is_whole_brain,
    register_brain_labels,
)
from petlift.registration.offset import MOTION_THRESHOLD_MM
from petlift.runtime.errors import AlignmentError, DataError
from petlift.runtime.progress import ProgressCallback
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import resample_volume

_MAX_T1_SCALE_CHANGE = 0.25
_SCAN_ALIGNMENT_HINT = "Pass `register=True`, or pass the T1 that they were drawn on as `t1`."
_T1_ALIGNMENT_HINT = "Check that they are in the T1's coordinates, or pass `register=True`."


def segment_with_atlases(
    t1: Volume, atlases: Sequence[tuple[Volume, Volume]], *, force: bool, progress: ProgressCallback
) -> Volume:
    """Return labels in the coordinates of `t1`, from `atlases`, which are pairs of a T1 image and its labels.

    Unless `force`, the alignment within each pair is checked first.
    """
    from petlift.registration.label_fusion import Atlas, fuse_atlases  # It loads SimpleITK and Numba.

    for atlas_number, (atlas_t1, labels) in enumerate(() if force else atlases, 1):
        check_label_alignment(labels, atlas_t1, scan_name=f"the T1 of atlas {atlas_number}", hint="Check that pair.")
    return fuse_atlases(t1, [Atlas(atlas_t1, labels) for atlas_t1, labels in atlases], progress)


@dataclass(kw_only=True)
class LabelAligner:
    """Aligns one label image with scans. `t1`, `register`, `affine` and `force` are as in `petlift.regions`."""

    labels: Volume
    """In the coordinates of `t1` if there is one, and otherwise in the scan's."""
    t1: Volume | None
    register: bool
    affine: bool
    force: bool
    is_derived: bool = False
    """Whether `labels` were computed from `t1`, or else from the scan, so that they are aligned with it."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each correction that was applied."""

    def align_with_t1(self) -> None:
        """Check that `labels` are aligned with `t1`, or register them to it. Do nothing if there is no `t1`."""
        if self.t1 and not self.is_derived:
            self.labels = self._align_with_image(self.t1, "the T1", _T1_ALIGNMENT_HINT)

    def resample_labels(self, scan: Volume, reference: Volume | None = None) -> list[Volume]:
        """Return the labels on the grid of `scan`, and then on that of `reference` if there is one."""
        if self.t1:
            scan_labels = self._register_through_t1(self.t1, scan)
        elif self.is_derived or (self.register and reference and not self._is_whole_brain):
            scan_labels = self.labels
        else:
            scan_labels = self._align_with_image(scan, "the scan", _SCAN_ALIGNMENT_HINT)
        resampled_labels = self._resample_to_scan(scan_labels, scan)
        if reference is None:
            return [resampled_labels]
        reference_labels = self._align_with_reference(scan_labels, scan, reference)
        # Both scans use the same voxels if possible, so that their difference contains no registration error.
        if reference_labels is scan_labels and reference.grid.has_same_geometry(scan.grid, tolerance_mm=0.1):
            return [resampled_labels, replace(resampled_labels, affine=reference.affine)]
        return [resampled_labels, self._resample_to_scan(reference_labels, reference)]

    @cached_property
    def _is_whole_brain(self) -> bool:
        return is_whole_brain(self.labels)

    def _align_with_image(self, image: Volume, image_name: str, hint: str) -> Volume:
        if not self.register:
            if not self.force and self._is_whole_brain:
                check_brain_label_alignment(self.labels, image, scan_name=image_name, hint=hint)
            return self.labels
        if not self._is_whole_brain:
            raise DataError(
                f"`register=True` needs labels that span a brain: at least {MIN_BRAIN_VOLUME_ML} mL, over "
                f"{' x '.join(map(str, MIN_BRAIN_EXTENTS_MM))} mm. For smaller ROIs, pass the image that they were "
                "drawn on as `t1`."
            )
        offset = register_brain_labels(self.labels, image, affine=self.affine)
        self.notes.append(f"The labels were moved onto {image_name} by {offset}.")
        return offset.transform_volume(self.labels)

    def _register_through_t1(self, t1: Volume, scan: Volume) -> Volume:
        """Return the labels under the transform that registers `t1` to `scan`."""
        from petlift.registration.rigid import register_to_pet  # It loads SimpleITK.

        registration = register_to_pet(t1, scan, affine=self.affine)
        scale_change = np.abs(np.linalg.svd(registration.fixed_to_moving[:3, :3], compute_uv=False) - 1).max()
        if not scale_change < _MAX_T1_SCALE_CHANGE:
            raise AlignmentError(
                f"The affine registration scales the head by {scale_change:.0%}, and the limit is "
                f"{_MAX_T1_SCALE_CHANGE:.0%}. Pass the subject's own T1 as `t1`, and omit `affine=True`."
            )
        return registration.transform_volume(self.labels)

    def _align_with_reference(self, scan_labels: Volume, scan: Volume, reference: Volume) -> Volume:
        """Return the labels in the coordinates of `reference`: `scan_labels` itself if the head has not moved."""
        if self.t1:
            offset = measure_image_offset(scan, reference)
            is_stationary = offset.distance_mm < MOTION_THRESHOLD_MM and offset.fit >= MIN_IMAGE_FIT
            return scan_labels if is_stationary else self._register_through_t1(self.t1, reference)
        image_names = "The scan", "the reference"
        if not self.register:
            if not self.force:
                hint = "Pass `register=True` to correct for that motion."
                check_image_alignment(scan, reference, image_names=image_names, hint=hint)
            return scan_labels
        if (offset := register_image(scan, reference, image_names=image_names)).distance_mm < MOTION_THRESHOLD_MM:
            return scan_labels
        self.notes.append(f"For the reference, the labels were moved by {offset}.")
        return offset.transform_volume(scan_labels)

    def _resample_to_scan(self, labels: Volume, scan: Volume) -> Volume:
        """Resample `labels`, and check their overlap with the activity. Small ROIs on the scan's grid are exempt."""
        resampled_labels, has_same_grid = resample_volume(labels, scan.grid), labels.grid.has_same_geometry(scan.grid)
        is_segmented_scan = self.is_derived and not self.t1
        if self.force or (has_same_grid and (is_segmented_scan or not self._is_whole_brain)):
            return resampled_labels
        label_mask = resampled_labels.array > 0
        fov_fraction = label_mask.sum() * scan.grid.voxel_ml / (np.count_nonzero(labels.array) * labels.grid.voxel_ml)
        label_mask &= np.isfinite(scan.array).reshape(*label_mask.shape, -1).any(axis=3)
        activity_mask = compute_foreground_mask(scan, 0.1)
        active_fraction = activity_mask[label_mask].mean() if label_mask.any() else 0
        min_active_fraction = 0.5 if has_same_grid else 0.9
        # Whole-head labels include bone and sinuses, which have no activity, so they must contain the activity instead.
        is_activity_enclosed = activity_mask.any() and label_mask[activity_mask].mean() > 0.98
        if not (fov_fraction > 0.5 and (active_fraction > min_active_fraction or is_activity_enclosed)):
            raise AlignmentError(
                f"The labels do not overlap the head in the scan: {min(fov_fraction, 1):.0%} of their volume is inside "
                f"its FOV (minimum 50%), and {active_fraction:.0%} of that has activity (minimum "
                f"{min_active_fraction:.0%}). {_T1_ALIGNMENT_HINT if self.t1 else _SCAN_ALIGNMENT_HINT}"
            )
        return resampled_labels
