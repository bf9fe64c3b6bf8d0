"""Denoiser training: one stage as a `TrainingTask`, and the cascade of stages (Wang et al. 2018, algorithm 1)."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from petlift.core.arrays import Array
from petlift.denoising.batches import PatchBatch, PatchSampler, extract_validation_patches
from petlift.denoising.denoiser import create_denoiser_network, run_stage
from petlift.denoising.losses import (
    compute_contrast_bias_loss,
    compute_estimation_loss,
    compute_gan_fake_term,
    compute_gan_real_term,
    subtract_target,
)
from petlift.denoising.pairs import TrainingPair
from petlift.denoising.recipes import Recipe
from petlift.networks.cgan import Discriminator
from petlift.networks.refiner import RefinedWiener
from petlift.networks.sparse import SparseCoder
from petlift.runtime.progress import ProgressCallback
from petlift.training.checkpoint import MetricRecord
from petlift.training.device import compile_network, create_autocast_context, move_network_to_device, to_batch_tensor
from petlift.training.distributed import wrap_data_parallel
from petlift.training.loop import TrainingOptions, TrainingSchedule, create_step_callback, run_training_loop
from petlift.training.optimizers import DEFAULT_ADAM_BETAS, create_optimizers, step_optimizers

_GAN_ADAM_BETAS = (0.5, 0.999)  # The paper gives none; these are from its source, Isola et al.
_MAX_DISCRIMINATOR_LEARNING_RATE = 2e-4
_WIENER_FILTER_LOSS_WEIGHT = 0.3
"""The weight of the loss on the filter output of a `wiener` network, which keeps that filter an MMSE filter."""


class DenoiserStageTask:
    """The `TrainingTask` of one stage: a generator, and a discriminator if `recipe.adversarial`."""

    def __init__(
        self,
        generator: nn.Module,
        recipe: Recipe,
        sampler: PatchSampler,
        validation_patches: PatchBatch,
        device: torch.device,
    ) -> None:
        self.recipe, self.sampler, self.validation_patches, self.device = recipe, sampler, validation_patches, device
        self.generator = generator
        self.discriminator = None
        networks = {"generator": generator}
        if recipe.adversarial:
            networks["discriminator"] = self.discriminator = Discriminator(
                recipe.channel_count, recipe.width, recipe.patch, slice_axis=recipe.slice_axis
            )
        self.networks: nn.Module = move_network_to_device(nn.ModuleDict(networks), device)

        self._generator_optimizers, self._discriminator_optimizers = [], []
        if not recipe.is_sparse:  # A dictionary has no parameters.
            parallel_generator = wrap_data_parallel(generator)
            self._run_generator = compile_network(parallel_generator) if recipe.capture else parallel_generator
            betas = _GAN_ADAM_BETAS if recipe.network == "cgan" else DEFAULT_ADAM_BETAS
            self._generator_optimizers = create_optimizers(generator, recipe.optimizer, recipe.learning_rate, betas)
        if self.discriminator:
            self._parallel_discriminator = wrap_data_parallel(self.discriminator)
            learning_rate = min(recipe.learning_rate, _MAX_DISCRIMINATOR_LEARNING_RATE)
            self._discriminator_optimizers = create_optimizers(
                self.discriminator, "adam", learning_rate, _GAN_ADAM_BETAS
            )
        self.optimizers: Sequence[Optimizer] = [*self._generator_optimizers, *self._discriminator_optimizers]

    def run_step(self, step_index: int, rng: np.random.Generator) -> MetricRecord:
        """Optimise equation 4: one step of D with G fixed, and then one step of G with D fixed."""
        batch = self.sampler.sample_batch(step_index, rng)
        inputs, target, voxel_mm = self._to_tensors(batch)
        loss_name = self.recipe.loss
        if isinstance(self.generator, SparseCoder):
            if self.recipe.network == "m-sr":  # It drops patches with a NaN input; t-dl handles a NaN target itself.
                inputs = inputs.masked_fill(target.isnan(), torch.nan)
            return {loss_name: self.generator.fit_batch(inputs, target)}
        with create_autocast_context(self.device):
            estimate, *auxiliary_estimates = self._run_generator(inputs, voxel_mm).split(1, 1)
        loss = compute_estimation_loss(loss_name, estimate, target)
        losses: dict[str, Tensor] = {loss_name: loss}
        if self.recipe.network == "wiener":
            filter_output, restored_estimate = auxiliary_estimates
            loss = loss + _WIENER_FILTER_LOSS_WEIGHT * compute_estimation_loss(loss_name, filter_output, target)
            loss = loss + self._compute_restoration_loss(restored_estimate, target, batch.activity_pattern)
        else:
            loss = loss + sum(compute_estimation_loss(loss_name, image, target) for image in auxiliary_estimates)
        objective = self.recipe.loss_weight * loss
        if self.discriminator:
            # At missing voxels both images take the input's values, so those voxels cannot inform the discriminator.
            target, estimate = (torch.where(target.isnan(), inputs[:, :1], image) for image in (target, estimate))
            losses["discriminator"] = self._update_discriminator(inputs, target, estimate.detach())
            with create_autocast_context(self.device):  # D gets no gradient here, so its DDP wrapper is bypassed.
                losses["adversarial"] = compute_gan_fake_term(self.discriminator(inputs, estimate))
            objective = objective + losses["adversarial"]
        step_optimizers(objective, self._generator_optimizers, self.recipe.largest_gradient)
        return {name: value.item() for name, value in losses.items()}

    def _update_discriminator(self, inputs: Tensor, target: Tensor, estimate: Tensor) -> Tensor:
        """Take one optimiser step, and return the discriminator's loss before it."""
        with create_autocast_context(self.device):
            real_logits = self._parallel_discriminator(inputs, target)
            fake_logits = self._parallel_discriminator(inputs, estimate)
        loss = -(compute_gan_real_term(real_logits) + compute_gan_fake_term(fake_logits))
        step_optimizers(loss, self._discriminator_optimizers)
        return loss

    def _compute_restoration_loss(self, estimate: Tensor, target: Tensor, activity_patterns: Array) -> Tensor | float:
        """Return the loss of a `wiener` network's `restorer`. Patches without an activity pattern contribute 0."""
        if not (patch_indices := np.flatnonzero(activity_patterns.any(axis=(1, 2, 3, 4))).tolist()):
            return 0.0
        batch_size = len(target)
        estimate, target = estimate[patch_indices], target[patch_indices]
        activity_pattern = to_batch_tensor(activity_patterns[patch_indices], self.device)
        loss = compute_estimation_loss("log_l2", estimate, target)
        loss = loss + self.recipe.contrast_weight * compute_contrast_bias_loss(estimate, target, activity_pattern)
        return loss * len(patch_indices) / batch_size

    @torch.no_grad()
    def compute_validation_metrics(self) -> MetricRecord:
        """Return the geometric mean NMSE over the validation patches, of this stage's estimate and of its input."""
        log_nmse_values = []
        for item in zip(*self.validation_patches, strict=True):
            inputs, target, voxel_mm = self._to_tensors(PatchBatch.from_items([item]))
            with nullcontext() if self.recipe.is_sparse else create_autocast_context(self.device):
                images = torch.cat([self.generator(inputs, voxel_mm), inputs[:, :1]])
            squared_errors = subtract_target(images, target).square().flatten(1).sum(1)
            log_nmse_values.append((squared_errors / target.square().nansum()).add(1e-12).log())
        validation_nmse, input_nmse = torch.stack(log_nmse_values).mean(0).exp().tolist()
        return {"validation_nmse": validation_nmse, "input_nmse": input_nmse}

    def _to_tensors(self, batch: PatchBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs, the target and the voxel sizes, on the device."""
        inputs, target = (to_batch_tensor(array, self.device) for array in np.split(batch.channels, [-1], axis=1))
        return inputs, target, torch.from_numpy(batch.voxel_mm).to(self.device)


def train_denoiser_stages(
    recipe: Recipe,
    training_pairs: Sequence[TrainingPair],
    validation_pairs: Sequence[TrainingPair],
    initial_stages: nn.ModuleList | None,
    options: TrainingOptions,
) -> nn.ModuleList:
    """Train and return the stages, starting from the weights of `initial_stages` if given.

    Each stage but the last overwrites the first channel of every pair with its estimate, as the next stage's input.
    """
    stages, history = nn.ModuleList(), list[MetricRecord]()
    for stage_number in range(1, recipe.stages + 1):
        task_name = f"Training stage {stage_number} of {recipe.stages}" if recipe.stages > 1 else "Training"
        step_callback = create_step_callback(history, stage_number, task_name, options, _format_status)
        torch.manual_seed(options.seed + stage_number)
        generator = create_denoiser_network(recipe)
        if initial_stages is not None:
            generator.load_state_dict(generator.state_dict() | initial_stages[stage_number - 1].state_dict())
        if isinstance(generator, RefinedWiener):  # Without a loss, weight decay would shrink `restorer` to zero.
            generator.restorer.requires_grad_(any("pattern" in pair.extra_channel_names for pair in training_pairs))
        stage_seed = (options.seed, stage_number)
        sampler = PatchSampler(training_pairs, recipe, seed=stage_seed, is_first_stage=stage_number == 1)
        schedule = TrainingSchedule(
            step_count=math.ceil(recipe.epochs * sampler.patches_per_epoch / recipe.batch),
            budget_s=options.budget_s and options.budget_s / recipe.stages,
            warmup_fraction=recipe.warm_up,
            decay_start_fraction=recipe.hold,
        )
        validation_patches = extract_validation_patches(validation_pairs, recipe)
        training_state = run_training_loop(
            DenoiserStageTask(generator, recipe, sampler, validation_patches, options.device),
            schedule,
            seed=stage_seed,
            checkpoint_path=options.checkpoint_directory / f"stage-{stage_number}.safetensors",
            step_callback=step_callback,
        )
        step_callback(1, training_state.history)  # A stage restored from a complete checkpoint has run no step.
        stages.append(generator)
        if stage_number < recipe.stages:
            all_pairs = [*training_pairs, *validation_pairs]
            _replace_inputs(all_pairs, generator, recipe, options.progress, f"Estimating with stage {stage_number}")
    return stages


def _format_status(record: MetricRecord) -> str:
    return f"validation NMSE {record['validation_nmse']:.4f}, input {record['input_nmse']:.4f}"


def _replace_inputs(
    pairs: Sequence[TrainingPair], generator: nn.Module, recipe: Recipe, progress: ProgressCallback, task_name: str
) -> None:
    """Overwrite the first stored channel of each pair with the estimate of `generator`."""
    for pair_index, pair in enumerate(pairs):
        progress(task_name, pair_index / len(pairs), "")
        channels = pair.load_channels(is_writable=True)
        channels[0] = run_stage(generator, recipe, channels[: recipe.channel_count], pair.voxel_mm)
    progress(task_name, 1, "")
