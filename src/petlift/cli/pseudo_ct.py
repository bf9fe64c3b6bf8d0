"""`petlift pseudo-ct`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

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


def run_pseudo_ct(
    output: Annotated[Path, Option("--output", "-o", help="*.nii or *.nii.gz; a directory for DICOM or a cohort.")],
    t1: Annotated[Path | None, Option(metavar="IMAGE", help="A T1-weighted image of the whole head.")] = None,
    t2: Annotated[Path | None, Option(metavar="IMAGE", help="A T2-weighted image, for a model that takes one.")] = None,
    model: Annotated[
        str | None, Option(help="A model directory from `petlift train`, or the bundled model simulated. [required]")
    ] = None,
    mu_map: Annotated[Path | None, Option(metavar="OUT", help="Also write the attenuation map, in 1/cm.")] = None,
    uncertainty: Annotated[
        Path | None, Option(metavar="OUT", help="Also write the hypotheses' standard deviation, in HU.")
    ] = None,
    pet: Annotated[
        Path | None, Option(metavar="IMAGE", help="Also write this PET's uncertainty due to the attenuation map.")
    ] = None,
    pet_uncertainty: Annotated[
        Path | None, Option(metavar="OUT", help="The path for the PET uncertainty. [default: next to --output]")
    ] = None,
    cohort: Annotated[
        Path | None, Option(help="Instead of --t1: a manifest, a BIDS data set, or a directory of subjects.")
    ] = None,
    series: Series = None,
    t2_series: Annotated[str | None, Option(help="The DICOM series of --t2.")] = None,
    pet_series: Annotated[str | None, Option(help="The DICOM series of --pet.")] = None,
    format: Format = "nifti",
    like: Like = None,
    like_series: LikeSeries = None,
    template: Annotated[
        Path | None, Option(metavar="DICOM", help="Write --mu-map as a copy of the scanner's MRAC series.")
    ] = None,
    template_series: Annotated[str | None, Option(help="The DICOM series of --template.")] = None,
    register: Annotated[bool, Option("--register", help="Register the attenuation map to --template.")] = False,
    device: Device = "auto",
    force: Annotated[bool, Option("--force", help="Skip the checks that the MR suits the model.")] = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Synthesise a pseudo-CT from MR, for attenuation correction.

    It is in HU, on the T1's grid. If any case of a cohort fails, the exit code is 1.
    """
    single_case_options: dict[str, Any] = {
        "t2": t2,
        "mu_map": mu_map,
        "uncertainty": uncertainty,
        "pet": pet,
        "pet_uncertainty": pet_uncertainty,
        "series": series,
        "t2_series": t2_series,
        "pet_series": pet_series,
        "like": like,
        "like_series": like_series,
        "template": template,
        "template_series": template_series,
        "register": register,
    }
    if cohort:
        if conflicting_names := [f"`{name}`" for name, value in (single_case_options | {"t1": t1}).items() if value]:
            raise ArgumentError(f"A cohort lists the images of each case. Omit {', '.join(conflicting_names)}.")
        with display_progress() as progress:
            outcomes = petlift.pseudo_ct_cohort(
                cohort,
                output,
                model=model,
                format=to_output_format(format),
                device=device,
                force=force,
                scheduler=scheduler,
                overwrite=overwrite,
                progress=progress,
            )
        finish_batch(outcomes, output)
    if scheduler:
        raise ArgumentError("`scheduler` applies only to a cohort. Omit it.")
    if not t1:
        raise ArgumentError("Give an MR image with `t1`, or a cohort with `cohort`.")
    with display_progress() as progress:
        result = petlift.pseudo_ct(
            t1,
            output,
            model=model,
            format=to_output_format(format),
            device=device,
            force=force,
            overwrite=overwrite,
            progress=progress,
            **single_case_options,
        )
    print_output_summary(output, result.ct)
    if mu_map:
        print_output_summary(mu_map, result.mu_map)
    if uncertainty and result.uncertainty:
        print_output_summary(uncertainty, result.uncertainty)
    if result.pet_uncertainty:
        print_output_summary(pet_uncertainty or "the PET's uncertainty beside it", result.pet_uncertainty)
