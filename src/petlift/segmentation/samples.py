"""Training samples for the segmentation networks, each synthesised from a randomly deformed label map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box
from petlift.core.grid import Grid
from petlift.networks.segmentation import BLOCK_SIZE
from petlift.segmentation.classes import CONTRASTS, Contrast, convert_numbers_to_classes
from petlift.segmentation.inputs import (
    CLASSIFIER_Z_RANGE_MM,
    LOCATOR_GRID,
    SEGMENTER_GRID,
    STANDARD_CENTER_MM,
    compress_dynamic_range,
    compute_bounds_mm,
    compute_cerebrum_mask,
    normalize_locally,
)
from petlift.segmentation.random_acquisition import acquire_random_image
from petlift.segmentation.random_intensities import add_focal_lesion, draw_intensity_field, draw_intensity_lookup_table
from petlift.segmentation.random_objects import draw_random_object
from petlift.segmentation.training_heads import VARIANT_PROBABILITIES
from petlift.simulation.freesurfer import FREESURFER_NUMBERS
from petlift.simulation.labels import PARENT_LABELS, Label
from petlift.simulation.random_fields import draw_log_uniform, draw_smooth_field, warp_nearest
from petlift.simulation.segmented_heads import SEGMENTED_HEAD_GRID
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

_TISSUE_BY_LABEL, _SIDE_BY_LABEL, _PARCEL_BY_LABEL = convert_numbers_to_classes(FREESURFER_NUMBERS)
_IS_BRAIN = _TISSUE_BY_LABEL > 0
_POINT_COUNT = 2048
# In the order of `CONTRASTS`.
_LOCATOR_CONTRAST_PROBABILITIES = (0.58, 0.18, 0.08, 0.09, 0.07)
_CLASSIFIER_CONTRAST_PROBABILITIES = (0.42, 0.24, 0.1, 0.17, 0.07)
_SEGMENTER_CONTRAST_PROBABILITIES = (0.68, 0.23, 0.03, 0.05, 0.01)


class LocatorSample(NamedTuple):
    """An image on `LOCATOR_GRID`, and the targets of each block. Without a brain, `brain_fractions` is 0."""

    image: Float32Array
    brain_fractions: Float32Array
    standard_points_mm: Float32Array
    contrast_index: Array


class SegmenterSample(NamedTuple):
    """A patch of `SEGMENTER_GRID`, its tissues at half the voxel size, and the side and parcel of random points."""

    image: Float32Array
    bounds_mm: Float32Array
    fine_tissue_indices: Array
    points_mm: Float32Array
    side_indices: Array
    parcel_indices: Array
    contrast_index: Array


class SampleGenerator:
    """Draws samples from `heads`, each of which is a result of `generate_head_variants`."""

    def __init__(self, heads: Sequence[Array]) -> None:
        self._heads = heads
        cerebrum_mask = compute_cerebrum_mask(SEGMENTED_HEAD_GRID)
        self._cerebrum_label_fractions = [
            [np.bincount(labels[cerebrum_mask], minlength=len(PARENT_LABELS)) / cerebrum_mask.sum() for labels in head]
            for head in heads
        ]

    def draw_segmenter_sample(self, patch_size: int | None, rng: np.random.Generator) -> SegmenterSample:
        """Draw a cube of `patch_size` voxels, or the whole grid, with the misalignment that the locator leaves."""
        grid = SEGMENTER_GRID
        if patch_size:
            # Clipping draws the faces of the grid, where the cortex is, more often.
            max_corner = np.array(grid.shape) - patch_size
            corner = np.clip(rng.uniform(-0.1, 1.1, 3) * max_corner, 0, max_corner)
            grid = Grid((patch_size,) * 3, grid.affine).translate_origin(corner * grid.voxel_mm)
        contrast = CONTRASTS[rng.choice(len(CONTRASTS), p=_SEGMENTER_CONTRAST_PROBABILITIES)]
        to_standard = _draw_misalignment(rng)
        fine_grid = _subdivide_voxels(grid)
        labels, intensities = self._draw_head(fine_grid, to_standard, contrast, rng)
        fov_mask = _draw_fov_mask(fine_grid, to_standard, 0.12, rng)
        image = _acquire_head_image(intensities, labels, fov_mask, fine_grid, grid, contrast, rng)
        labels *= fov_mask

        flat_indices = np.flatnonzero((_SIDE_BY_LABEL >= 0)[labels])
        flat_indices = rng.choice(flat_indices if flat_indices.size else 1, _POINT_COUNT)
        point_labels = labels.flat[flat_indices]
        side_indices = _SIDE_BY_LABEL[point_labels]
        if np.linalg.det(to_standard) < 0:
            side_indices = np.where(side_indices < 0, side_indices, 1 - side_indices)
        return SegmenterSample(
            compress_dynamic_range(image * np.float32(rng.lognormal(0, 0.1))),
            compute_bounds_mm(grid),
            _TISSUE_BY_LABEL[labels],
            fine_grid.to_mm(np.stack(np.unravel_index(flat_indices, labels.shape), 1)).astype(np.float32),
            side_indices.astype(np.int64),
            _PARCEL_BY_LABEL[point_labels].astype(np.int64),
            np.array(CONTRASTS.index(contrast)),
        )

    def draw_classifier_sample(self, rng: np.random.Generator) -> tuple[Float32Array, Array]:
        """Draw the central slice of a thin slab of `SEGMENTER_GRID`, and the index of its contrast."""
        shift_mm = rng.uniform(*CLASSIFIER_Z_RANGE_MM) - SEGMENTER_GRID.compute_axis_coordinates_mm(2)[2]
        grid = Grid((*SEGMENTER_GRID.shape[:2], 5), SEGMENTER_GRID.affine).translate_origin(np.array([0, 0, shift_mm]))
        contrast_index = rng.choice(len(CONTRASTS), p=_CLASSIFIER_CONTRAST_PROBABILITIES)
        contrast, fine_grid = CONTRASTS[contrast_index], _subdivide_voxels(grid)
        labels, intensities = self._draw_head(fine_grid, _draw_misalignment(rng), contrast, rng)
        image = _acquire_head_image(intensities, labels, np.ones(fine_grid.shape, bool), fine_grid, grid, contrast, rng)
        return compress_dynamic_range(image[..., 2] * np.float32(rng.lognormal(0, 0.1))), np.array(contrast_index)

    def draw_locator_sample(self, rng: np.random.Generator) -> LocatorSample:
        """Draw a head in a plausible pose, a head whose header has the wrong orientation, or another object."""
        fine_grid, block_grid = _subdivide_voxels(LOCATOR_GRID), LOCATOR_GRID.bin_voxels(BLOCK_SIZE)
        contrast = CONTRASTS[rng.choice(len(CONTRASTS), p=_LOCATOR_CONTRAST_PROBABILITIES)]
        scene = rng.choice(["head", "aligned head", "misoriented head", "object"], p=(0.45, 0.3, 0.1, 0.15))
        to_standard = _draw_head_pose(scene, rng)
        if scene == "object":
            intensities = draw_random_object(fine_grid, rng)
            image = acquire_random_image(intensities, fine_grid, LOCATOR_GRID, contrast, rng)
            brain_mask = np.zeros(fine_grid.shape, bool)
        else:
            labels, intensities = self._draw_head(fine_grid, to_standard, contrast, rng)
            if rng.random() < 0.25:  # Shoulders, raised arms or a phantom's container.
                body = draw_random_object(fine_grid.translate_origin(rng.normal(0, 60, 3)), rng)
                intensities += np.float32(draw_log_uniform(rng, 0.03, 1)) * body * _draw_body_mask(labels, rng)
            fov_mask = _draw_fov_mask(fine_grid, to_standard, 0.35, rng)
            image = _acquire_head_image(intensities, labels, fov_mask, fine_grid, LOCATOR_GRID, contrast, rng)
            brain_mask = _IS_BRAIN[labels] & fov_mask & (scene != "misoriented head")
        # A mirrored head is as valid as the original, so its coordinates are mirrored too.
        to_standard[0] *= np.sign(np.linalg.det(to_standard))
        block_indices = np.moveaxis(np.indices(block_grid.shape), 0, -1)
        return LocatorSample(
            normalize_locally(image, LOCATOR_GRID),
            create_rebinning_operator(fine_grid, block_grid)(brain_mask),
            Grid(block_grid.shape, to_standard @ block_grid.affine).to_mm(block_indices).astype(np.float32),
            np.array(CONTRASTS.index(contrast)),
        )

    def _draw_head(
        self, grid: Grid, to_standard: Array, contrast: Contrast, rng: np.random.Generator
    ) -> tuple[Array, Float32Array]:
        """Return the labels and the intensities of a deformed head on `grid`. The mean in the cerebrum is about 1."""
        head_index = int(rng.integers(len(self._heads)))
        variant_index = rng.choice(len(VARIANT_PROBABILITIES), p=VARIANT_PROBABILITIES)
        coarse_sd_mm, fine_sd_mm = np.float32(rng.uniform(0.5, 2.4)), np.float32(rng.uniform(0, 1.3))
        displacements = tuple(
            coarse_sd_mm * draw_smooth_field(grid, 32, rng) + fine_sd_mm * draw_smooth_field(grid, 11, rng)
            for _ in range(3)
        )
        index_affine = np.linalg.inv(SEGMENTED_HEAD_GRID.affine) @ to_standard @ grid.affine
        labels = warp_nearest(self._heads[head_index][variant_index], index_affine, displacements)
        lookup_table, regional_log_sd = draw_intensity_lookup_table(contrast, rng)
        lookup_table /= lookup_table @ self._cerebrum_label_fractions[head_index][variant_index]
        if rng.random() < 0.07:  # A brain phantom, or an image that was masked before it was smoothed.
            lookup_table *= _IS_BRAIN
        intensities = lookup_table[labels] * draw_intensity_field(labels, grid, contrast, regional_log_sd, rng)
        if contrast != Contrast.ATTENUATION and rng.random() < (0.3 if contrast == Contrast.PET else 0.1):
            add_focal_lesion(intensities, labels, grid, 1.0 if contrast == Contrast.PET else 0.3, rng)
        if contrast == Contrast.T1 and rng.random() < 0.05:  # The background of MP2RAGE.
            intensities += (labels == Label.AIR) * rng.random(grid.shape, np.float32) * np.float32(1.4)
        return labels, intensities


def _acquire_head_image(
    intensities: Float32Array,
    labels: Array,
    fov_mask: Mask,
    fine_grid: Grid,
    grid: Grid,
    contrast: Contrast,
    rng: np.random.Generator,
) -> Float32Array:
    """Return an image of `intensities` on `grid`, cut to `fov_mask` before or after the blur, and at times stripped."""
    rebin_voxels = create_rebinning_operator(fine_grid, grid)
    is_cut_before_blur = rng.random() < 0.4
    image = acquire_random_image(intensities * (fov_mask | (not is_cut_before_blur)), fine_grid, grid, contrast, rng)
    if not is_cut_before_blur:
        image *= rebin_voxels(fov_mask)
    if rng.random() < 0.12:
        brain_fractions = create_gaussian_operator(grid, rng.uniform(4, 10))(rebin_voxels(_IS_BRAIN[labels]))
        image *= np.clip(8 * (brain_fractions - np.float32(rng.uniform(0.05, 0.3))), 0, 1)
    return image


def _subdivide_voxels(grid: Grid) -> Grid:
    """Return the grid that halves each voxel of `grid` along each axis."""
    fine_to_coarse = np.diag([0.5, 0.5, 0.5, 1])
    fine_to_coarse[:3, 3] = -0.25
    x, y, z = grid.shape
    return Grid((2 * x, 2 * y, 2 * z), grid.affine @ fine_to_coarse)


def _draw_transform(angles_degrees: Array, scale_factors: Array, shift_mm: Array, rng: np.random.Generator) -> Array:
    """Return the map to standard space of a head with this pose and size, which is mirrored half of the time."""
    transform = np.eye(4)
    rotation = Rotation.from_euler("xyz", angles_degrees, degrees=True).as_matrix()
    transform[:3, :3] = rotation / (scale_factors * (rng.choice([-1, 1]), 1, 1))[:, None]
    transform[:3, 3] = STANDARD_CENTER_MM - transform[:3, :3] @ (STANDARD_CENTER_MM + shift_mm)
    return transform


def _draw_misalignment(rng: np.random.Generator) -> Array:
    return _draw_transform(rng.normal(0, 2.2, 3), rng.lognormal(0, 0.025, 3), rng.normal(0, 1.6, 3), rng)


def _draw_head_pose(scene: str, rng: np.random.Generator) -> Array:
    if scene == "aligned head":
        return _draw_transform(rng.normal(0, 4, 3), rng.lognormal(0, 0.04, 3), rng.normal(0, 4, 3), rng)
    angles_degrees = np.clip(rng.normal(0, (17, 9, 14)), -45, 45)
    if scene == "misoriented head":
        angles_degrees /= 2
        angles_degrees[rng.choice(3, p=(0.35, 0.25, 0.4))] += rng.choice([-90, 90, 180], p=(0.2, 0.2, 0.6))
    scale_factors = rng.uniform(0.72, 1.05) * rng.lognormal(0, 0.05, 3)
    return _draw_transform(angles_degrees, scale_factors, rng.normal(0, 18, 3), rng)


def _draw_fov_mask(grid: Grid, to_standard: Array, cut_probability: float, rng: np.random.Generator) -> Mask:
    """Return an axial FOV that ends in the neck, or with `cut_probability` at the base or the top of the brain."""
    x, y, z = grid.mesh_mm()
    center_mm = np.linalg.solve(to_standard, [0, 0, 0, 1])
    height_mm = z - np.float32(center_mm[2]) + np.float32(rng.normal(0, 0.1)) * y + np.float32(rng.normal(0, 0.02)) * x
    min_height_mm, max_height_mm = rng.uniform(-200, -70), np.inf
    if rng.random() < cut_probability:
        if rng.random() < 0.7:
            min_height_mm = rng.uniform(-70, -22)
        else:
            max_height_mm = rng.uniform(10, 80)
    return (height_mm > min_height_mm) & (height_mm < max_height_mm)


def _draw_body_mask(labels: Array, rng: np.random.Generator) -> Mask:
    """Return the air outside a box around the brain, where other parts of the body can be."""
    mask = labels == Label.AIR
    if (brain_mask := _IS_BRAIN[labels]).any():
        mask[compute_bounding_box(brain_mask, margin_voxels=int(rng.integers(3, 10)))] = False
    return mask
