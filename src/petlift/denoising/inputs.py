"""The input channels of a denoiser: images on the PET grid, each divided by its typical intensity."""

from collections.abc import Sequence

import numpy as np

from petlift.core.arrays import Array, Float32Array, replace_non_finite
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.runtime.errors import AlignmentError, DataError
from petlift.transforms.foreground import compute_foreground_mask, compute_typical_intensity
from petlift.transforms.missing_voxels import fill_missing_voxels

_MIN_GUIDE_COVERAGE = 0.7
"""The fraction of the PET foreground in which an MR guide must have signal."""


def check_pet(volume: Volume, image_name: str = "The image") -> None:
    """Raise `DataError` if the modality or the unit of `volume` rules out emission PET."""
    if volume.modality not in (Modality.PET, Modality.UNKNOWN):
        raise DataError(f"{image_name} is not PET but {volume.modality}. Specify the PET scan.")
    if volume.unit in (Unit.HU, Unit.PER_CM, Unit.LABEL):
        raise DataError(f"{image_name} is not PET: its unit is {volume.unit}. Specify the PET scan.")


def compute_intensity_scale(array: Array) -> float:
    """Return the typical intensity of the valid voxels of a 3D image, or 0 if none has signal."""
    valid_mask = np.isfinite(array)
    if valid_mask.all():
        return compute_typical_intensity(array)
    # Zeros at scattered missing voxels lower the intensity of the image and of its mask by the same factor.
    return compute_typical_intensity(replace_non_finite(array)) / (compute_typical_intensity(valid_mask) or 1)


def compute_guide_channels(mr: Sequence[Volume], pet: Volume) -> list[Float32Array]:
    """Return the `mr` images, normalised, on the grid of the static `pet`. They must already be aligned with it."""
    if not mr:
        return []
    from petlift.transforms.resampling import resample_volume

    channels, brain_mask = [], compute_foreground_mask(pet)
    for image in mr:
        if image.modality not in (Modality.MR, Modality.UNKNOWN):
            raise DataError(f"The guide is not MR but {image.modality}.")
        if image.is_dynamic:
            raise DataError(f"An MR guide must be one 3D image, got {image.frame_count} frames.")
        guide = resample_volume(image.with_array(replace_non_finite(image.array)), pet.grid).array
        intensity_scale = compute_typical_intensity(guide)
        coverage = np.mean(guide[brain_mask] > 0.1 * intensity_scale) if intensity_scale > 0 else 0
        if not coverage > _MIN_GUIDE_COVERAGE:
            raise AlignmentError(
                f"The MR does not cover the PET's brain: it has signal in {coverage:.0%} of it, and over "
                f"{_MIN_GUIDE_COVERAGE:.0%} is required. Register it to the PET first."
            )
        if not (valid_mask := np.isfinite(image.array)).all():
            valid_fraction = resample_volume(image.with_array(valid_mask), pet.grid, fill_value=1).array
            renormalized_guide = np.where(valid_fraction > 0.5, guide / np.maximum(valid_fraction, 0.5), np.nan)
            # Outside the brain, NaN marks a masked background, which stays zero.
            guide = np.where(brain_mask, fill_missing_voxels(renormalized_guide), guide)
            intensity_scale = compute_typical_intensity(guide) or intensity_scale
        channels.append(np.divide(guide, intensity_scale, dtype=np.float32))
    return channels
