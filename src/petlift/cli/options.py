"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

if TYPE_CHECKING:
    from petlift.workflows.output import OutputFormat

Image = Annotated[
    Path,
    Argument(help="A NIfTI, MINC, MGH, MetaImage, NRRD, ECAT 7 or Interfile image, or a DICOM directory, zip or file."),
]
Cohort = Annotated[Path, Argument(help="A CSV manifest, a BIDS data set, or a directory of subjects.")]

Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Seed = Annotated[int, Option(min=0, help="The random seed. The same seed gives the same result.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]

Series = Annotated[str | None, Option(help="The DICOM series: its number, or part of its description or directory.")]
Format = Annotated[str, Option("--format", help="nifti, or dicom for a directory of slices.")]
Like = Annotated[
    Path | None, Option(metavar="DICOM", help="A series of the study that DICOM output joins. [default: the input]")
]
LikeSeries = Annotated[str | None, Option(help="The DICOM series of --like.")]

MuMap = Annotated[Path | None, Option(metavar="IMAGE", help="An attenuation map in 1/cm, or a CT.")]
RegisterMuMap = Annotated[bool, Option("--register", help="Register the attenuation map to the activity.")]
ForceMuMap = Annotated[bool, Option("--force", help="Skip the alignment check of the attenuation map.")]
Isocenter = Annotated[
    tuple[float, float, float] | None,
    Option(
        "--isocentre", metavar="X Y Z", help="The centre of the scanner's FOV in the images' RAS coordinates, in mm."
    ),
]


def drop_unset_options(**options: object) -> dict[str, Any]:
    """Return the options that are not None, so that the others take the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def to_output_format(text: str) -> "OutputFormat":
    """Normalise the case of `--format`. The workflow validates the value."""
    return cast("OutputFormat", text.lower())
