"""`petlift prepare`: check a site's cohort, and write a registered copy for training."""

import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlift.core.hu_conversion import BONE_THRESHOLD_HU
from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.datasets import manifest
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.datasets.protected_cohorts import protect_cohorts
from petlift.evaluation.duplicate_subjects import DuplicateSubjectDetector
from petlift.io.atomic import stage_output_directory
from petlift.io.image_input import check_patients_match
from petlift.io.images import write_image
from petlift.io.label_names import load_names_for_label_image, write_label_names
from petlift.io.tables import write_table
from petlift.runtime.errors import DataError, OutputError
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.simulation.labels import LABEL_NAMES
from petlift.workflows.batch import build_unique_filenames
from petlift.workflows.prepare_case import CheckedCase, read_case_images
from petlift.workflows.prepare_registration import register_case_images

logger = logging.getLogger(__name__)

CHECKS_FILENAME, OVERLAY_FILENAME = "checks.csv", "overlay.png"


def prepare(
    cohort: StrPath,
    output: StrPath,
    *,
    realign: bool = False,
    rescale: bool = False,
    skip_bad: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> list[CheckedCase]:
    """Check every case of a cohort, and write it as NIfTI on each low-dose scan's grid.

    MR is registered to the PET, and CT to the T1. A case with a CT also gets masks, labels, an activity and
    `overlay.png`; without a PET, it gets a Biograph mMR's sampling. Every other image is transformed with the image
    that it was drawn on. The output includes a manifest, and the measurements in `checks.csv`.

    Args:
        cohort: A CSV manifest, a BIDS data set, or a directory of subjects.
        output: The directory for the prepared cohort.
        realign: Register a full-dose scan to its low-dose scan if the head moved. The interpolation smooths it
            slightly.
        rescale: Scale a low-dose scan, and its injected dose, to its full-dose scan's mean if the means differ.
        skip_bad: Write the cases that have no problem, and list the others in `checks.csv`.
        overwrite: Replace files of the same name in a directory that is not empty.
        progress: Called at the start of each case.

    Returns:
        The metrics and the problems of every case, in the cohort's order.

    Raises:
        DataError: A case has a problem; with `skip_bad`, every case has one. The message lists all problems, and
            nothing is written.
        FileReadError: The cohort cannot be read.
        OutputError: `output` is the cohort's directory, or is not empty and `overwrite` is False.
    """
    output = Path(output)
    cohort_path = Path(cohort).resolve()
    if output.resolve() in (cohort_path, cohort_path.parent if cohort_path.is_file() else None):
        raise OutputError("`output` is the directory of the input cohort. Pass a separate directory.")
    cases = read_cohort(cohort, excluded_directory=output)
    protect_cohorts(cohorts=[(cohort, cases)]).check_outputs(directories=[output])
    checked_cases = [CheckedCase(case) for case in cases]
    with stage_output_directory(output, overwrite=overwrite) as staging_directory:
        output_cases, duplicate_detector = [], DuplicateSubjectDetector()
        directory_names = build_unique_filenames(cases, "low_dose")
        for index, (checked_case, directory_name) in enumerate(zip(checked_cases, directory_names, strict=True)):
            progress("Preparing", index / len(cases), f"case {index + 1} of {len(cases)}")
            start_time = time.perf_counter()
            images = read_case_images(checked_case)
            with checked_case.collect_problems():
                check_patients_match({column: image.patient for column, image in images.items()})
            duplicate_detector.add_case(checked_case.case, images)
            paths = _prepare_case(
                checked_case, images, staging_directory / directory_name, realign=realign, rescale=rescale
            )
            output_cases.append(replace(checked_case.case, images=paths, series={}))
            logger.info(
                "Case %d of %d: %d problem(s), %.1f s",
                index + 1,
                len(cases),
                len(checked_case.problems),
                time.perf_counter() - start_time,
            )
        for original_index, duplicate_index, evidence in duplicate_detector.find_duplicates():
            checked_cases[duplicate_index].add_problem(
                f"This case and {cases[original_index].location} {evidence}, but have different subject names. "
                "Give both the same subject."
            )
        _finalize_cohort(checked_cases, output_cases, staging_directory, skip_bad=skip_bad)
    progress("Preparing", 1, "")
    return checked_cases


def _prepare_case(
    checked_case: CheckedCase, images: dict[str, Volume], directory: Path, *, realign: bool, rescale: bool
) -> dict[str, Path]:
    """Register and write `images`, and return their paths by column. Write nothing if the case has a problem."""
    with checked_case.collect_problems():
        images, head = register_case_images(checked_case, images, realign=realign, rescale=rescale)
    if checked_case.problems:
        return {}
    paths = {column: directory / f"{column}.nii.gz" for column in images}
    for column, path in paths.items():
        write_image(images[column], path, description="Prepared by petlift")
    if head:
        _write_overlay(head.images, directory / OVERLAY_FILENAME)
    if "labels" in paths and (label_names := _load_label_names(checked_case.case)):
        write_label_names(label_names, directory / "labels.csv")
    return paths


def _load_label_names(case: Case) -> dict[int, str]:
    """Return the names of the case's own labels, or those of the standard labels that `prepare_head` generates."""
    return load_names_for_label_image(case.images["labels"]) if "labels" in case.images else LABEL_NAMES


def _write_overlay(images: dict[str, Volume], path: Path) -> None:
    from petlift.reports.plots import plot_overlay  # It loads Matplotlib.

    t1, ct, head, brain = (images[column].reorient_to_ras() for column in ("t1", "ct", "mask", "brain_mask"))
    outline_masks = {"bone in CT": ct.array > BONE_THRESHOLD_HU, "head": head.array > 0, "brain": brain.array > 0}
    plot_overlay(t1, outline_masks, path, center_voxel=np.argwhere(brain.array).mean(axis=0))


def _finalize_cohort(
    checked_cases: list[CheckedCase], output_cases: list[Case], directory: Path, *, skip_bad: bool
) -> None:
    """Delete the files of the cases that have a problem, and write the manifest and `checks.csv`."""
    problems = [problem for checked_case in checked_cases for problem in checked_case.problems]
    valid_cases = []
    for checked_case, output_case in zip(checked_cases, output_cases, strict=True):
        if not checked_case.problems:
            valid_cases.append(output_case)
        elif output_case.images:  # A duplicate is detected after it has been written.
            shutil.rmtree(next(iter(output_case.images.values())).parent)
    if problems and not (skip_bad and valid_cases):
        summary = f"The cohort has {len(problems)} problem(s). Correct them, or pass `skip_bad=True`:"
        raise DataError("\n  ".join([summary, *problems]))
    manifest.write_manifest(valid_cases, directory)
    rows = [
        {"subject": checked_case.case.subject, **checked_case.metrics, "problems": " ".join(checked_case.problems)}
        for checked_case in checked_cases
    ]
    write_table(rows, directory / CHECKS_FILENAME)
