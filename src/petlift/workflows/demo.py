"""`petlift demo`: denoising and pseudo-CT on the built-in head, with a figure of each."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petlift.core.paths import StrPath
from petlift.denoising.demo_scan import compute_demo_scores, draw_demo_subject
from petlift.evaluation.attenuation import evaluate_pseudo_ct
from petlift.io.atomic import stage_output_directory
from petlift.io.images import write_image
from petlift.pseudoct.model import load_ct_model
from petlift.reports.case_figures import plot_case_images
from petlift.reports.demo_figure import plot_demo_figure
from petlift.runtime.devices import select_device
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.simulation.protocol import Protocol
from petlift.simulation.scans import simulate_scans
from petlift.workflows.denoise import denoise
from petlift.workflows.pseudo_ct import pseudo_ct

logger = logging.getLogger(__name__)

_OUTPUT_IMAGE_NAMES = ("low_dose", "estimate", "full_dose", "noise_free", "t1", "ct", "pseudo_ct")
_PET_FIGURE_FILENAME, _CT_FIGURE_FILENAME = "demo.png", "pseudo-ct.png"


@dataclass(frozen=True)
class DemoResult:
    """The result of `demo`.

    Attributes:
        figure_path: The path of the denoising figure.
        scores: PSNR in dB and NMSE in the brain, by the names of the image and of its reference.
        ct_figure_path: The path of the pseudo-CT figure.
        ct_scores: The metrics of `evaluate` by method, for the pseudo-CT model and for a water-only head.
    """

    figure_path: Path
    scores: dict[tuple[str, str], tuple[float, float]]
    ct_figure_path: Path
    ct_scores: dict[str, dict[str, float]]


def demo(
    output: StrPath = "petlift-demo",
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> DemoResult:
    """Simulate a scan of the built-in head, denoise it, and correct it for attenuation with a pseudo-CT.

    The head is not in the training data of the bundled models.

    Args:
        output: The directory for two PNG figures and for their images as NIfTI.
        seed: The seed of the anatomy and of the noise.
        overwrite: Replace files of the same names in `output`.
        progress: Called at the start of each step.

    Returns:
        The paths of the figures, and the metrics of both models.

    Raises:
        OutputError: `output` is not empty, and `overwrite` is False.
    """
    output_directory = Path(output)
    with stage_output_directory(output_directory, overwrite=overwrite) as staging_directory:
        logger.info("Simulating the demo subject with seed %d", seed)
        progress("Demo", 0, "generating a head")
        rng = np.random.default_rng(seed)
        subject = draw_demo_subject(rng)
        progress("Demo", 0.2, "simulating the scans")
        images = simulate_scans(subject, Protocol(), rng)

        progress("Demo", 0.5, "denoising")
        images["estimate"] = denoise(images["low_dose"])
        scores = compute_demo_scores(images)
        plot_demo_figure(images, scores, staging_directory / _PET_FIGURE_FILENAME)

        progress("Demo", 0.6, "correcting attenuation with a pseudo-CT")
        model = load_ct_model("simulated")
        images["pseudo_ct"] = pseudo_ct(images["t1"], model=model).ct
        ct_metrics, case_images = evaluate_pseudo_ct(model, images, {}, (), select_device(), include_z_scores=False)
        plot_case_images(
            case_images, staging_directory / _CT_FIGURE_FILENAME, title="Attenuation correction from simulated MR"
        )
        for image_name in _OUTPUT_IMAGE_NAMES:
            write_image(images[image_name], staging_directory / f"{image_name}.nii.gz", description="Simulated")
    progress("Demo", 1, "")
    return DemoResult(
        output_directory / _PET_FIGURE_FILENAME, scores, output_directory / _CT_FIGURE_FILENAME, ct_metrics.scores
    )
