"""Rigid registration of the frames of a dynamic PET scan, whose contrast changes from frame to frame.

No single image is a valid target. The frames are therefore registered in order of their distance in time from the one
with the most counts, each to a prediction from temporal averages of those that are already aligned.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.registration.frame_pyramids import FramePyramid
from petlift.registration.frame_regression import FrameEquations, compute_weights, predict_frame
from petlift.registration.head_samples import HeadSamples
from petlift.registration.optimizer import interpolate_with_gradient, sample_image, transform_points
from petlift.registration.rigid_parameters import RigidParameters
from petlift.runtime.progress import ProgressCallback

_TEMPORAL_SCALES_FRAMES = (1.5, 5.0, np.inf)
_COARSE_POINT_STEP = 8
_MAX_FIT_COUNT = 6
_MAX_STEPS_PER_FIT = 4
_MAX_STEP_MM = 6.0
_STEP_TOLERANCE_MM = 0.02
_REFIT_DISTANCE_MM = 0.3
_MAX_UNCERTAINTY_MM = 1.5
_MIN_COVERAGE = 0.05


@dataclass(frozen=True, eq=False)
class FramePose:
    """The map from the sample points to a frame, and the covariance of its `RigidParameters`."""

    transform: Array
    covariance: Array


class _Level:
    """The registration at one resolution, with the values and gradients of the aligned frames at the sample points."""

    def __init__(self, counts: Array, points_mm: Array, block_indices: Array, parameters: RigidParameters) -> None:
        self._counts, self._points_mm, self._parameters = counts, points_mm, parameters
        self._block_starts = np.unique(block_indices, return_index=True)[1]
        self._samples = np.zeros((len(counts), 4, len(points_mm)), np.float32)
        self._validities = np.zeros((len(counts), len(points_mm)), np.float32)

    def store_frame(self, index: int, image: Volume, validity: Volume, transform: Array) -> None:
        """Sample an aligned frame, for the predictions of the others."""
        values, gradients = interpolate_with_gradient(image, transform_points(transform, self._points_mm))
        self._validities[index] = self._sample_validity(validity, transform)
        self._samples[index] = np.vstack([values, (gradients @ transform[:3, :3]).T]) * self._validities[index]

    def optimize_transform(
        self, index: int, image: Volume, validity: Volume, transform: Array, aligned_indices: Sequence[int]
    ) -> tuple[Array, FrameEquations]:
        """Return the transform of frame `index` that is nearest to `transform`, and its last equations."""
        predictors, coverage_mask = self._build_predictors(index, aligned_indices)
        values = sample_image(image, self._points_mm, transform)
        for _ in range(_MAX_FIT_COUNT):
            valid_mask = coverage_mask * self._sample_validity(validity, transform)
            prediction = predict_frame(values, predictors, valid_mask)
            weights = compute_weights(values, prediction[0], predictors[-1, 0], valid_mask, self._block_starts)
            jacobian = self._parameters.compute_jacobian(self._points_mm, prediction[1:])
            equations, total_step = FrameEquations(prediction[0], jacobian, weights, self._block_starts), np.zeros(6)
            for _ in range(_MAX_STEPS_PER_FIT):
                step = equations.compute_step(values)
                step /= max(step_mm := float(np.linalg.norm(step)), _MAX_STEP_MM) / _MAX_STEP_MM
                transform, total_step = transform @ self._parameters.to_transform(step), total_step + step
                if step_mm < _STEP_TOLERANCE_MM:
                    break
                values = sample_image(image, self._points_mm, transform)
            if np.linalg.norm(total_step) < _REFIT_DISTANCE_MM:
                break
        return transform, equations

    def estimate_covariance(self, index: int, equations: FrameEquations) -> Array | None:
        """Return the covariance of the transform with which frame `index` was stored, or None if it is undetermined."""
        samples = self._samples[index]
        return equations.estimate_covariance(
            samples[0], self._parameters.compute_jacobian(self._points_mm, samples[1:])
        )

    def _sample_validity(self, validity: Volume, transform: Array) -> Array:
        indices = np.rint(transform_points(np.linalg.inv(validity.affine) @ transform, self._points_mm)).astype(np.intp)
        return validity.array.ravel()[np.ravel_multi_index(tuple(indices.T), validity.array.shape, mode="clip")]

    def _build_predictors(self, index: int, aligned_indices: Sequence[int]) -> tuple[Array, Array]:
        """Return count-weighted averages of the aligned frames, from local to global, and where all are defined."""
        distances = np.abs(np.subtract(aligned_indices, index))
        weights = np.zeros((len(_TEMPORAL_SCALES_FRAMES), len(self._counts)), np.float32)
        weights[:, aligned_indices] = [
            self._counts[list(aligned_indices)] * np.exp((distances.min() - distances) / scale)
            for scale in _TEMPORAL_SCALES_FRAMES
        ]
        weights /= weights.sum(axis=1, keepdims=True)
        weights[weights < 1e-6] = 0  # Subnormal products are slow.
        coverage = weights @ self._validities
        averages = np.tensordot(weights, self._samples, 1) / np.maximum(coverage, _MIN_COVERAGE)[:, None]
        return averages, coverage.min(axis=0) > _MIN_COVERAGE


def register_frames(
    pyramids: Sequence[FramePyramid],
    counts: Array,
    samples: HeadSamples,
    parameters: RigidParameters,
    progress: ProgressCallback,
) -> dict[int, FramePose]:
    """Return the pose of each measurable frame by index. `counts` are relative, and a frame with none is skipped."""
    coarse_points_mm = samples.points_mm[::_COARSE_POINT_STEP]
    coarse_level = _Level(counts, coarse_points_mm, np.zeros(len(coarse_points_mm)), parameters)
    fine_level = _Level(counts, samples.points_mm, samples.block_indices, parameters)

    def store_frame(index: int, transform: Array) -> None:
        coarse_level.store_frame(index, pyramids[index].coarse_image, pyramids[index].validity, transform)
        fine_level.store_frame(index, pyramids[index].fine_image, pyramids[index].validity, transform)

    anchor_index = int(np.argmax(counts))
    store_frame(anchor_index, np.eye(4))
    poses = {anchor_index: FramePose(np.eye(4), np.zeros((6, 6)))}
    indices = sorted(np.flatnonzero(counts > 0).tolist(), key=lambda index: abs(index - anchor_index))[1:]
    for completed_count, index in enumerate(indices):
        progress("Measuring motion", completed_count / len(indices), f"frame {index + 1}")
        pyramid, aligned_indices = pyramids[index], list(poses)
        transform = poses[aligned_indices[np.abs(np.subtract(aligned_indices, index)).argmin()]].transform
        for level, image in ((coarse_level, pyramid.coarse_image), (fine_level, pyramid.fine_image)):
            transform, equations = level.optimize_transform(index, image, pyramid.validity, transform, aligned_indices)
        store_frame(index, transform)
        covariance = fine_level.estimate_covariance(index, equations)
        if covariance is not None and np.trace(covariance) < _MAX_UNCERTAINTY_MM**2:
            poses[index] = FramePose(transform, covariance)
    return poses
