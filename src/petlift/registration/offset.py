"""The search for the transform under which an appearance model predicts a scan best.

The scan and the features are band-pass filtered, so that the result depends on edges and not on slow variations of
uptake or coil sensitivity. The fit is the R squared of a linear regression of the scan on the features. It is
maximised at a coarse and then at a fine resolution level.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.registration.appearance_models import AppearanceModel
from petlift.registration.optimizer import minimize_cost, sample_image, transform_points
from petlift.registration.sampling import CoarseImage, draw_points
from petlift.runtime.threads import map_in_threads
from petlift.transforms.resampling import smooth_volume

logger = logging.getLogger(__name__)

ALIGNMENT_TOLERANCE_MM = 5.0
"""The measurement error of an offset is a few mm, so this threshold detects a true offset of 8 mm."""

MOTION_THRESHOLD_MM = 2.0
"""A smaller displacement is not corrected, because it is close to the registration error."""

_MIN_FIT, _MIN_FIT_GAIN = 0.012, 1.3
_COARSE_BAND_MM = (14, 60)
_COARSE_POINT_COUNT, _FINE_POINT_COUNT, _MIN_POINT_COUNT = 4_000, 15_000, 1_000
_PSF_FWHM_MM = 6
_CAPTURE_RANGE_MM = 10
_NOISE_FLOOR = 1e-3
"""Added to the unexplained fraction of the variance, which keeps its logarithm finite for a perfect fit."""


@dataclass(frozen=True, kw_only=True)
class Offset:
    """The measured misalignment of a modelled image from a scan."""

    transform: Array
    """The 4 x 4 map from positions in the modelled image to the same anatomy in the scan."""
    distance_mm: float
    """The root mean square displacement of the modelled object."""
    translation_mm: Array
    """Its mean displacement: right, anterior and superior."""
    initial_fit: float
    """R squared under the identity transform; 0 if the images do not overlap."""
    fit: float
    """R squared under `transform`."""

    @property
    def is_significant(self) -> bool:
        """Whether the displacement exceeds the tolerance, and predicts the scan clearly better than the identity."""
        return self.distance_mm >= ALIGNMENT_TOLERANCE_MM and self.fit >= _MIN_FIT and self.fit_gain >= _MIN_FIT_GAIN

    @property
    def fit_gain(self) -> float:
        """The factor by which `transform` raises the ratio of explained to unexplained variance."""
        odds, initial_odds = ((fit + _NOISE_FLOOR) / (1 + _NOISE_FLOOR - fit) for fit in (self.fit, self.initial_fit))
        return odds / initial_odds

    @property
    def max_scale_factor(self) -> float:
        """The largest factor by which `transform` expands or contracts any direction; 1 if it is rigid."""
        return float(np.exp(np.abs(np.log(np.linalg.svd(self.transform[:3, :3], compute_uv=False))).max()))

    @property
    def rotation_degrees(self) -> float:
        """The angle of the rotation in the polar decomposition of `transform`."""
        left_vectors, _, right_vectors = np.linalg.svd(self.transform[:3, :3])
        return float(np.degrees(np.arccos(np.clip((np.trace(left_vectors @ right_vectors) - 1) / 2, -1, 1))))

    def __str__(self) -> str:
        components = zip(self.translation_mm, ("right", "anterior", "superior"), strict=True)
        translation = ", ".join(f"{round(shift_mm):+d} mm {direction}" for shift_mm, direction in components)
        return f"{self.distance_mm:.0f} mm (correction: {translation}, rotation {self.rotation_degrees:.0f} degrees)"

    def transform_volume(self, volume: Volume) -> Volume:
        """Map `volume` from the modelled image's coordinates to the scan's. Only its affine changes."""
        return replace(volume, affine=self.transform @ volume.affine)


class _RegressionLevel:
    """The regression at one resolution level, on the points that `initial_transform` maps into the scan."""

    def __init__(
        self,
        model: AppearanceModel,
        scan: CoarseImage,
        band_mm: tuple[float, float],
        point_count: int,
        initial_transform: Array,
    ) -> None:
        low_pass_mm, high_pass_mm = band_mm
        values = model.compress_intensities(scan.smooth_values(low_pass_mm) / np.float32(scan.typical_intensity))
        self._band_pass_scan = scan.block_means.with_array(
            np.ascontiguousarray(values - scan.smooth_values(high_pass_mm, values))
        )
        points_mm = draw_points(model.region_mask, model.grid, 2 * point_count)
        self._points_mm = points_mm[scan.sample_valid_fraction(points_mm, initial_transform) > 0.9][:point_count]
        self.has_enough_points = len(self._points_mm) >= _MIN_POINT_COUNT
        if not self.has_enough_points:
            return

        def sample_feature(feature: Array) -> Array:
            fwhm_mm = float(np.hypot(low_pass_mm, _PSF_FWHM_MM))
            low_pass_feature = smooth_volume(Volume(feature, model.grid.affine), fwhm_mm)
            band_pass_values = low_pass_feature.array - smooth_volume(low_pass_feature, high_pass_mm).array
            return sample_image(low_pass_feature.with_array(band_pass_values), self._points_mm)

        features = model.build_features(
            sample_image(scan.block_means.with_array(values), model.object_points_mm, initial_transform)
        )
        self._basis = _orthonormalize_columns(np.array(map_in_threads(sample_feature, features), float).T)

    def compute_cost(self, values: Array) -> tuple[float, Array]:
        """Return the logarithm of the unexplained fraction of the variance of `values`, and its derivatives."""
        deviations = values - values.mean(dtype=float)
        residuals = deviations - self._basis @ (deviations @ self._basis) + _NOISE_FLOOR * deviations
        residual_sum, total_sum = residuals @ deviations + 1e-6, deviations @ deviations + 1e-6
        return float(np.log(residual_sum / total_sum)), 2 * (residuals / residual_sum - deviations / total_sum)

    def compute_fit(self, transform: Array) -> float:
        if not self.has_enough_points:
            return 0.0
        cost, _ = self.compute_cost(sample_image(self._band_pass_scan, self._points_mm, transform))
        return max(-float(np.expm1(cost)), 0)

    def refine_transform(self, initial_transform: Array, *, affine: bool = False) -> Array:
        if not self.has_enough_points:
            return initial_transform
        return minimize_cost(self._band_pass_scan, self._points_mm, self.compute_cost, initial_transform, affine=affine)


def measure_offset(
    model: AppearanceModel, scan: CoarseImage, *, affine: bool = False, is_local: bool = False
) -> Offset:
    """Return the offset of `model` from `scan`: the identity with a fit of 0 if they overlap too little to compare.

    Args:
        model: The image whose offset is measured.
        scan: The image that defines the target coordinates.
        affine: Fit 12 parameters instead of 6.
        is_local: Start from the identity only, and not also from the translation that aligns the centres of mass.
    """
    identity = np.eye(4)
    if not len(model.object_points_mm):
        return Offset(transform=identity, distance_mm=0, translation_mm=np.zeros(3), initial_fit=0, fit=0)

    def compute_distance_mm(transform_a: Array, transform_b: Array) -> float:
        displacements_mm = transform_points(transform_a - transform_b, model.object_points_mm)
        return float(np.sqrt(np.square(displacements_mm).sum(axis=1).mean()))

    def search_coarse_level(initial_transform: Array) -> Array:
        level = _RegressionLevel(model, scan, _COARSE_BAND_MM, _COARSE_POINT_COUNT, initial_transform)
        rigid_transform = level.refine_transform(initial_transform)
        return level.refine_transform(rigid_transform, affine=True) if affine else rigid_transform

    def build_fine_level(initial_transform: Array) -> _RegressionLevel:
        return _RegressionLevel(model, scan, model.fine_band_mm, _FINE_POINT_COUNT, initial_transform)

    def search_fine_level(level: _RegressionLevel, initial_transform: Array) -> tuple[float, Array]:
        transform = level.refine_transform(initial_transform, affine=affine)
        return level.compute_fit(transform), transform

    def add_candidate(initial_transform: Array) -> None:
        if min(compute_distance_mm(initial_transform, transform) for _, transform in candidates) >= MOTION_THRESHOLD_MM:
            # Each candidate gets its own points and label means, so that its score is independent of the others.
            candidates.append(search_fine_level(build_fine_level(initial_transform), initial_transform))

    with threadpool_limits(1, "blas"):  # Idle BLAS threads would busy-wait beside those of `map_in_threads`.
        identity_level = build_fine_level(identity)
        initial_fit, candidates = identity_level.compute_fit(identity), [search_fine_level(identity_level, identity)]
        add_candidate(coarse_transform := search_coarse_level(identity))
        # Even a good fit near the identity can be a local optimum that matches one tissue layer with another.
        centering_transform = identity if is_local else _align_centers_of_mass(model, scan)
        distances_mm = (compute_distance_mm(centering_transform, start) for start in (identity, coarse_transform))
        if min(distances_mm) > _CAPTURE_RANGE_MM:
            add_candidate(search_coarse_level(centering_transform))
    fit, transform = max(candidates, key=lambda candidate: candidate[0])
    distance_mm = compute_distance_mm(transform, identity)
    logger.info(
        "Measured %s offset: %.1f mm, R squared %.3f before and %.3f after correction",
        "an affine" if affine else "a rigid",
        distance_mm,
        initial_fit,
        fit,
    )
    return Offset(
        transform=transform,
        distance_mm=distance_mm,
        translation_mm=transform_points(transform - identity, model.object_points_mm).mean(axis=0),
        initial_fit=initial_fit,
        fit=fit,
    )


def measure_fit(model: AppearanceModel, scan: CoarseImage, band_mm: tuple[float, float]) -> float | None:
    """Return R squared under the identity transform, or None if too little of the model's region is inside `scan`."""
    level = _RegressionLevel(model, scan, band_mm, _FINE_POINT_COUNT, np.eye(4))
    return level.compute_fit(np.eye(4)) if level.has_enough_points else None


def _align_centers_of_mass(model: AppearanceModel, scan: CoarseImage) -> Array:
    transform = np.eye(4)
    if (foreground_mask := scan.relative_values > 0.3).any():
        scan_center_mm = scan.block_means.grid.to_mm(np.argwhere(foreground_mask).mean(axis=0))
        transform[:3, 3] = scan_center_mm - model.object_points_mm.mean(axis=0)
    return transform


def _orthonormalize_columns(columns: Array) -> Array:
    """Return an orthonormal basis of the centred `columns`, without constant or linearly dependent ones."""
    centered_columns = columns - columns.mean(axis=0)
    centered_columns /= np.linalg.norm(centered_columns, axis=0) + 1e-3
    eigenvalues, eigenvectors = np.linalg.eigh(centered_columns.T @ centered_columns)
    nonzero_mask = eigenvalues > 1e-5
    return centered_columns @ (eigenvectors[:, nonzero_mask] / np.sqrt(eigenvalues[nonzero_mask]))
