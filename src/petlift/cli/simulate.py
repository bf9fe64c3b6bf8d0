"""`petlift simulate`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import (
    Device,
    Overwrite,
    Scheduler,
    Seed,
    drop_unset_options,
)
from petlift.cli.parsers import parse_duration_s, parse_fraction
from petlift.cli.progress import display_progress


def run_simulate(
    output: Annotated[Path, Option("--output", "-o", help="The directory for the cohort.")],
    subjects: Annotated[
        int | None, Option("--subjects", "-n", help="The number of subjects. [default: one per source, or 8]")
    ] = None,
    anatomy: Annotated[
        list[Path] | None, Option(metavar="LABELS...", help="Label images in BrainWeb's or FreeSurfer's numbering.")
    ] = None,
    parcellation: Annotated[
        Path | None,
        Option(metavar="LABELS", help="Desikan-Killiany parcels in MNI space, for FreeSurfer labels that have none."),
    ] = None,
    from_pet: Annotated[list[Path] | None, Option(metavar="IMAGE...", help="Full-dose brain PET scans.")] = None,
    phantoms: Annotated[int, Option(help="The number of random phantoms to add.")] = 0,
    mci_fraction: Annotated[float, Option(help="The fraction of subjects with mild cognitive impairment.")] = 0.5,
    severe_atrophy_fraction: Annotated[float, Option(help="The fraction of subjects with severe atrophy.")] = 0.0,
    lesions: Annotated[int, Option(help="Lesions per subject, alternately hot and cold.")] = 2,
    tracers: Annotated[
        list[str] | None,
        Option(
            "--tracer",
            help="fdg, amyloid, amyloid-positive, tau, striatal, dopaminergic or amino-acid; repeat to mix. "
            "[default: fdg]",
        ),
    ] = None,
    any_build: Annotated[bool, Option("--any-build", help="Include extreme skulls, scalps and sinuses.")] = False,
    randomise: Annotated[
        bool,
        Option("--randomise", "--randomize", help="Draw a random protocol per subject. Explicit options stay fixed."),
    ] = False,
    dose: Annotated[
        float | None,
        Option(
            parser=parse_fraction,
            metavar="FRACTION",
            help="The low dose as a fraction of the full dose. [default: 25%]",
        ),
    ] = None,
    duration_s: Annotated[
        float | None,
        Option(
            "--duration",
            parser=parse_duration_s,
            metavar="TIME",
            help="The duration of the full-dose scan. [default: 12m]",
        ),
    ] = None,
    low_dose: Annotated[
        str | None,
        Option(help="later: an independent scan. thinned: a subset of the full-dose counts. [default: later]"),
    ] = None,
    uptake_drift: Annotated[
        float | None,
        Option(
            parser=parse_fraction,
            metavar="FRACTION",
            help="The relative increase in uptake in a later scan. [default: 0]",
        ),
    ] = None,
    method: Annotated[
        str | None, Option(help="osem, or fbp for filtered back-projection noise. [default: osem]")
    ] = None,
    iterations: Annotated[int | None, Option(help="OSEM iterations. [default: 3]")] = None,
    subsets: Annotated[int | None, Option(help="OSEM subsets. [default: 21]")] = None,
    fwhm_mm: Annotated[
        float | None,
        Option("--fwhm", metavar="MM", help="The FWHM of the Gaussian post-filter; 0 for none. [default: 2]"),
    ] = None,
    resolution_mm: Annotated[
        float | None, Option("--resolution", metavar="MM", help="The FWHM of the scanner's PSF. [default: 4]")
    ] = None,
    resolution_modelling: Annotated[bool | None, Option(help="Model the PSF in OSEM. [default: no]")] = None,
    timing_ps: Annotated[
        float | None, Option("--timing", metavar="PS", help="Simulate the noise of this TOF timing resolution.")
    ] = None,
    voxel_mm: Annotated[
        float | None, Option("--voxel", metavar="MM", help="The voxel size, from 1 to 5. [default: 2.09]")
    ] = None,
    slice_mm: Annotated[
        float | None, Option("--slice", metavar="MM", help="The slice thickness, if it differs from --voxel.")
    ] = None,
    skull_strip: Annotated[bool | None, Option(help="Set the PET to zero outside the brain. [default: no]")] = None,
    pet: Annotated[bool | None, Option(help="--no-pet is faster, and sufficient for pseudo-CT training.")] = None,
    mr: Annotated[
        str | None, Option(help="usual, or random for different MR sequences per subject. [default: usual]")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a cohort of scans with ground truth.

    Subjects derive from the built-in head phantom unless --anatomy or --from-pet names other sources.
    """
    protocol_settings = drop_unset_options(
        dose=dose,
        duration_s=duration_s,
        low_dose=low_dose,
        uptake_drift=uptake_drift,
        method=method,
        iterations=iterations,
        subsets=subsets,
        fwhm_mm=fwhm_mm,
        resolution_mm=resolution_mm,
        resolution_modelling=resolution_modelling,
        timing_ps=timing_ps,
        voxel_mm=voxel_mm,
        slice_mm=slice_mm,
        skull_strip=skull_strip,
        pet=pet,
        mr=mr and mr.lower(),
    )
    with display_progress() as progress:
        manifest_path = petlift.simulate(
            output,
            subjects=subjects,
            anatomy=anatomy or (),
            parcellation=parcellation,
            from_pet=from_pet or (),
            phantoms=phantoms,
            mci_fraction=mci_fraction,
            severe_atrophy_fraction=severe_atrophy_fraction,
            lesions=lesions,
            tracers=[name.lower() for name in tracers or ["fdg"]],
            any_build=any_build,
            protocol=petlift.Protocol(**protocol_settings),
            randomise=randomise,
            seed=seed,
            device=device,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=progress,
        )
    recipe = "physics" if pet is False else "compact"
    print(f"Wrote {manifest_path}\nNext: petlift train {recipe} {shlex.quote(str(output))} -o model --budget 10m")
