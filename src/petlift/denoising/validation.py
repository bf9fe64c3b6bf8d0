"""Checks that an image lies within a denoiser's domain: an unprocessed head PET with a supported voxel size."""

import numpy as np

from petlift.core.arrays import Array, Vector3, replace_non_finite
from petlift.core.hu_conversion import WATER_MU_PER_CM, has_ct_values
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.denoising.inputs import check_pet
from petlift.runtime.errors import FORCE_HINT, DataError
from petlift.segmentation.classes import MR_CONTRASTS
from petlift.segmentation.contrast import detect_brain_contrast
from petlift.training.model_file import ValidRange
from petlift.transforms.foreground import compute_typical_intensity

_MAX_TRANSAXIAL_EXTENT_MM, _MAX_AXIAL_EXTENT_MM = 255, 350
"""By `_measure_activity_extent_mm`, a head is under 190 and 250 mm, and the NEMA body phantom is 240 mm wide."""
_MAX_LABEL_COUNT = 2000
_WATER_MU_VALUES = (WATER_MU_PER_CM / 10, WATER_MU_PER_CM, WATER_MU_PER_CM * 10_000)
"""In 1/mm, in 1/cm, and in the integer scale of MRAC maps."""


def check_denoiser_input(pet: Volume, valid_range: ValidRange) -> None:
    """Raise `DataError` if `pet` is not PET, is already denoised, is outside `valid_range`, or is a body scan."""
    check_pet(pet)
    if pet.provenance is not None:
        raise DataError(
            "The image is already the output of a petlift model, and denoising it again would remove real detail. "
            f"Specify the original scan, {FORCE_HINT}."
        )
    ras_pet = pet.reorient_to_ras()
    voxel_mm = ras_pet.grid.voxel_mm
    _check_voxel_size(voxel_mm, valid_range)
    array = replace_non_finite(_get_last_valid_frame(ras_pet))
    image_type = _classify_non_pet_image(Volume(array, ras_pet.affine)) if pet.modality == Modality.UNKNOWN else ""
    if not image_type and pet.unit == Unit.UNKNOWN:  # A modality without a unit can come from a file name alone.
        image_type = _classify_synthetic_image(array)
    if image_type:
        raise DataError(
            f"The image has no stated modality or no unit, and looks like {image_type}. Specify the PET scan, "
            f"{FORCE_HINT}."
        )
    x_mm, y_mm, z_mm = _measure_activity_extent_mm(array, voxel_mm)
    if not (max(x_mm, y_mm) < _MAX_TRANSAXIAL_EXTENT_MM and z_mm < _MAX_AXIAL_EXTENT_MM):
        raise DataError(
            f"The activity extends over {x_mm:.0f} x {y_mm:.0f} x {z_mm:.0f} mm, as in a scan of the body. The model "
            f"is for the head: under {_MAX_TRANSAXIAL_EXTENT_MM} mm transaxially and {_MAX_AXIAL_EXTENT_MM} mm "
            f"axially. Crop the image to the head, {FORCE_HINT}."
        )


def _check_voxel_size(voxel_mm: Vector3, valid_range: ValidRange) -> None:
    x, y, z = voxel_mm
    (min_voxel_mm, max_voxel_mm), (min_slice_mm, max_slice_mm) = valid_range.voxel_mm, valid_range.slice_mm
    if not (min_voxel_mm <= min(x, y) and max(x, y) <= max_voxel_mm and min_slice_mm <= z <= max_slice_mm):
        raise DataError(
            f"The voxels are {x:.3g} x {y:.3g} x {z:.3g} mm, and the model requires {min_voxel_mm} to {max_voxel_mm} "
            f"mm transaxially and {min_slice_mm} to {max_slice_mm} mm axially. Resample the image, use another model, "
            f"{FORCE_HINT}."
        )


def _get_last_valid_frame(pet: Volume) -> Array:
    reversed_frames = np.moveaxis(pet.array.reshape(*pet.grid.shape, -1), 3, 0)[::-1]
    return next((frame for frame in reversed_frames if np.isfinite(frame).any()), reversed_frames[0])


def _classify_synthetic_image(array: Array) -> str:
    """Recognise label images and attenuation maps, which lack the noise of a scan. Return "" for anything else."""
    subsample = array[:, ::2, ::2]
    positive_mask = subsample[1:] > 0
    values, neighbor_values = subsample[1:][positive_mask], subsample[:-1][positive_mask]
    if not values.size or np.ptp(subsample) == 0:
        return ""
    # A PET stored as integers has equal neighbours too, but mostly in its low background, hence the weights.
    if np.average(values == neighbor_values, weights=values) > 0.5 and len(np.unique(values)) <= _MAX_LABEL_COUNT:
        return "labels or an attenuation map: most voxels equal their neighbours"
    for water_mu in _WATER_MU_VALUES:
        water_mask = np.abs(values / water_mu - 1) < 0.08
        if (
            values[water_mask].sum() > 0.4 * values.sum()
            and np.median(np.abs(values - neighbor_values)[water_mask]) < 0.035 * water_mu
        ):
            return f"an attenuation map: much of it is uniform near {water_mu:g}"
    return ""


def _measure_activity_extent_mm(array: Array, voxel_mm: Vector3) -> list[float]:
    """Return the distance between the 5th and 95th percentiles of the activity distribution along each axis."""
    sagittal_projection = array.sum(axis=0, dtype=float)
    profiles = array.sum(axis=(1, 2), dtype=float), sagittal_projection.sum(axis=1), sagittal_projection.sum(axis=0)
    cumulative_sums = [np.cumsum(np.maximum(profile, 0)) for profile in profiles]
    return [
        spacing_mm * np.ptp(np.searchsorted(cumulative_sum, cumulative_sum[-1] * np.array([0.05, 0.95])))
        for cumulative_sum, spacing_mm in zip(cumulative_sums, voxel_mm, strict=True)
    ]


def _classify_non_pet_image(image: Volume) -> str:
    """Recognise CT, masks and MR, and return "" for anything else. The result rejects an image; it sets no unit."""
    if has_ct_values(image.array):
        return "CT: much of it is near -1,000"
    unique_values = np.unique(image.array[::2, ::2, ::2])
    is_integer_valued = np.array_equal(unique_values, np.rint(unique_values))
    if 1 < len(unique_values) < 20 and is_integer_valued and unique_values[-1] < 256:
        return f"a mask or labels: it has only {len(unique_values)} distinct values, all integers"
    if (contrast := detect_brain_contrast(image)) in MR_CONTRASTS:
        return f"MR: its brain has the contrast of {contrast.name}"
    # Without a brain in its usual pose, the classifier cannot be applied.
    if contrast is None and _has_bright_scalp(image.array, image.grid.voxel_mm):
        return "MR: a bright scalp lies over a dark skull"
    return ""


def _has_bright_scalp(array: Array, voxel_mm: Vector3) -> bool:
    """Return whether the lateral depth profile above the ears has a layer brighter than the brain, and then a dip.

    In PET the scalp is much less intense than the brain, or else the PSF fills the dip at the skull.
    """
    threshold = 0.3 * compute_typical_intensity(array)
    if not (head_mask := array > threshold).any():
        return False
    y, z = (_compute_centroid_offsets(head_mask.sum(axis=(0, 3 - axis))) * voxel_mm[axis] for axis in (1, 2))
    slab = array[:, (y > -40) & (y < 20)][..., (z > 10) & (z < 50)]
    if not slab.size:
        return False
    # Each ray averages a 12 mm strip, so that a noise spike in the air is not taken for the scalp.
    strips = np.array_split(slab, min(5, slab.shape[1]), axis=1)
    rays = np.hstack([oriented_strip.mean(axis=1) for strip in strips for oriented_strip in (strip, strip[::-1])])
    depths_mm = np.arange(0, 45, voxel_mm[0])
    sample_indices = np.minimum((rays > threshold).argmax(axis=0) + np.arange(len(depths_mm))[:, None], len(rays) - 1)
    profile = np.median(np.take_along_axis(rays, sample_indices, axis=0), axis=1)
    brain_intensity = np.median(profile[depths_mm >= 25]) if depths_mm[-1] >= 25 else 0
    dip_mask = profile < 0.65 * np.minimum(np.maximum.accumulate(profile), brain_intensity)
    return bool(threshold < brain_intensity < profile[depths_mm <= 10].max() and dip_mask[depths_mm < 25].any())


def _compute_centroid_offsets(weights: Array) -> Array:
    """Return the signed distance in voxels of each index from the centroid of `weights`."""
    indices = np.arange(len(weights))
    return indices - np.average(indices, weights=weights)
