"""`petlift prepare`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import (
    Cohort,
    Overwrite,
)
from petlift.cli.progress import display_progress
from petlift.runtime.messages import format_message


def run_prepare(
    cohort: Cohort,
    output: Annotated[Path, Option("--output", "-o", help="The directory for the prepared cohort.")],
    realign: Annotated[bool, Option("--realign", help="Correct motion between the scans of a pair.")] = False,
    rescale: Annotated[bool, Option("--rescale", help="Scale a low-dose scan to its full-dose scan's mean.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Exclude the cases that fail a check.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Validate a cohort and preprocess it for training.

    It lists all problems at once: missing files, units, motion, the dose ratio, duplicate subjects.
    Each CT has its couch removed and is registered to the T1, with masks and an overlay for visual review.
    """
    with display_progress() as progress:
        checked_cases = petlift.prepare(
            cohort, output, realign=realign, rescale=rescale, skip_bad=skip_bad, overwrite=overwrite, progress=progress
        )
    for problem in (problem for checked_case in checked_cases for problem in checked_case.problems):
        print(f"Excluded. {format_message(problem)}")
    valid_count = sum(not checked_case.problems for checked_case in checked_cases)
    print(f"Wrote {output}: {valid_count} of {len(checked_cases)} cases")
    if any({"t1", "ct"} <= checked_case.case.images.keys() for checked_case in checked_cases):
        print("Review each subject's overlay.png.")
        print(f"Next: petlift train physics {shlex.quote(str(output))} -o model --from simulated --budget 10m")
    if any({"low_dose", "full_dose"} <= checked_case.case.images.keys() for checked_case in checked_cases):
        print(f"Next: petlift train compact {shlex.quote(str(output))} -o model --from default --budget 10m")
