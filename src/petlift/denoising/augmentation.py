"""Random augmentations of 3D training patches: noise level and texture, MR guide errors, and synthetic lesions."""

import numpy as np
from scipy import ndimage, special

from petlift.core.arrays import FWHM_PER_SIGMA, Array, Vector3


def perturb_noise(scan: Array, noise_free_image: Array, rng: np.random.Generator) -> Array:
    """Return `scan` with its noise rescaled, and sometimes replaced by white noise or filtered."""
    noise = scan - noise_free_image
    if rng.random() < 0.08:
        noise = noise.std() * rng.standard_normal(noise.shape, np.float32)
        if rng.random() < 0.5:
            noise *= np.sqrt(np.abs(noise_free_image) / (np.abs(noise_free_image).mean() + 1e-9))
    if rng.random() < 0.3:
        # Scanners sharpen or smooth, with different transaxial and axial kernels.
        transaxial_weight, axial_weight = rng.uniform(-0.15, 0.3), rng.uniform(-0.3, 0.3)
        for axis, neighbor_weight in enumerate((transaxial_weight, transaxial_weight, axial_weight)):
            kernel = np.array([neighbor_weight, 1, neighbor_weight]) / np.sqrt(1 + 2 * neighbor_weight**2)
            noise = ndimage.correlate1d(noise, kernel, axis)
    min_gain, max_gain = (0.05, 0.6) if rng.random() < 0.12 else (0.6, 1.3)
    return noise_free_image + noise * np.exp(rng.uniform(np.log(min_gain), np.log(max_gain))) * (scan != 0)


def perturb_mr_guide(guide: Array, voxel_mm: Vector3, rng: np.random.Generator) -> Array:
    """Return `guide` with a sub-voxel misregistration, and sometimes with MR-only lesions or a mismatched anatomy."""
    for axis, shift_voxels in enumerate(np.clip(rng.normal(0, rng.choice([0.3, 1.0]), 3) / voxel_mm, -1, 1)):
        kernel = np.array([max(shift_voxels, 0), 1 - abs(shift_voxels), max(-shift_voxels, 0)])
        guide = ndimage.correlate1d(guide, kernel, axis)
    if rng.random() < 0.2:
        guide = np.maximum(guide + draw_lesion_signal(guide, voxel_mm, rng), 0)
    return guide[::-1, ::-1] if rng.random() < 0.08 else guide


def draw_lesion_signal(image: Array, voxel_mm: Vector3, rng: np.random.Generator) -> Array:
    """Return the additive signal of 1 to 5 PSF-blurred spheres of 6 to 18 mm, each scaled by the local `image`."""
    lesion_signal = np.zeros_like(image)
    psf_sigma_mm = max(rng.uniform(3.5, 7), 1.3 * max(voxel_mm)) / FWHM_PER_SIGMA
    for _ in range(rng.integers(1, 6)):
        axis_offsets_mm = [
            spacing_mm * (np.arange(axis_length, dtype=np.float32) - rng.uniform(0, axis_length))
            for axis_length, spacing_mm in zip(image.shape, voxel_mm, strict=True)
        ]
        distance_mm = np.sqrt(sum(offsets_mm**2 for offsets_mm in np.ix_(*axis_offsets_mm)))
        radius_mm = 3 * 3 ** rng.random()
        profile = special.ndtr((radius_mm - distance_mm) / psf_sigma_mm)
        contrast = rng.uniform(0.25, 0.7) if rng.random() < 0.5 else rng.uniform(1.3, 3)
        if rng.random() < 0.02:
            contrast = 3 * 20 ** rng.random()
        lesion_signal += (contrast - 1) * np.average(image, weights=profile + 1e-12) * profile
    return lesion_signal
