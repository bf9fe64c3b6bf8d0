"""The output directory of a training: its plan, lock, history, and the workspace from which it resumes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from petlift.io.atomic import check_output_directory, lock_directory, stage_files
from petlift.io.protected_inputs import ProtectedInputs
from petlift.io.tables import write_table
from petlift.training.checkpoint import MetricRecord
from petlift.training.model_file import CARD_FILE_NAME, WEIGHTS_FILE_NAME
from petlift.workflows.plans import Plan, check_resumable, read_plan, write_plan

SAMPLE_DIRECTORY_NAME = "pairs"
"""The subdirectory of the workspace that holds the preprocessed cases."""

_WORKSPACE_NAME = "petlift-checkpoints"
_PLAN_FILE_NAME, _HISTORY_FILE_NAME, _CURVES_FILE_NAME = "plan.json", "history.csv", "curves.png"


def check_inputs_preserved(directory: Path, inputs: ProtectedInputs) -> None:
    """Reject an output `directory` in which a training would replace one of its `inputs`."""
    file_names = (CARD_FILE_NAME, WEIGHTS_FILE_NAME, _PLAN_FILE_NAME, _HISTORY_FILE_NAME, _CURVES_FILE_NAME)
    inputs.check_outputs(
        files=[directory / file_name for file_name in file_names], directories=[directory / _WORKSPACE_NAME]
    )


def check_run_directory(directory: Path, *, overwrite: bool) -> None:
    """Reject a non-empty `directory` that holds no training, unless `overwrite`."""
    if not (directory / _PLAN_FILE_NAME).exists() and not (directory / _WORKSPACE_NAME).exists():
        check_output_directory(directory, overwrite=overwrite)


@contextmanager
def open_training_workspace(directory: Path) -> Iterator[Path]:
    """Lock `directory` and yield its workspace, which is removed on exit unless it holds a checkpoint."""
    workspace = directory / _WORKSPACE_NAME
    with lock_directory(directory, f"{_WORKSPACE_NAME}/lock"):
        (workspace / SAMPLE_DIRECTORY_NAME).mkdir(exist_ok=True)
        try:
            yield workspace
        finally:
            shutil.rmtree(workspace / SAMPLE_DIRECTORY_NAME, ignore_errors=True)
            if not _list_checkpoints(directory):
                shutil.rmtree(workspace, ignore_errors=True)


def read_stored_plan(directory: Path) -> Plan:
    """Return the plan of the interrupted or finished training in `directory`, or an empty plan if there is none."""
    if _list_checkpoints(directory):
        return read_plan(directory / _WORKSPACE_NAME / _PLAN_FILE_NAME)
    return read_plan(directory / _PLAN_FILE_NAME) if (directory / CARD_FILE_NAME).exists() else {}


def start_training_run(directory: Path, plan: Plan, *, overwrite: bool) -> bool:
    """Write `plan`, or check it against the stored plan when resuming. Return whether training is required.

    With `overwrite`, an existing model stays in `directory` until its replacement is saved.
    """
    if not overwrite and (stored_plan := read_stored_plan(directory)):
        check_resumable(stored_plan, plan, directory, "training")
        return bool(_list_checkpoints(directory))
    _remove_checkpoints(directory)
    write_plan(plan, directory / _WORKSPACE_NAME / _PLAN_FILE_NAME)
    return True


def finalize_training_run(directory: Path) -> None:
    """Copy the plan out of the workspace and remove the checkpoints. Call it after the model is saved."""
    with stage_files(directory) as staging_directory:
        shutil.copy(directory / _WORKSPACE_NAME / _PLAN_FILE_NAME, staging_directory)
    _remove_checkpoints(directory)


def _list_checkpoints(directory: Path) -> list[Path]:
    return sorted((directory / _WORKSPACE_NAME).glob("*.safetensors"))


def _remove_checkpoints(directory: Path) -> None:
    # In reverse order, so that an interruption leaves no stage without its predecessors.
    for path in reversed(_list_checkpoints(directory)):
        path.unlink()


def write_history(directory: Path, history: list[MetricRecord], *, curve_labels: dict[str, str]) -> None:
    """Write `history` as a table, and plot the metrics that are keys of `curve_labels`."""
    from petlift.reports.plots import plot_training_curves

    write_table(history, directory / _HISTORY_FILE_NAME)
    with stage_files(directory) as staging_directory:
        plot_training_curves(history, staging_directory / _CURVES_FILE_NAME, curve_labels=curve_labels)
