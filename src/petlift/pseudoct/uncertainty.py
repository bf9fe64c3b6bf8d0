"""Propagation of the variation between pseudo-CT hypotheses to the attenuation-corrected PET."""

import logging
from dataclasses import replace

import numpy as np

from petlift.core.arrays import Float32Array
from petlift.core.hu_conversion import convert_hu_to_mu_per_cm
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.pseudoct.inputs import WorkingGrid, resample_to_array
from petlift.pseudoct.model import CtEstimates
from petlift.reconstruction.noiseless_scan import NoiselessScan
from petlift.registration.rigid import register_to_pet
from petlift.runtime.errors import DataError
from petlift.runtime.progress import ignore_progress
from petlift.segmentation.head_motion import correct_head_motion
from petlift.transforms.resampling import smooth_volume

logger = logging.getLogger(__name__)

_ACTIVITY_FWHM_MM = 5
_MIN_MEAN_FRACTION = 0.02
"""The lower bound of the denominator of the coefficient of variation, relative to the image mean."""


def compute_pet_uncertainty(pet: Volume, t1: Volume, estimates: CtEstimates, working_grid: WorkingGrid) -> Volume:
    """Return the standard deviation of `pet` over attenuation corrections with each hypothesis in `estimates`.

    The mean of the motion-corrected frames of `pet` is registered to `t1`, projected without noise through the
    pseudo-CT, and reconstructed with each hypothesis. The coefficient of variation of these reconstructions then scales
    the mean frame. The result is on the PET's grid and in its unit, and is NaN where every frame is NaN.
    """
    if pet.modality not in (Modality.PET, Modality.UNKNOWN):
        raise DataError(f"`pet` must be a PET image, got {pet.modality}. Select the PET series.")
    if pet.acquisition.attenuation_corrected is False:
        raise DataError("`pet` must be attenuation-corrected, and its header states that it is not. Use the AC series.")
    grid = working_grid.grid
    static_pet = (correct_head_motion(pet, ignore_progress)[0] if pet.is_dynamic else pet).compute_mean_frame()
    aligned_pet = replace(static_pet, affine=register_to_pet(t1, static_pet).fixed_to_moving @ static_pet.affine)
    activity = smooth_volume(
        Volume(np.maximum(resample_to_array(aligned_pet, grid), 0), grid.affine), _ACTIVITY_FWHM_MM
    )

    def to_mu_map(hu: Float32Array) -> Volume:
        return Volume(convert_hu_to_mu_per_cm(hu), grid.affine, Unit.PER_CM)

    logger.info("Reconstructing the PET with %d hypotheses", len(estimates.hypotheses_hu))
    scan = NoiselessScan(activity, to_mu_map(estimates.ct_hu), working_grid.center_mm)
    reconstructions = np.stack([scan.reconstruct_with_mu_map(to_mu_map(hu)).array for hu in estimates.hypotheses_hu])
    mean_reconstruction = np.maximum(reconstructions.mean(axis=0), _MIN_MEAN_FRACTION * reconstructions.mean())
    variation_coefficient = reconstructions.std(axis=0, ddof=1) / mean_reconstruction * working_grid.head_mask
    deviation = working_grid.resample_to_grid(variation_coefficient, aligned_pet.grid) * np.abs(static_pet.array)
    deviation[~np.isfinite(pet.array).reshape(*deviation.shape, -1).any(axis=3)] = np.nan
    return Volume(deviation, pet.affine, pet.unit, Modality.OTHER)
