"""`petlift denoise`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import petlift
from petlift.cli.options import (
    Device,
    Format,
    Like,
    LikeSeries,
    Overwrite,
    Scheduler,
    Series,
    to_output_format,
)
from petlift.cli.outcomes import finish_batch, print_output_summary
from petlift.cli.progress import display_progress
from petlift.runtime.errors import ArgumentError


def run_denoise(
    image: Annotated[Path, Argument(help="An image file, a DICOM directory or zip, or a cohort.")],
    output: Annotated[Path, Option("--output", "-o", help="*.nii or *.nii.gz; a directory for DICOM or a cohort.")],
    model: Annotated[
        str, Option(help="A model directory from `petlift train`, or a bundled model's name.")
    ] = "default",
    mr: Annotated[list[Path] | None, Option(help="An MR guide image. Repeat for each guide of the model.")] = None,
    series: Series = None,
    format: Format = "nifti",
    like: Like = None,
    like_series: LikeSeries = None,
    report: Annotated[
        bool, Option("--report", help="Also write an HTML report of input, estimate and difference.")
    ] = False,
    batch: Annotated[
        bool | None, Option("--batch/--single", help="Whether the input is a cohort. [default: detected]")
    ] = None,
    device: Device = "auto",
    force: Annotated[bool, Option("--force", help="Skip the checks that the image suits the model.")] = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate full-dose PET from a low-dose scan, or from each scan of a cohort.

    The estimate is on the scan's grid and in its units. A dynamic scan is denoised frame by frame. A cohort is
    a CSV manifest, a BIDS data set, or a directory of subjects; if any of its cases fails, the exit code is 1.
    """
    from petlift.datasets.cohorts import is_cohort
    from petlift.io.formats import detect_image_format

    is_file_output = detect_image_format(output) != "dicom"
    if batch is None:
        batch = not (is_file_output and image.is_dir()) and is_cohort(image)
    if batch:
        if is_file_output:
            raise ArgumentError(f"The input is a cohort, so `output` must be a directory, got the file name {output}.")
        if mr or like or like_series:
            raise ArgumentError("A cohort lists the images of each case. Omit `mr`, `like` and `like_series`.")
        with display_progress() as progress:
            outcomes = petlift.denoise_cohort(
                image,
                output,
                model=model,
                series=series,
                format=to_output_format(format),
                report=report,
                device=device,
                force=force,
                scheduler=scheduler,
                overwrite=overwrite,
                progress=progress,
            )
        finish_batch(outcomes, output)
    if scheduler:
        raise ArgumentError("`scheduler` applies only to a cohort. Omit it.")
    with display_progress() as progress:
        estimate = petlift.denoise(
            image,
            output,
            model=model,
            mr=mr or (),
            series=series,
            format=to_output_format(format),
            like=like,
            like_series=like_series,
            report=report,
            device=device,
            force=force,
            overwrite=overwrite,
            progress=progress,
        )
    print_output_summary(output, estimate)
