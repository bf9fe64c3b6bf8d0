"""Whole-image inference in patches or tiles. Inputs have shape (channel, x, y, z), and outputs (1, x, y, z)."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.runtime.threads import split_range
from petlift.training.patches import PatchSize, compute_patch_corners, extract_patch, get_patch_slices

PredictFunction = Callable[[Array], Float32Array]
"""Maps (batch, channel, x, y, z) to (batch, 1, x, y, z)."""


def predict_sliding_window(
    predict: PredictFunction, image: Array, *, patch_size: PatchSize, stride: int, batch_size: int
) -> Float32Array:
    """Return the mean prediction of the overlapping patches that cover each voxel, as in Wang et al. 2018."""
    prediction_sum, patch_counts = np.zeros((2, 1, *image.shape[1:]), np.float32)
    corners = compute_patch_corners(image.shape[1:], patch_size, stride)
    for batch_slice in split_range(len(corners), batch_size):
        predictions = predict(np.stack([extract_patch(image, corner, patch_size) for corner in corners[batch_slice]]))
        for corner, prediction in zip(corners[batch_slice], predictions, strict=True):
            patch_slices = get_patch_slices(corner, patch_size)
            patch_sum = prediction_sum[patch_slices]
            patch_sum += prediction[tuple(map(slice, patch_sum.shape))]
            patch_counts[patch_slices] += 1
    return prediction_sum / patch_counts


def predict_tiled(
    predict: PredictFunction, image: Array, *, receptive_radius: int, size_multiple: int, tile_size: int = 176
) -> Float32Array:
    """Return the output of a fully convolutional network for all of `image`, in bounded memory.

    Each tile has a halo of `receptive_radius` voxels, which must be a multiple of `size_multiple`.
    """
    shape = image.shape[1:]
    output = np.empty((1, *shape), np.float32)

    def split_axis(axis_length: int) -> list[slice]:
        tile_count = 1 if axis_length <= tile_size + 2 * receptive_radius else math.ceil(axis_length / tile_size)
        return split_range(axis_length, math.ceil(axis_length / (tile_count * size_multiple)) * size_multiple)

    for tile_slices in product(*map(split_axis, shape)):
        halo_slices = [
            slice(max(tile_slice.start - receptive_radius, 0), tile_slice.stop + receptive_radius)
            for tile_slice in tile_slices
        ]
        crop_slices = [
            slice(tile_slice.start - halo_slice.start, tile_slice.stop - halo_slice.start)
            for tile_slice, halo_slice in zip(tile_slices, halo_slices, strict=True)
        ]
        tile = image[:, *halo_slices]
        pad_widths = [(0, 0), *((0, -axis_length % size_multiple) for axis_length in tile.shape[1:])]
        padded_tile = np.pad(tile, pad_widths, mode="reflect")
        output[:, *tile_slices] = predict(padded_tile[None])[0][:, *crop_slices]
    return output
