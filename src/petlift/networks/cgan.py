"""The generator and discriminator of Wang et al., NeuroImage 174, 2018 (section 2.2 and figure 2)."""

import torch
from torch import Tensor, nn

from petlift.networks.layers import Conv3d, ConvTranspose3d


def _compute_layer_widths(base_width: int, layer_count: int) -> list[int]:
    return [base_width * min(2**layer_index, 8) for layer_index in range(layer_count)]


def _expand_to_axes(size: int, slice_axis: int | None, slice_axis_size: int = 1) -> tuple[int, int, int]:
    """Return `size` for each axis, with `slice_axis_size` along the `slice_axis` of a 2D network."""
    x, y, z = (slice_axis_size if axis == slice_axis else size for axis in range(3))
    return x, y, z


def _create_encoder(in_channels: int, widths: list[int], patch_size: int, slice_axis: int | None) -> list[nn.Module]:
    """Return 4 x 4 x 4 convolutions of stride 2, each with batch normalisation and a leaky ReLU."""
    kernel_size, stride = _expand_to_axes(4, slice_axis), _expand_to_axes(2, slice_axis)
    padding = _expand_to_axes(1, slice_axis, slice_axis_size=0)
    layers: list[nn.Module] = []
    for width in widths:
        patch_size //= 2
        # The statistics of a 1 x 1 x 1 feature map would come from only one value per patch in the batch.
        is_normalized = patch_size > 1
        convolution = Conv3d(in_channels, width, kernel_size, stride, padding, bias=not is_normalized)
        normalization = nn.BatchNorm3d(width) if is_normalized else nn.Identity()
        layers.append(nn.Sequential(convolution, normalization, nn.LeakyReLU(0.2, inplace=True)))
        in_channels = width
    return layers


def _initialize_weights(network: nn.Module) -> None:
    """Draw Gaussian weights. The paper gives no standard deviation, so 0.02 is from its source, Isola et al."""
    for module in network.modules():
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d | nn.BatchNorm3d):
            nn.init.normal_(module.weight, float(isinstance(module, nn.BatchNorm3d)), 0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


class Generator(nn.Module):
    """A U-net that downsamples a patch to one voxel and upsamples it again: 6 + 6 layers for `patch_size` 64.

    The last layer is linear, so the estimate is never clipped. With `slice_axis`, it is the 2D network for slices
    normal to that axis. Without `skip_connections`, it is the six-layer generator of section 4.6.
    """

    def __init__(
        self,
        in_channels: int = 1,
        width: int = 64,
        patch_size: int = 64,
        *,
        slice_axis: int | None = None,
        skip_connections: bool = True,
    ) -> None:
        super().__init__()
        self.has_skip_connections = skip_connections
        widths = _compute_layer_widths(width, patch_size.bit_length() - 1 if skip_connections else 3)
        self.down = nn.ModuleList(_create_encoder(in_channels, widths, patch_size, slice_axis))
        self.up = nn.ModuleList()
        channel_count, stride = widths[-1], _expand_to_axes(2, slice_axis)
        for layer_number, out_channels in enumerate(reversed(widths[:-1]), 1):
            convolution = ConvTranspose3d(channel_count, out_channels, kernel_size=stride, stride=stride, bias=False)
            dropout = nn.Dropout(0.5) if layer_number == 2 and skip_connections else nn.Identity()
            self.up.append(nn.Sequential(convolution, nn.BatchNorm3d(out_channels), dropout, nn.ReLU(inplace=True)))
            channel_count = 2 * out_channels if skip_connections else out_channels
        self.last = ConvTranspose3d(channel_count, 1, kernel_size=stride, stride=stride)
        _initialize_weights(self)

    def forward(self, x: Tensor, voxel_mm: Tensor | None = None) -> Tensor:
        encoder_outputs = []
        for layer in self.down:
            x = layer(x)
            encoder_outputs.append(x)
        for layer, encoder_output in zip(self.up, reversed(encoder_outputs[:-1]), strict=True):
            x = torch.cat([layer(x), encoder_output], 1) if self.has_skip_connections else layer(x)
        return self.last(x).float()


class Discriminator(nn.Module):
    """Returns one logit for each (condition, candidate) pair of patches. Its sigmoid is the paper's `D(x, y)`."""

    def __init__(
        self, in_channels: int = 1, width: int = 64, patch_size: int = 64, *, slice_axis: int | None = None
    ) -> None:
        super().__init__()
        widths = _compute_layer_widths(width, 4)
        self.layers = nn.Sequential(
            *_create_encoder(in_channels + 1, widths, patch_size, slice_axis),
            Conv3d(widths[-1], 1, _expand_to_axes(patch_size // 16, slice_axis)),
        )
        _initialize_weights(self)

    def forward(self, condition: Tensor, candidate: Tensor) -> Tensor:
        return self.layers(torch.cat([condition, candidate], 1)).flatten().float()
