"""A three-step denoiser: a Wiener filter, a small U-net that corrects it, and layers that restore contrast.

The first two steps give the minimum mean squared error (MMSE) estimate. Any such estimate is biased towards the local
mean, which lowers grey matter and lesions. The last step accepts a slightly higher error to remove that bias.

The networks' inputs are ratios to the local activity or to the filter's expected error, and their corrections are in
units of that error. A low-noise scan is therefore almost unchanged, and a lesion hotter than any in training is not
clipped. Images stay in float32, because the rounding error of bfloat16 is comparable to the noise of a good scan.
"""

from itertools import cycle

import torch
from torch import Tensor, nn

from petlift.networks.layers import Convolution, disable_autocast, to_channels_last
from petlift.networks.wiener import (
    BLOCK_STRIDE,
    CONTEXT_FEATURE_COUNT,
    BlockWiener,
    WienerOutput,
    apply_separable_matrices,
)

_SUBVOXEL_COUNT = 8
"""The networks run at half resolution, with the voxels of each 2 x 2 x 2 cube as channels (space-to-depth)."""
_FEATURE_COUNT = 3 * _SUBVOXEL_COUNT + 4 + CONTEXT_FEATURE_COUNT
_LOW_PASS_SIGMA_MM = 4.5
"""The scan's content below this Gaussian low-pass (11 mm FWHM) is restored, which preserves the means of large ROIs."""


class RefinedWiener(nn.Module):
    """Denoises the first channel, guided by any further channels. Each spatial size must be a multiple of 4.

    In training mode it returns three channels, each with its own loss: the MMSE estimate, the Wiener filter's output,
    and the contrast-restored estimate, whose gradient reaches only `restorer`.
    """

    size_multiple = BLOCK_STRIDE
    """Tiles that start at multiples of this have the same DCT blocks."""
    receptive_radius = 32
    """Voxels beyond this distance have a negligible effect."""
    tile_size = 176

    def __init__(self, in_channels: int = 1, width: int = 32) -> None:
        super().__init__()
        self.wiener = BlockWiener()
        self.stem = Convolution(_FEATURE_COUNT, width, 1, has_bias=True)
        self.guide = Convolution((in_channels - 1) * _SUBVOXEL_COUNT, width, gain=0.7) if in_channels > 1 else None
        coarse_branch = nn.Sequential(
            Convolution(width, 2 * width, 2),
            *(_ExpansionBlock(2 * width) for _ in range(4)),
            Convolution(2 * width, width, 2, is_transposed=True, gain=0.5),
        )
        self.body = nn.Sequential(
            _ExpansionBlock(width),
            _ExpansionBlock(width),
            _SkipConnection(coarse_branch),
            _ExpansionBlock(width),
            _ExpansionBlock(width),
        )
        self.head = Convolution(width, _SUBVOXEL_COUNT + 2, 1, gain=0)
        restorer_width = 3 * width // 4
        self.restorer = nn.Sequential()
        self.restorer.stem = Convolution(_FEATURE_COUNT, restorer_width, 1, has_bias=True)
        self.restorer.body = nn.Sequential(_ExpansionBlock(restorer_width), _ExpansionBlock(restorer_width))
        self.restorer.head = Convolution(restorer_width, _SUBVOXEL_COUNT + 2, 1, gain=0)

    def forward(self, x: Tensor, voxel_mm: Tensor) -> Tensor:
        scan = x[:, :1]
        with disable_autocast(x):
            wiener_output = self.wiener(scan, voxel_mm)
            mmse_step = _RefinementStep(wiener_output.image, scan, wiener_output)
        hidden_features = self.stem(mmse_step.features)
        if self.guide:
            hidden_features = hidden_features + self.guide(_compute_guide_features(x[:, 1:]))
        mmse_estimate = mmse_step.apply_correction(self.head(self.body(hidden_features)))
        with disable_autocast(x), torch.no_grad():
            restoration_step = _RefinementStep(mmse_estimate.detach(), scan, wiener_output)
        restored_estimate = restoration_step.apply_correction(self.restorer(restoration_step.features))
        if self.training:
            return torch.cat([mmse_estimate, wiener_output.image, restored_estimate], 1)
        with disable_autocast(x):
            residuals, batch_sigmas = (scan - restored_estimate).split(1), (_LOW_PASS_SIGMA_MM / voxel_mm).tolist()
            low_pass_residuals = [
                _apply_gaussian(residual, *sigmas) for residual, sigmas in zip(residuals, batch_sigmas, strict=True)
            ]
            return restored_estimate + torch.cat(low_pass_residuals)


class _RefinementStep:
    """Encodes an estimate as a network's input features, and applies that network's output as a correction."""

    def __init__(self, estimate: Tensor, scan: Tensor, wiener_output: WienerOutput) -> None:
        expected_error, residual_rms = wiener_output.expected_error, wiener_output.residual_rms
        self._estimate, self._expected_error = estimate, expected_error
        subvoxels, self._transition_band, self._residual = map(
            _convert_space_to_depth, (estimate, wiener_output.transition_band, scan - estimate)
        )
        cube_mean = subvoxels.mean(1, keepdim=True)
        local_mean = _apply_gaussian(cube_mean, 1)
        local_activity = _apply_gaussian(cube_mean.detach().abs(), 3) + 0.02
        features = (
            (subvoxels - local_mean) / (0.15 * local_activity + expected_error),
            self._transition_band * (2 / expected_error),
            self._residual * (0.6 / residual_rms),
            2 * (local_mean / local_activity - 1),
            2 * (cube_mean / local_activity - 1),
            (expected_error / local_activity).log() + 2.5,
            (residual_rms / expected_error).log(),
            wiener_output.context_features,
        )
        self.features = torch.cat([feature.movedim(1, -1) for feature in features], -1).movedim(-1, 1)

    def apply_correction(self, network_output: Tensor) -> Tensor:
        """Return the estimate plus a learned offset and learned multiples of the transition band and the residual."""
        offset, transition_gain, residual_gain = network_output.float().split([_SUBVOXEL_COUNT, 1, 1], 1)
        with disable_autocast(network_output):
            scan_detail = _convert_depth_to_space(
                0.5 * transition_gain * self._transition_band + 0.1 * residual_gain * self._residual
            )
            smoothed_offset = _apply_gaussian(_convert_depth_to_space(offset * self._expected_error), 0.6)
            return self._estimate + smoothed_offset + scan_detail


def _compute_guide_features(guides: Tensor) -> Tensor:
    """Return the high-pass of `guides` relative to their local mean, which is invariant to the MR bias field."""
    with disable_autocast(guides):
        local_mean = _apply_gaussian(guides, 2.5)
        return to_channels_last(_convert_space_to_depth(4 * (guides - local_mean) / (local_mean.abs() + 0.1)))


class _ExpansionBlock(nn.Module):
    """A residual block: a 3 x 3 x 3 convolution to `2 * width` channels, a ReLU, and a pointwise projection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(width, 2 * width, has_bias=True, gain=2**0.5)
        self.second = Convolution(2 * width, width, 1, gain=0.4)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class _SkipConnection(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(x)


def _convert_space_to_depth(x: Tensor) -> Tensor:
    cubes = x.reshape(*x.shape[:2], *(size for axis_length in x.shape[2:] for size in (axis_length // 2, 2)))
    return cubes.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).movedim(-1, 1)


def _convert_depth_to_space(x: Tensor) -> Tensor:
    cubes = x.movedim(1, -1).unflatten(-1, (2, 2, 2))
    return cubes.permute(0, 1, 4, 2, 5, 3, 6).reshape(len(x), 1, *(2 * axis_length for axis_length in x.shape[2:]))


def _apply_gaussian(x: Tensor, *sigmas: float) -> Tensor:
    """Apply a Gaussian truncated at 4 sigma. `sigmas` is in voxels: one value, or one for each axis."""
    matrices = []
    for axis_length, sigma in zip(x.shape[2:], cycle(sigmas)):
        indices = torch.arange(axis_length, device=x.device)
        distances = (indices[:, None] - indices).abs() / sigma
        matrices.append(nn.functional.normalize(torch.exp(-0.5 * distances.clamp(max=9) ** 2) * (distances < 4), p=1))
    return apply_separable_matrices(x, matrices)
