"""The training loop of all recipes."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from petlift.runtime.errors import TrainingError
from petlift.runtime.progress import ProgressCallback
from petlift.training import distributed
from petlift.training.checkpoint import MetricRecord, TrainingState, load_checkpoint, save_checkpoint

logger = logging.getLogger(__name__)

_VALIDATION_COUNT = 20
_MIN_CHECKPOINT_INTERVAL_S = 20
_CHECKPOINT_INTERVAL_FACTOR = 30
"""The interval is at least this multiple of the last write time, which bounds the overhead for a large network."""

HistoryCallback = Callable[[list[MetricRecord]], None]
StepCallback = Callable[[float, list[MetricRecord]], None]
"""Called with the completed fraction and the history of one stage."""


class TrainingTask(Protocol):
    """The recipe-specific part of a training. Checkpoints hold only `networks` and `optimizers`."""

    networks: nn.Module
    optimizers: Sequence[Optimizer]

    def run_step(self, step_index: int, rng: np.random.Generator) -> MetricRecord:
        """Train on one batch, which must depend only on the arguments, and return the losses."""

    def compute_validation_metrics(self) -> MetricRecord:
        """Return the metrics on the validation data."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The parameters of a training run that are not part of its recipe.

    Attributes:
        checkpoint_directory: Holds one checkpoint for each stage or phase.
        budget_s: The time limit for the steps of all stages together, or None.
        seed: The seed of the initial weights and of the batches.
        device: The device to train on.
        progress: Called after every step.
        history_callback: Called with the history of all stages whenever it gains a record.
    """

    checkpoint_directory: Path
    budget_s: float | None
    seed: int
    device: torch.device
    progress: ProgressCallback
    history_callback: HistoryCallback


@dataclass(frozen=True, kw_only=True)
class TrainingSchedule:
    """The length of a training and its learning-rate schedule.

    Attributes:
        step_count: The maximum number of steps.
        budget_s: The maximum time in steps, or None. The schedule ends at whichever limit is reached first.
        warmup_fraction: The fraction of the training over which the learning rate rises to its peak.
        decay_start_fraction: The fraction after which the learning rate decays linearly to zero.
        freeze_batch_norm: Whether batch normalisation uses its running statistics during the decay, as in inference.
    """

    step_count: int
    budget_s: float | None = None
    warmup_fraction: float = 0.0
    decay_start_fraction: float = 0.5
    freeze_batch_norm: bool = False

    def compute_completed_fraction(self, training_state: TrainingState) -> float:
        step_fraction = training_state.step / self.step_count
        time_fraction = training_state.seconds / (self.budget_s or math.inf)
        return min(max(step_fraction, time_fraction), 1.0)

    def compute_learning_rate_factor(self, completed_fraction: float) -> float:
        """Return the learning rate as a fraction of its peak."""
        warmup_factor = max(completed_fraction / self.warmup_fraction, 0.05) if self.warmup_fraction else 1.0
        return min(warmup_factor, 1.0, (1 - completed_fraction) / (1 - self.decay_start_fraction))


def run_training_loop(
    task: TrainingTask,
    schedule: TrainingSchedule,
    *,
    seed: Sequence[int],
    checkpoint_path: Path,
    step_callback: StepCallback,
) -> TrainingState:
    """Train to the end of `schedule`, resuming from `checkpoint_path` if it exists.

    Each step seeds its random generators from `seed` and the step index. Without a time budget, a resumed run on a
    CPU therefore equals an uninterrupted one. `step_callback` is called after every step.
    """
    peak_learning_rates = [group["lr"] for optimizer in task.optimizers for group in optimizer.param_groups]
    distributed.broadcast_file(checkpoint_path)
    state = TrainingState()
    if checkpoint_path.exists():
        state = load_checkpoint(checkpoint_path, task.networks, task.optimizers)
    logger.info("Training from step %d of %d, with budget_s=%s", state.step, schedule.step_count, schedule.budget_s)
    recent_losses: dict[str, list[float]] = defaultdict(list)
    checkpoint_deadline = time.monotonic() + _MIN_CHECKPOINT_INTERVAL_S
    while (completed_fraction := schedule.compute_completed_fraction(state)) < 1:
        step_start_time = time.monotonic()
        _set_learning_rates(task, peak_learning_rates, schedule.compute_learning_rate_factor(completed_fraction))
        rng = np.random.default_rng([*seed, state.step])
        torch.manual_seed(int(rng.integers(2**63)) + distributed.get_rank())
        task.networks.train()
        if schedule.freeze_batch_norm and completed_fraction > schedule.decay_start_fraction:
            _freeze_batch_norm(task.networks)
        step_losses = task.run_step(state.step, rng)
        # The duration is averaged too, so that all ranks reach the end of a time budget at the same step.
        *mean_losses, step_duration_s = distributed.average_across_ranks(
            torch.tensor([*step_losses.values(), time.monotonic() - step_start_time])
        ).tolist()
        for loss_name, loss in zip(step_losses, mean_losses, strict=True):
            if not math.isfinite(loss):
                raise TrainingError(
                    f"Training diverged: the loss '{loss_name}' is {loss} at step {state.step + 1}. Restart with "
                    "`overwrite=True` and a lower `learning_rate`."
                )
            recent_losses[loss_name].append(loss)
        state.step += 1
        state.seconds += step_duration_s

        completed_fraction = schedule.compute_completed_fraction(state)
        last_validation_fraction = state.history[-1]["done"] if state.history else 0
        if int(completed_fraction * _VALIDATION_COUNT) > int(last_validation_fraction * _VALIDATION_COUNT):
            metrics = {name: float(np.mean(losses)) for name, losses in recent_losses.items()} | _validate_task(task)
            state.history.append({"step": state.step, "done": completed_fraction, **metrics})
            recent_losses.clear()
        write_start_time = time.monotonic()
        if distributed.get_rank() == 0 and (write_start_time > checkpoint_deadline or completed_fraction == 1):
            save_checkpoint(checkpoint_path, task.networks, task.optimizers, state)
            write_duration_s = time.monotonic() - write_start_time
            interval_s = max(_MIN_CHECKPOINT_INTERVAL_S, _CHECKPOINT_INTERVAL_FACTOR * write_duration_s)
            checkpoint_deadline = time.monotonic() + interval_s
        step_callback(completed_fraction, state.history)
    logger.info("Training ended at step %d, after %.1f s in steps", state.step, state.seconds)
    return state


def _set_learning_rates(task: TrainingTask, peak_learning_rates: Sequence[float], factor: float) -> None:
    # `Optimizer.load_state_dict` replaces the parameter groups, so references to them cannot be cached.
    parameter_groups = (group for optimizer in task.optimizers for group in optimizer.param_groups)
    for group, peak_learning_rate in zip(parameter_groups, peak_learning_rates, strict=True):
        group["lr"] = peak_learning_rate * factor


def _freeze_batch_norm(networks: nn.Module) -> None:
    for module in networks.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.eval()


def _validate_task(task: TrainingTask) -> MetricRecord:
    task.networks.eval()
    for tensor in task.networks.state_dict().values():  # Each rank has accumulated its own batch-norm statistics.
        distributed.broadcast_tensor(tensor)
    return task.compute_validation_metrics()


def create_step_callback(
    history: list[MetricRecord],
    stage_number: int,
    task_name: str,
    options: TrainingOptions,
    format_status: Callable[[MetricRecord], str],
) -> StepCallback:
    """Return the step callback of one stage.

    It appends the stage's new records to `history`, which covers all stages, and passes that to
    `options.history_callback`. It reports progress under `task_name`, with `format_status` of the latest record.
    """
    previous_record_count = len(history)

    def report_step(completed_fraction: float, stage_history: list[MetricRecord]) -> None:
        if len(history) < previous_record_count + len(stage_history):
            history[previous_record_count:] = [{"stage": stage_number, **record} for record in stage_history]
            options.history_callback(history)
        options.progress(task_name, completed_fraction, format_status(stage_history[-1]) if stage_history else "")

    return report_step
