"""The denoising figure of `petlift demo`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from petlift.core.arrays import compute_bounding_box
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.denoising.demo_scan import DEMO_LESION_CONTRAST, DEMO_LESION_DIAMETER_MM, DemoScores
from petlift.reports.plots import plot_comparison

_CAPTIONS = {
    "low_dose": "Quarter dose",
    "estimate": "petlift estimate",
    "full_dose": "Full dose",
    "noise_free": "Noise-free",
}
_TITLE = (
    f"Simulated FDG scan on a Biograph mMR, through a {DEMO_LESION_DIAMETER_MM} mm lesion at {DEMO_LESION_CONTRAST}:1"
)


def plot_demo_figure(images: Mapping[str, Volume], scores: DemoScores, path: Path) -> None:
    """Write a PNG of the four PET images through the lesion, with `scores` in the captions."""
    head_box = compute_bounding_box(images["labels"].array > 0, margin_voxels=2)
    panels = {}
    for image_name, caption in _CAPTIONS.items():
        score_lines = [
            f"against {_CAPTIONS[reference_name].lower()}:\nPSNR {psnr_db:.1f} dB, NMSE {nmse:.4f}"
            for (scored_name, reference_name), (psnr_db, nmse) in scores.items()
            if scored_name == image_name
        ]
        padding_lines = [" \n "] * (2 - len(score_lines))  # All captions get the same height.
        volume = images[image_name].to_unit(Unit.KBQ_PER_ML)
        panel_caption = "\n".join([caption, *padding_lines, *score_lines])
        panels[panel_caption] = Volume(volume.array[head_box], volume.affine, volume.unit)
    lesion_index = np.argwhere(images["lesions"].array[head_box]).mean(axis=0).round().astype(int).tolist()
    display_max = 1.25 * float(np.percentile(images["noise_free"].to_unit(Unit.KBQ_PER_ML).array[head_box], 99.5))
    display_ranges = [(0.0, display_max)] * len(panels)
    plot_comparison(panels, path, title=_TITLE, voxel_index=lesion_index, display_ranges=display_ranges)
