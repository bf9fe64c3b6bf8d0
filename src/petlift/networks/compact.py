"""A small residual U-net that is scale-equivariant: `f(a x) = a f(x)` for every `a > 0`.

It has only convolutions and ReLUs, with no biases and no normalisation (Mohan et al., ICLR 2020), so it generalises
to lesions hotter than any in training.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petlift.networks.layers import Convolution, UNetLevel

_HIGH_PASS_GAIN = 4.0


class CompactNet(nn.Module):
    """Adds a learned correction to the first channel, guided by any further channels. Untrained, it is the identity."""

    size_multiple = 4
    """Each spatial size of the input must be a multiple of this."""
    receptive_radius = 36
    """No voxel beyond this distance affects the output."""
    tile_size = 176

    def __init__(self, in_channels: int = 1, width: int = 16) -> None:
        super().__init__()
        self.stem = Convolution(in_channels + 1, width)
        self.body = UNetLevel((width, 2 * width, 4 * width))
        self.head = Convolution(width, 1, gain=0)

    def forward(self, x: Tensor, voxel_mm: Tensor | None = None) -> Tensor:
        pet = x[:, :1]
        # The high-pass is computed in float32: bfloat16's rounding error is comparable to the noise of a good scan.
        local_mean = functional.pad(pet, (1,) * 6, mode="replicate")
        for axis in (2, 3, 4):
            local_mean = sum(local_mean.narrow(axis, start, pet.shape[axis]) for start in range(3)) / torch.tensor(3.0)
        high_pass_image = (pet - local_mean) * _HIGH_PASS_GAIN
        features = torch.cat([x, high_pass_image], 1).contiguous(memory_format=torch.channels_last_3d)
        return pet + self.head(self.body(self.stem(features))).float() / _HIGH_PASS_GAIN
