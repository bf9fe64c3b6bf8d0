"""`petlift project`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import (
    Device,
    ForceMuMap,
    Image,
    Isocenter,
    MuMap,
    Overwrite,
    RegisterMuMap,
    Seed,
    Series,
)


def run_project(
    image: Image,
    output: Annotated[Path, Option("--output", "-o", help="An Interfile header, *.hs. The data file is *.s.")],
    scanner: Annotated[str, Option(help="mmr, vision600, signa, hrrt, a JSON file or an Interfile header.")] = "mmr",
    span: Annotated[int | None, Option(help="The axial compression. [default: the scanner's]")] = None,
    max_ring_difference: Annotated[
        int | None, Option(help="The maximum ring difference of an LOR. [default: the scanner's]")
    ] = None,
    mu_map: MuMap = None,
    register: RegisterMuMap = False,
    force: ForceMuMap = False,
    resolution_mm: Annotated[
        float, Option("--resolution", metavar="MM", help="The FWHM of the PSF that is applied before projection.")
    ] = 0.0,
    counts: Annotated[float | None, Option(help="Draw Poisson counts with this expected total, such as 1e8.")] = None,
    posture: Annotated[str, Option("--position", help="The patient position: HFS, HFP, FFS or FFP.")] = "HFS",
    isocentre_mm: Isocenter = None,
    series: Series = None,
    seed: Seed = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Forward-project an image to an Interfile sinogram that STIR reads."""
    scanner_geometry = petlift.project(
        image,
        output,
        scanner=scanner,
        span=span,
        max_ring_difference=max_ring_difference,
        mu_map=mu_map,
        register=register,
        force=force,
        resolution_mm=resolution_mm,
        counts=counts,
        posture=posture,
        isocentre_mm=isocentre_mm,
        series=series,
        seed=seed,
        device=device,
        overwrite=overwrite,
    ).scanner
    print(
        f"Wrote {output}: {scanner_geometry.name}, {scanner_geometry.view_count} views x "
        f"{scanner_geometry.radial_bins} bins x {scanner_geometry.plane_count} planes"
    )
