"""Evaluation of a pseudo-CT: its error against the CT, and the error of the PET that is reconstructed with it in 3D."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from petlift.core.arrays import Float32Array, Mask
from petlift.core.hu_conversion import BONE_THRESHOLD_HU, mu_map
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.evaluation.case_images import PseudoCtImages
from petlift.evaluation.case_metrics import MODEL_METHOD, CaseMetrics, build_region_masks
from petlift.metrics.image import bias, compute_dice_coefficient, compute_mean_absolute_error
from petlift.metrics.statistics import compute_z_scores
from petlift.pseudoct.baselines import CtAtlas, create_water_only_ct, fuse_atlases, warp_atlas
from petlift.pseudoct.inputs import find_working_grid, resample_to_array
from petlift.pseudoct.model import CtModel
from petlift.pseudoct.samples import MIN_RELATIVE_UPTAKE, resample_reference_ct
from petlift.reconstruction.noiseless_scan import NoiselessScan
from petlift.runtime.threads import map_in_threads
from petlift.transforms.head_mask import fill_largest_component

WATER_METHOD = "water"
MULTI_ATLAS_METHOD = "multi-atlas"

_HEAD_THRESHOLD_HU = -500


class GroundTruth:
    """The reference CT and PET of one prepared or simulated head. An estimate is an array of HU on `working_grid`.

    Voxels where the CT is NaN are not scored, and are water in both the reference and the estimated mu-map.
    `brain_mask` is the case's brain mask, less the voxels below `MIN_RELATIVE_UPTAKE` times its mean uptake.

    Args:
        images: The case's `t1`, `ct`, `activity` and `brain_mask`.
        slice_count: If given, an estimate replaces the reference CT, and is scored, in only this many central slices.
    """

    def __init__(self, images: Mapping[str, Volume], *, slice_count: int | None = None) -> None:
        self.working_grid = find_working_grid(images["t1"])
        grid = self.working_grid.grid
        ct_hu = resample_reference_ct(images["ct"], grid)
        slice_range = self.working_grid.get_central_slices(slice_count)
        self._valid_mask = np.isfinite(ct_hu) & np.isin(np.arange(grid.shape[2]), slice_range)
        self.ct = Volume(np.nan_to_num(ct_hu), grid.affine, Unit.HU, Modality.CT)
        self.head_mask = fill_largest_component(self.ct.array > _HEAD_THRESHOLD_HU) & self._valid_mask

        activity_array = np.maximum(resample_to_array(images["activity"], grid), 0)
        activity = replace(images["activity"], array=activity_array, affine=grid.affine)
        self._scan = NoiselessScan(activity, mu_map(self.ct), self.working_grid.center_mm)
        self.pet = self._scan.reconstruct_with_mu_map(mu_map(self.ct))

        brain_mask = resample_to_array(images["brain_mask"], grid) > 0.5
        self.brain_mask = brain_mask & (self.pet.array > MIN_RELATIVE_UPTAKE * self.pet.array[brain_mask].mean())
        self.brain_mask[..., : slice_range.start] = self.brain_mask[..., slice_range.stop :] = False

    def reconstruct_pet(self, hu: Float32Array) -> Volume:
        """Reconstruct the noiseless scan with the mu-map of the estimate `hu`."""
        estimated_ct = self.ct.with_array(np.where(self._valid_mask, hu, self.ct.array))
        return self._scan.reconstruct_with_mu_map(mu_map(estimated_ct))

    def compute_percent_error(self, pet: Volume) -> Float32Array:
        """Return the voxelwise error of `pet` in percent of the reference PET, and zero outside `brain_mask`."""
        return 100 * self.brain_mask * (pet.array - self.pet.array) / np.where(self.brain_mask, self.pet.array, 1)

    def compute_metrics(self, hu: Float32Array, pet: Volume) -> dict[str, float]:
        """Return the metrics of the estimate `hu` and of its reconstruction `pet`. `pet_mae` is in the PET's unit."""
        absolute_errors_percent = np.abs(self.compute_percent_error(pet)[self.brain_mask])
        return {
            "pet_error_percent": float(absolute_errors_percent.mean()),
            "within_5_percent": float(np.mean(absolute_errors_percent < 5)),
            "pet_mae": compute_mean_absolute_error(pet, self.pet, self.brain_mask),
            "mae_hu": compute_mean_absolute_error(self.ct.with_array(hu), self.ct, self.head_mask),
            "bone_dice": compute_dice_coefficient(
                self._valid_mask & (hu > BONE_THRESHOLD_HU), self._valid_mask & (self.ct.array > BONE_THRESHOLD_HU)
            ),
        }

    def compute_regional_bias_percent(self, pet: Volume, region_masks: Mapping[str, Mask]) -> dict[str, float]:
        """Return the bias of the mean of `pet` in each ROI."""
        return {region_name: 100 * bias(pet, self.pet, mask) for region_name, mask in region_masks.items()}

    def compute_z_scores(self, hypotheses: Float32Array) -> Float32Array:
        """Return the Z-score of the reference PET among the reconstructions with each of `hypotheses`, in HU.

        The result is zero outside `brain_mask`.
        """
        pet_samples = np.stack([self.reconstruct_pet(hu).array for hu in hypotheses])
        return self.brain_mask * compute_z_scores(self.pet.array, pet_samples)


def evaluate_pseudo_ct(
    model: CtModel,
    images: Mapping[str, Volume],
    label_names: Mapping[int, str],
    atlases: Sequence[CtAtlas],
    device: torch.device,
    *,
    include_z_scores: bool = True,
) -> tuple[CaseMetrics, PseudoCtImages]:
    """Score `model`, a water-only mu-map and, if there are `atlases`, multi-atlas fusion on one case.

    `images` holds the case's images by manifest column.
    """
    truth = GroundTruth(images)
    working_grid, grid = truth.working_grid, truth.working_grid.grid
    estimates = model.estimate([images[column] for column in model.recipe.input_columns], working_grid, device)
    hu_by_method = {WATER_METHOD: create_water_only_ct(working_grid)}
    if atlases:
        warped_atlases = map_in_threads(lambda atlas: warp_atlas(atlas, images["t1"], working_grid), atlases)
        hu_by_method[MULTI_ATLAS_METHOD] = fuse_atlases(warped_atlases, working_grid)
    hu_by_method[MODEL_METHOD] = estimates.ct_hu
    pet_by_method = {method: truth.reconstruct_pet(hu) for method, hu in hu_by_method.items()}
    scores = {method: truth.compute_metrics(hu, pet_by_method[method]) for method, hu in hu_by_method.items()}

    z_scores = None
    if include_z_scores and len(estimates.hypotheses_hu) > 1:
        z_scores = truth.compute_z_scores(estimates.hypotheses_hu)
        scores[MODEL_METHOD]["median_z"] = float(np.median(np.abs(z_scores[truth.brain_mask])))

    region_masks = build_region_masks(truth.brain_mask, grid, images.get("labels"), label_names)
    case_metrics = CaseMetrics(
        scores=scores,
        regions_percent={
            method: truth.compute_regional_bias_percent(pet, region_masks) for method, pet in pet_by_method.items()
        },
        reference="the CT, and the PET that it corrects",
        simulated=images["t1"].acquisition.is_simulated,
    )
    case_images = PseudoCtImages(
        t1=Volume(resample_to_array(images["t1"], grid), grid.affine, modality=Modality.MR),
        pseudo_ct=truth.ct.with_array(estimates.ct_hu),
        reference_ct=truth.ct,
        pet_errors_percent={
            method: truth.compute_percent_error(pet_by_method[method]) for method in (MODEL_METHOD, WATER_METHOD)
        },
        z_scores=z_scores,
        brain_mask=truth.brain_mask,
    )
    return case_metrics, case_images
