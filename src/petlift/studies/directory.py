"""The output directory of a study: its lock, its stored plan, and the subdirectories that a new plan invalidates."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from petlift.datasets.case import Case
from petlift.io.atomic import check_output_directory, lock_directory
from petlift.runtime.errors import OutputError, PetliftError
from petlift.workflows.plans import Plan, check_resumable, find_changed_settings, read_plan, write_plan

logger = logging.getLogger(__name__)

PLAN_FILENAME = "study.json"
SIMULATED_SUBDIRECTORY = "simulated"
IMAGES_SUBDIRECTORY = "images"
EXPERIMENTS_SUBDIRECTORY = "cells"

_INPUT_SUBDIRECTORIES = (SIMULATED_SUBDIRECTORY, IMAGES_SUBDIRECTORY)
_INPUT_PLAN_KEYS = {"name", "cohort", "protocol", "seed"}
"""The entries of a plan on which the content of `_INPUT_SUBDIRECTORIES` depends."""


@contextmanager
def open_study_workspace(directory: Path, *, overwrite: bool) -> Iterator[None]:
    """Lock `directory`. If a new study raises a `PetliftError` before its first experiment, remove its files."""
    is_new_study = not (directory / PLAN_FILENAME).exists()
    if is_new_study:
        check_output_directory(directory, overwrite=overwrite)
        for subdirectory in (EXPERIMENTS_SUBDIRECTORY, *_INPUT_SUBDIRECTORIES):
            if (directory / subdirectory).exists():
                raise OutputError(
                    f"{directory} has no {PLAN_FILENAME} but contains '{subdirectory}', which a study would replace. "
                    "Choose another `output`."
                )
    with lock_directory(directory):
        try:
            yield
        except PetliftError:
            if is_new_study and not (directory / EXPERIMENTS_SUBDIRECTORY).exists():
                _remove_subdirectories(directory, _INPUT_SUBDIRECTORIES)
                (directory / PLAN_FILENAME).unlink(missing_ok=True)
            raise


def hash_cohort(cases: Sequence[Case], paths: Sequence[Path]) -> str:
    """Return a SHA-256 digest of the metadata of `cases` and the content of `paths`, independent of their location."""
    case_metadata = [(case.subject, case.group, case.source, case.split, case.series) for case in cases]
    digest = hashlib.sha256(repr(case_metadata).encode())
    for path in paths:
        for file_path in sorted(filter(Path.is_file, [path, *path.rglob("*")])):
            with file_path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def start_study_run(directory: Path, plan: Plan, *, overwrite: bool) -> None:
    """Check that `plan` can resume the study in `directory`, or else store it and remove what it invalidates."""
    plan_path = directory / PLAN_FILENAME
    if not overwrite and (directory / EXPERIMENTS_SUBDIRECTORY).exists():
        check_resumable(read_plan(plan_path), plan, directory, "study")
        logger.info("Resuming the stored study")
        return
    if plan_path.exists():
        changed_keys = find_changed_settings(read_plan(plan_path), plan)
        _remove_subdirectories(directory, [EXPERIMENTS_SUBDIRECTORY])
        if _INPUT_PLAN_KEYS.intersection(changed_keys):
            _remove_subdirectories(directory, _INPUT_SUBDIRECTORIES)
    write_plan(plan, plan_path)


def _remove_subdirectories(directory: Path, subdirectories: Iterable[str]) -> None:
    for subdirectory in subdirectories:
        shutil.rmtree(directory / subdirectory, ignore_errors=True)
