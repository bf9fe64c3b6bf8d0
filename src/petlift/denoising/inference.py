"""Denoising of one scan: input checks, alignment of the MR guides, and the model's estimate."""

import logging
import time
from collections.abc import Sequence

import torch

from petlift.core.volume import Volume
from petlift.denoising.denoiser import Denoiser
from petlift.denoising.validation import check_denoiser_input
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.transforms.foreground import compute_foreground_mask

logger = logging.getLogger(__name__)


def estimate_full_dose(
    denoiser: Denoiser,
    pet: Volume,
    guides: Sequence[Volume],
    *,
    device: torch.device,
    force: bool,
    progress: ProgressCallback = ignore_progress,
) -> Volume:
    """Return the full-dose estimate of `pet`. With `force`, `pet` is not checked and `guides` are not registered."""
    start_time = time.perf_counter()
    logger.info("Denoising an image of shape %s with %d MR guide(s) on %s", pet.array.shape, len(guides), device)
    if not force:
        check_denoiser_input(pet, denoiser.card.valid_range)
        if denoiser.recipe.guides:
            guides = [_align_guide(guide, pet) for guide in guides]
    estimate = denoiser.estimate(pet, guides, device, progress)
    logger.info("Denoised in %.1f s", time.perf_counter() - start_time)
    return estimate


def _align_guide(guide: Volume, pet: Volume) -> Volume:
    """Register `guide` rigidly to `pet` if their offset exceeds `MOTION_THRESHOLD_MM`.

    A misaligned guide would transfer its anatomical edges to the wrong position in the estimate.
    """
    # Deferred, so that an unguided model does not load the registration libraries.
    from petlift.registration.offset import MOTION_THRESHOLD_MM
    from petlift.registration.rigid import register_to_pet

    registration = register_to_pet(guide, pet)
    offset_mm = registration.compute_max_displacement_mm(compute_foreground_mask(pet), pet.grid)
    logger.info("MR guide offset: %.1f mm; registration threshold: %g mm", offset_mm, MOTION_THRESHOLD_MM)
    return registration.transform_volume(guide) if offset_mm > MOTION_THRESHOLD_MM else guide
