"""Sampling of training and validation patches. Their channels are the network's inputs, and then the target."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from petlift.core.arrays import Array, Vector3
from petlift.denoising.augmentation import draw_lesion_signal, perturb_mr_guide, perturb_noise
from petlift.denoising.pairs import TrainingPair
from petlift.denoising.recipes import Recipe
from petlift.training.distributed import get_rank_slice
from petlift.training.patches import apply_random_flips, compute_centered_corner, compute_patch_corners, extract_patch

_AUGMENTED_PATCHES_PER_SCAN = 125
_MAX_VALIDATION_VOXEL_COUNT = 3_000_000

PatchItem = tuple[Array, Vector3, Array]
"""The fields of `PatchBatch` for one patch."""


def create_patch_item(channels: Array, voxel_mm: Vector3) -> PatchItem:
    """Return an item without an activity pattern."""
    return channels, voxel_mm, np.zeros_like(channels[:1])


class PatchBatch(NamedTuple):
    """A batch of patches.

    Attributes:
        channels: Shape (batch, channel, x, y, z).
        voxel_mm: Shape (batch, 3).
        activity_pattern: Shape (batch, 1, x, y, z): the true activity's local contrast, or 0 if it is unavailable.
    """

    channels: Array
    voxel_mm: Array
    activity_pattern: Array

    @classmethod
    def from_items(cls, items: Iterable[PatchItem]) -> "PatchBatch":
        return cls(*(np.array(field_values, np.float32) for field_values in zip(*items, strict=True)))


class PatchSampler:
    """Draws the batches of one stage. Noise and lesion augmentation apply to the first, whose input is a scan."""

    def __init__(
        self, pairs: Sequence[TrainingPair], recipe: Recipe, *, seed: Sequence[int], is_first_stage: bool
    ) -> None:
        self._pairs, self._recipe, self._seed, self._is_first_stage = pairs, recipe, seed, is_first_stage
        self._grid_patches = [
            (pair, corner)
            for pair in ([] if recipe.augment else pairs)
            for corner in compute_patch_corners(pair.shape, recipe.patch_shape, recipe.stride)
        ]
        self.patches_per_epoch = len(self._grid_patches) or _AUGMENTED_PATCHES_PER_SCAN * len(pairs)

    def sample_batch(self, step_index: int, rng: np.random.Generator) -> PatchBatch:
        """Return this rank's slice of a batch. A dictionary has no gradient to average, so it gets the whole batch."""
        batch_size = self._recipe.batch
        rank_slice = slice(None) if self._recipe.is_sparse else get_rank_slice(batch_size)
        if self._recipe.augment:
            return PatchBatch.from_items(map(self._draw_augmented_patch, rng.spawn(batch_size)[rank_slice]))
        sample_indices = range(step_index * batch_size, (step_index + 1) * batch_size)
        return PatchBatch.from_items(map(self._get_grid_patch, sample_indices[rank_slice]))

    def _get_grid_patch(self, sample_index: int) -> PatchItem:
        """Return one patch of the regular grid, which is shuffled for each epoch."""
        epoch, index_in_epoch = divmod(sample_index, self.patches_per_epoch)
        permutation = np.random.default_rng([epoch, *self._seed, 1]).permutation(self.patches_per_epoch)
        pair, corner = self._grid_patches[permutation[index_in_epoch]]
        return create_patch_item(extract_patch(pair.load_channels(), corner, self._recipe.patch_shape), pair.voxel_mm)

    def _draw_augmented_patch(self, rng: np.random.Generator) -> PatchItem:
        recipe, pair = self._recipe, self._pairs[int(rng.integers(len(self._pairs)))]
        center = rng.choice(pair.patch_centers) if rng.random() < 0.92 else rng.integers(pair.shape)
        corner = compute_centered_corner(center, pair.shape, recipe.patch_shape)
        all_channels = apply_random_flips(extract_patch(pair.load_channels(), corner, recipe.patch_shape), rng)
        channels, extra_arrays = np.split(np.ascontiguousarray(all_channels), [recipe.channel_count + 1])
        extra_channels = dict(zip(pair.extra_channel_names, extra_arrays, strict=True))
        low_dose, *guides, target = channels  # Views, which the augmentations modify in place.
        missing_mask = np.isnan(target)
        target[missing_mask] = low_dose[missing_mask]  # The augmentations require finite values.
        if self._is_first_stage and pair.target_column == "noise_free":
            scan = extra_channels["full_dose"] if "full_dose" in extra_channels and rng.random() < 0.35 else low_dose
            low_dose[:] = perturb_noise(scan, target, rng)
        if self._is_first_stage and pair.target_column == "repeat" and rng.random() < 0.5:
            channels[[0, -1]] = channels[[-1, 0]]
        if recipe.unsettled_guides:
            for guide in guides:
                guide[:] = perturb_mr_guide(guide, pair.voxel_mm, rng)
        if self._is_first_stage and recipe.spots and rng.random() < recipe.spots:
            lesion_signal = draw_lesion_signal(target, pair.voxel_mm, rng) * (low_dose != 0)
            if "pattern" in extra_channels:
                extra_channels["pattern"] += np.minimum(lesion_signal, np.abs(target))
            channels[[0, -1]] += lesion_signal
        target[missing_mask] = np.nan
        if "pattern" in extra_channels:
            return channels, pair.voxel_mm, extra_channels["pattern"][None]
        return create_patch_item(channels, pair.voxel_mm)


def extract_validation_patches(pairs: Sequence[TrainingPair], recipe: Recipe) -> PatchBatch:
    """Return a deterministic set of patches, taken from `pairs` in round-robin order."""
    patches_per_scan = 8 if recipe.slice_axis is None else 32
    patch_count = min(_MAX_VALIDATION_VOXEL_COUNT // math.prod(recipe.patch_shape), patches_per_scan * len(pairs))
    items = []
    for patch_index in range(patch_count):
        pair = pairs[patch_index % len(pairs)]
        center = pair.patch_centers[patch_index % len(pair.patch_centers)]
        corner = compute_centered_corner(center, pair.shape, recipe.patch_shape)
        channels = extract_patch(pair.load_channels()[: recipe.channel_count + 1], corner, recipe.patch_shape)
        items.append(create_patch_item(channels, pair.voxel_mm))
    return PatchBatch.from_items(items)
