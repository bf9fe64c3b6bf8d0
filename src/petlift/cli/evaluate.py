"""`petlift evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import petlift
from petlift.cli.options import (
    Cohort,
    Device,
    Overwrite,
)
from petlift.cli.progress import display_progress
from petlift.runtime.messages import format_message


def run_evaluate(
    model: Annotated[
        str, Argument(help="A model directory from `petlift train`, or a bundled model: default or simulated.")
    ],
    cohort: Cohort,
    output: Annotated[Path, Option("--output", "-o", help="The directory for the report.")],
    atlases: Annotated[
        Path | None, Option(metavar="COHORT", help="Pseudo-CT: the atlas subjects for a multi-atlas baseline.")
    ] = None,
    device: Device = "auto",
    force: Annotated[bool, Option("--force", help="Skip the checks that the scans suit a denoiser.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model and the baselines on a cohort, and write a report.

    If the cohort marks cases as `test`, only those are used.
    """
    from petlift.reports.evaluation_report import REPORT_HTML_FILENAME, collect_warnings

    with display_progress() as progress:
        evaluation = petlift.evaluate(
            model, cohort, output, atlases=atlases, device=device, force=force, overwrite=overwrite, progress=progress
        )
    print(f"Mean {evaluation.main_measure} over {len(evaluation.cases)} case(s):")
    for method, scores in evaluation.scores.items():
        print(f"  {method:<14}{scores[evaluation.main_measure].mean:.4g}")
    print(*map(format_message, collect_warnings(evaluation)), f"Wrote {output / REPORT_HTML_FILENAME}", sep="\n")
