"""The losses of Kläser et al. 2019, and the true PET residual that their second network imitates."""

import torch
from torch import Tensor
from torch.nn import functional

from petlift.core.hu_conversion import AIR_HU, convert_hu_to_mu_per_cm
from petlift.networks.synthesis import SynthesisNetwork
from petlift.pseudoct.batches import CtBatch
from petlift.pseudoct.inputs import HU_PER_UNIT
from petlift.reconstruction.attenuation_residual import RESIDUAL_MATRIX_SIZE, compute_pet_residual

_RELAXATION_WEIGHT = 0.05
"""Relaxed winner-takes-all (Rupprecht et al., ICCV 2017). Without it, a hypothesis that never wins has no gradient."""


def compute_ct_losses(estimates: Tensor, batch: CtBatch) -> Tensor:
    """Return the mean squared error of each estimate, with shape (batch, estimate)."""
    return ((estimates - batch.ct) * batch.valid_mask).square().flatten(2).mean(2)


def compute_winner_takes_all_loss(losses: Tensor) -> Tensor:
    """Return the batch mean of the relaxed `min_j L(f_j(x), y)` of section 2.1, from (batch, hypothesis) losses."""
    return (1 - _RELAXATION_WEIGHT) * losses.min(1).values.mean() + _RELAXATION_WEIGHT * losses.mean()


def compute_pet_residuals(estimates: Tensor, batch: CtBatch) -> Tensor:
    """Return the linearised PET error, in percent, when each estimate replaces its patch of the true CT.

    The result has the shape (batch, estimate, x, y, z) on the FOV grid, and is zero outside the brain.
    """
    estimated_mu, true_mu = (convert_hu_to_mu_per_cm(HU_PER_UNIT * ct + AIR_HU) for ct in (estimates, batch.ct))
    mu_errors = _pad_patches_to_fov((estimated_mu - true_mu) * batch.valid_mask, batch)
    activity = _average_slice_pairs(batch.fov_channels[:, :1])
    activity_slices, error_slices = (tensor.permute(2, 3, 0, 4, 1).flatten(2, 3) for tensor in (activity, mu_errors))
    residuals = compute_pet_residual(activity_slices[..., 0], error_slices).unflatten(2, (len(mu_errors), -1))
    return residuals.permute(2, 4, 0, 1, 3) * _compute_residual_weights(batch)


def predict_pet_residuals(imitator: SynthesisNetwork, estimates: Tensor, batch: CtBatch) -> Tensor:
    """Return `g(y, f(x))` of section 2.2: the prediction of `compute_pet_residuals` by `imitator` from the CTs."""
    ct_errors = _pad_patches_to_fov((estimates - batch.ct) * batch.valid_mask, batch)
    true_ct = _average_slice_pairs(batch.fov_channels[:, 2:]).expand_as(ct_errors)
    # The second channel is the amplified difference, because the two CTs are nearly equal.
    inputs = torch.stack([true_ct - 1, 10 * ct_errors], 2).flatten(0, 1)
    box_coordinates = torch.tensor([[-1.0, -1, 0], [1, 1, 0]], device=inputs.device).expand(len(inputs), 2, 3)
    return imitator(inputs, box_coordinates).reshape(ct_errors.shape) * _compute_brain_mask(batch)


def sum_absolute_errors(estimate: Tensor, batch: CtBatch) -> Tensor:
    """Return `[[CT error sum in HU, PET error sum in percent], [head voxel count, brain voxel count]]`."""
    head_mask = batch.valid_mask & (batch.ct > 0.5)
    ct_errors_hu = (estimate - batch.ct).abs()[head_mask] * HU_PER_UNIT
    pet_errors_percent = compute_pet_residuals(estimate, batch).abs()
    totals = [ct_errors_hu.sum(), pet_errors_percent.sum(), head_mask.sum(), _compute_brain_mask(batch).sum()]
    return torch.stack(totals).reshape(2, 2)


def _compute_residual_weights(batch: CtBatch) -> Tensor:
    return _average_slice_pairs(batch.fov_channels[:, 1:2])


def _compute_brain_mask(batch: CtBatch) -> Tensor:
    return _compute_residual_weights(batch) > 0


def _pad_patches_to_fov(patches: Tensor, batch: CtBatch) -> Tensor:
    """Downsample `patches` by 2, and zero-pad each to whole FOV slices at its offset."""
    coarse_patches = _average_slice_pairs(patches.unflatten(2, (-1, 2)).sum(3).unflatten(3, (-1, 2)).sum(4)) / 4
    padding_x, padding_y = (RESIDUAL_MATRIX_SIZE - size for size in coarse_patches.shape[2:4])
    return torch.stack(
        [
            functional.pad(patch, (0, 0, offset_y, padding_y - offset_y, offset_x, padding_x - offset_x))
            for patch, (offset_x, offset_y) in zip(coarse_patches, batch.fov_offsets, strict=True)
        ]
    )


def _average_slice_pairs(slices: Tensor) -> Tensor:
    """Downsample the last axis by 2, unless its length is 1."""
    return slices if slices.shape[-1] == 1 else (slices[..., ::2] + slices[..., 1::2]) / 2
