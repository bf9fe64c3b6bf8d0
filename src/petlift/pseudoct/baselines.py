"""Baseline pseudo-CT methods without a network. Their outputs are in HU on the working grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlift.core.arrays import Float32Array
from petlift.core.hu_conversion import AIR_HU
from petlift.core.volume import Volume
from petlift.pseudoct.inputs import WorkingGrid, compress_intensities, resample_to_array
from petlift.registration.demons import run_multiresolution_demons, warp_images
from petlift.registration.rigid import register_volumes
from petlift.transforms.head_mask import correct_bias_field
from petlift.transforms.resampling import resample_volume
from petlift.transforms.separable import create_gaussian_operator


def create_water_only_ct(working_grid: WorkingGrid) -> Float32Array:
    """Return 0 HU in the head mask and air elsewhere, which approximates Dixon MRAC without bone."""
    return np.where(working_grid.head_mask, np.float32(0), np.float32(AIR_HU))


@dataclass(frozen=True)
class CtAtlas:
    """A T1 and the co-registered CT, in HU, of one subject."""

    t1: Volume
    ct: Volume


def warp_atlas(atlas: CtAtlas, t1: Volume, working_grid: WorkingGrid) -> Float32Array:
    """Register `atlas` to `t1` with an affine transform followed by demons.

    Returns:
        Shape (2, x, y, z): the squared difference of the normalised T1 images, and the warped CT.
    """
    grid = working_grid.grid
    registration = register_volumes(atlas.t1, t1, affine=True, has_same_contrast=True, voxel_mm=5)
    ct_above_air = registration.transform_volume(atlas.ct.with_array(np.nan_to_num(atlas.ct.array) - AIR_HU))
    fixed_t1 = _normalize_t1(t1, working_grid)
    moving_t1 = _normalize_t1(resample_volume(registration.transform_volume(atlas.t1), grid), working_grid)
    displacement_field = run_multiresolution_demons(fixed_t1, moving_t1, grid)
    warped_t1, warped_ct = warp_images(np.stack([moving_t1, resample_to_array(ct_above_air, grid)]), displacement_field)
    return np.stack([(warped_t1 - fixed_t1) ** 2, warped_ct + AIR_HU])


def fuse_atlases(
    warped_atlases: Sequence[Float32Array],
    working_grid: WorkingGrid,
    *,
    window_fwhm_mm: float = 4,
    rank_decay_rate: float = 0.5,
) -> Float32Array:
    """Average the CTs from `warp_atlas`, weighted by the rank of their local similarity.

    The weight of an atlas in a voxel is `exp(-rank_decay_rate * rank)` (Burgos et al., IEEE TMI 2014).
    """
    window_filter = create_gaussian_operator(working_grid.grid, window_fwhm_mm)
    local_differences = np.stack([window_filter(atlas[0]) for atlas in warped_atlases])
    ranks = local_differences.argsort(axis=0).argsort(axis=0).astype(np.float32)
    return np.average([atlas[1] for atlas in warped_atlases], axis=0, weights=np.exp(-rank_decay_rate * ranks))


def _normalize_t1(t1: Volume, working_grid: WorkingGrid) -> Float32Array:
    resampled_t1 = Volume(np.maximum(resample_to_array(t1, working_grid.grid), 0), working_grid.grid.affine)
    return compress_intensities(correct_bias_field(resampled_t1, working_grid.head_mask))
