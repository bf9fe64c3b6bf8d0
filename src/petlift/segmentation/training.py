"""Training of the segmentation networks on synthetic images."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from statistics import fmean
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from petlift.core.arrays import Array
from petlift.networks.segmentation import (
    BLOCK_SIZE,
    BrainLocator,
    BrainSegmenter,
    ContrastClassifier,
    fit_affine_transform,
    sample_points,
    split_into_blocks,
)
from petlift.runtime.threads import get_thread_count, map_in_threads
from petlift.segmentation.inputs import LOCATOR_BLOCK_CENTERS_MM
from petlift.segmentation.samples import SampleGenerator
from petlift.training.checkpoint import MetricRecord
from petlift.training.device import create_autocast_context
from petlift.training.optimizers import create_optimizers, step_optimizers

Batch = list[Tensor]
NetworkT = TypeVar("NetworkT", bound=nn.Module)

_MAX_GRADIENT_NORM = 1.0
_VALIDATION_SEED = 0
_LOSS_BLOCK_STRIDE = 5
"""Adjacent blocks have nearly the same gradient, and the tissue loss of all blocks would take 20% of a step."""
_DICE_SMOOTHING = 8
_LARGE_PATCH_START_FRACTION = 0.85
"""The last steps use larger patches, in which fewer features depend on the padding, as in a whole image."""


class _SyntheticDataTask(ABC, Generic[NetworkT]):
    """A `TrainingTask` whose batches depend only on `seed` and the step index, so that they can be drawn ahead."""

    def __init__(
        self,
        network: NetworkT,
        training_samples: SampleGenerator,
        validation_samples: SampleGenerator,
        *,
        step_count: int,
        batch_size: int,
        learning_rate: float,
        seed: int,
    ) -> None:
        self.networks = network
        self.optimizers = create_optimizers(network, "muon", learning_rate)
        self._training_samples, self._validation_samples = training_samples, validation_samples
        self._step_count, self._batch_size, self._seed = step_count, batch_size, seed
        self._device = next(network.parameters()).device
        self._batches: Iterator[Batch] | None = None

    def run_step(self, step_index: int, rng: np.random.Generator) -> MetricRecord:
        if self._batches is None:
            # A GPU trains faster than one process can synthesise images.
            self._batches = iter(
                DataLoader(
                    range(step_index, self._step_count),  # type: ignore[arg-type]
                    batch_size=None,
                    collate_fn=self._draw_training_batch,  # type: ignore[arg-type]
                    num_workers=0 if self._device.type == "cpu" else get_thread_count(),
                    worker_init_fn=lambda _: os.environ.update(OMP_NUM_THREADS="1"),
                )
            )
        loss, metrics = self._compute_loss(*(tensor.to(self._device) for tensor in next(self._batches)))
        step_optimizers(loss, self.optimizers, _MAX_GRADIENT_NORM)
        return dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))

    @torch.no_grad()
    def compute_validation_metrics(self) -> MetricRecord:
        records = [
            self._compute_loss(*(tensor.to(self._device) for tensor in batch))[1] for batch in self._validation_batches
        ]
        return {f"validation_{name}": fmean(record[name].item() for record in records) for name in records[0]}

    @cached_property
    def _validation_batches(self) -> list[Batch]:
        return self._draw_validation_batches(np.random.default_rng(_VALIDATION_SEED))

    def _draw_training_batch(self, step_index: int) -> Batch:
        return self._draw_batch(step_index / self._step_count, np.random.default_rng([self._seed, step_index]))

    @abstractmethod
    def _draw_batch(self, completed_fraction: float, rng: np.random.Generator) -> Batch: ...

    @abstractmethod
    def _draw_validation_batches(self, rng: np.random.Generator) -> list[Batch]: ...

    @abstractmethod
    def _compute_loss(self, *batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss of a batch, and its terms."""


def _stack_samples(
    draw_sample: Callable[[np.random.Generator], tuple[Array, ...]], sample_count: int, rng: np.random.Generator
) -> Batch:
    samples = map_in_threads(draw_sample, rng.spawn(sample_count))
    return [torch.from_numpy(np.stack(field)) for field in zip(*samples, strict=True)]


class LocatorTask(_SyntheticDataTask[BrainLocator]):
    """The `TrainingTask` of the locator."""

    def _draw_batch(self, completed_fraction: float, rng: np.random.Generator) -> Batch:
        return _stack_samples(self._training_samples.draw_locator_sample, self._batch_size, rng)

    def _draw_validation_batches(self, rng: np.random.Generator) -> list[Batch]:
        return [_stack_samples(self._validation_samples.draw_locator_sample, 32, rng) for _ in range(3)]

    def _compute_loss(self, *batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        images, fractions, expected_points_mm, contrast_indices = batch
        with create_autocast_context(self._device):
            outputs = self.networks(images)
        brain_logits, points_mm, contrast_logits, fractions, expected_points_mm = (
            tensor.flatten(1, 3) for tensor in (*outputs, fractions, expected_points_mm)
        )
        centers_mm = points_mm.new_tensor(LOCATOR_BLOCK_CENTERS_MM)
        transforms = fit_affine_transform(centers_mm, points_mm, fractions)
        fitted_points_mm = functional.pad(centers_mm, (0, 1), value=1) @ transforms.mT
        contrast_losses = functional.cross_entropy(
            contrast_logits.mT, contrast_indices[:, None].expand_as(fractions), reduction="none"
        )
        weights = fractions / fractions.sum().clamp(min=1)
        terms = {
            "brain_loss": functional.binary_cross_entropy_with_logits(brain_logits, fractions),
            "point_error_mm": (weights * (points_mm - expected_points_mm).norm(dim=-1)).sum(),
            "affine_error_mm": (weights * (fitted_points_mm - expected_points_mm).norm(dim=-1)).sum(),
            "contrast_loss": (weights * contrast_losses).sum(),
        }
        position_loss = (terms["point_error_mm"] + terms["affine_error_mm"]) / 20
        return position_loss + 5 * terms["brain_loss"] + 0.2 * terms["contrast_loss"], terms


class ClassifierTask(_SyntheticDataTask[ContrastClassifier]):
    """The `TrainingTask` of the contrast classifier."""

    def _draw_batch(self, completed_fraction: float, rng: np.random.Generator) -> Batch:
        return _stack_samples(self._training_samples.draw_classifier_sample, self._batch_size, rng)

    def _draw_validation_batches(self, rng: np.random.Generator) -> list[Batch]:
        return [_stack_samples(self._validation_samples.draw_classifier_sample, 64, rng) for _ in range(3)]

    def _compute_loss(self, *batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        slices, contrast_indices = batch
        with create_autocast_context(self._device):
            logits = self.networks(slices)
        loss = functional.cross_entropy(logits, contrast_indices)
        return loss, {"loss": loss, "accuracy": (logits.argmax(1) == contrast_indices).float().mean()}


class SegmenterTask(_SyntheticDataTask[BrainSegmenter]):
    """The `TrainingTask` of the segmenter."""

    def _draw_batch(self, completed_fraction: float, rng: np.random.Generator) -> Batch:
        is_large = completed_fraction >= _LARGE_PATCH_START_FRACTION
        patch_size, batch_size = (72, self._batch_size // 2) if is_large else (48, self._batch_size)
        return _stack_samples(partial(self._training_samples.draw_segmenter_sample, patch_size), batch_size, rng)

    def _draw_validation_batches(self, rng: np.random.Generator) -> list[Batch]:
        return [_stack_samples(partial(self._validation_samples.draw_segmenter_sample, None), 4, rng) for _ in range(2)]

    def _compute_loss(self, *batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        images, bounds_mm, fine_tissue_indices, points_mm, side_indices, parcel_indices, contrast_indices = batch
        with create_autocast_context(self._device):
            features = self.networks(images, bounds_mm)
            tissue_logits = self.networks.classify_tissues(features.flatten(0, 3)[::_LOSS_BLOCK_STRIDE])
            point_features = sample_points(features, bounds_mm, points_mm)
            side_logits, parcel_logits = self.networks.classify_points(point_features, points_mm)
            contrast_logits = self.networks.classify_contrast(features)
        log_probabilities = tissue_logits.flatten(0, 1).log_softmax(-1)
        subvoxel_blocks = split_into_blocks(split_into_blocks(fine_tissue_indices)).flatten(0, 3)
        subvoxel_indices = subvoxel_blocks[::_LOSS_BLOCK_STRIDE].flatten(0, 1).long()
        fractions = torch.zeros_like(log_probabilities)
        fractions.scatter_add_(1, subvoxel_indices, fractions.new_full(subvoxel_indices.shape, BLOCK_SIZE**-3))
        probabilities = log_probabilities.exp()
        # With squares in the denominator, the true fractions are the optimum.
        dice = (2 * (probabilities * fractions).sum(0) + _DICE_SMOOTHING) / (
            (probabilities.square() + fractions.square()).sum(0) + _DICE_SMOOTHING
        )
        side_losses = functional.binary_cross_entropy_with_logits(side_logits, side_indices.float(), reduction="none")
        parcel_loss = functional.cross_entropy(parcel_logits.mT, parcel_indices, ignore_index=-1, reduction="sum")
        terms = {
            "tissue_loss": -(fractions * log_probabilities).sum() / len(fractions),
            "dice_loss": 1 - dice.mean(),
            "side_loss": (side_losses * (side_indices >= 0)).mean(),
            "parcel_loss": parcel_loss / (parcel_indices >= 0).sum().clamp(min=1),
            "contrast_loss": functional.cross_entropy(contrast_logits, contrast_indices),
        }
        loss = terms["tissue_loss"] + 0.5 * (terms["dice_loss"] + terms["side_loss"]) + 0.2 * terms["parcel_loss"]
        return loss + 0.03 * terms["contrast_loss"], terms
