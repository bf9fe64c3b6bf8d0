"""`petlift realign`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import Format, Image, Like, LikeSeries, Overwrite, Series, to_output_format
from petlift.cli.outcomes import print_output_summary
from petlift.cli.progress import display_progress


def run_realign(
    image: Image,
    output: Annotated[Path, Option("--output", "-o", help="*.nii or *.nii.gz, or a directory for DICOM.")],
    series: Series = None,
    format: Format = "nifti",
    like: Like = None,
    like_series: LikeSeries = None,
    overwrite: Overwrite = False,
) -> None:
    """Correct head motion between the frames of a dynamic PET scan.

    Frames that did not move, or have too few counts to measure, keep their voxels. The motion is written beside the
    output, as NAME_motion.csv and NAME_motion.png. Attenuation correction is not redone.
    """
    with display_progress() as progress:
        result = petlift.realign(
            image,
            output,
            series=series,
            format=to_output_format(format),
            like=like,
            like_series=like_series,
            overwrite=overwrite,
            progress=progress,
        )
    if not result.motion.skip_reason:  # The workflow logs that as a warning.
        print(result.motion.format_summary())
    print_output_summary(output, result.image)
    print(f"Wrote {result.table_path} and {result.plot_path}")
