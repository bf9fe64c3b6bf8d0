"""Execution of one job for every case of a cohort. The failure of a case does not stop the others."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from petlift.datasets import bids, manifest
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.io.atomic import lock_directory
from petlift.io.bids_paths import is_bids_dataset
from petlift.io.formats import get_image_stem
from petlift.runtime.errors import OUT_OF_MEMORY_MESSAGE, DataError, OutputError, PetliftError, is_out_of_memory
from petlift.runtime.executors import run_tasks
from petlift.runtime.messages import format_message
from petlift.runtime.progress import ProgressCallback
from petlift.workflows.batch_summary import SUMMARY_FILENAME, BatchOutcomes, CaseOutcome, open_summary
from petlift.workflows.output import OutputFormat, check_format

logger = logging.getLogger(__name__)

BatchJob = Callable[[Case, Path], bool]
"""Writes the output of a case to a path. It returns False if that output was already up to date."""

_MAX_FILENAME_LENGTH = 80


def run_batch(
    job: BatchJob,
    cohort_path: Path,
    output_directory: Path,
    *,
    column: str,
    bids_label: str,
    format: OutputFormat,
    progress: ProgressCallback,
    model: object = None,
    bids_suffix: str = "",
    scheduler: str | None = None,
) -> BatchOutcomes:
    """Run `job` for each case, and record each outcome in the summary table as soon as it is known.

    NIfTI outputs of a BIDS cohort are BIDS derivatives. All other outputs are named after their subjects. Nothing
    runs if an output would replace a file of the cohort or of `model`.

    Args:
        job: Processes one case.
        cohort_path: A manifest, a BIDS data set or a directory of subjects.
        output_directory: The directory for the outputs and the summary.
        column: The image column that `job` processes.
        bids_label: The `desc` entity of BIDS derivatives.
        format: The format of the outputs.
        progress: Called after each case.
        model: If it is a path, its files are protected as inputs.
        bids_suffix: The suffix of BIDS derivatives. By default it is that of the input.
        scheduler: The address of a Dask scheduler, or None to run in this process.
    """
    check_format(format)
    if output_directory.is_file():
        raise OutputError(f"{output_directory} is a file. For a cohort, `output` must be a directory.")
    if output_directory.resolve() == cohort_path.resolve():
        raise OutputError("`output` is the cohort's directory. Specify a separate directory.")
    if scheduler:  # Workers have different working directories.
        cohort_path, output_directory = cohort_path.absolute(), output_directory.absolute()
    is_bids = is_bids_dataset(cohort_path) and not (cohort_path / manifest.MANIFEST_FILENAME).exists()
    if is_bids:
        cases, excluded_outcomes = _read_bids_cases(cohort_path, column)
    else:
        cases, excluded_outcomes = read_cohort(cohort_path, excluded_directory=output_directory), []
    if is_derivative := is_bids and format == "nifti":
        _check_derivative_directory(output_directory)
        stems = [
            bids.build_derivative_path(case.get_path(column), cohort_path, bids_label, bids_suffix) for case in cases
        ]
    else:
        stems = [Path(filename) for filename in build_unique_filenames(cases, column)]
    output_paths = [output_directory / (f"{stem}.nii.gz" if format == "nifti" else stem) for stem in stems]
    protect_cohorts(cohorts=[(cohort_path, cases)], models=[model]).check_outputs(
        images=output_paths, files=[output_directory / SUMMARY_FILENAME]
    )

    logger.info("Processing %d cases; %d scans are excluded", len(cases), len(excluded_outcomes))
    outcomes: dict[int, CaseOutcome] = {}
    progress("Cases", 0, f"0 of {len(cases)}")
    with lock_directory(output_directory), open_summary(output_directory, excluded_outcomes) as record_outcome:
        if is_derivative:
            bids.write_derivative_description(
                output_directory, name=f"petlift {bids_label}", ignore_patterns=[SUMMARY_FILENAME, "*.html"]
            )
        tasks = list(zip(cases, output_paths, strict=True))
        for case_index, outcome in run_tasks(partial(run_case, job), tasks, scheduler):
            # The message is formatted here because workers do not have the command line's option names.
            outcomes[case_index] = replace(outcome, problem=format_message(outcome.problem))
            record_outcome(case_index, outcomes[case_index])
            logger.info("Case %d of %d: %s", case_index + 1, len(cases), outcome.status)
            progress("Cases", len(outcomes) / len(cases), f"{len(outcomes)} of {len(cases)}")
    return BatchOutcomes((outcomes[case_index] for case_index in sorted(outcomes)), excluded_outcomes)


def sanitize_filename(text: str) -> str:
    """Reduce `text` to a non-empty filename of letters, digits, underscores and hyphens."""
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:_MAX_FILENAME_LENGTH] or "case"


def build_unique_filenames(cases: Sequence[Case], column: str) -> list[str]:
    """Return a filename stem for each case that is unique even on a case-insensitive file system.

    It is the subject's name, followed as necessary by the stem of the image in `column` and by a counter.
    """
    subject_counts = Counter(sanitize_filename(case.subject).casefold() for case in cases)
    filenames_by_key: dict[str, str] = {}
    collision_counts = Counter[str]()
    for case in cases:
        filename = stem = sanitize_filename(case.subject)
        if subject_counts[stem.casefold()] > 1 and column in case.images:
            image_stem = sanitize_filename(get_image_stem(case.images[column]))
            filename = stem = image_stem if image_stem.startswith(f"{stem}_") else f"{stem}_{image_stem}"
        while filename.casefold() in filenames_by_key:
            collision_counts[stem.casefold()] += 1
            filename = f"{stem}_{collision_counts[stem.casefold()] + 1}"
        filenames_by_key[filename.casefold()] = filename
    return list(filenames_by_key.values())


def _read_bids_cases(bids_root: Path, column: str) -> tuple[list[Case], list[CaseOutcome]]:
    """Return a case for each image of `column`, and an outcome for each PET scan that is excluded as full dose."""
    cases = [case for case in bids.read_bids_cohort(bids_root, column) if column in case.images]
    excluded_outcomes = [
        CaseOutcome(
            subject=case.subject,
            status="excluded",
            problem=f"{path.relative_to(bids_root).as_posix()} is labelled as full dose "
            f"({bids.find_full_dose_label(path)}). To process it, list it as low_dose in a CSV manifest.",
        )
        for case in (bids.read_bids_cohort(bids_root, "full_dose") if column == "low_dose" else ())
        if (path := case.images.get("full_dose"))
    ]
    if not cases:
        hint = excluded_outcomes[0].problem if excluded_outcomes else "Check the path."
        raise DataError(f"{bids_root} has no {column} images. {hint}")
    return cases, excluded_outcomes


def _check_derivative_directory(directory: Path) -> None:
    if is_bids_dataset(directory) and not (
        (directory / SUMMARY_FILENAME).exists() or bids.is_petlift_derivative(directory)
    ):
        raise OutputError(
            f"{directory} is another BIDS data set. Specify a separate directory, such as derivatives/petlift."
        )


def run_case(job: BatchJob, task: tuple[Case, Path]) -> CaseOutcome:
    case, output_path = task
    try:
        is_written = job(case, output_path)
        return CaseOutcome(subject=case.subject, status="done" if is_written else "skipped", output=output_path)
    except (PetliftError, OSError) as error:
        message = str(error)
    except Exception as error:  # Its text is omitted because it can quote a header.
        message = (
            OUT_OF_MEMORY_MESSAGE
            if is_out_of_memory(error)
            else f"An unexpected {type(error).__name__} occurred. Run this case alone to get the traceback."
        )
    return CaseOutcome(subject=case.subject, status="failed", problem=case.format_message(message))
