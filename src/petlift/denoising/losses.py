"""The objective of Wang et al. 2018 (equations 2 to 4), and further estimation losses."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

_PATCH_AXES = (1, 2, 3, 4)
# Fractions of the scan's typical intensity.
_ERROR_FLOOR, _ACTIVITY_FLOOR = 0.003, 0.03
# Fractions of a patch's RMS activity. The estimate from a quarter-dose scan has a relative error of about 0.07.
_BIAS_TOLERANCE, _LOW_ERROR_CUTOFF, _HIGH_ERROR_CUTOFF = 0.003, 0.052, 0.085


def compute_gan_real_term(logits: Tensor) -> Tensor:
    """Return `E[log D(x, y)]` of equation 2."""
    return logsigmoid(logits).mean()


def compute_gan_fake_term(logits: Tensor) -> Tensor:
    """Return `E[log(1 - D(x, G(x)))]` of equation 2. G minimises it, and D maximises the sum of both terms."""
    return logsigmoid(-logits).mean()


def subtract_target(estimate: Tensor, target: Tensor) -> Tensor:
    """Return `estimate - target`, with value and gradient zero where `target` is NaN."""
    return (estimate - target).masked_fill(target.isnan(), 0)


def compute_estimation_loss(loss_name: str, estimate: Tensor, target: Tensor) -> Tensor:
    """Return the loss "l1" (equation 3, as a mean over voxels), "l2" or "log_l2".

    "log_l2" is the mean logarithm of each patch's MSE. It weights 1 dB equally in every scan, whereas the noisiest
    scans dominate "l2". Voxels where `target` is NaN contribute no error.
    """
    difference = subtract_target(estimate, target)
    if loss_name == "l1":
        return difference.abs().mean()
    patch_mse = difference.square().mean(dim=_PATCH_AXES)
    return patch_mse.mean() if loss_name == "l2" else torch.log(patch_mse + _ERROR_FLOOR**2).mean()


def compute_contrast_bias_loss(estimate: Tensor, target: Tensor, activity_pattern: Tensor) -> Tensor:
    """Return the mean absolute correlation of each patch's error with its `activity_pattern`.

    An MMSE estimate is too low where the pattern is high, which biases every ROI mean. A bias below `_BIAS_TOLERANCE`
    is not penalised. The weight falls below `_LOW_ERROR_CUTOFF`, where there is little bias to remove, and above
    `_HIGH_ERROR_CUTOFF`, where restoring contrast would mostly restore noise.
    """
    difference = subtract_target(estimate, target)
    error_rms = _compute_patch_rms(difference, _ERROR_FLOOR)
    activity_rms = _compute_patch_rms(target.nan_to_num(), _ACTIVITY_FLOOR)
    pattern_rms = _compute_patch_rms(activity_pattern, _ACTIVITY_FLOOR)
    bias = (difference * activity_pattern).mean(dim=_PATCH_AXES) / pattern_rms
    weight = 1 / (
        1 + (_LOW_ERROR_CUTOFF * activity_rms / error_rms) ** 6 + (error_rms / activity_rms / _HIGH_ERROR_CUTOFF) ** 6
    )
    return (weight * (bias.abs() - _BIAS_TOLERANCE * activity_rms).relu() / error_rms).mean()


def _compute_patch_rms(patches: Tensor, floor: float) -> Tensor:
    """Return each patch's RMS, with `floor` added in quadrature and with no gradient."""
    return (patches.detach().square().mean(dim=_PATCH_AXES) + floor**2).sqrt()
