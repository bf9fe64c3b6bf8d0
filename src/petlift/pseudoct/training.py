"""Pseudo-CT training: each phase as a `TrainingTask`, and the sequence of phases."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from petlift.networks.synthesis import HighResNet, SpaceToDepthUNet, SynthesisNetwork
from petlift.pseudoct.batches import CtBatch, sample_ct_batch
from petlift.pseudoct.losses import (
    compute_ct_losses,
    compute_pet_residuals,
    compute_winner_takes_all_loss,
    predict_pet_residuals,
    sum_absolute_errors,
)
from petlift.pseudoct.model import create_synthesis_network
from petlift.pseudoct.recipes import CtRecipe
from petlift.pseudoct.samples import CtSample
from petlift.training.checkpoint import MetricRecord
from petlift.training.device import create_autocast_context
from petlift.training.distributed import average_across_ranks, get_rank_slice, wrap_data_parallel
from petlift.training.loop import TrainingOptions, TrainingSchedule, create_step_callback, run_training_loop
from petlift.training.optimizers import create_optimizers, step_optimizers


class _LossBalancer(nn.Module):
    """Returns the factor that scales `loss` to `reference_loss`, from moving averages over about 100 steps."""

    means: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(2))

    @torch.no_grad()
    def forward(self, reference_loss: Tensor, loss: Tensor) -> Tensor:
        self.means.lerp_(average_across_ranks(torch.stack([reference_loss.mean(), loss.mean()])), 0.02)
        return self.means[0] / (self.means[1] + 1e-6)


class SynthesisPhaseTask:
    """Trains `network` on the CT loss, plus a PET loss from `imitator` or from the physics model if the recipe has one.

    Only the trainable network is optimised, checkpointed and wrapped for data parallelism. The other stays frozen.
    """

    def __init__(
        self,
        network: SynthesisNetwork,
        recipe: CtRecipe,
        samples: tuple[Sequence[CtSample], Sequence[CtSample]],
        device: torch.device,
        imitator: SynthesisNetwork | None = None,
    ) -> None:
        self.network, self.imitator, self.recipe, self.device = network, imitator, recipe, device
        self.training_samples, self.validation_samples = samples
        trainable_network, self.loss_balancer = self._get_trainable_network(), _LossBalancer().to(device)
        self._parallel_network = wrap_data_parallel(trainable_network)
        self.networks: nn.Module = nn.ModuleDict({"learner": trainable_network, "balance": self.loss_balancer})
        self.optimizers: Sequence[Optimizer] = create_optimizers(
            trainable_network, recipe.optimizer, recipe.learning_rate
        )

    def _get_trainable_network(self) -> nn.Module:
        return self.network

    def run_step(self, step_index: int, rng: np.random.Generator) -> MetricRecord:
        rank_slice = get_rank_slice(self.recipe.batch)
        batch = sample_ct_batch(self.training_samples, self.recipe, rng, self.device, rank_slice)
        objective, losses = self.compute_objective(batch)
        step_optimizers(objective, self.optimizers)
        return {name: loss.item() for name, loss in losses.items()}

    def compute_objective(self, batch: CtBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to minimise, and its terms by name for the history."""
        hypotheses, consensus = self._predict_hypotheses(self._parallel_network, batch), self.recipe.consensus
        ct_losses = compute_ct_losses(_append_mean(hypotheses) if consensus else hypotheses, batch)
        loss_terms, total_losses = {"ct_loss": ct_losses.mean()}, ct_losses
        if self.imitator or self.recipe.pet_loss == "physics":
            if self.imitator:
                residuals = self._predict_residuals(self.imitator, hypotheses, batch)
            else:
                residuals = compute_pet_residuals(hypotheses, batch)
            pet_losses = (_append_mean(residuals) if consensus else residuals).square().flatten(2).mean(2)
            loss_terms["pet_loss"] = pet_losses.mean()
            total_losses = ct_losses + self.recipe.pet_weight * self.loss_balancer(ct_losses, pet_losses) * pet_losses
        if consensus:
            consensus_term = consensus * total_losses[:, -1].mean()
            return consensus_term + (1 - consensus) * compute_winner_takes_all_loss(total_losses[:, :-1]), loss_terms
        return compute_winner_takes_all_loss(total_losses), loss_terms

    @torch.no_grad()
    def compute_validation_metrics(self) -> MetricRecord:
        """Return the MAE of the mean hypothesis on validation slices: HU in the head, and PET percent in the brain."""
        batch_totals = [
            sum_absolute_errors(self._predict_hypotheses(self.network, batch).mean(1, keepdim=True), batch)
            for batch in self._sample_validation_batches()
        ]
        error_sums, voxel_counts = torch.stack(batch_totals).sum(0)
        mae_hu, pet_error_percent = (error_sums / voxel_counts.clamp(min=1)).tolist()
        return {"validation_mae_hu": mae_hu, "validation_pet_percent": pet_error_percent}

    def _sample_validation_batches(self) -> list[CtBatch]:
        """Return the same four batches on every call, each with at least 8 whole axial slices."""
        slice_count = self.recipe.patch[2]
        overrides = {"patch": (112, 128, slice_count), "batch": math.ceil(8 / slice_count), "augment": False}
        rng, recipe = np.random.default_rng(0), self.recipe.model_copy(update=overrides)
        return [sample_ct_batch(self.validation_samples, recipe, rng, self.device) for _ in range(4)]

    def _predict_hypotheses(self, network: nn.Module, batch: CtBatch) -> Tensor:
        with create_autocast_context(self.device):
            return network(batch.mr, batch.box_coordinates)

    def _predict_residuals(self, imitator: nn.Module, hypotheses: Tensor, batch: CtBatch) -> Tensor:
        with create_autocast_context(self.device):
            # A data-parallel wrapper has the call signature of its network.
            return predict_pet_residuals(cast("SynthesisNetwork", imitator), hypotheses, batch)


class ImitationPhaseTask(SynthesisPhaseTask):
    """Trains `imitator` to predict the PET residuals of the frozen `network`'s hypotheses: `|z - g(y, f(x))|^2`."""

    def _get_trainable_network(self) -> nn.Module:
        assert self.imitator
        return self.imitator

    def compute_objective(self, batch: CtBatch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            hypotheses = self._predict_hypotheses(self.network, batch)
            residuals = compute_pet_residuals(hypotheses, batch)
        loss = (self._predict_residuals(self._parallel_network, hypotheses, batch) - residuals).square().mean()
        return loss, {"imitation_loss": loss}

    @torch.no_grad()
    def compute_validation_metrics(self) -> MetricRecord:
        """Return the fraction of the validation residuals' sum of squares that `imitator` explains."""
        sums_of_squares = torch.zeros(2, device=self.device)
        for batch in self._sample_validation_batches():
            hypotheses = self._predict_hypotheses(self.network, batch)
            residuals = compute_pet_residuals(hypotheses, batch)
            prediction_errors = self._predict_residuals(self._get_trainable_network(), hypotheses, batch) - residuals
            sums_of_squares += torch.stack([prediction_errors.square().sum(), residuals.square().sum()])
        return {"validation_explained": 1 - float(sums_of_squares[0] / sums_of_squares[1].clamp(min=1e-9))}


def create_imitation_network(recipe: CtRecipe) -> SynthesisNetwork:
    """Return a 2D instance of the backbone that maps a pair of whole CT slices to their PET residual."""
    if recipe.backbone == "unet":
        return SpaceToDepthUNet(2, 1, dims=2, width=recipe.width, has_linear_output=True)
    return HighResNet(2, 1, dims=2, width=recipe.width)


def _append_mean(values: Tensor) -> Tensor:
    """Append the mean over the hypotheses as one more hypothesis."""
    return torch.cat([values, values.mean(1, keepdim=True)], 1)


class _Phase(NamedTuple):
    task_class: type[SynthesisPhaseTask]
    imitator: SynthesisNetwork | None
    length_fraction: float
    """The fraction of the total step count and of the time budget."""


def _create_phases(recipe: CtRecipe, device: torch.device) -> list[_Phase]:
    if recipe.pet_loss != "imitation":
        return [_Phase(SynthesisPhaseTask, None, 1.0)]
    imitator = create_imitation_network(recipe).to(device)
    return [
        _Phase(SynthesisPhaseTask, None, 0.5),
        _Phase(ImitationPhaseTask, imitator, 0.2),
        _Phase(SynthesisPhaseTask, imitator, 0.3),
    ]


def train_pseudo_ct_phases(
    recipe: CtRecipe,
    training_samples: Sequence[CtSample],
    validation_samples: Sequence[CtSample],
    initial_network: SynthesisNetwork | None,
    options: TrainingOptions,
) -> tuple[SynthesisNetwork, list[MetricRecord]]:
    """Return the trained network and the history of all phases, starting from `initial_network` if given."""
    torch.manual_seed(options.seed)
    network = create_synthesis_network(recipe).to(options.device)
    if initial_network:
        network.load_state_dict(initial_network.state_dict())
    phases = _create_phases(recipe, options.device)
    history: list[MetricRecord] = []
    for phase_number, phase in enumerate(phases, 1):
        schedule = TrainingSchedule(
            step_count=math.ceil(phase.length_fraction * recipe.steps),
            budget_s=options.budget_s and phase.length_fraction * options.budget_s,
            warmup_fraction=recipe.warm_up,
            decay_start_fraction=recipe.hold,
            freeze_batch_norm=True,
        )
        task_name = f"Training phase {phase_number} of {len(phases)}" if len(phases) > 1 else "Training"
        step_callback = create_step_callback(history, phase_number, task_name, options, _format_status)
        task = phase.task_class(network, recipe, (training_samples, validation_samples), options.device, phase.imitator)
        training_state = run_training_loop(
            task,
            schedule,
            seed=(options.seed, phase_number),
            checkpoint_path=options.checkpoint_directory / f"phase-{phase_number}.safetensors",
            step_callback=step_callback,
        )
        step_callback(1, training_state.history)  # A phase restored from a complete checkpoint has run no step.
        task.networks.eval()
    return network, history


def _format_status(record: MetricRecord) -> str:
    if "validation_mae_hu" not in record:
        return ""
    return f"validation {record['validation_mae_hu']:.0f} HU, PET {record['validation_pet_percent']:.2f}%"
