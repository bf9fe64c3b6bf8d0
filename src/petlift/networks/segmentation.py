"""The networks of brain segmentation: one locates the brain, and the others classify and label it in standard space.

The locator and the segmenter predict the contrast too, as an auxiliary training task. They do so poorly.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from petlift.networks.layers import (
    Convolution,
    ResidualBlock,
    UNetLevel,
    disable_autocast,
    normalize_channels,
    to_channels_last,
)

INPUT_SIZE_MULTIPLE = 8
BLOCK_SIZE = 2
"""The locator and the segmenter compute one feature vector for each cube of `BLOCK_SIZE`^3 voxels."""

_WAVELENGTHS_MM = (240, 120, 60, 30)
_POSITION_CHANNEL_COUNT = 3 * (1 + 2 * len(_WAVELENGTHS_MM))
_BRAIN_RADIUS_MM = 60
_MAX_DISPLACEMENT_MM = 12
_PARCEL_HEAD_WIDTH = 128


class BlockEncoder(nn.Module):
    """A U-net on blocks of voxels. It maps (batch, x, y, z) to (batch, x / 2, y / 2, z / 2, channel)."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = nn.Linear(BLOCK_SIZE**3, widths[0])
        self.body = UNetLevel(widths, is_normalized=True)

    def forward(self, images: Tensor, embedding: Tensor | float = 0.0) -> Tensor:
        features = (self.stem(split_into_blocks(images)) + embedding).movedim(-1, 1)
        return normalize_channels(self.body(features)).movedim(1, -1)


class BrainLocator(nn.Module):
    """Predicts for each block whether it is brain, its position in standard space, and the image's contrast."""

    def __init__(self, widths: tuple[int, ...], contrast_count: int) -> None:
        super().__init__()
        self.encoder = BlockEncoder(widths)
        self.head = nn.Linear(widths[0], 4 + contrast_count)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the brain logits, the standard coordinates in mm and the contrast logits, with channels last."""
        features = self.encoder(images).float()
        with disable_autocast(features):  # bfloat16 would round the coordinates to 0.5 mm.
            outputs = self.head(features)
        return outputs[..., 0], _BRAIN_RADIUS_MM * outputs[..., 1:4], outputs[..., 4:]


class ContrastClassifier(nn.Module):
    """Maps axial slices (batch, x, y) in standard space to contrast logits. Each level halves the resolution."""

    def __init__(self, widths: tuple[int, ...], contrast_count: int) -> None:
        super().__init__()
        self.stem = Convolution(1, widths[0], 2, dims=2, has_bias=True)
        self.body = nn.Sequential(ResidualBlock(widths[0], dims=2, is_normalized=True))
        for width, next_width in pairwise(widths):
            self.body.append(Convolution(width, next_width, 2, dims=2))
            self.body.append(ResidualBlock(next_width, dims=2, is_normalized=True))
        self.head = nn.Linear(widths[-1], contrast_count)

    def forward(self, slices: Tensor) -> Tensor:
        features = self.body(to_channels_last(self.stem(slices[:, None])))
        return self.head(functional.layer_norm(features.mean((2, 3)), features.shape[1:2])).float()


class BrainSegmenter(nn.Module):
    """Labels an image in standard space.

    The tissue classes have no side, and are predicted for each voxel. The side and the cortical parcel are predicted
    for any point, from its position after a learnt displacement of at most `_MAX_DISPLACEMENT_MM`. No image content
    can therefore assign a point further than that from the midline to the wrong hemisphere.
    """

    def __init__(self, widths: tuple[int, ...], tissue_count: int, parcel_count: int, contrast_count: int) -> None:
        super().__init__()
        width = widths[0]
        self.position_embedding = nn.Linear(_POSITION_CHANNEL_COUNT, width, bias=False)
        self.encoder = BlockEncoder(widths)
        self.tissue_head = nn.Linear(width, BLOCK_SIZE**3 * tissue_count)
        self.contrast_head = nn.Linear(width, contrast_count)
        self.displacement_head = nn.Linear(width, 3)
        nn.init.zeros_(self.displacement_head.weight)
        self.parcel_head = nn.Sequential(
            nn.Linear(width + _POSITION_CHANNEL_COUNT, _PARCEL_HEAD_WIDTH),
            nn.SiLU(),
            nn.Linear(_PARCEL_HEAD_WIDTH, _PARCEL_HEAD_WIDTH),
            nn.SiLU(),
            nn.Linear(_PARCEL_HEAD_WIDTH, parcel_count),
        )

    def forward(self, images: Tensor, bounds_mm: Tensor) -> Tensor:
        """Return the features of `images` (batch, x, y, z), whose outer corners are `bounds_mm` (batch, 2, 3)."""
        fractions = [
            (torch.arange(0, size, BLOCK_SIZE, device=images.device) + BLOCK_SIZE / 2) / size
            for size in images.shape[1:]
        ]
        mesh = torch.stack(torch.meshgrid(*fractions, indexing="ij"), -1)
        lower_mm, upper_mm = bounds_mm[:, :, None, None, None].unbind(1)
        return self.encoder(images, self.position_embedding(_encode_positions(lower_mm.lerp(upper_mm, mesh))))

    def classify_tissues(self, features: Tensor) -> Tensor:
        """Return the tissue logits for `features` (..., channel), as (..., voxel in the block, tissue)."""
        return self.tissue_head(features).float().unflatten(-1, (BLOCK_SIZE**3, -1))

    def classify_contrast(self, features: Tensor) -> Tensor:
        """Return the contrast logits of each image, as (batch, contrast)."""
        return self.contrast_head(features.mean((1, 2, 3))).float()

    def classify_points(self, point_features: Tensor, points_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logit of the right hemisphere and the parcel logits, from the features at `points_mm`."""
        points_mm = points_mm + _MAX_DISPLACEMENT_MM * torch.tanh(0.2 * self.displacement_head(point_features).float())
        parcel_logits = self.parcel_head(torch.cat([point_features, _encode_positions(points_mm)], -1))
        return 2 * points_mm[..., 0], parcel_logits.float()


def split_into_blocks(images: Tensor) -> Tensor:
    """Rearrange (batch, x, y, z, ...) to (batch, x / 2, y / 2, z / 2, voxel in the block, ...)."""
    for axis in (3, 2, 1):
        images = images.unflatten(axis, (-1, BLOCK_SIZE))
    return images.movedim((2, 4), (4, 5)).flatten(4, 6)


def merge_blocks(blocks: Tensor) -> Tensor:
    """Invert `split_into_blocks`."""
    images = blocks.unflatten(4, (BLOCK_SIZE,) * 3).movedim((4, 5), (2, 4))
    return images.flatten(5, 6).flatten(3, 4).flatten(1, 2)


def sample_points(channels: Tensor, bounds_mm: Tensor, points_mm: Tensor) -> Tensor:
    """Interpolate `channels` (batch, x, y, z, channel) linearly at `points_mm`, and return (batch, point, channel)."""
    lower_mm, upper_mm = bounds_mm[:, :, None].unbind(1)
    grid = (2 * (points_mm - lower_mm) / (upper_mm - lower_mm) - 1).flip(-1)[:, None, None]
    samples = functional.grid_sample(channels.float().movedim(-1, 1), grid, padding_mode="border", align_corners=False)
    return samples[:, :, 0, 0].mT


def fit_affine_transform(source_mm: Tensor, target_mm: Tensor, weights: Tensor) -> Tensor:
    """Return the (..., 3, 4) weighted least-squares maps from `source_mm` to `target_mm` (..., point, 3)."""
    source = functional.pad(source_mm, (0, 1), value=1).double()
    weighted_source = (source * weights[..., None]).mT
    # The ridge keeps the system solvable for an image without brain.
    normal_matrix = weighted_source @ source + 1e-3 * torch.eye(4, device=source.device)
    return torch.linalg.solve(normal_matrix, weighted_source @ target_mm.double()).mT.to(target_mm)


def _encode_positions(points_mm: Tensor) -> Tensor:
    """Return Fourier features of `points_mm`, which are equal for a point and its mirror image."""
    points_mm = torch.cat([points_mm[..., :1].abs(), points_mm[..., 1:]], -1)
    phases = (points_mm[..., None] * (2 * math.pi / points_mm.new_tensor(_WAVELENGTHS_MM))).flatten(-2)
    return torch.cat([points_mm / _BRAIN_RADIUS_MM, phases.sin(), phases.cos()], -1)
