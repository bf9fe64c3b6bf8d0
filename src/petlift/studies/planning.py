"""The cases and the fold tasks of a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.manifest import write_manifest
from petlift.datasets.splits import label_related_cases
from petlift.io.atomic import stage_files
from petlift.runtime.errors import DataError
from petlift.simulation.protocol import Protocol
from petlift.studies.design import AnyStudyDesign, Experiment
from petlift.studies.experiments import FoldTask
from petlift.studies.scale import StudyScale, compute_budget_weight


def prepare_study_cases(
    design: AnyStudyDesign, input_cases: Sequence[Case], protocol: Protocol, image_directory: Path
) -> list[Case]:
    """Return the cases of the study. `design.create_cases` runs only if `image_directory` does not exist yet."""
    if not design.create_cases:
        return list(input_cases)
    if not image_directory.exists():
        with stage_files(image_directory) as staging_directory:
            write_manifest(design.create_cases(input_cases, staging_directory, protocol), staging_directory)
    cases = read_cohort(image_directory)
    if design.simulation_options:
        return cases
    return cases + [case for case in input_cases if case.split != "test"]


def create_fold_tasks(
    design: AnyStudyDesign,
    cases: Sequence[Case],
    test_indices_by_fold: Sequence[Sequence[int]],
    root_directory: Path,
    scale: StudyScale,
    device: str,
) -> list[FoldTask]:
    """Return a task for each experiment in each fold in which it has test cases."""
    tasks = []
    for fold_index, test_indices in enumerate(test_indices_by_fold):
        training_cases = [case for index, case in enumerate(cases) if index not in test_indices]
        for experiment in design.create_experiments(cases):
            _check_training_subjects(experiment, training_cases, fold_index)
            test_cases = {
                index + 1: cases[index] for index in test_indices if experiment.test_group in ("", cases[index].group)
            }
            if test_cases:
                tasks.append(
                    FoldTask(design, experiment, fold_index, training_cases, test_cases, root_directory, scale, device)
                )
    return tasks


def distribute_budget(tasks: Sequence[FoldTask], budget_s: float | None) -> list[FoldTask]:
    """Return `tasks` with `budget_s` divided equally among the stages of all their trainings."""
    if not budget_s:
        return list(tasks)
    total_weight = sum(compute_budget_weight(training) for task in tasks for training in task.experiment.trainings)
    if not total_weight:
        return list(tasks)
    return [replace(task, scale=replace(task.scale, stage_budget_s=budget_s / total_weight)) for task in tasks]


def _check_training_subjects(experiment: Experiment, training_cases: Sequence[Case], fold_index: int) -> None:
    for group in {training.group for training in experiment.trainings}:
        group_cases = [case for case in training_cases if group in ("", case.group)]
        subject_count = len(set(label_related_cases(group_cases)))
        if subject_count < 2:
            group_text = f" of the group '{group}'" if group else ""
            raise DataError(
                f"Fold {fold_index + 1} has {subject_count} independent subject(s){group_text} for training and "
                "validation, but needs at least 2. Add subjects, or increase `folds`."
            )
