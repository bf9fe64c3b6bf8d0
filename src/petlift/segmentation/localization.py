"""Localisation of the brain in an image of any extent: its affine map from standard space."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.networks.segmentation import BLOCK_SIZE, INPUT_SIZE_MULTIPLE, fit_affine_transform
from petlift.runtime.errors import ResourceError
from petlift.segmentation.inputs import (
    LOCATOR_BLOCK_CENTERS_MM,
    LOCATOR_BLOCK_GRID,
    LOCATOR_GRID,
    STANDARD_CENTER_MM,
    normalize_locally,
    resample_to_standard_space,
)
from petlift.segmentation.model import load_segmentation_networks

logger = logging.getLogger(__name__)

_MAX_FOV_LITRES = 2500
"""A total-body scan of 0.8 x 0.8 x 2.2 m has 1,400 litres."""
_MAX_CANDIDATE_COUNT = 3
_CANDIDATE_WINDOW_BLOCKS = 9
_MIN_CANDIDATE_ML = 80
_MIN_BRAIN_ML = 500
"""In standard space, where a whole brain has about 1,600 mL."""
_MAX_RESIDUAL_MM = 8
_MIN_SCALE_FACTOR, _MAX_SCALE_FACTOR = 0.6, 1.25
_REFINEMENT_COUNT = 2
_HALF_TURN_SIGNS = {"longitudinal": (-1, -1, 1), "left-right": (1, -1, -1), "anteroposterior": (-1, 1, -1)}


@dataclass(frozen=True, kw_only=True)
class BrainLocation:
    """The position of a brain in an image."""

    standard_to_image: Array
    """The affine map from standard (MNI) space to the image's RAS coordinates."""
    brain_ml: float
    """The volume that the locator took for brain, in the space of its input."""
    residual_mm: float
    """The mean distance of the predicted standard coordinates from the affine map."""


def locate_brain(image: Volume) -> BrainLocation | None:
    """Return the location of the brain in a finite 3D `image`, or None if it shows none in a plausible pose."""
    locations = [location for center_mm in _find_candidates(image) if (location := _fit_location(image, center_mm))]
    return max(locations, key=lambda location: location.brain_ml, default=None)


def find_half_turn_axis(image: Volume) -> str | None:
    """Return the name of the axis about which a half turn of `image` gives a brain in a plausible pose, if any."""
    for axis_name, signs in _HALF_TURN_SIGNS.items():
        if locate_brain(Volume(image.array, np.diag([*signs, 1]) @ image.affine)):
            return axis_name
    return None


def _find_candidates(image: Volume) -> list[Array]:
    """Return the centres of the largest brain-like regions, by one pass over the whole FOV."""
    min_corner_mm, max_corner_mm = image.grid.corners_mm.min(axis=0), image.grid.corners_mm.max(axis=0)
    if not (fov_litres := np.prod(max_corner_mm - min_corner_mm + LOCATOR_GRID.voxel_mm) / 1e6) < _MAX_FOV_LITRES:
        raise ResourceError(
            f"The FOV of the image must be < {_MAX_FOV_LITRES:,} litres, got {fov_litres:,.0f}. Correct its voxel size."
        )
    sizes = np.ceil((max_corner_mm - min_corner_mm) / LOCATOR_GRID.voxel_mm / INPUT_SIZE_MULTIPLE) * INPUT_SIZE_MULTIPLE
    x, y, z = np.maximum(sizes, LOCATOR_GRID.shape).astype(int).tolist()
    grid = Grid.create_centered((x, y, z), LOCATOR_GRID.voxel_mm).translate_origin((min_corner_mm + max_corner_mm) / 2)
    images = torch.from_numpy(normalize_locally(resample_to_standard_space(image, np.eye(4), grid), grid))[None]
    probabilities = load_segmentation_networks().locator(images)[0].sigmoid()
    block_grid, radius = grid.bin_voxels(BLOCK_SIZE), _CANDIDATE_WINDOW_BLOCKS // 2
    window_sums = functional.avg_pool3d(probabilities, _CANDIDATE_WINDOW_BLOCKS, 1, radius, divisor_override=1)
    volumes_ml, centers_mm = window_sums[0].numpy() * block_grid.voxel_ml, list[Array]()
    while len(centers_mm) < _MAX_CANDIDATE_COUNT and volumes_ml.max() > _MIN_CANDIDATE_ML:
        indices = np.array(np.unravel_index(volumes_ml.argmax(), volumes_ml.shape))
        centers_mm.append(block_grid.to_mm(indices))
        volumes_ml[tuple(slice(max(index - 3 * radius, 0), index + 3 * radius + 1) for index in indices)] = 0
    return centers_mm


def _fit_location(image: Volume, center_mm: Array) -> BrainLocation | None:
    """Fit the affine map in a window around `center_mm`, and again after each resampling to standard space."""
    standard_to_image = np.eye(4)
    standard_to_image[:3, 3] = center_mm - STANDARD_CENTER_MM
    for _ in range(1 + _REFINEMENT_COUNT):
        location = _apply_locator(resample_to_standard_space(image, standard_to_image, LOCATOR_GRID), standard_to_image)
        standard_to_image = location.standard_to_image
        scale_factors = np.linalg.svd(standard_to_image[:3, :3], compute_uv=False)
        logger.info(
            "Brain candidate: %.0f mL, residual %.1f mm, scale factors %s",
            location.brain_ml,
            location.residual_mm,
            scale_factors.round(2).tolist(),
        )
        has_plausible_size = scale_factors.min() > _MIN_SCALE_FACTOR and scale_factors.max() < _MAX_SCALE_FACTOR
        if not (location.brain_ml > _MIN_CANDIDATE_ML and has_plausible_size and np.linalg.det(standard_to_image) > 0):
            return None
    return location if location.brain_ml > _MIN_BRAIN_ML and location.residual_mm < _MAX_RESIDUAL_MM else None


def _apply_locator(array: Float32Array, grid_to_image: Array) -> BrainLocation:
    """Return the mean result for `array` on `LOCATOR_GRID` and for its mirror image, which favours neither side."""
    network_input = torch.from_numpy(normalize_locally(array, LOCATOR_GRID))
    brain_logits, points_mm, _ = load_segmentation_networks().locator(
        torch.stack([network_input, network_input.flip(0)])
    )
    points_mm[1, ..., 0] *= -1
    brain_logits, points_mm = ((pair[0] + pair[1].flip(0)).flatten(0, 2) / 2 for pair in (brain_logits, points_mm))
    probabilities = brain_logits.sigmoid()
    # Squaring suppresses the many blocks of background, whose coordinates were never trained.
    weights = probabilities.square()
    centers_mm = points_mm.new_tensor(LOCATOR_BLOCK_CENTERS_MM)
    grid_to_standard = fit_affine_transform(centers_mm, points_mm, weights)
    residuals_mm = (functional.pad(centers_mm, (0, 1), value=1) @ grid_to_standard.T - points_mm).norm(dim=1)
    weights /= weights.sum().clamp(min=1e-6)
    standard_to_grid = np.eye(4)
    standard_to_grid[:3, :3] = np.linalg.pinv(grid_to_standard[:, :3].numpy())  # It is singular without a brain.
    standard_to_grid[:3, 3] = -standard_to_grid[:3, :3] @ grid_to_standard[:, 3].numpy()
    return BrainLocation(
        standard_to_image=grid_to_image @ standard_to_grid,
        brain_ml=probabilities.sum().item() * LOCATOR_BLOCK_GRID.voxel_ml,
        residual_mm=(weights @ residuals_mm).item(),
    )
