"""Training batches of slices or patches, each with the whole FOV slices that the PET loss needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from petlift.core.arrays import FWHM_PER_SIGMA, Array, Float32Array
from petlift.core.volume import Volume
from petlift.pseudoct.inputs import compress_intensities
from petlift.pseudoct.recipes import CtRecipe, PatchShape
from petlift.pseudoct.samples import CtSample
from petlift.reconstruction.attenuation_residual import RESIDUAL_MATRIX_SIZE
from petlift.transforms.resampling import smooth_volume

_SLICE_THICKNESS_HEAD_RADII = 0.02
_FOV_TRUNCATIONS = (
    # Axis, direction, probability, and minimum distance from the cranium's centre in head radii
    (2, -1, 0.3, 0.8),  # Neck
    (2, 1, 0.1, 0.76),  # Vertex
    (1, 1, 0.15, 0.9),  # Nose
    (0, 1, 0.1, 0.75),  # Ear
)


@dataclass(frozen=True)
class CtBatch:
    """The tensors of one training step.

    Attributes:
        mr: The compressed MR channels, with the context slices. Shape (batch, channel, x, y, z).
        box_coordinates: The first and last voxel of each patch, in head radii. Shape (batch, 2, 3).
        ct: The target in network units, and zero where it is missing. Shape (batch, 1, x, y, z).
        valid_mask: False where the target is missing.
        fov_channels: The axial slices of `CtSample.load_fov_channels` that contain each patch.
        fov_offsets: The transaxial index of each patch in the FOV grid.
    """

    mr: Tensor
    box_coordinates: Tensor
    ct: Tensor
    valid_mask: Tensor
    fov_channels: Tensor
    fov_offsets: list[list[int]]


class _Patch(NamedTuple):
    mr: Array
    box_coordinates: Array
    ct: Array
    fov_channels: Array
    fov_offset: Array


def sample_ct_batch(
    samples: Sequence[CtSample],
    recipe: CtRecipe,
    rng: np.random.Generator,
    device: torch.device,
    rank_slice: slice = slice(None),
) -> CtBatch:
    """Draw `recipe.batch` random patches, and return those in `rank_slice`.

    Every rank draws all the patches, so the batch does not depend on the number of ranks.
    """
    patches = []
    for sample_index in rng.integers(len(samples), size=recipe.batch):
        sample = samples[sample_index]
        max_corner = np.array(sample.working_grid.grid.shape) - recipe.patch
        corner = sample.patch_centers[rng.integers(len(sample.patch_centers))] - np.array(recipe.patch) // 2
        if recipe.dims == 2:  # Uniform sampling gives the small slices at the vertex the same weight as the others.
            corner[2] = rng.choice(sample.working_grid.get_central_slices(recipe.slices))
        corner = np.where(max_corner > 0, np.clip(corner, 0, max_corner), max_corner // 2)
        corner[:2] -= corner[:2] % 2  # An FOV voxel spans 2 x 2 working voxels.
        patches.append(_extract_patch(sample, corner, recipe.patch, recipe.context, rng if recipe.augment else None))
    return _collate_patches(patches[rank_slice], device)


def create_whole_head_batch(sample: CtSample, device: torch.device) -> CtBatch:
    """Return a batch whose only patch is the whole working grid of `sample`."""
    return _collate_patches([_extract_patch(sample, np.zeros(3, int), sample.working_grid.grid.shape, 0, None)], device)


def _collate_patches(patches: Sequence[_Patch], device: torch.device) -> CtBatch:
    *arrays, fov_offsets = map(np.stack, zip(*patches, strict=True))
    mr, box_coordinates, ct, fov_channels = (torch.from_numpy(array).to(device) for array in arrays)
    return CtBatch(mr, box_coordinates, ct.nan_to_num(), ~ct.isnan(), fov_channels, fov_offsets.tolist())


def _extract_patch(
    sample: CtSample, corner: Array, shape: PatchShape, context_slice_count: int, rng: np.random.Generator | None
) -> _Patch:
    """Return the patch that starts at the index `corner`, with random augmentation unless `rng` is None."""
    channels = _crop_with_padding(
        sample.load_channels(), corner - (0, 0, context_slice_count), (*shape[:2], shape[2] + 2 * context_slice_count)
    )
    fov_channels = _crop_with_padding(
        sample.load_fov_channels(), np.array([0, 0, corner[2]]), (RESIDUAL_MATRIX_SIZE, RESIDUAL_MATRIX_SIZE, shape[2])
    )
    box_coordinates = sample.working_grid.compute_box_coordinates(corner, shape)
    fov_offset = (corner - sample.fov_corner)[:2] // 2
    if rng:
        if rng.random() < 0.5:  # Left-right flip
            channels, fov_channels = channels[:, ::-1], fov_channels[:, ::-1]
            box_coordinates[:, 0] = -box_coordinates[::-1, 0]
            fov_offset[0] = RESIDUAL_MATRIX_SIZE - fov_offset[0] - shape[0] // 2
        context_margin = np.outer([-1, 1], [0, 0, context_slice_count * _SLICE_THICKNESS_HEAD_RADII])
        _augment_channels(channels, box_coordinates + context_margin, rng)
        box_coordinates += rng.normal(0, (0.02, 0.03, 0.04))
    ct = channels[-1:, ..., context_slice_count : context_slice_count + shape[2]]
    return _Patch(compress_intensities(channels[:-1]), box_coordinates, ct, fov_channels, fov_offset)


def _crop_with_padding(channels: Array, corner: Array, shape: PatchShape) -> Float32Array:
    """Return a box of `channels`, of shape (channel, *shape). Voxels outside the array are zero."""
    box = np.zeros((len(channels), *shape), np.float32)
    start, stop = np.maximum(corner, 0), np.minimum(corner + shape, channels.shape[1:])
    box[:, *map(slice, start - corner, stop - corner)] = channels[:, *map(slice, start, stop)]
    return box


def _augment_channels(channels: Float32Array, box_coordinates: Float32Array, rng: np.random.Generator) -> None:
    """Randomise the blur, gamma, bias field, noise floor, background mask and FOV of a patch, in place."""
    mesh = np.ix_(
        *(
            np.linspace(box_coordinates[0, axis], box_coordinates[1, axis], size, dtype=np.float32)
            for axis, size in enumerate(channels.shape[1:])
        )
    )
    has_masked_background = rng.random() < 0.2
    for mr in channels[:-1]:
        if rng.random() < 0.25:  # Resampling blurs an image, which increases the apparent thickness of the scalp.
            mr[:] = smooth_volume(Volume(mr, np.eye(4)), FWHM_PER_SIGMA * rng.uniform(0.3, 0.8, 3)).array
        mr **= np.float32(rng.lognormal(0, 0.1))
        for axis_coordinates in mesh:
            mr *= np.exp(np.float32(rng.normal(0, 0.04)) + np.float32(rng.normal(0, 0.06)) * axis_coordinates)
        if rng.random() < 0.2:
            np.hypot(mr, np.float32(rng.uniform(0, 0.08)), out=mr)
        if has_masked_background:
            mr *= (mr > 0.15) | (channels[-1] > 0.05)
    # The CT channel is truncated too, so the target outside the FOV is air.
    for axis, direction, probability, min_distance in _FOV_TRUNCATIONS:
        if rng.random() < probability:
            channels *= direction * mesh[axis] < min_distance + rng.exponential(0.15)
