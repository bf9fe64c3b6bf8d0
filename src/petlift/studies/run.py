"""`petlift study`: run a paper's experiments, resumably, and write a report."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from petlift.core.paths import StrPath
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.datasets.splits import create_test_folds
from petlift.evaluation.study_results import StudyResult
from petlift.io.atomic import STAGING_PREFIX, stage_files
from petlift.reports.study_report import write_study_report
from petlift.runtime.devices import select_device
from petlift.runtime.errors import ArgumentError
from petlift.runtime.executors import run_tasks
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.simulation.protocol import Protocol
from petlift.studies.aggregation import aggregate_study_results, describe_study, render_study_figures
from petlift.studies.catalog import STUDY_DESCRIPTIONS
from petlift.studies.design import AnyStudyDesign
from petlift.studies.directory import (
    EXPERIMENTS_SUBDIRECTORY,
    IMAGES_SUBDIRECTORY,
    SIMULATED_SUBDIRECTORY,
    hash_cohort,
    open_study_workspace,
    start_study_run,
)
from petlift.studies.experiments import FoldTask
from petlift.studies.planning import create_fold_tasks, distribute_budget, prepare_study_cases
from petlift.studies.scale import StudyScale
from petlift.workflows.simulate import simulate

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CostEstimate:
    """The remaining cost of a study, which `study` passes to `on_cost`.

    Attributes:
        cell_count: The number of incomplete cells. A cell is one experiment in one fold.
        training_s: The estimated time to train their models in this process, without a budget. It excludes scoring.
    """

    cell_count: int
    training_s: float


def study(
    name: str,
    cohort: StrPath | None,
    output: StrPath,
    *,
    anatomy: Sequence[StrPath] = (),
    protocol: Protocol | None = None,
    folds: int | None = None,
    narrow: float = 1,
    shorten: float = 1,
    budget_s: float | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    on_cost: Callable[[CostEstimate], None] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> StudyResult:
    """Run a study, and write `report.html`, `report.json` and `scores.csv`.

    The result of each cell, one experiment in one fold, is stored as it completes. The same call therefore resumes an
    interrupted study.

    Args:
        name: `wang2018`, `klaeser2019` or `phantom`.
        cohort: A cohort from `simulate` or `prepare`. If None, a cohort like the paper's is simulated.
        output: The directory for the report, the models and all intermediate files.
        anatomy: Label images from which to simulate the cohort. By default all subjects share the built-in head.
        protocol: Its explicitly set fields override the study's simulation protocol.
        folds: The number of cross-validation folds. By default the paper's split is used.
        narrow: The divisor of the width of the papers' networks, at least 1.
        shorten: The divisor of the length of every training, at least 1.
        budget_s: The time limit for all training steps together. It is divided equally among the training stages.
        settings: Overrides of recipe fields, by recipe name and then by field name.
        seed: The seed of the simulation, the folds and the trainings.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        scheduler: The address of a Dask scheduler on which to run the cells.
        overwrite: Restart, discarding the results of any study in `output`.
        on_cost: Called with an estimate before the first cell runs. The estimate takes a few steps of each training.
        progress: Called as each cell completes and, without `scheduler`, after each training step.

    Returns:
        The scores of each method on each test case, the verdict on each claim, and the training histories.

    Raises:
        ArgumentError: `name` is unknown, a number is out of range, or both `cohort` and `anatomy` are given.
        DataError: A fold has fewer than two subjects for training, or a case is unsuitable.
        OutputError: `output` is locked, contains an input, or holds a different study and `overwrite` is false.
    """
    if name not in STUDY_DESCRIPTIONS:
        raise ArgumentError(f"There is no study '{name}'. Use {', '.join(STUDY_DESCRIPTIONS)}.")
    for parameter_name, divisor in (("narrow", narrow), ("shorten", shorten)):
        if not divisor >= 1:
            raise ArgumentError(f"`{parameter_name}` is a divisor and must be >= 1, got {divisor:g}.")
    if budget_s is not None and not budget_s > 0:
        raise ArgumentError(f"`budget_s` must be > 0, got {budget_s:g} s.")
    if cohort is not None and anatomy:
        raise ArgumentError("`anatomy` applies only if the study simulates its cohort. Omit `anatomy` or `cohort`.")
    design: AnyStudyDesign = import_module(f"petlift.studies.{name}").STUDY
    output_directory = Path(output).absolute()
    protocol = design.protocol.with_changes(**protocol.explicit_fields if protocol else {})
    if not scheduler:
        select_device(device)  # Reject an unavailable device before any file is written.
    input_cases = read_cohort(Path(cohort).absolute(), excluded_directory=output_directory) if cohort else []
    input_paths = [*map(Path, anatomy), *(path for case in input_cases for path in case.images.values())]
    protect_cohorts(images=anatomy, cohorts=[(cohort, input_cases)]).check_outputs(directories=[output_directory])
    scale = StudyScale(width_divisor=narrow, length_divisor=shorten, settings=settings or {}, seed=seed)

    with open_study_workspace(output_directory, overwrite=overwrite):
        plan = {
            "name": name,
            "cohort": hash_cohort(input_cases, input_paths),
            "protocol": protocol.model_dump(exclude_defaults=True),
            "folds": folds,
            "narrow": narrow,
            "shorten": shorten,
            "budget_s": budget_s,
            "settings": scale.settings,
            "seed": seed,
        }
        start_study_run(output_directory, plan, overwrite=overwrite)
        if not cohort and design.simulation_options:
            simulation_directory = output_directory / SIMULATED_SUBDIRECTORY
            if not simulation_directory.exists():
                options = {**design.simulation_options, "anatomy": anatomy, "protocol": protocol, "seed": seed}
                simulate(simulation_directory, scheduler=scheduler, progress=progress, **options)
            input_cases = read_cohort(simulation_directory)

        cases = prepare_study_cases(design, input_cases, protocol, output_directory / IMAGES_SUBDIRECTORY)
        test_indices_by_fold = create_test_folds(cases, folds, leave_one_out=design.leave_one_out, seed=seed)
        logger.info("Study %s has %d case(s) in %d fold(s)", name, len(cases), len(test_indices_by_fold))
        tasks = create_fold_tasks(
            design, cases, test_indices_by_fold, output_directory / EXPERIMENTS_SUBDIRECTORY, scale, device
        )
        tasks = distribute_budget(tasks, budget_s)
        _run_pending_tasks(tasks, scheduler, on_cost, progress)

        description = describe_study(cases, test_indices_by_fold, scale, budget_s)
        result = aggregate_study_results(name, design, cases, tasks, description)
        figures = render_study_figures(design, result, tasks)
        with stage_files(output_directory) as staging_directory:
            write_study_report(
                result, design.title, design.tables, figures, design.convergence_metric, staging_directory
            )
    return result


def _run_pending_tasks(
    tasks: Sequence[FoldTask],
    scheduler: str | None,
    on_cost: Callable[[CostEstimate], None] | None,
    progress: ProgressCallback,
) -> None:
    pending_tasks = [task for task in tasks if not task.read_result()]
    pending_count = len(pending_tasks)
    logger.info("%d of %d cell(s) remain to be run", pending_count, len(tasks))
    if on_cost and pending_tasks:
        # The estimate runs in this process, which can lack the workers' device.
        local_tasks = [replace(task, device="auto") for task in pending_tasks] if scheduler else pending_tasks
        on_cost(_estimate_cost(local_tasks, progress))
    run_task = partial(FoldTask.run_fold, progress=ignore_progress if scheduler else progress)
    for completed_count, _ in enumerate(run_tasks(run_task, pending_tasks, scheduler), 1):
        progress("Cells", completed_count / pending_count, f"{completed_count} of {pending_count}")


def _estimate_cost(tasks: Sequence[FoldTask], progress: ProgressCallback) -> CostEstimate:
    """Time each experiment in one fold only, as all folds have about the same size."""
    time_s_by_experiment: dict[str, float] = {}
    for index, task in enumerate(tasks):
        progress("Estimating the cost", index / len(tasks), "")
        if task.experiment.name not in time_s_by_experiment:
            with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=task.root_directory.parent) as scratch_path:
                time_s_by_experiment[task.experiment.name] = task.estimate_training_time_s(Path(scratch_path))
    progress("Estimating the cost", 1, "")
    return CostEstimate(len(tasks), sum(time_s_by_experiment[task.experiment.name] for task in tasks))
