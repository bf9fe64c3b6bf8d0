"""The denoiser-specific entries of a model card."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from torch import nn

from petlift.core.volume import Volume
from petlift.denoising.denoiser import run_stage
from petlift.denoising.pairs import TrainingPair
from petlift.denoising.recipes import Recipe
from petlift.metrics.image import bias, nmse, psnr_db
from petlift.runtime.progress import ProgressCallback
from petlift.training.model_file import ValidRange
from petlift.transforms.foreground import compute_foreground_mask

_VOXEL_SIZE_MARGIN_FACTOR = 1.15
_METRIC_FUNCTIONS = {"psnr_db": psnr_db, "nmse": nmse, "bias": bias}


def compute_valid_range(pairs: Sequence[TrainingPair]) -> ValidRange:
    """Return the range of the voxel sizes of `pairs`, widened by `_VOXEL_SIZE_MARGIN_FACTOR`."""
    return ValidRange(
        voxel_mm=_compute_size_range([size_mm for pair in pairs for size_mm in pair.voxel_mm[:2]]),
        slice_mm=_compute_size_range([pair.voxel_mm[2] for pair in pairs]),
    )


def _compute_size_range(sizes_mm: Sequence[float]) -> tuple[float, float]:
    return round(min(sizes_mm) / _VOXEL_SIZE_MARGIN_FACTOR, 2), round(max(sizes_mm) * _VOXEL_SIZE_MARGIN_FACTOR, 2)


def summarize_training_data(
    training_pairs: Sequence[TrainingPair], validation_pairs: Sequence[TrainingPair]
) -> dict[str, object]:
    """Return the number of training pairs per target column, and the range of `low_to_target_ratio`."""
    ratios = [pair.low_to_target_ratio for pair in (*training_pairs, *validation_pairs)]
    return {
        "targets": Counter(pair.target_column for pair in training_pairs),
        "low_to_full_ratio": [round(min(ratios), 3), round(max(ratios), 3)],
    }


def compute_denoiser_validation_metrics(
    stages: nn.ModuleList, recipe: Recipe, pairs: Sequence[TrainingPair], progress: ProgressCallback
) -> dict[str, object]:
    """Return the mean PSNR, NMSE and bias over `pairs`, inside the head, of the input and of each stage's estimate."""
    image_names = ["input", *(f"stage_{stage_number}" for stage_number in range(1, len(stages) + 1))]
    scores = []
    for pair_index, pair in enumerate(pairs):
        progress("Scoring", pair_index / len(pairs), "")
        channels, affine = np.array(pair.load_channels()), np.diag([*pair.voxel_mm, 1])
        target, images = Volume(channels[recipe.channel_count], affine), [Volume(channels[0].copy(), affine)]
        for network in stages:
            channels[0] = estimate = run_stage(network, recipe, channels[: recipe.channel_count], pair.voxel_mm)
            images.append(Volume(estimate, affine))
        head_mask = compute_foreground_mask(target) & np.isfinite(target.array)
        scores.append([[metric(image, target, head_mask) for metric in _METRIC_FUNCTIONS.values()] for image in images])
    progress("Scoring", 1, "")
    mean_scores = np.mean(scores, axis=0).round(5).tolist()
    return {
        "method": "Mean over the validation scans, in the foreground, against each scan's training target",
        **{
            image_name: dict(zip(_METRIC_FUNCTIONS, image_scores, strict=True))
            for image_name, image_scores in zip(image_names, mean_scores, strict=True)
        },
    }
