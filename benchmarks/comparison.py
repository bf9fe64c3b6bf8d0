"""Comparison of a denoiser with the oracle Gaussian filter and oracle BM4D, on images with a ground truth."""

import json
from pathlib import Path

import numpy as np

import petlift
from petlift.denoising.baselines import fit_gaussian_filter

COMPARISON_HEADER = (
    "Input",
    "Best Gaussian",
    "Best BM4D",
    "Model",
    "Model over Gaussian",
    "Gain over BM4D",
    "Minimum gain",
)


def apply_model(model: petlift.Denoiser, scan: petlift.Volume, t1=None) -> petlift.Volume:
    return petlift.denoise(scan, model=model, mr=[t1] * len(model.recipe.guides))


def compute_nmse_values(scan: petlift.Volume, truth, brain_mask, model, cache_directory, t1=None):
    """Return the NMSE of the input, the Gaussian filter, BM4D and `model`.

    BM4D takes a minute, so the first three are cached in `cache_directory`.
    """
    cache_path = Path(cache_directory) / f"filters-{scan.compute_voxel_digest()}.json"
    if not cache_path.exists():
        from benchmarks.best_bm4d import apply_best_bm4d

        images = scan, fit_gaussian_filter(scan, truth, brain_mask)(scan), apply_best_bm4d(scan, truth, brain_mask)
        cache_path.write_text(json.dumps([petlift.nmse(image, truth, brain_mask) for image in images]))
    return [*json.loads(cache_path.read_text()), petlift.nmse(apply_model(model, scan, t1), truth, brain_mask)]


def format_comparison(nmse_rows):
    """Return the cells of `COMPARISON_HEADER` for several results of `compute_nmse_values`.

    Means are geometric. The minimum gain is over all images and all three baselines.
    """
    nmse_values = np.array(nmse_rows)
    geometric_means = np.exp(np.log(nmse_values).mean(axis=0))
    gains_db = 10 * np.log10(nmse_values[:, :3] / nmse_values[:, 3:])
    return (
        *(f"{mean_nmse:.4f}" for mean_nmse in geometric_means),
        f"{geometric_means[3] / geometric_means[1]:.2f}",
        f"{gains_db[:, 2].mean():.1f} dB",
        f"{gains_db.min():.1f} dB",
    )
