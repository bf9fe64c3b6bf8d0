"""The conversion of a site's MR and CT of one head to a training case for pseudo-CT."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask
from petlift.core.grid import Grid
from petlift.core.hu_conversion import AIR_HU, BONE_THRESHOLD_HU, convert_mu_to_hu_at_120_kvp, mu_map
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.metrics.image import compute_dice_coefficient
from petlift.pseudoct.inputs import compute_mr_channels, find_working_grid, resample_to_array
from petlift.pseudoct.missing import clean_mr
from petlift.pseudoct.validation import check_skull
from petlift.registration.ct_to_mr import register_ct_to_mr, remove_couch_and_holder
from petlift.registration.rigid import register_to_t1
from petlift.runtime.errors import AlignmentError
from petlift.segmentation.brain import segment_brain
from petlift.simulation.labels import UPTAKE_BQ_PER_ML, Label, Tracer
from petlift.transforms.acquired_region import find_imaged_region
from petlift.transforms.head_mask import fill_largest_component
from petlift.transforms.resampling import resample_volume

logger = logging.getLogger(__name__)

_MIN_HEAD_DICE = 0.85


@dataclass(frozen=True)
class PreparedHead:
    """The result of `prepare_head`."""

    images: dict[str, Volume]
    """By manifest column, all on one grid."""
    metrics: dict[str, float]
    """By column of `checks.csv`."""
    ct_transform: Array
    """The rigid part of the registration: the 4 x 4 map from positions in the original CT to those in the T1."""


def prepare_head(t1: Volume, ct: Volume, t2: Volume | None, pet: Volume | None) -> PreparedHead:
    """Register `ct` and `t2` to `t1`, and derive the masks, the labels and the activity that training needs.

    Args:
        t1: It must be registered to `pet`.
        ct: In HU, with or without the couch. The result is NaN where it does not cover the head.
        t2: An optional second MR contrast.
        pet: The activity, whose grid the results take. Without it, they have a Biograph mMR's sampling, and the
            activity is synthesised from the labels.
    """
    t1_fov, (t1, t1_missing_mask) = find_imaged_region(t1), clean_mr(t1)
    working_grid = find_working_grid(t1)
    working_t1 = _resample_mr(t1, working_grid.grid)
    check_skull(compute_mr_channels([working_t1], working_grid)[0], working_grid)
    grid = pet.grid if pet else working_grid.grid
    patient_ct = remove_couch_and_holder(replace(ct, unit=Unit.HU, modality=Modality.CT))
    registration = register_ct_to_mr(patient_ct, working_t1)

    # The conversion from HU is not linear, so it is the attenuation coefficient that is interpolated.
    mu_per_cm = registration.resample_volume(mu_map(patient_ct), grid).array
    if (ct_missing_mask := np.isnan(ct.array)).any():
        mu_per_cm[registration.resample_volume(Volume(ct_missing_mask, ct.affine), grid).array > 0.02] = np.nan
    mu_per_cm *= resample_to_array(t1_fov, grid)  # The target ends with the MR's FOV.
    if t1_missing_mask.any():
        mu_per_cm[resample_to_array(t1.with_array(t1_missing_mask), grid) > 0.02] = np.nan
    mr_head_mask = resample_to_array(Volume(working_grid.head_mask, working_grid.grid.affine), grid) > 0.5
    missing_mask = np.isnan(mu_per_cm) & ndimage.binary_dilation(mr_head_mask, iterations=2)
    hu_values = convert_mu_to_hu_at_120_kvp(np.nan_to_num(mu_per_cm))
    ct_head_mask = fill_largest_component(hu_values > AIR_HU / 2)
    head_dice = compute_dice_coefficient(ct_head_mask, mr_head_mask & ~missing_mask)
    if not head_dice > _MIN_HEAD_DICE:
        raise AlignmentError(
            f"ct and t1 do not show the same head: after registration, the Dice coefficient of their head masks is "
            f"{head_dice:.2f}, and must exceed {_MIN_HEAD_DICE}. Check that they are a pair."
        )
    missing_mask |= _find_truncated_voxels(ct_head_mask, mr_head_mask)

    labels, working_brain_mask = segment_brain(working_t1, registration.resample_volume(patient_ct, working_grid.grid))
    head_mask = ct_head_mask | (mr_head_mask & missing_mask)
    brain_mask = resample_to_array(working_brain_mask, grid) > 0.5
    images = {
        "t1": _resample_mr(t1, grid),
        "ct": replace(
            patient_ct,
            array=np.where(missing_mask, np.nan, hu_values),
            affine=grid.affine,
            acquisition=replace(patient_ct.acquisition, kvp=120),
        ),
        "mask": Volume(head_mask.astype(np.uint8), grid.affine, Unit.LABEL, Modality.OTHER),
        "brain_mask": Volume(brain_mask.astype(np.uint8), grid.affine, Unit.LABEL, Modality.OTHER),
        "labels": resample_volume(labels, grid),
        "activity": pet
        or _synthesize_fdg_activity(labels, np.where(missing_mask, 0, hu_values), head_mask & ~brain_mask, grid),
    }
    if t2:
        images["t2"] = _resample_mr(register_to_t1(t2, t1).transform_volume(t2), grid)
    bone_points_mm = grid.to_mm(np.argwhere(hu_values > BONE_THRESHOLD_HU)[::10])
    non_rigid_mm = np.linalg.norm(registration.compute_spline_displacements_mm(bone_points_mm), axis=1).max(initial=0)
    logger.info("Prepared a head of shape %s: Dice %.3f, non-rigid part %.1f mm", grid.shape, head_dice, non_rigid_mm)
    return PreparedHead(
        images,
        {"head_dice": head_dice, "non_rigid_mm": float(non_rigid_mm)},
        np.linalg.inv(registration.rigid_registration.fixed_to_moving),
    )


def _find_truncated_voxels(ct_head_mask: Mask, mr_head_mask: Mask) -> Mask:
    """Return the parts of the head, such as the nose or an ear, that are outside the CT's FOV and stored as air."""
    uncovered_mask = mr_head_mask & ~ndimage.binary_dilation(ct_head_mask, iterations=3)
    return ndimage.binary_dilation(uncovered_mask, iterations=4) & ~ct_head_mask


def _synthesize_fdg_activity(labels: Volume, hu_values: Array, extracerebral_mask: Mask, grid: Grid) -> Volume:
    """Return the typical FDG uptake of `labels`, plus that of muscle in the soft tissue of `extracerebral_mask`."""
    uptake_by_label = UPTAKE_BQ_PER_ML[Tracer.FDG]
    soft_tissue_fraction = extracerebral_mask * np.clip(1 - np.abs(hu_values) / 1000, 0, 1)
    brain_activity = resample_to_array(Volume(uptake_by_label[labels.array], labels.affine), grid)
    activity = brain_activity + soft_tissue_fraction * uptake_by_label[Label.MUSCLE]
    return Volume(activity, grid.affine, Unit.BQ_PER_ML, Modality.PET)


def _resample_mr(mr: Volume, grid: Grid) -> Volume:
    return replace(mr, array=resample_to_array(mr, grid), affine=grid.affine, modality=Modality.MR)
