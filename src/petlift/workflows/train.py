"""`petlift train`: train or fine-tune a model on a cohort."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from petlift.core.paths import StrPath
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.datasets.splits import split_cases
from petlift.denoising.denoiser import Denoiser
from petlift.pseudoct.model import CtModel
from petlift.runtime.devices import select_device
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.training import distributed
from petlift.training.loop import TrainingOptions
from petlift.training.model_file import CARD_FILE_NAME, WEIGHTS_FILE_NAME, ModelCard, save_model
from petlift.workflows import run_directory
from petlift.workflows.jobs import create_training_job

logger = logging.getLogger(__name__)


def train(
    recipe: str,
    cohort: StrPath | Sequence[Case],
    output: StrPath,
    *,
    settings: dict[str, Any] | None = None,
    validation: StrPath | Sequence[Case] | None = None,
    from_model: StrPath | None = None,
    budget_s: float | None = None,
    seed: int = 0,
    device: str = "auto",
    notes: str = "",
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Denoiser | CtModel:
    """Train or fine-tune a denoiser or a pseudo-CT model, and save it in a directory.

    Repeating a call resumes an interrupted run, or loads the model of a finished one. Under `torchrun`, the processes
    divide each batch between them, rank 0 writes `output`, and every rank returns the model.

    Args:
        recipe: `compact`, `cgan`, `m-sr`, `t-dl` or `auto-context` for a denoiser; `physics`, `highresnet`,
            `multi-hypothesis` or `imitation` for pseudo-CT.
        cohort: A CSV manifest, a BIDS dataset, a directory of subjects, or a sequence of cases.
        output: The model directory. It receives `card.json`, `weights.safetensors`, `plan.json`, `history.csv` and
            `curves.png`.
        settings: Overrides of the recipe's defaults, by the field names of `Recipe` or `CtRecipe`.
        validation: A second cohort to validate on. By default, the cases of `cohort` that are marked for validation
            are held out, or else about 20% of it.
        from_model: A model to fine-tune: a directory or a bundled model's name. It fixes the architecture, and
            multiplies the default learning rate by 0.25.
        budget_s: The time limit for the training steps of all stages together, or None for no limit.
        seed: The non-negative seed of the split, the initial weights and the batches.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        notes: Text for the model card, such as credit for the data.
        overwrite: Whether to restart in an `output` that holds another training or other files.
        progress: Called after every step with a task name, its completed fraction and a status message.

    Returns:
        The saved model: a `Denoiser` or a `CtModel`, according to `recipe`.

    Raises:
        ArgumentError: An argument or a setting is invalid, or conflicts with the architecture of `from_model`.
        DataError: A case lacks an image or is unsuitable, or a scan is in both the training and the validation set.
        OutputError: `output` is locked, would replace an input, or holds a different run and `overwrite` is False.
        TrainingError: A loss or a weight is not finite.
    """
    output_directory, torch_device = Path(output), select_device(device)
    if not (budget_s is None or budget_s > 0):
        raise ArgumentError(f"`budget_s` must be > 0, got {budget_s}.")
    if not seed >= 0:
        raise ArgumentError(f"`seed` must be >= 0, got {seed}.")
    run_directory.check_run_directory(output_directory, overwrite=overwrite)
    distributed.init_process_group()
    settings = settings or {}
    stored_plan = {} if overwrite else run_directory.read_stored_plan(output_directory)
    if recipe == "compact" and from_model is None and "network" in stored_plan:
        # The release that started the run may have had another default network.
        settings = {"network": stored_plan["network"]} | settings
    job = create_training_job(recipe, settings, from_model)
    parent_card = job.parent_model.card if job.parent_model else None
    parent_digest = parent_card.weights_sha256 if parent_card else None
    cases = _read_cases(cohort, validation)
    inputs = protect_cohorts(models=[from_model], cohorts=[(cohort, cases), (validation, ())])
    run_directory.check_inputs_preserved(output_directory, inputs)
    split = split_cases(cases, seed=seed)
    logger.info("Recipe %s on %s: %s", recipe, torch_device, job.recipe)
    logger.info("Split by %s: %d training, %d validation", split.criterion, len(split.train), len(split.validation))

    with ExitStack() as stack:
        if distributed.get_rank() != 0:  # Only rank 0 writes to `output`.
            output_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="petlift-")))
        workspace = stack.enter_context(run_directory.open_training_workspace(output_directory))
        training = job.prepare_training(split, workspace / run_directory.SAMPLE_DIRECTORY_NAME, progress)
        training.samples.check_disjoint()
        plan = job.recipe.model_dump() | {
            "cohort": training.samples.compute_digest(),
            "from": parent_digest,
            "budget_s": budget_s,
            "seed": seed,
        }
        is_training_required = run_directory.start_training_run(output_directory, plan, overwrite=overwrite)
        if distributed.broadcast_tensor(torch.tensor(int(is_training_required))):
            options = TrainingOptions(
                checkpoint_directory=workspace,
                budget_s=budget_s,
                seed=seed,
                device=torch_device,
                progress=progress,
                history_callback=partial(run_directory.write_history, output_directory, curve_labels=job.curve_labels),
            )
            result = training.fit_model(options)
            sources = [case.source for case in (*split.train, *split.validation)]
            data_summary = training.samples.summarize_data(split.criterion, sources, parent_card)
            card = ModelCard(
                task=job.task,
                recipe=recipe,
                settings=job.recipe.model_dump(),
                valid_range=result.valid_range,
                training_data=data_summary | result.training_metadata,
                figures=dict(result.validation_metrics),
                notes=notes,
                fine_tuned_from=parent_digest,
            )
            save_model(output_directory, card, result.weights)
            run_directory.finalize_training_run(output_directory)
        else:
            logger.info("The output directory already holds the finished model")
        for file_name in (WEIGHTS_FILE_NAME, CARD_FILE_NAME):
            distributed.broadcast_file(output_directory / file_name)
        return job.load_model(output_directory)


def _read_cases(cohort: StrPath | Sequence[Case], validation: StrPath | Sequence[Case] | None) -> list[Case]:
    """Return the cases of `cohort`, and those of `validation` marked for validation unless they are test cases."""
    cases, validation_cases = (
        read_cohort(source) if isinstance(source, str | PathLike) else list(source or ())
        for source in (cohort, validation)
    )
    for case in validation_cases:
        # Every simulated cohort numbers its subjects from 1, so only `source` identifies a simulated subject.
        subject = f"validation/{case.subject}" if case.source else case.subject
        cases.append(replace(case, subject=subject, split="test" if case.split == "test" else "validation"))
    return cases
