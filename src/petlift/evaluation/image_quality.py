"""Contrast recovery and background variability of the simulated phantom, as in section 7 of NEMA NU 2-2018."""

from functools import cache

import numpy as np

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.simulation.nema import NEMA_SPHERE_CONTRAST, NEMA_SPHERES, compute_torso_depth_mm

_BACKGROUND_ROI_COUNT = 12
_BACKGROUND_PLANES_MM = (-20, -10, 0, 10, 20)
_LUNG_INSERT_RADIUS_MM = 25
_MIN_CLEARANCE_MM = 15 + 37 / 2
"""From the centre of a background ROI to the phantom's wall and to any insert: 15 mm plus the largest ROI radius."""


def compute_nema_image_quality(image: Volume) -> dict[str, float]:
    """Return `recovery_D` and `variability_D` in percent, for each sphere diameter D in mm."""
    metrics = {}
    for sphere in sorted(NEMA_SPHERES, key=lambda sphere: sphere.diameter_mm):
        diameter_mm = sphere.diameter_mm
        background_means = np.array(
            [
                _compute_roi_means(image, center_mm, diameter_mm, _BACKGROUND_PLANES_MM)
                for center_mm in _select_background_centers_mm()
            ]
        )
        (sphere_mean,) = _compute_roi_means(image, np.array(sphere.centre_mm[:2]), diameter_mm, (0,))
        contrast = sphere_mean / background_means.mean() - 1
        metrics[f"recovery_{diameter_mm}"] = float(100 * contrast / (NEMA_SPHERE_CONTRAST - 1))
        metrics[f"variability_{diameter_mm}"] = float(100 * background_means.std(ddof=1) / background_means.mean())
    return metrics


def _compute_roi_means(image: Volume, center_mm: Array, diameter_mm: float, planes_mm: tuple[int, ...]) -> Array:
    """Return the mean of a circular ROI in the slice nearest to each of `planes_mm`. Edge voxels have part weight."""
    x, y, z = image.grid.mesh_mm()
    depth_mm = diameter_mm / 2 - np.hypot(x - center_mm[0], y - center_mm[1])
    weights = np.clip(0.5 + depth_mm / image.grid.voxel_mm[0], 0, 1)
    slices = image.array[..., [np.abs(z - plane_mm).argmin() for plane_mm in planes_mm]]
    return (slices * weights).sum(axis=(0, 1)) / weights.sum()


@cache
def _select_background_centers_mm() -> Array:
    """Return the transaxial centres of the background ROIs, by farthest-point sampling."""
    points_mm = np.mgrid[-150:151, -115:116].reshape(2, -1).T
    clearance_mask = compute_torso_depth_mm(*points_mm.T) >= _MIN_CLEARANCE_MM
    clearance_mask &= np.linalg.norm(points_mm, axis=1) >= _LUNG_INSERT_RADIUS_MM + _MIN_CLEARANCE_MM
    for sphere in NEMA_SPHERES:
        sphere_distances_mm = np.linalg.norm(points_mm - sphere.centre_mm[:2], axis=1)
        clearance_mask &= sphere_distances_mm >= _MIN_CLEARANCE_MM + sphere.diameter_mm / 2
    candidates_mm = points_mm[clearance_mask]
    centers_mm = candidates_mm[:1]
    while len(centers_mm) < _BACKGROUND_ROI_COUNT:
        nearest_distances_mm = np.linalg.norm(candidates_mm[:, None] - centers_mm, axis=2).min(axis=1)
        centers_mm = np.vstack([centers_mm, candidates_mm[nearest_distances_mm.argmax()]])
    return centers_mm
