"""`petlift segment`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import Image, Overwrite, Series
from petlift.cli.progress import display_progress


def run_segment(
    image: Image,
    output: Annotated[Path, Option("--output", "-o", help="The label image: *.nii or *.nii.gz.")],
    series: Series = None,
    report: Annotated[
        bool, Option("--report", help="Also write an HTML report with the outlines and the volumes.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Accept another contrast, a small part of a brain, or a low confidence.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Label the brain in a PET of any tracer or in a T1, with FreeSurfer's numbers, on the image's grid.

    The names are written beside the output, as NAME.tsv. The image can show more than the head.
    """
    with display_progress() as progress:
        result = petlift.segment(
            image, output, series=series, report=report, force=force, overwrite=overwrite, progress=progress
        )
    print(*result.notes, f"Wrote {output}", sep="\n")
