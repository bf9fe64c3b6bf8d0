"""Registration of a labelled brain to the built-in head, which defines standard space."""

from functools import cache

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.volume import Volume
from petlift.registration.demons import run_multiresolution_demons
from petlift.registration.optimizer import minimize_cost, sample_image, transform_points
from petlift.runtime.errors import DataError
from petlift.simulation.heads import STANDARD_GRID, load_builtin_head
from petlift.simulation.labels import build_label_lookup_table, find_labels
from petlift.transforms.resampling import downsample_volume, smooth_volume
from petlift.transforms.separable import create_rebinning_operator

_RIGHT_CENTROIDS_MM = {
    "thalamus": (11, -19, 6),
    "caudate": (13, 9, 9),
    "putamen": (26, 1, -2),
    "hippocampus": (26, -23, -14),
    "amygdala": (23, -4, -20),
    "cerebellum": (25, -63, -37),
    "cerebral_white_matter": (27, -20, 19),
}
_MAX_CENTROID_RESIDUAL_MM = 8
_MIN_SCALE_FACTOR, _MAX_SCALE_FACTOR = 0.6, 1.3
_TISSUE_INTENSITIES = build_label_lookup_table({"grey": 0.65, "white": 1.0})
_DEMONS_GRID = STANDARD_GRID.bin_voxels(2)


def estimate_standard_transform(labels: Volume) -> Array:
    """Return the affine map from standard space to `labels`, which must contain the deep nuclei, in any pose.

    Raises:
        DataError: The structures are not arranged as in a brain, are mirrored, or have an implausible size.
    """
    transform = _fit_centroids(labels)
    image = downsample_volume(Volume(_TISSUE_INTENSITIES[labels.array], labels.affine), 2, apply_smoothing=False)
    template = Volume(_load_template(), _DEMONS_GRID.affine)
    points_mm = _DEMONS_GRID.to_mm(np.argwhere(smooth_volume(template, 12).array > 0.05)[::23])
    for fwhm_mm in (12, 6):
        template_values = sample_image(smooth_volume(template, fwhm_mm), points_mm)

        def compute_squared_error(values: Array, expected_values: Array = template_values) -> tuple[float, Array]:
            weight = 1 / (expected_values.var() * len(values))
            return float(weight * np.sum((values - expected_values) ** 2)), 2 * weight * (values - expected_values)

        transform = minimize_cost(
            smooth_volume(image, fwhm_mm), points_mm, compute_squared_error, transform, affine=True
        )
    return transform


def find_template_points_mm(labels: Array, points_mm: Array) -> Array:
    """Return the positions in the built-in head of `points_mm` in `labels`, on `STANDARD_GRID`, by demons."""
    displacements = run_multiresolution_demons(_build_tissue_image(labels), _load_template(), _DEMONS_GRID)
    components = [sample_image(Volume(component, _DEMONS_GRID.affine), points_mm) for component in displacements]
    return points_mm + np.stack(components, axis=1) * _DEMONS_GRID.voxel_mm


def _build_tissue_image(labels: Array) -> Float32Array:
    return create_rebinning_operator(STANDARD_GRID, _DEMONS_GRID)(_TISSUE_INTENSITIES[labels])


@cache
def _load_template() -> Float32Array:
    return _build_tissue_image(load_builtin_head().labels)


def _fit_centroids(labels: Volume) -> Array:
    """Return the least-squares affine map from the standard centroids of the structures to those in `labels`."""
    standard_points_mm, points_mm = [], []
    for name, (x, y, z) in _RIGHT_CENTROIDS_MM.items():
        for label, side_sign in zip(find_labels(name), (-1, 1), strict=True):
            indices = np.unravel_index(np.flatnonzero(labels.array == label), labels.grid.shape)
            standard_points_mm.append((side_sign * x, y, z, 1))
            points_mm.append(labels.grid.to_mm(np.mean(indices, axis=1)))
    transform = np.eye(4)
    transform[:3] = np.linalg.lstsq(np.array(standard_points_mm), np.array(points_mm), rcond=None)[0].T
    scale_factors = np.linalg.svd(transform[:3, :3], compute_uv=False)
    residuals_mm = transform_points(transform, np.array(standard_points_mm)[:, :3]) - points_mm
    residual_mm = np.linalg.norm(residuals_mm, axis=1).mean() / scale_factors.mean()
    if not residual_mm < _MAX_CENTROID_RESIDUAL_MM:
        raise DataError(
            f"The structures of `anatomy` must be within {_MAX_CENTROID_RESIDUAL_MM} mm of their positions in a brain "
            f"on average, got {residual_mm:.0f} mm. Check that its labels are in FreeSurfer's numbering."
        )
    if not (scale_factors.min() > _MIN_SCALE_FACTOR and scale_factors.max() < _MAX_SCALE_FACTOR):
        raise DataError(
            f"The brain in `anatomy` must measure {_MIN_SCALE_FACTOR} to {_MAX_SCALE_FACTOR} times the standard brain "
            f"along each axis, got {np.round(scale_factors, 2).tolist()}. Correct its voxel size."
        )
    if np.linalg.det(transform) < 0:
        raise DataError(
            "`anatomy` is mirrored: its header puts the left structures, such as label 17, on the right. Correct the "
            "orientation in its header."
        )
    return transform
