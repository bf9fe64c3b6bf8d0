"""A block-wise Wiener filter whose gains an MLP predicts from each block's power spectrum.

Scanners and reconstructions differ mostly in the spectra of their signal and noise. Convolutions learn to infer
those slowly, whereas a measured spectrum gives them directly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

BLOCK_SIZE, BLOCK_STRIDE = 24, 16
CONTEXT_FEATURE_COUNT = 8
"""The number of learned features per block that the filter outputs for the following network."""

_TRANSAXIAL_BAND_COUNT, _AXIAL_BAND_COUNT = 10, 8
_BAND_COUNT = _TRANSAXIAL_BAND_COUNT * _AXIAL_BAND_COUNT
_HIDDEN_WIDTH = 192
_REFERENCE_VOXEL_MM = 2.2
_DC_INDEX = (slice(None), *(slice(None), 0) * 3)
"""Selects the zero-frequency coefficient of every block."""


def apply_separable_matrices(x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one (output, input) matrix along each of the last three axes of `x`."""
    x_matrix, y_matrix, z_matrix = matrices
    x = y_matrix @ (x @ z_matrix.T)
    return (x_matrix @ x.flatten(-2)).unflatten(-1, x.shape[-2:])


class BlockDct:
    """The DCT of overlapping blocks of an image. Coefficients have shape (batch, block, x, block, y, block, z)."""

    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        offsets = torch.arange(BLOCK_SIZE, device=device)
        dct_matrix = nn.functional.normalize(torch.cos(math.pi * offsets[:, None] * (offsets + 0.5) / BLOCK_SIZE))
        window = torch.sin(math.pi * (offsets + 0.5) / BLOCK_SIZE) ** 2
        self._analysis_matrices, self._synthesis_matrices, self._interpolation_matrices = [], [], []
        for axis_length in shape:
            max_start = axis_length - BLOCK_SIZE
            block_starts = torch.tensor([*range(0, max_start, BLOCK_STRIDE), max(max_start, 0)], device=device)
            # An axis shorter than a block is mirrored.
            indices = (block_starts[:, None] + offsets) % (2 * axis_length)
            indices = torch.minimum(indices, 2 * axis_length - 1 - indices)
            selection_matrices = (indices[..., None] == torch.arange(axis_length, device=device)).float()
            weights = selection_matrices * window[:, None]
            weights = weights / weights.sum((0, 1))
            self._analysis_matrices.append((dct_matrix @ selection_matrices).flatten(0, 1))
            self._synthesis_matrices.append((dct_matrix @ weights).flatten(0, 1).T)
            self._interpolation_matrices.append(weights.sum(1).unflatten(1, (-1, 2)).mean(2).T)

    def compute_coefficients(self, image: Tensor) -> Tensor:
        shape = (size for matrix in self._analysis_matrices for size in (len(matrix) // BLOCK_SIZE, BLOCK_SIZE))
        return apply_separable_matrices(image, self._analysis_matrices).reshape(len(image), *shape)

    def reconstruct_image(self, coefficients: Tensor) -> Tensor:
        coefficients = coefficients.reshape(-1, 1, *map(len, self._analysis_matrices))
        return apply_separable_matrices(coefficients, self._synthesis_matrices)

    def interpolate_block_values(self, values: Tensor) -> Tensor:
        """Interpolate `values` of shape (batch, block, block, block, channel) to an image at half resolution."""
        return apply_separable_matrices(values.movedim(-1, 1), self._interpolation_matrices)


@dataclass(frozen=True)
class WienerOutput:
    """The output of `BlockWiener`, whose gain is `g`.

    Attributes:
        image: The filtered image.
        transition_band: The input filtered by `g (1 - g)`, which passes the frequencies with an SNR near 1.
        expected_error: The predicted RMS error of `image`, at half resolution.
        residual_rms: The RMS of the input minus `image`, at half resolution.
        context_features: `CONTEXT_FEATURE_COUNT` learned channels, at half resolution.
    """

    image: Tensor
    transition_band: Tensor
    expected_error: Tensor
    residual_rms: Tensor
    context_features: Tensor


class BlockWiener(nn.Module):
    """The learned filter. It preserves each block's mean. Images are (batch, 1, x, y, z), with even x, y and z."""

    transaxial_bands: Tensor
    axial_bands: Tensor

    def __init__(self) -> None:
        super().__init__()
        frequencies = torch.arange(BLOCK_SIZE) / BLOCK_SIZE
        radial_frequencies = torch.hypot(frequencies[:, None], frequencies) / 1.1
        transaxial_bands = _compute_band_weights(radial_frequencies, _TRANSAXIAL_BAND_COUNT)
        axial_bands = _compute_band_weights(frequencies / frequencies[-1], _AXIAL_BAND_COUNT)
        self.register_buffer("transaxial_bands", transaxial_bands, persistent=False)
        self.register_buffer("axial_bands", axial_bands, persistent=False)
        self.stem = nn.Linear(_BAND_COUNT + 3, _HIDDEN_WIDTH)
        self.body = nn.Sequential(
            nn.SiLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.SiLU(),
        )
        self.head = nn.Linear(_HIDDEN_WIDTH, _BAND_COUNT + CONTEXT_FEATURE_COUNT)
        with torch.no_grad():
            self.head.weight *= 0.1
            # The untrained filter is a mild low-pass.
            initial_logits = 2.5 - torch.arange(_TRANSAXIAL_BAND_COUNT) / 3
            self.head.bias[:_BAND_COUNT] = initial_logits.repeat_interleave(_AXIAL_BAND_COUNT)

    def forward(self, image: Tensor, voxel_mm: Tensor) -> WienerOutput:
        """Filter `image`. `voxel_mm` has shape (batch, 3)."""
        dct = BlockDct(image.shape[2:], image.device)
        coefficients = dct.compute_coefficients(image)
        power = coefficients.square()
        dc_power = power[_DC_INDEX][..., None] / BLOCK_SIZE**3
        power[_DC_INDEX] = 0
        # The name is reused so that the full-size tensor can be freed: it now holds the power in each band.
        power = torch.einsum("bixjykv,xyu->bijkuv", power @ self.axial_bands, self.transaxial_bands).flatten(-2)
        features = self._compute_block_features(power, dc_power, voxel_mm)
        logits, context_features = self.head(self.body(self.stem(features))).split(
            [_BAND_COUNT, CONTEXT_FEATURE_COUNT], -1
        )

        band_gains = torch.sigmoid(2 * logits)
        gain_grid = band_gains.unflatten(-1, (_TRANSAXIAL_BAND_COUNT, _AXIAL_BAND_COUNT))
        gains = torch.einsum("bijkuv,xyu->bixjykv", gain_grid, self.transaxial_bands) @ self.axial_bands.T
        gains[_DC_INDEX] = 1
        filtered_coefficients = gains * coefficients
        with torch.no_grad():
            transition_band = dct.reconstruct_image(
                torch.addcmul(filtered_coefficients, gains, filtered_coefficients, value=-1)
            )
            energies = torch.stack(
                [(power * factor * (1 - band_gains)).sum(-1) for factor in (band_gains, 1 - band_gains)], -1
            )
            rms_maps = dct.interpolate_block_values(torch.sqrt(energies / BLOCK_SIZE**3 + 1e-8))
            expected_error, residual_rms = rms_maps.split(1, 1)
        return WienerOutput(
            image=dct.reconstruct_image(filtered_coefficients),
            transition_band=transition_band,
            expected_error=expected_error,
            residual_rms=residual_rms,
            context_features=dct.interpolate_block_values(context_features),
        )

    def _compute_block_features(self, band_power: Tensor, dc_power: Tensor, voxel_mm: Tensor) -> Tensor:
        """Return each block's log spectrum and log mean, both relative to its mean log power, and the voxel sizes."""
        coefficient_counts = torch.outer(self.transaxial_bands.sum((0, 1)), self.axial_bands.sum(0)).flatten()
        log_spectrum = torch.log(band_power / coefficient_counts + 1e-10)
        mean_log_power = log_spectrum.mean(-1, keepdim=True)
        log_sizes = torch.log(voxel_mm / _REFERENCE_VOXEL_MM)
        size_features = torch.stack([log_sizes[:, 0] + log_sizes[:, 1], 2 * log_sizes[:, 2]], 1)[:, None, None, None]
        log_intensity = (torch.log(dc_power + 1e-4) - mean_log_power) / 2 - 2.5
        return torch.cat(
            [(log_spectrum - mean_log_power) / 2, log_intensity, size_features.expand(*dc_power.shape[:-1], 2)], -1
        )


def _compute_band_weights(frequencies: Tensor, band_count: int) -> Tensor:
    """Return triangular weights that sum to 1. The bands are narrower at low frequencies, which carry the signal."""
    band_coordinates = frequencies.clamp(max=1)[..., None] ** 0.7 * (band_count - 1)
    return (1 - (band_coordinates - torch.arange(band_count)).abs()).clamp(min=0)
