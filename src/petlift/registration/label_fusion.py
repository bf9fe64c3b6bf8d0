"""Multi-atlas segmentation of a T1 image."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box
from petlift.core.grid import Grid
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.registration.demons import refine_displacement_field, resample_displacement_field, warp_images
from petlift.registration.rigid import register_volumes
from petlift.runtime.errors import AlignmentError, DataError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.transforms.foreground import compute_typical_intensity
from petlift.transforms.resampling import downsample_volume, resample_volume
from petlift.transforms.separable import create_gaussian_operator, create_interpolation_operator

logger = logging.getLogger(__name__)

_RESOLUTION_LEVELS = ((6.0, 60), (3.0, 60), (1.8, 30))
"""The voxel size in mm and the iteration count of each level of the deformable registration."""
_MIN_CORRELATION = 0.3
"""After the affine registration, two T1 images correlate at over 0.5, and a T1 with a T2 or a PET at under 0.1."""


@dataclass(frozen=True)
class Atlas:
    """A T1 image and its segmentation."""

    t1: Volume
    labels: Volume
    """In the coordinates of `t1`, on any grid."""


def fuse_atlases(t1: Volume, atlases: Sequence[Atlas], progress: ProgressCallback = ignore_progress) -> Volume:
    """Return labels for `t1`, on a 1 mm grid in its coordinates.

    Each atlas is registered by an affine transform and then by demons. It votes with its nearest label, weighted by
    its local correlation with `t1` (Artaechevarria et al. 2009).
    """
    t1 = t1.compute_mean_frame()
    registered_atlases = []
    for index, atlas in enumerate(atlases):
        progress("Registering the atlases", index / len(atlases), "")
        registered_atlases.append(_register_atlas(atlas, t1))
    corners_mm = np.vstack([_compute_label_bounding_grid(atlas.labels).corners_mm for atlas in registered_atlases])
    bounds_mm = corners_mm.min(axis=0) - 14, corners_mm.max(axis=0) + 14
    votes = []
    for index, atlas in enumerate(registered_atlases):
        progress("Warping the atlases", index / len(atlases), "")
        _check_atlas_correlation(atlas, t1, Grid.from_bounds(*bounds_mm, 4), index + 1)
        labels, local_correlation = _warp_atlas(atlas, t1, bounds_mm)
        votes.append((labels, np.exp(4 * local_correlation).astype(np.float16)))
    progress("Warping the atlases", 1, "")
    return Volume(compute_weighted_vote(votes), Grid.from_bounds(*bounds_mm, 1).affine, Unit.LABEL, Modality.OTHER)


def compute_weighted_vote(votes: Sequence[tuple[Array, Array]]) -> Array:
    """Return the label with the largest total weight in each voxel. Each of `votes` is a pair of labels and weights."""
    fused_labels = votes[0][0].copy()
    conflict_mask = np.any([labels != fused_labels for labels, _ in votes], axis=0)
    conflict_votes = [(labels[conflict_mask], weights[conflict_mask].astype(np.float32)) for labels, weights in votes]
    best_labels, max_weights = fused_labels[conflict_mask], np.zeros(conflict_mask.sum(), np.float32)
    for candidate_labels, _ in conflict_votes:
        total_weights = sum(weights * (labels == candidate_labels) for labels, weights in conflict_votes)
        best_labels = np.where(total_weights > max_weights, candidate_labels, best_labels)
        max_weights = np.maximum(total_weights, max_weights)
    fused_labels[conflict_mask] = best_labels
    return fused_labels


def _register_atlas(atlas: Atlas, t1: Volume) -> Atlas:
    """Return `atlas` in the coordinates of `t1`, by an affine registration."""
    # The atlas is the fixed image, so that the metric of a skull-stripped atlas covers only its brain.
    registration = register_volumes(
        t1, atlas.t1, affine=True, has_same_contrast=False, voxel_mm=2.5, fixed_is_atlas=True
    )
    volumes = atlas.t1.compute_mean_frame(), atlas.labels
    return Atlas(*(replace(volume, affine=registration.fixed_to_moving @ volume.affine) for volume in volumes))


def _compute_label_bounding_grid(labels: Volume) -> Grid:
    if not labels.array.any():
        raise DataError("An atlas has no labels: every voxel is 0. Check the label images in `atlases`.")
    box, affine = compute_bounding_box(labels.array > 0), labels.affine.copy()
    affine[:3, 3] = labels.grid.to_mm(np.array([axis_slice.start for axis_slice in box]))
    size_x, size_y, size_z = (axis_slice.stop - axis_slice.start for axis_slice in box)
    return Grid((size_x, size_y, size_z), affine)


def _normalize_local_contrast(array: Array, mask: Mask, grid: Grid, window_mm: float) -> Array:
    """Return the local z-scores of `array` in `mask`, which are invariant to a bias field and the intensity scale."""
    array = array / np.float32(compute_typical_intensity(array * mask) or 1)
    window = create_gaussian_operator(grid, window_mm)
    mask_weights = window(mask) + 1e-3
    deviations = (array - window(array * mask) / mask_weights) * mask
    return deviations / np.sqrt(window(deviations**2) / mask_weights + 0.002)


def _check_atlas_correlation(atlas: Atlas, t1: Volume, grid: Grid, atlas_number: int) -> None:
    """Check the affine registration, because demons can raise the correlation of any two images."""
    label_density = create_gaussian_operator(grid, 16)(resample_volume(atlas.labels, grid).array > 0)
    brain_mask = ndimage.binary_fill_holes(label_density > 0.4 * label_density.max())
    t1_values, atlas_values = (
        _normalize_local_contrast(_downsample_to_grid(image, grid), brain_mask, grid, 40)[brain_mask]
        for image in (t1, atlas.t1)
    )
    correlation = t1_values @ atlas_values / (np.linalg.norm(t1_values) * np.linalg.norm(atlas_values) or 1)
    logger.info("Atlas %d correlates with the T1 at %.2f after the affine registration", atlas_number, correlation)
    if not correlation > _MIN_CORRELATION:
        raise AlignmentError(
            f"Atlas {atlas_number} does not fit the T1: their correlation is {correlation:.2f}, and must exceed "
            f"{_MIN_CORRELATION}. Check that both are T1-weighted images of a whole brain."
        )


def _downsample_to_grid(image: Volume, grid: Grid) -> Array:
    return resample_volume(downsample_volume(image, grid.voxel_mm[0] / 2), grid).array


def _warp_atlas(atlas: Atlas, t1: Volume, bounds_mm: tuple[Array, Array]) -> tuple[Array, Float32Array]:
    """Return the warped labels of `atlas` at 1 mm, and the local correlation of its warped image with `t1`."""
    grid = Grid.from_bounds(*bounds_mm, _RESOLUTION_LEVELS[0][0])
    # If either image is skull-stripped, the skull of the other is ignored.
    nonzero_fractions = [downsample_volume(image.with_array(image.array != 0), 3) for image in (t1, atlas.t1)]
    field_mm = np.zeros((3, *grid.shape), np.float32)
    for voxel_mm, iteration_count in _RESOLUTION_LEVELS:
        previous_grid, grid = grid, Grid.from_bounds(*bounds_mm, voxel_mm)
        common_mask = _intersect_masks(nonzero_fractions, grid)
        fixed_image, moving_image = (
            _normalize_local_contrast(_downsample_to_grid(image, grid), common_mask, grid, 8 * voxel_mm)
            for image in (t1, atlas.t1)
        )
        field_voxels = resample_displacement_field(field_mm, previous_grid, grid) / np.float32(voxel_mm)
        field_voxels = refine_displacement_field(field_voxels, fixed_image, moving_image, iteration_count)
        field_mm = field_voxels * np.float32(voxel_mm)
    warped_image = warp_images(moving_image[None], field_voxels)[0]
    covariance, fixed_variance, warped_variance = map(
        create_gaussian_operator(grid, 14), (fixed_image * warped_image, fixed_image**2, warped_image**2)
    )
    local_correlation = covariance / np.sqrt(fixed_variance * warped_variance + 1e-3)

    output_grid = Grid.from_bounds(*bounds_mm, 1)
    labels = _warp_labels(atlas.labels, resample_displacement_field(field_mm, grid, output_grid), output_grid)
    return labels, create_interpolation_operator(grid, output_grid)(local_correlation)


def _warp_labels(labels: Volume, field_mm: Float32Array, grid: Grid) -> Array:
    """Return the nearest label at each voxel centre of `grid` plus its displacement in `field_mm`."""
    coordinates_mm = [axis_mm + shift_mm for axis_mm, shift_mm in zip(grid.mesh_mm(), field_mm, strict=True)]
    mm_to_index = np.linalg.inv(labels.affine).astype(np.float32)
    indices = [
        row[3] + sum(weight * axis_mm for weight, axis_mm in zip(row[:3], coordinates_mm, strict=True))
        for row in mm_to_index[:3]
    ]
    return ndimage.map_coordinates(labels.array, indices, order=0, mode="grid-constant")


def _intersect_masks(mask_fractions: Sequence[Volume], grid: Grid) -> Mask:
    masks = [ndimage.binary_fill_holes(resample_volume(fraction, grid).array > 0.3) for fraction in mask_fractions]
    return np.all(masks, axis=0)
