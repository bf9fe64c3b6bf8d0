"""Patch extraction from images of shape (channel, x, y, z)."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from petlift.core.arrays import Array, BoxSlices

PatchCorner = tuple[int, ...]
"""The lowest voxel index of a patch along each axis."""
PatchSize = int | Sequence[int]
"""The side length in voxels: one for a cube, or one for each axis."""


def _to_patch_shape(patch_size: PatchSize) -> list[int]:
    return np.broadcast_to(patch_size, 3).tolist()


def compute_patch_corners(shape: Sequence[int], patch_size: PatchSize, stride: int) -> list[PatchCorner]:
    """Return the corners of patches at `stride` that cover `shape`: 125 for 128^3, `patch_size` 64 and `stride` 16."""
    starts_by_axis = (
        [*range(0, axis_length - patch_length, min(stride, patch_length)), max(axis_length - patch_length, 0)]
        for axis_length, patch_length in zip(shape, _to_patch_shape(patch_size), strict=True)
    )
    return list(product(*starts_by_axis))


def compute_centered_corner(center: Array, shape: Sequence[int], patch_size: PatchSize) -> PatchCorner:
    """Return the corner of the patch centred on `center`, shifted to lie inside an image of `shape`."""
    max_corner = np.maximum(np.array(shape) - patch_size, 0)
    return tuple(np.clip(center - np.array(patch_size) // 2, 0, max_corner).tolist())


def get_patch_slices(corner: PatchCorner, patch_size: PatchSize) -> BoxSlices:
    """Return the index that selects all channels of a patch."""
    extents = zip(corner, _to_patch_shape(patch_size), strict=True)
    return (slice(None), *(slice(start, start + length) for start, length in extents))


def extract_patch(image: Array, corner: PatchCorner, patch_size: PatchSize) -> Array:
    """Return a copy of a patch, zero-padded where it extends beyond `image`."""
    patch = image[get_patch_slices(corner, patch_size)]
    return np.pad(patch, [(0, 0), *((0, pad_width) for pad_width in np.array(patch_size) - patch.shape[1:])])


def apply_random_flips(patch: Array, rng: np.random.Generator) -> Array:
    """Apply one of the 16 combinations of flips and an x-y transposition, all of which keep z as the axial axis."""
    patch = np.flip(patch, tuple(np.flatnonzero(rng.random(3) < 0.5) + 1))
    return patch.swapaxes(1, 2) if rng.random() < 0.5 else patch
