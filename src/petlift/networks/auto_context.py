"""The auto-context CNN of Xiang et al., Neurocomputing 267, 2017, reimplemented from its published description."""

import torch
from torch import Tensor, nn

from petlift.networks.layers import Conv3d

_SUBNETWORK_COUNT, _LAYER_COUNT = 3, 4


class AutoContextNet(nn.Module):
    """A cascade of three 2D CNNs on axial slices. Each after the first also receives the previous estimate.

    In training mode it returns all three estimates as channels, in reverse order, because each has a loss.
    """

    size_multiple, receptive_radius, tile_size = 1, _SUBNETWORK_COUNT * _LAYER_COUNT, 104

    def __init__(self, in_channels: int = 2, width: int = 64) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            _create_subnetwork(in_channels + (index > 0), width) for index in range(_SUBNETWORK_COUNT)
        )

    def forward(self, x: Tensor, voxel_mm: Tensor | None = None) -> Tensor:
        estimates: list[Tensor] = []
        for subnetwork in self.steps:
            estimates.insert(0, subnetwork(torch.cat([x, *estimates[:1]], 1)).float())
        return torch.cat(estimates, 1) if self.training else estimates[0]


def _create_subnetwork(in_channels: int, width: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channel_count in (in_channels, *[width] * (_LAYER_COUNT - 2)):
        convolution = Conv3d(channel_count, width, (3, 3, 1), padding=(1, 1, 0), bias=False)
        layers.extend(nn.Sequential(convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True)))
    return layers.append(Conv3d(width, 1, (3, 3, 1), padding=(1, 1, 0)))
