"""Pseudo-CT inference for one subject: input checks, preprocessing, synthesis, and resampling to the T1's grid."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from petlift.core import hu_conversion
from petlift.core.acquisition import Acquisition
from petlift.core.hu_conversion import AIR_HU
from petlift.core.provenance import Provenance
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.pseudoct.coverage import check_vertex_valid
from petlift.pseudoct.inputs import find_working_grid
from petlift.pseudoct.missing import clean_mr
from petlift.pseudoct.model import CtModel
from petlift.pseudoct.validation import check_head, check_mr, check_sampling
from petlift.runtime.errors import ArgumentError
from petlift.runtime.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_TASK_NAME = "Pseudo-CT"


@dataclass(frozen=True)
class PseudoCt:
    """The result of `pseudo_ct`.

    Attributes:
        ct: The pseudo-CT, in HU at 120 kVp on the T1's grid.
        uncertainty: The standard deviation of the model's hypotheses, in HU on the T1's grid. It is None if the
            model has one hypothesis and no dropout.
        pet_uncertainty: The standard deviation of the PET over attenuation corrections with each hypothesis, on the
            PET's grid and in its unit. It is None if no PET was given.
    """

    ct: Volume
    uncertainty: Volume | None
    pet_uncertainty: Volume | None

    @cached_property
    def mu_map(self) -> Volume:
        """The attenuation map of `ct`, in 1/cm at 511 keV on the T1's grid."""
        return hu_conversion.mu_map(self.ct)


def estimate_pseudo_ct(
    model: CtModel,
    mr_images: Mapping[str, Volume],
    pet: Volume | None = None,
    *,
    provenance: Provenance,
    device: torch.device,
    force: bool,
    progress: ProgressCallback = ignore_progress,
) -> PseudoCt:
    """Check the MR images, and estimate the pseudo-CT and its uncertainty.

    Args:
        model: The trained model.
        mr_images: The T1 followed by any T2, with the keys `T1` and `T2`. The T2 is registered to the T1.
        pet: An attenuation-corrected PET to which the uncertainty is propagated.
        provenance: Attached to each output image.
        device: The device for the network.
        force: Skip the checks of resolution, weighting and coverage.
        progress: Called at the start of each step.
    """
    _check_inputs(model, mr_images, force=force)
    start_time = time.perf_counter()
    progress(_TASK_NAME, 0, "segmenting the head")
    t1, missing_mask = clean_mr(mr_images["T1"])
    working_grid, network_inputs = find_working_grid(t1), {"T1": t1}
    logger.info("T1 shape: %s; working grid shape: %s", t1.grid.shape, working_grid.grid.shape)
    if "T2" in mr_images:
        from petlift.registration.rigid import register_to_t1

        t2, _ = clean_mr(mr_images["T2"])
        network_inputs["T2"] = register_to_t1(t2, t1).transform_volume(t2)
    progress(_TASK_NAME, 0.3, "estimating")
    estimates = model.estimate(list(network_inputs.values()), working_grid, device)
    if not force:
        check_vertex_valid(t1.with_array(missing_mask), working_grid)
        check_head(network_inputs, working_grid, estimates.ct_hu)

    ct_hu = working_grid.resample_to_grid(estimates.ct_hu - AIR_HU, t1.grid) + np.float32(AIR_HU)
    if missing_mask.any():  # Missing voxels outside the head are air.
        head_fraction = working_grid.resample_to_grid(working_grid.head_mask.astype(np.float32), t1.grid)
        missing_mask &= (ct_hu > AIR_HU + 100) | (head_fraction > 0.5)
        ct_hu[missing_mask] = np.nan
    ct = Volume(ct_hu, t1.affine, Unit.HU, Modality.CT, Acquisition(kvp=120), patient=t1.patient, provenance=provenance)

    uncertainty = pet_uncertainty = None
    deviation_provenance = replace(provenance, is_deviation=True)
    if len(estimates.hypotheses_hu) > 1:
        deviation_hu = working_grid.resample_to_grid(estimates.hypotheses_hu.std(axis=0, ddof=1), t1.grid)
        deviation_hu[missing_mask] = np.nan
        uncertainty = Volume(
            deviation_hu, t1.affine, Unit.HU, Modality.OTHER, patient=t1.patient, provenance=deviation_provenance
        )
    if pet is not None:
        # Deferred, because it loads the projector.
        from petlift.pseudoct.uncertainty import compute_pet_uncertainty

        progress(_TASK_NAME, 0.5, "reconstructing the PET with each hypothesis")
        pet_deviation = compute_pet_uncertainty(pet, t1, estimates, working_grid)
        pet_uncertainty = replace(pet_deviation, patient=t1.patient, provenance=deviation_provenance)
    progress(_TASK_NAME, 1, "")
    logger.info("Estimated the pseudo-CT on %s in %.1f s", device, time.perf_counter() - start_time)
    return PseudoCt(ct, uncertainty, pet_uncertainty)


def _check_inputs(model: CtModel, mr_images: Mapping[str, Volume], *, force: bool) -> None:
    if len(mr_images) != len(model.recipe.input_columns):
        raise ArgumentError(
            "This model requires a T2 in addition to the T1. Pass `t2`."
            if model.recipe.t2
            else "This model takes no T2. Omit `t2`."
        )
    for image_name, image in mr_images.items():
        check_mr(image, image_name)
        if not force:
            check_sampling(image, image_name, model.card.valid_range)
