"""`petlift study`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import petlift
from petlift.cli.options import (
    Device,
    Overwrite,
    Scheduler,
    Seed,
)
from petlift.cli.parsers import parse_duration_s
from petlift.cli.progress import display_progress
from petlift.studies.catalog import STUDY_DESCRIPTIONS

if TYPE_CHECKING:
    from petlift.studies.run import CostEstimate

_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60}


def _print_study_list(is_requested: bool) -> None:
    if is_requested:
        print(*(f"{name:<13}{summary}" for name, summary in STUDY_DESCRIPTIONS.items()), sep="\n")
        raise Exit


def run_study(
    name: Annotated[str, Argument(help=", ".join(STUDY_DESCRIPTIONS) + ".")],
    output: Annotated[Path, Option("--output", "-o", help="The directory for the study and its report.")],
    cohort: Annotated[
        Path | None,
        Argument(
            help="A cohort from `petlift prepare` or `petlift simulate`. [default: simulate one like the paper's]"
        ),
    ] = None,
    anatomy: Annotated[
        list[Path] | None, Option(metavar="LABELS...", help="With no cohort: label images to simulate from.")
    ] = None,
    folds: Annotated[
        int | None, Option(help="The number of cross-validation folds. [default: the paper's split]")
    ] = None,
    narrow: Annotated[float, Option(help="Divide the width of the papers' networks by this factor.")] = 1,
    shorten: Annotated[float, Option(help="Divide the length of every training by this factor.")] = 1,
    budget_s: Annotated[
        float | None,
        Option(
            "--budget",
            parser=parse_duration_s,
            metavar="TIME",
            help="The time limit for all training steps, such as 2h.",
        ),
    ] = None,
    estimate: Annotated[bool, Option("--estimate", help="Print the estimated training time and exit.")] = False,
    list_studies: Annotated[
        bool, Option("--list", callback=_print_study_list, is_eager=True, help="List the studies and exit.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a paper's experiments, and write their tables and figures into a report.

    Run the same command again to resume after an interruption.
    """

    def print_cost(cost: "CostEstimate") -> None:
        text = f"{cost.cell_count} cell(s) to run, with about {_format_duration(cost.training_s)} of training here."
        if budget_s and budget_s < cost.training_s:
            text += f" The budget limits that to {_format_duration(budget_s)}."
        print(text, file=sys.stdout if estimate else sys.stderr, flush=True)
        if estimate:
            raise Exit

    with display_progress() as progress:
        result = petlift.study(
            name.lower(),
            cohort,
            output,
            anatomy=anatomy or (),
            folds=folds,
            narrow=narrow,
            shorten=shorten,
            budget_s=budget_s,
            seed=seed,
            device=device,
            scheduler=scheduler,
            overwrite=overwrite,
            on_cost=print_cost,
            progress=progress,
        )
    for verdict in result.verdicts:
        print(f"  {verdict.outcome:<13}{verdict.claim.text} ({verdict.claim.measure} {verdict.change:+.0%})")
    print(f"Wrote {output / 'report.html'}")


def _format_duration(duration_s: float) -> str:
    for unit, unit_s in _SECONDS_PER_UNIT.items():
        if duration_s > 2 * unit_s:
            return f"{duration_s / unit_s:.0f} {unit}"
    return f"{duration_s:.0f} s"
