"""`petlift convert`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.fact_options import add_fact_options
from petlift.cli.options import (
    Format,
    Image,
    Like,
    LikeSeries,
    Overwrite,
    Series,
    to_output_format,
)
from petlift.cli.outcomes import print_output_summary
from petlift.runtime.messages import format_message


@add_fact_options
def run_convert(
    image: Image,
    output: Annotated[Path, Option("--output", "-o", help="*.nii or *.nii.gz, or a directory for DICOM.")],
    units: Annotated[str | None, Option(help="suv or bqml for PET; mu (1/cm) for CT. [default: unchanged]")] = None,
    series: Series = None,
    format: Format = "nifti",
    like: Like = None,
    like_series: LikeSeries = None,
    register: Annotated[bool, Option("--register", help="Register an attenuation map to that of --like.")] = False,
    force: Annotated[bool, Option("--force", help="Write an attenuation map even if it is misaligned.")] = False,
    overwrite: Overwrite = False,
    *,
    facts: "petlift.Facts",
) -> None:
    """Write an image in another format or unit.

    As DICOM, PET becomes a derived series and HU a synthetic CT. An attenuation map is written as a copy of the
    scanner's MRAC series, which --like names.
    """
    volume = petlift.convert(
        image,
        output,
        units=units,
        series=series,
        facts=facts,
        format=to_output_format(format),
        like=like,
        like_series=like_series,
        register=register,
        force=force,
        overwrite=overwrite,
    )
    if rule := volume.acquisition.rules.get("conversion"):
        print(format_message(rule))
    print_output_summary(output, volume)
