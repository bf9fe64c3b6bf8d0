"""Estimation and correction of rigid head motion between the frames of a dynamic PET scan."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from petlift.core.arrays import Array, Mask
from petlift.core.decay import compute_effective_duration_s
from petlift.core.volume import Volume
from petlift.registration.frame_pyramids import build_frame_pyramids, find_acquired_box
from petlift.registration.frame_registration import FramePose, register_frames
from petlift.registration.head_samples import check_asymmetry, compute_outline_mask, select_head_samples
from petlift.registration.rigid_parameters import RigidParameters
from petlift.runtime.errors import DataError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.transforms.resampling import downsample_volume, resample_volume

logger = logging.getLogger(__name__)

_MIN_DISPLACEMENT_MM = 0.5
_UNCERTAINTY_FACTOR = 4.0
"""The change of contrast adds a bias that is about as large as the uncertainty, which covers only the noise."""
_POSITION_TOLERANCE_MM = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameMotion:
    """The position of the head in each frame, relative to the position in which it spent most of its counts.

    Attributes:
        transforms: The (frames, 4, 4) maps from a point of the head in the reference position to the same point in
            each frame, in RAS millimetres. An unmeasurable frame has the identity.
        displacements_mm: The RMS displacement of the brain in each frame, or NaN if the frame is unmeasurable.
        uncertainties_mm: The RMS displacement that noise alone would give in each frame, or NaN.
        is_moved: Whether each frame's displacement exceeds the quadrature sum of 0.5 mm and 4 times its
            uncertainty. Only those frames are corrected.
        center_mm: The centre of the brain's activity in the reference position, in RAS coordinates.
        skip_reason: Why no frame was measured, such as a scan that is not a head. Otherwise None.
    """

    transforms: Array
    displacements_mm: Array
    uncertainties_mm: Array
    is_moved: Mask
    center_mm: Array
    skip_reason: str | None = None

    @property
    def is_significant(self) -> bool:
        """Whether any frame needs correction."""
        return bool(self.is_moved.any())

    def format_summary(self) -> str:
        """Return how many frames moved, how far, and which are unmeasurable.

        Returns:
            One or two sentences, with frames numbered from 1.
        """
        if self.skip_reason:
            return f"Motion was not measured, and no frame was changed: {self.skip_reason}."
        summary = "No frame moved measurably."
        if self.is_significant:
            max_displacement_mm = self.displacements_mm[self.is_moved].max()
            summary = (
                f"{self.is_moved.sum()} of {len(self.is_moved)} frames moved, by up to {max_displacement_mm:.1f} mm."
            )
        if frame_numbers := (np.flatnonzero(np.isnan(self.displacements_mm)) + 1).tolist():
            summary += f" Unmeasurable frames, left unchanged: {', '.join(map(str, frame_numbers))}."
        return summary


def create_unmeasured_motion(scan: Volume, skip_reason: str | None) -> FrameMotion:
    """Return the motion of a `scan` in which no frame was measured."""
    frame_count = scan.frame_count
    return FrameMotion(
        transforms=np.tile(np.eye(4), (frame_count, 1, 1)),
        displacements_mm=np.full(frame_count, np.nan),
        uncertainties_mm=np.full(frame_count, np.nan),
        is_moved=np.zeros(frame_count, bool),
        center_mm=scan.grid.corners_mm.mean(axis=0),
        skip_reason=skip_reason,
    )


def estimate_motion(scan: Volume, *, progress: ProgressCallback = ignore_progress) -> FrameMotion:
    """Measure the rigid motion of each frame of `scan`. If that is impossible, `skip_reason` gives the cause."""
    try:
        poses, counts, parameters = _measure_poses(scan, progress)
    except DataError as error:
        logger.info("Motion was not measured: %s", error)
        return create_unmeasured_motion(scan, str(error))
    motion = create_unmeasured_motion(scan, None)
    reference = poses[reference_index := _select_reference_frame(poses, counts, parameters)]
    for index, pose in poses.items():
        offset = parameters.from_transform(np.linalg.inv(reference.transform) @ pose.transform)
        covariance = pose.covariance + reference.covariance
        motion.transforms[index] = pose.transform @ np.linalg.inv(reference.transform)
        motion.displacements_mm[index] = displacement_mm = np.linalg.norm(offset)
        motion.uncertainties_mm[index] = uncertainty_mm = np.sqrt(np.trace(covariance))
        motion.is_moved[index] = displacement_mm > np.hypot(_MIN_DISPLACEMENT_MM, _UNCERTAINTY_FACTOR * uncertainty_mm)
    logger.info("Measured %d of %d frames against frame %d", len(poses), scan.frame_count, reference_index + 1)
    return replace(motion, center_mm=(reference.transform @ [*parameters.center_mm, 1])[:3])


def correct_motion(scan: Volume, motion: FrameMotion) -> Volume:
    """Resample the frames that moved to the reference position. Return `scan` itself if none did.

    The other frames are copied bit for bit. A voxel that a frame did not acquire is NaN in the head, and 0 outside it.
    """
    if len(motion.transforms) != scan.frame_count:
        raise DataError(
            f"The motion has {len(motion.transforms)} frames and the scan has {scan.frame_count}. Estimate it again."
        )
    if not motion.is_significant:
        return scan
    from petlift.transforms.cubic_resampling import resample_cubic  # Numba's import is slow.

    array, box = scan.array.copy("K"), find_acquired_box(scan)
    acquired_scan = scan.crop_box(box)
    head_mask, affine = _compute_head_mask(acquired_scan), acquired_scan.affine
    for index in np.flatnonzero(motion.is_moved):
        frame = acquired_scan.array[..., index]
        corrected_frame = resample_cubic(frame, np.linalg.inv(affine) @ motion.transforms[index] @ affine)
        corrected_frame[np.isnan(corrected_frame) & ~head_mask & np.isfinite(frame)] = 0
        array[box][..., index] = corrected_frame
    motion_note = (
        f"{motion.is_moved.sum()} of {scan.frame_count} frames were realigned by up to "
        f"{motion.displacements_mm[motion.is_moved].max():.1f} mm, without a new attenuation correction"
    )
    return replace(scan, array=array, acquisition=scan.acquisition.with_rule("motion", motion_note))


def _measure_poses(scan: Volume, progress: ProgressCallback) -> tuple[dict[int, FramePose], Array, RigidParameters]:
    """Return the poses of the measurable frames, the relative counts of all frames, and the poses' parameterisation."""
    if not scan.is_dynamic:
        raise DataError("the image has only one frame")
    pyramids = build_frame_pyramids(scan)
    frames = np.stack([pyramid.fine_image.array for pyramid in pyramids], axis=3)
    samples = select_head_samples(
        replace(scan, array=frames, affine=pyramids[0].fine_image.affine).compute_mean_frame()
    )
    counts = np.maximum(frames.sum(axis=(0, 1, 2), dtype=np.float64), 0) * _compute_exposures(scan)
    parameters = RigidParameters(samples.brain_points_mm)
    check_asymmetry(pyramids[np.argmax(counts)].fine_image, samples.points_mm, parameters)
    poses = register_frames(pyramids, counts, samples, parameters, progress)
    if len(poses) < 2:
        raise DataError("the frames have too few counts or too little structure to register")
    return poses, counts, parameters


def _compute_exposures(scan: Volume) -> Array:
    """Return each frame's counts per unit of activity concentration, up to a common factor."""
    acquisition = scan.acquisition
    starts_s, durations_s = acquisition.frame_starts_s or (), acquisition.frame_durations_s or ()
    if len(durations_s) != scan.frame_count:
        return np.ones(scan.frame_count)
    if acquisition.decay_correction == "NONE" or not acquisition.half_life_s or len(starts_s) != scan.frame_count:
        return np.array(durations_s)
    return np.array(
        [
            compute_effective_duration_s(start_s - min(starts_s), duration_s, acquisition.half_life_s)
            for start_s, duration_s in zip(starts_s, durations_s, strict=True)
        ]
    )


def _select_reference_frame(poses: Mapping[int, FramePose], counts: Array, parameters: RigidParameters) -> int:
    """Return the frame at the mode of the count-weighted positions."""
    indices = list(poses)
    positions = np.array([parameters.from_transform(pose.transform) for pose in poses.values()])
    distances_mm = np.linalg.norm(positions[:, None] - positions, axis=2)
    return indices[np.argmax(1 / (1 + distances_mm / _POSITION_TOLERANCE_MM) @ counts[indices])]


def _compute_head_mask(scan: Volume) -> Mask:
    mean_frame = downsample_volume(scan.compute_mean_frame(), 4, apply_smoothing=False)
    # The padding covers the last planes of the scan, which downsampling drops if they do not fill a block.
    padded_grid = mean_frame.grid.translate_origin(-mean_frame.affine[:3, :3].sum(axis=1))
    outline = Volume(np.pad(compute_outline_mask(mean_frame), 1, mode="edge"), padded_grid.affine)
    return resample_volume(outline, scan.grid).array > 0
