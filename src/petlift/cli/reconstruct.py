"""`petlift reconstruct`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import petlift
from petlift.cli.options import (
    Device,
    ForceMuMap,
    Isocenter,
    MuMap,
    Overwrite,
    RegisterMuMap,
    Seed,
)
from petlift.cli.outcomes import print_output_summary
from petlift.cli.parsers import parse_fraction
from petlift.runtime.messages import format_message


def run_reconstruct(
    sinogram: Annotated[Path, Argument(help="The Interfile header of the prompts, from STIR or Siemens.")],
    output: Annotated[Path, Option("--output", "-o", help="The image: *.nii or *.nii.gz.")],
    size: Annotated[
        int | None, Option(help="The transaxial matrix size; 129 covers a head. [default: the whole FOV]")
    ] = None,
    voxel_mm: Annotated[
        float | None, Option("--voxel", metavar="MM", help="The transaxial voxel size. [default: the bin size]")
    ] = None,
    slice_mm: Annotated[
        float | None, Option("--slice", metavar="MM", help="The slice thickness. [default: half the ring pitch]")
    ] = None,
    iterations: Annotated[int, Option(help="OSEM iterations.")] = 3,
    subsets: Annotated[int, Option(help="OSEM subsets.")] = 21,
    fwhm_mm: Annotated[
        float, Option("--fwhm", metavar="MM", help="The FWHM of the Gaussian post-filter; 0 for none.")
    ] = 2.0,
    resolution_mm: Annotated[
        float, Option("--resolution", metavar="MM", help="The FWHM of the PSF model; 0 for none.")
    ] = 0.0,
    mu_map: MuMap = None,
    register: RegisterMuMap = False,
    force: ForceMuMap = False,
    multiplicative: Annotated[
        Path | None, Option(metavar="SINO", help="Detection efficiencies, which multiply the trues.")
    ] = None,
    normalisation: Annotated[
        Path | None,
        Option(
            "--normalisation",
            "--normalization",
            metavar="SINO",
            help="STIR's normalisation factors, which divide the trues.",
        ),
    ] = None,
    additive: Annotated[Path | None, Option(metavar="SINO", help="Scatter and randoms, in counts.")] = None,
    additive_corrected: Annotated[
        bool, Option("--additive-corrected", help="--additive is STIR's term, with the corrections applied.")
    ] = False,
    keep: Annotated[
        float | None, Option(parser=parse_fraction, metavar="FRACTION", help="Thin the counts to this fraction.")
    ] = None,
    calibration: Annotated[
        float | None, Option(help="The calibration factor: Bq/mL per unit of the uncalibrated image.")
    ] = None,
    posture: Annotated[
        str | None, Option("--position", help="The patient position: HFS, HFP, FFS or FFP. [default: the header's]")
    ] = None,
    isocentre_mm: Isocenter = None,
    seed: Seed = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a sinogram by ordinary-Poisson OSEM."""
    image = petlift.reconstruct(
        sinogram,
        output,
        size=size,
        voxel_mm=voxel_mm,
        slice_mm=slice_mm,
        iterations=iterations,
        subsets=subsets,
        fwhm_mm=fwhm_mm,
        resolution_mm=resolution_mm,
        mu_map=mu_map,
        register=register,
        force=force,
        multiplicative=multiplicative,
        normalisation=normalisation,
        additive=additive,
        additive_corrected=additive_corrected,
        keep=1.0 if keep is None else keep,
        calibration=calibration,
        posture=posture,
        isocentre_mm=isocentre_mm,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    for rule in image.acquisition.rules.values():
        print(format_message(rule))
    print_output_summary(output, image)
