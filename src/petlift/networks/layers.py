"""Layers that several networks share, in two or three dimensions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Module):
    """A convolution. An odd `kernel_size` keeps the resolution; 2 halves it, or doubles it if `is_transposed`.

    The weight is stored as a matrix, which Muon requires, in the element order of a channels-last kernel. Its initial
    standard deviation is `gain / sqrt(fan_in)`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        *,
        dims: int = 3,
        dilation: int = 1,
        is_transposed: bool = False,
        has_bias: bool = False,
        gain: float = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.dims, self.dilation, self.is_transposed = kernel_size, dims, dilation, is_transposed
        row_count, channels_per_tap = (in_channels, out_channels) if is_transposed else (out_channels, in_channels)
        fan_in = in_channels if is_transposed else in_channels * kernel_size**dims
        self.weight = nn.Parameter(torch.randn(row_count, kernel_size**dims * channels_per_tap) * gain * fan_in**-0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.unflatten(1, (*[self.kernel_size] * self.dims, -1)).movedim(-1, 1)
        convolve = getattr(functional, f"conv{'_transpose' * self.is_transposed}{self.dims}d")
        if self.kernel_size == 2:
            return convolve(x, kernel, self.bias, stride=2)
        padding = self.kernel_size // 2 * self.dilation
        if self.dims == 3 and x.shape[2] <= 2 * padding:
            # On a CPU, PyTorch 2.13's bfloat16 weight gradient is wrong for an input shallower than the kernel.
            with disable_autocast(x):
                return convolve(x.float(), kernel, self.bias, padding=padding, dilation=self.dilation).to(x.dtype)
        return convolve(x, kernel, self.bias, padding=padding, dilation=self.dilation)


class ResidualBlock(nn.Module):
    """Two convolutions with a skip connection. It is scale-equivariant unless `is_normalized`."""

    def __init__(self, width: int, *, dims: int = 3, is_normalized: bool = False) -> None:
        super().__init__()
        self.is_normalized = is_normalized
        self.first = Convolution(width, width, dims=dims, has_bias=is_normalized, gain=2**0.5)
        self.second = Convolution(width, width, dims=dims, gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_normalized:
            return self.second(functional.silu(normalize_channels(self.first(x)))).add_(x)
        return self.second(self.first(x).relu_()).add_(x)


class UNetLevel(nn.Module):
    """One U-net level: a residual block, an additive branch at half resolution, and a second residual block.

    `widths` holds the channel counts from this level to the coarsest.
    """

    def __init__(self, widths: tuple[int, ...], *, dims: int = 3, is_normalized: bool = False) -> None:
        super().__init__()
        width, coarser_widths = widths[0], widths[1:]
        self.before = ResidualBlock(width, dims=dims, is_normalized=is_normalized)
        self.after = ResidualBlock(width, dims=dims, is_normalized=is_normalized)
        self.coarser = None
        if coarser_widths:
            self.coarser = nn.Sequential(
                Convolution(width, coarser_widths[0], 2, dims=dims),
                UNetLevel(coarser_widths, dims=dims, is_normalized=is_normalized),
                Convolution(coarser_widths[0], width, 2, dims=dims, is_transposed=True, gain=0.5),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        return self.after(x if self.coarser is None else self.coarser(x).add_(x))


def disable_autocast(x: Tensor) -> torch.autocast:
    """Return a context that disables mixed precision on the device of `x`."""
    return torch.autocast(x.device.type, enabled=False)


def normalize_channels(x: Tensor) -> Tensor:
    """Apply layer normalisation to each voxel's channels. Unlike batch normalisation, it does not couple voxels."""
    with disable_autocast(x):
        return functional.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1)


def to_channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


class Conv3d(nn.Conv3d):
    """`nn.Conv3d` that moves the singleton axis of a single slice first, which is several times faster on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return _convolve_singleton_axis_first(self, functional.conv3d, x)


class ConvTranspose3d(nn.ConvTranspose3d):
    """The transposed counterpart of `Conv3d`."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        return _convolve_singleton_axis_first(self, functional.conv_transpose3d, x)


def _convolve_singleton_axis_first(
    layer: Conv3d | ConvTranspose3d, convolve: Callable[..., Tensor], x: Tensor
) -> Tensor:
    singleton_axis = next((axis for axis in range(3) if x.shape[2 + axis] == layer.kernel_size[axis] == 1), 0)
    stride, padding = (
        (sizes[singleton_axis], *sizes[:singleton_axis], *sizes[singleton_axis + 1 :])
        for sizes in (layer.stride, layer.padding)
    )
    x, kernel = _move_spatial_axis(x, singleton_axis, 0), _move_spatial_axis(layer.weight, singleton_axis, 0)
    return _move_spatial_axis(convolve(x, kernel, layer.bias, stride, padding), 0, singleton_axis)


def _move_spatial_axis(x: Tensor, source_axis: int, destination_axis: int) -> Tensor:
    if source_axis == destination_axis:
        return x
    x = x.movedim(2 + source_axis, 2 + destination_axis).movedim(1, -1)
    # Flattening resets the stride of the singleton axis, from which PyTorch infers the channels-last format.
    return x.flatten().view(x.shape).movedim(-1, 1)
