"""The segmenter's predictions in standard space, and their conversion to labels on any grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.networks.segmentation import BLOCK_SIZE, merge_blocks, sample_points
from petlift.runtime.threads import map_in_threads, split_range
from petlift.segmentation.classes import CORTEX_INDEX, PARCEL_NUMBERS, TISSUE_CLASSES, TISSUE_NUMBERS
from petlift.segmentation.inputs import (
    SEGMENTER_GRID,
    compute_bounds_mm,
    find_overlapping_box,
)
from petlift.segmentation.model import load_segmentation_networks

_VOXELS_PER_SLAB = 200_000
_MAX_BACKGROUND_PROBABILITY = 0.5


@dataclass(frozen=True, kw_only=True)
class BrainPrediction:
    """The output of the segmenter. The tensors have channels last, and cover `SEGMENTER_GRID`."""

    standard_to_image: Array
    tissue_probabilities: Tensor
    side_logits: Tensor
    """Positive in the right hemisphere, for each block."""
    parcel_logits: Tensor
    """For each block."""

    @cached_property
    def tissue_volumes_ml(self) -> Array:
        """The expected volume of each of `TISSUE_CLASSES` in standard space."""
        return self.tissue_probabilities.flatten(0, 2).sum(0).numpy() * SEGMENTER_GRID.voxel_ml

    @cached_property
    def confidence(self) -> float:
        """The Dice coefficient that the probabilities imply for the labels, as a mean over the tissue classes."""
        max_probabilities, indices = self.tissue_probabilities.flatten(0, 2).max(1)
        overlaps, voxel_counts = (
            np.bincount(indices.numpy(), weights, len(TISSUE_CLASSES)) for weights in (max_probabilities.numpy(), None)
        )
        dice = 2 * overlaps / np.maximum(voxel_counts + self.tissue_volumes_ml / SEGMENTER_GRID.voxel_ml, 1)
        return float(dice[1:].mean())

    def compute_labels(self, grid: Grid) -> Volume:
        """Return FreeSurfer's number at the centre of each voxel of `grid`, which is in the image's coordinates."""
        labels = Volume(np.zeros(grid.shape, np.int16), grid.affine, Unit.LABEL, Modality.OTHER)
        box_labels = labels.crop_box(find_overlapping_box(grid, self.standard_to_image, SEGMENTER_GRID))
        index_to_standard = torch.from_numpy(np.linalg.inv(self.standard_to_image) @ box_labels.affine).float()
        x, y, z = (
            torch.arange(size)[:, None] * index_to_standard[:3, axis] for axis, size in enumerate(box_labels.grid.shape)
        )
        plane_points_mm = y[:, None] + z + index_to_standard[:3, 3]

        def label_slab(slab: slice) -> None:
            numbers = self._label_points((x[slab, None, None] + plane_points_mm).flatten(0, 2))
            box_labels.array[slab] = numbers.reshape(-1, len(y), len(z))

        map_in_threads(label_slab, split_range(len(x), max(_VOXELS_PER_SLAB // (len(y) * len(z)), 1)))
        return labels

    def _label_points(self, points_mm: Tensor) -> Array:
        bounds_mm = torch.from_numpy(compute_bounds_mm(SEGMENTER_GRID))

        def interpolate_channels(channels: Tensor, point_indices: Tensor) -> Tensor:
            return sample_points(channels[None], bounds_mm[None], points_mm[None, point_indices])[0]

        indices = ((points_mm > bounds_mm[0]) & (points_mm < bounds_mm[1])).all(1).nonzero()[:, 0]
        background_probabilities = interpolate_channels(self.tissue_probabilities[..., :1], indices)[:, 0]
        indices = indices[background_probabilities < _MAX_BACKGROUND_PROBABILITY]
        tissue_indices = 1 + interpolate_channels(self.tissue_probabilities[..., 1:], indices).numpy().argmax(1)
        side_indices = (interpolate_channels(self.side_logits, indices)[:, 0] > 0).numpy().astype(int)
        numbers, is_cortex = np.zeros(len(points_mm), np.int16), tissue_indices == CORTEX_INDEX
        numbers[indices.numpy()] = TISSUE_NUMBERS[tissue_indices, side_indices]
        parcel_indices = interpolate_channels(self.parcel_logits, indices[is_cortex]).numpy().argmax(1)
        numbers[indices.numpy()[is_cortex]] = PARCEL_NUMBERS[parcel_indices, side_indices[is_cortex]]
        return numbers


def predict_brain(standard_input: Float32Array, standard_to_image: Array) -> BrainPrediction:
    """Return the mean prediction for `standard_input` and for its mirror image, which favours neither side."""
    segmenter, bounds_mm = load_segmentation_networks().segmenter, torch.from_numpy(compute_bounds_mm(SEGMENTER_GRID))
    network_input = torch.from_numpy(standard_input)
    features, mirrored_features = (
        segmenter(image[None], bounds_mm[None])[0] for image in (network_input, network_input.flip(0))
    )
    probabilities, mirrored_probabilities = (
        merge_blocks(segmenter.classify_tissues(block_features[None]).softmax(-1))[0]
        for block_features in (features, mirrored_features)
    )
    probabilities.lerp_(mirrored_probabilities.flip(0), 0.5)

    # The side and the parcel are needed only in the blocks between which a point of the brain is interpolated.
    brain_mask = (probabilities[None, ..., 0] < _MAX_BACKGROUND_PROBABILITY).float()
    block_mask = functional.max_pool3d(functional.max_pool3d(brain_mask, BLOCK_SIZE), 3, 1, 1)[0] > 0
    centers_mm = features.new_tensor(SEGMENTER_GRID.bin_voxels(BLOCK_SIZE).to_mm(block_mask.nonzero().numpy()))
    side_logits, parcel_logits = segmenter.classify_points(features[block_mask], centers_mm)
    mirrored_side_logits, mirrored_parcel_logits = segmenter.classify_points(
        mirrored_features.flip(0)[block_mask], centers_mm * centers_mm.new_tensor([-1, 1, 1])
    )

    def scatter_blocks(values: Tensor) -> Tensor:
        return values.new_zeros(*block_mask.shape, values.shape[1]).index_put_((block_mask,), values)

    return BrainPrediction(
        standard_to_image=standard_to_image,
        tissue_probabilities=probabilities,
        side_logits=scatter_blocks((side_logits - mirrored_side_logits)[:, None]),
        parcel_logits=scatter_blocks(parcel_logits + mirrored_parcel_logits),
    )
