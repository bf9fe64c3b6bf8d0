"""`petlift demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import petlift
from petlift.cli.options import (
    Overwrite,
    Seed,
)
from petlift.cli.progress import display_progress


def run_demo(
    output: Annotated[Path, Option("--output", "-o", help="The directory for the figures.")] = Path("petlift-demo"),
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run denoising and pseudo-CT on a simulated scan, offline, and plot the results."""
    with display_progress() as progress:
        result = petlift.demo(output, seed=seed, overwrite=overwrite, progress=progress)
    print(f"{'Simulated image':<17}{'against':<12}{'PSNR, dB':>8}{'NMSE':>9}")
    for (image_name, reference_name), (psnr_db, nmse) in result.scores.items():
        print(f"{image_name:<17}{reference_name:<12}{psnr_db:>8.1f}{nmse:>9.4f}")
    print(f"\n{'Simulated map':<17}{'CT error, HU':>12}{'Brain PET error':>17}")
    for method, scores in result.ct_scores.items():
        print(f"{method:<17}{scores['mae_hu']:>12.0f}{scores['pet_error_percent']:>16.1f}%")
    print(f"\nWrote {result.figure_path} and {result.ct_figure_path}")
