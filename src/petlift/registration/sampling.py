"""Downsampled images in which missing voxels have zero weight, and sample points in a mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petlift.core.arrays import Array, BoxSlices, Float32Array, Mask
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.registration.optimizer import sample_image, transform_points
from petlift.runtime.threads import map_in_threads
from petlift.transforms.resampling import downsample_volume, smooth_volume

COARSE_VOXEL_MM = 4.0
_MAX_VOXEL_COUNT = 600_000
_SIGNAL_BLOCK_MM = 12
_CROP_MARGIN_MM = 45
_MAX_HEAD_EXTENT_MM = 330


def pad_volume(volume: Volume, pad_widths: Array) -> Volume:
    """Return `volume` with `pad_widths[axis]` zero voxels at both ends of each axis."""
    grid = volume.grid.translate_origin(-volume.affine[:3, :3] @ pad_widths)
    return Volume(np.pad(volume.array, np.stack([pad_widths, pad_widths], 1)), grid.affine, volume.unit)


def subsample_volume(volume: Volume, spacing_mm: float = COARSE_VOXEL_MM / 2) -> Volume:
    """Return every n-th voxel of `volume`, with the stride that is closest to `spacing_mm` on each axis."""
    strides = np.maximum(np.rint(spacing_mm / np.array(volume.grid.voxel_mm)).astype(int), 1)
    return volume.crop_box(tuple(slice(None, None, stride) for stride in strides))


def downsample_array(array: Array, affine: Array) -> Volume:
    """Return block means of about `COARSE_VOXEL_MM`. A whole-body FOV gets larger blocks, which bounds the run time."""
    volume = Volume(array, affine)
    voxel_mm = max(COARSE_VOXEL_MM, 10 * (array.size * volume.grid.voxel_ml / _MAX_VOXEL_COUNT) ** (1 / 3))
    return downsample_volume(volume, voxel_mm, apply_smoothing=False)


def draw_points(mask: Mask, grid: Grid, point_count: int) -> Array:
    """Return up to `point_count` positions in `mask`, in mm and in a fixed pseudo-random order.

    The positions are uniform within their voxels. At voxel centres, interpolation would smooth the noise more at some
    offsets than at others, which biases a fit by up to half a voxel.
    """
    rng, flat_indices = np.random.default_rng(0), np.flatnonzero(mask)
    sampled_indices = rng.choice(flat_indices, min(point_count, len(flat_indices)), replace=False)
    voxel_indices = np.column_stack(np.unravel_index(sampled_indices, mask.shape))
    return grid.to_mm(voxel_indices + rng.uniform(-0.5, 0.5, voxel_indices.shape))


@dataclass(frozen=True)
class CoarseImage:
    """A static image with voxels of about `COARSE_VOXEL_MM`."""

    block_means: Volume
    """The mean of each block, with missing voxels counted as zero."""
    valid_fraction: Volume
    """The fraction of each block that is not missing."""

    @classmethod
    def from_volume(cls, volume: Volume, focus_points_mm: Array | None = None) -> "CoarseImage":
        """Downsample `volume` once. See `ImageDownsampler.downsample_image`."""
        return ImageDownsampler(volume).downsample_image(focus_points_mm)

    def smooth_values(self, fwhm_mm: float, values: Float32Array | None = None) -> Float32Array:
        """Return the Gaussian mean over the valid voxels, of this image or of `values` on its grid."""
        weighted_image = (
            self.block_means if values is None else self.block_means.with_array(values * self.valid_fraction.array)
        )
        return np.divide(
            smooth_volume(weighted_image, fwhm_mm).array,
            smooth_volume(self.valid_fraction, fwhm_mm).array + 1e-3,
            dtype=np.float32,
        )

    def sample_valid_fraction(self, points_mm: Array, transform: Array | None = None) -> Array:
        """Return `valid_fraction` at `points_mm`, after an optional 4 x 4 `transform`. It is 0 outside the grid."""
        return sample_image(pad_volume(self.valid_fraction, np.ones(3, int)), points_mm, transform)

    @cached_property
    def relative_values(self) -> Float32Array:
        """The image smoothed with a FWHM of 10 mm, and divided by `typical_intensity`."""
        return self._smoothed_values / np.float32(self.typical_intensity)

    @cached_property
    def typical_intensity(self) -> float:
        """The intensity-weighted mean, or 1 for an image without positive values."""
        positive_values = np.maximum(self._smoothed_values, 0).astype(float)
        return float((positive_values**2).sum() / positive_values.sum()) if positive_values.any() else 1.0

    @cached_property
    def _smoothed_values(self) -> Float32Array:
        return self.smooth_values(10) * (self.valid_fraction.array > 0)


class ImageDownsampler:
    """Computes the `CoarseImage` of one volume, once for each distinct crop box."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume.reorient_to_ras()
        self._is_finite_static = not self._volume.is_dynamic and bool(np.isfinite(self._volume.array).all())
        self._static_image = self._volume if self._is_finite_static else self._volume.compute_mean_frame()
        self._signal_points_mm = _find_signal_points_mm(self._static_image)
        self._cache: dict[tuple[tuple[int, int], ...], CoarseImage] = {}

    def downsample_image(self, focus_points_mm: Array | None = None) -> CoarseImage:
        """Return the volume cropped to its signal, so that a wide FOV does not force larger voxels, and downsampled.

        NaN voxels are missing, and so are axial slices of zeros, which resampling leaves outside a scan's FOV.

        Args:
            focus_points_mm: Positions, (n, 3), around which a whole-body scan is cropped further.
        """
        box = self._find_crop_box(focus_points_mm)
        cache_key = tuple((axis_slice.start, axis_slice.stop) for axis_slice in box)
        if cache_key not in self._cache:
            self._cache[cache_key] = self._downsample_box(box)
        return self._cache[cache_key]

    def _find_crop_box(self, focus_points_mm: Array | None) -> BoxSlices:
        points_mm = self._signal_points_mm
        if points_mm is None:
            return (slice(None),) * 3
        is_whole_body = np.ptp(points_mm, axis=0).max() > _MAX_HEAD_EXTENT_MM
        if is_whole_body and focus_points_mm is not None and len(focus_points_mm):
            min_corner_mm = focus_points_mm.min(axis=0) - _CROP_MARGIN_MM
            max_corner_mm = focus_points_mm.max(axis=0) + _CROP_MARGIN_MM
            focus_mask = ((min_corner_mm < points_mm) & (points_mm < max_corner_mm)).all(axis=1)
            points_mm = points_mm[focus_mask] if focus_mask.any() else points_mm
        indices = transform_points(np.linalg.inv(self._static_image.affine), points_mm)
        margin_voxels = _CROP_MARGIN_MM / np.array(self._static_image.grid.voxel_mm)
        starts, stops = np.maximum(indices.min(axis=0) - margin_voxels, 0), indices.max(axis=0) + margin_voxels + 1
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def _downsample_box(self, box: BoxSlices) -> CoarseImage:
        image = self._static_image.crop_box(box)
        valid_mask = np.empty_like(image.array, bool)  # The image's memory order makes the block means fast.
        valid_mask[...] = image.array.any(axis=(0, 1))
        if not self._is_finite_static:
            valid_mask &= np.isfinite(self._volume.array[box]).reshape(*image.grid.shape, -1).any(axis=3)
        arrays = image.array, valid_mask
        return CoarseImage(*map_in_threads(lambda array: downsample_array(array, image.affine), arrays))


def _find_signal_points_mm(image: Volume) -> Array | None:
    """Return the centres of the blocks that have signal, or None if `image` has no positive block."""
    block_means = downsample_volume(image, _SIGNAL_BLOCK_MM, apply_smoothing=False)
    # The square root keeps a full bladder from raising the threshold above the brain.
    square_roots = np.sqrt(np.maximum(block_means.array, 0), dtype=float)
    if not square_roots.any():
        return None
    return block_means.grid.to_mm(np.argwhere(square_roots > 0.4 * (square_roots**2).sum() / square_roots.sum()))
