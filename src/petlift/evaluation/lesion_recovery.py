"""Contrast recovery of spherical lesions that are inserted into a low-dose image."""

from collections.abc import Mapping
from itertools import cycle, product

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Mask, Vector3
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.denoising.baselines import VolumeFilter
from petlift.metrics.lesions import compute_contrast_recovery
from petlift.simulation.lesions import Lesion
from petlift.transforms.resampling import smooth_volume

LESION_TYPES = {
    f"{diameter_mm} mm, {contrast:g}:1": (diameter_mm, contrast)
    for diameter_mm, contrast in product((7, 10, 15), (2.0, 0.5))
}
"""Diameter in mm and lesion-to-background ratio, by the name of the lesion type."""
MAX_LESIONS_PER_CASE = 30
LESION_PSF_FWHM_MM = 5.0

_MIN_SEPARATION_MM = 28
_MAX_CANDIDATE_COUNT = 2000
_BACKGROUND_FWHM_MM = 10


def measure_lesion_recovery(
    methods: Mapping[str, VolumeFilter],
    lesion_free_estimates: Mapping[str, Volume],
    low_dose: Volume,
    reference: Volume,
    brain_mask: Mask,
) -> dict[str, dict[str, float]]:
    """Return the contrast recovery by method and then by lesion type.

    `lesion_free_estimates` holds the output of each of `methods` for `low_dose`. The lesions add no noise.
    """
    added_activity, lesion_masks = _simulate_lesions(reference, brain_mask)
    low_dose_with_lesions = low_dose.with_array(low_dose.array + added_activity.array)
    recovery_by_method = {}
    for method, apply_method in methods.items():
        estimate = apply_method(low_dose_with_lesions)
        recovery_by_method[method] = {
            lesion_type: compute_contrast_recovery(estimate, lesion_free_estimates[method], added_activity, lesion_mask)
            for lesion_type, lesion_mask in lesion_masks.items()
        }
    return recovery_by_method


def _simulate_lesions(reference: Volume, brain_mask: Mask) -> tuple[Volume, dict[str, Mask]]:
    """Return the PSF-blurred activity that the lesions add, and one mask for each lesion type."""
    grid = Grid.create_centered(reference.grid.shape, reference.grid.voxel_mm)
    background = smooth_volume(reference, _BACKGROUND_FWHM_MM).array
    added_activity = np.zeros(grid.shape, np.float32)
    masks_by_type: dict[str, Mask] = {}
    centers_mm = _draw_lesion_centers_mm(brain_mask, grid)
    for center_mm, (lesion_type, (diameter_mm, contrast)) in zip(centers_mm, cycle(LESION_TYPES.items())):
        lesion_mask = Lesion(center_mm, diameter_mm, contrast).compute_mask(grid)
        if lesion_mask.any():
            added_activity[lesion_mask] = (contrast - 1) * background[lesion_mask].mean()
            masks_by_type[lesion_type] = masks_by_type.get(lesion_type, False) | lesion_mask
    return smooth_volume(reference.with_array(added_activity), LESION_PSF_FWHM_MM), masks_by_type


def _draw_lesion_centers_mm(brain_mask: Mask, grid: Grid) -> list[Vector3]:
    # The seed is fixed, so that all models are scored on the same lesions.
    candidates_mm = grid.to_mm(np.argwhere(ndimage.binary_erosion(brain_mask, iterations=3)))
    centers_mm: list[Vector3] = []
    for candidate_mm in np.random.default_rng(0).permutation(candidates_mm)[:_MAX_CANDIDATE_COUNT]:
        if len(centers_mm) < MAX_LESIONS_PER_CASE and all(
            np.linalg.norm(candidate_mm - center_mm) > _MIN_SEPARATION_MM for center_mm in centers_mm
        ):
            centers_mm.append(tuple(candidate_mm))
    return centers_mm
