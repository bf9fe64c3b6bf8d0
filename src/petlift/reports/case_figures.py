"""The comparison figure of one evaluated case."""

from pathlib import Path
from typing import IO

import numpy as np

from petlift.core.arrays import compute_bounding_box
from petlift.core.volume import Volume
from petlift.evaluation.case_images import CaseImages, DenoisingImages, PseudoCtImages
from petlift.evaluation.case_metrics import GAUSSIAN_METHOD, INPUT_METHOD, MODEL_METHOD
from petlift.reports.plots import CT_DISPLAY_RANGE_HU, plot_comparison

_PET_ERROR_RANGE_PERCENT = (-20, 20)
_Z_SCORE_RANGE = (-10, 10)
_OFF_MIDLINE_SHIFT_VOXELS = (6, 0, -4)


def plot_case_images(images: CaseImages, destination: Path | IO[bytes], *, title: str) -> None:
    """Write a PNG with three orthogonal planes of each of `images`, near the centroid of the brain."""
    if isinstance(images, DenoisingImages):
        _plot_denoising_images(images, destination, title)
    else:
        _plot_pseudo_ct_images(images, destination, title)


def _plot_denoising_images(images: DenoisingImages, destination: Path | IO[bytes], title: str) -> None:
    bounding_box = compute_bounding_box(images.brain_mask, margin_voxels=8)
    display_max = float(np.percentile(images.reference.array[images.brain_mask], 99.9))
    arrays_by_caption = {
        INPUT_METHOD: images.low_dose.array,
        GAUSSIAN_METHOD: images.gaussian_estimate.array,
        MODEL_METHOD: images.model_estimate.array,
        "reference": images.reference.array,
        "model minus reference": images.model_estimate.array - images.reference.array,
    }
    plot_comparison(
        {
            caption: Volume(array[bounding_box], images.low_dose.affine, images.low_dose.unit)
            for caption, array in arrays_by_caption.items()
        },
        destination,
        title=title,
        voxel_index=np.argwhere(images.brain_mask[bounding_box]).mean(axis=0).astype(int).tolist(),
        display_ranges=[(0, display_max)] * 4 + [(-display_max / 4, display_max / 4)],
    )


def _plot_pseudo_ct_images(images: PseudoCtImages, destination: Path | IO[bytes], title: str) -> None:
    affine = images.t1.affine
    panels: dict[str, tuple[Volume, tuple[float, float]]] = {
        "T1": (images.t1, (0, float(np.percentile(images.t1.array, 99.5)))),
        "pseudo-CT": (images.pseudo_ct, CT_DISPLAY_RANGE_HU),
        "CT": (images.reference_ct, CT_DISPLAY_RANGE_HU),
    }
    for method, error_percent in images.pet_errors_percent.items():
        panels[f"PET error with {method}, %"] = Volume(error_percent, affine), _PET_ERROR_RANGE_PERCENT
    if images.z_scores is not None:
        panels["Z-score of the hypotheses"] = Volume(images.z_scores, affine), _Z_SCORE_RANGE
    brain_centroid = np.argwhere(images.brain_mask).mean(axis=0)
    plot_comparison(
        {caption: volume for caption, (volume, _) in panels.items()},
        destination,
        title=title,
        voxel_index=(brain_centroid + _OFF_MIDLINE_SHIFT_VOXELS).astype(int).tolist(),
        display_ranges=[display_range for _, display_range in panels.values()],
    )
