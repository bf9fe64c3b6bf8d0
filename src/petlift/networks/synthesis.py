"""Networks that map MR to several CT hypotheses: HighResNet, and a faster U-net.

Both map (batch, channel, x, y, z) to (batch, hypothesis, x, y, z). With `dims` 2, each axial slice is processed
separately, with `context` neighbouring slices on either side; the input then has `context` extra slices at each end.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from petlift.networks.layers import Convolution, UNetLevel, disable_autocast, to_channels_last

INPUT_SIZE_MULTIPLE = 8
"""Each spatial size of an input must be a multiple of this, except the slice count of a 2D network."""

_SOFT_TISSUE_VALUE = 1.035
"""35 HU, on a scale with air at 0 and water at 1."""
_HIGH_PASS_GAIN = 4


class SynthesisNetwork(nn.Module, ABC):
    """A feature extractor, dropout and an output head, with the slice handling of 2D networks."""

    def __init__(self, dims: int, context: int, dropout: float) -> None:
        super().__init__()
        self.dims, self.context_slice_count, self.dropout = dims, context, dropout

    def forward(self, x: Tensor, box_coordinates: Tensor, *, sample_count: int = 0) -> Tensor:
        """Return the hypotheses for `x`.

        Args:
            x: The MR channels.
            box_coordinates: Shape (batch, 2, 3): the head coordinates, from about -1 to 1, of each image's first and
                last voxel.
            sample_count: The number of Monte Carlo dropout samples to append to the output channels.
        """
        batch_size, slice_count = len(x), x.shape[-1] - 2 * self.context_slice_count
        if self.dims == 2:
            x = x.unfold(4, 2 * self.context_slice_count + 1, 1).permute(0, 4, 1, 5, 2, 3).flatten(2, 3).flatten(0, 1)
            box_coordinates = box_coordinates.repeat_interleave(slice_count, 0)
            axial_fractions = torch.linspace(0, 1, slice_count, device=x.device).repeat(batch_size)
            slice_z = torch.lerp(box_coordinates[:, 0, 2], box_coordinates[:, 1, 2], axial_fractions)
            box_coordinates[..., 2] = slice_z[:, None]
        features = self.extract_features(x, box_coordinates)
        outputs = [
            self.compute_outputs(functional.dropout(features, self.dropout, is_dropout_enabled))
            for is_dropout_enabled in [self.training] + [True] * sample_count
        ]
        hypotheses = torch.cat(outputs, 1).float()
        return hypotheses.unflatten(0, (batch_size, slice_count)).movedim(1, -1) if self.dims == 2 else hypotheses

    @abstractmethod
    def extract_features(self, x: Tensor, box_coordinates: Tensor) -> Tensor: ...

    @abstractmethod
    def compute_outputs(self, features: Tensor) -> Tensor: ...


class _PreActivationBlock(nn.Module):
    """Two dilated convolutions. The skip connection is zero-padded from `in_channels` to `width` channels."""

    def __init__(self, in_channels: int, width: int, dims: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for channel_count, gain in ((in_channels, 2**0.5), (width, 0.5)):
            convolution = Convolution(channel_count, width, dims=dims, dilation=dilation, gain=gain)
            self.layers.extend(nn.Sequential(*_create_batch_norm_relu(channel_count, dims), convolution))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.layers(x)
        if residual.shape[1] > x.shape[1]:
            x = functional.pad(x.movedim(1, -1), (0, residual.shape[1] - x.shape[1])).movedim(-1, 1)
        return residual + x


def _create_batch_norm_relu(channel_count: int, dims: int) -> list[nn.Module]:
    return [(nn.BatchNorm2d if dims == 2 else nn.BatchNorm3d)(channel_count), nn.ReLU(inplace=True)]


class HighResNet(SynthesisNetwork):
    """Li et al., IPMI 2017: 20 layers at full resolution, in residual blocks dilated by 1, 2 and 4."""

    def __init__(
        self, in_channels: int, out_channels: int, *, dims: int, width: int, context: int = 0, dropout: float = 0
    ) -> None:
        super().__init__(dims, context, dropout)
        in_channels *= 2 * context + 1
        self.stem = nn.Sequential(Convolution(in_channels, width, dims=dims), *_create_batch_norm_relu(width, dims))
        self.body, channel_count = nn.Sequential(), width
        for dilation in (1, 1, 1, 2, 2, 2, 4, 4, 4):
            self.body.append(_PreActivationBlock(channel_count, width * dilation, dims, dilation))
            channel_count = width * dilation
        self.body.extend(nn.Sequential(*_create_batch_norm_relu(channel_count, dims)))
        self.head = Convolution(channel_count, out_channels, 1, dims=dims, has_bias=True, gain=0.05)

    def extract_features(self, x: Tensor, box_coordinates: Tensor) -> Tensor:
        return self.body(self.stem(to_channels_last(x)))

    def compute_outputs(self, features: Tensor) -> Tensor:
        return self.head(features)


class SpaceToDepthUNet(SynthesisNetwork):
    """A residual U-net at half resolution, whose input holds the voxels of each block of side 2 as channels.

    The input includes each block's coordinates, which distinguish bone from air better than a dark voxel's neighbours
    do. Unless `has_linear_output`, each output voxel is `matter_fraction * (soft_tissue + bone)`, so that air and
    brain are uniform.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        dims: int,
        width: int,
        context: int = 0,
        dropout: float = 0,
        has_linear_output: bool = False,
    ) -> None:
        super().__init__(dims, context, dropout)
        self.has_linear_output = has_linear_output
        self.stem = Convolution(in_channels * (2 * context + 1) * 2**dims + 3, width, 1, dims=dims, has_bias=True)
        self.body = UNetLevel((width, 2 * width, 5 * width // 2), dims=dims, is_normalized=True)
        head_channel_count = (1 if has_linear_output else 2) * out_channels * 2**dims
        self.head = Convolution(width, head_channel_count, 1, dims=dims, has_bias=True, gain=0.05)

    def extract_features(self, x: Tensor, box_coordinates: Tensor) -> Tensor:
        block_counts, axes = [axis_length // 2 for axis_length in x.shape[2:]], range(self.dims)
        blocks = x.reshape(*x.shape[:2], *(size for block_count in block_counts for size in (block_count, 2)))
        blocks = blocks.permute(0, *(2 + 2 * axis for axis in axes), 1, *(3 + 2 * axis for axis in axes))
        blocks = blocks.flatten(self.dims + 2)
        # The differences within a block locate an edge, but are small relative to the block's mean.
        block_features = (_HIGH_PASS_GAIN * blocks - (_HIGH_PASS_GAIN - 1) * blocks.mean(-1, keepdim=True)).flatten(-2)
        axis_fractions = torch.meshgrid(
            *(torch.arange(0.5, 2 * block_count, 2) / (2 * block_count - 1) for block_count in block_counts),
            indexing="ij",
        )
        box_fractions = functional.pad(torch.stack(axis_fractions, -1), (0, 3 - self.dims)).to(x.device)
        start_corner, end_corner = box_coordinates.reshape(len(x), 2, *[1] * self.dims, 3).unbind(1)
        block_coordinates = torch.lerp(start_corner, end_corner, box_fractions).clamp(-1.4, 1.4)
        return self.body(self.stem(torch.cat([block_features, block_coordinates], -1).movedim(-1, 1)))

    def compute_outputs(self, features: Tensor) -> Tensor:
        with disable_autocast(features):  # bfloat16 would round a CT number to a multiple of 8 HU.
            blocks = 2 * self.head(features.float())
        if not self.has_linear_output:
            matter_logits, bone_logits = blocks.chunk(2, 1)
            blocks = matter_logits.sigmoid() * (_SOFT_TISSUE_VALUE + functional.softplus(bone_logits - 2))
        blocks = blocks.unflatten(1, (-1, *[2] * self.dims))
        axis_order = (index for axis in range(self.dims) for index in (2 + self.dims + axis, 2 + axis))
        output_shape = (2 * block_count for block_count in features.shape[2:])
        return blocks.permute(0, 1, *axis_order).reshape(*blocks.shape[:2], *output_shape)
