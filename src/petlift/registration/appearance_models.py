"""Linear models of a scan's appearance, built from labels, a mu-map or another image.

A model is a set of feature images whose weights are fitted to the scan, so it assumes no tracer and no contrast.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from petlift.core.arrays import Array, Float32Array, Mask, compute_bounding_box
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.registration.sampling import CoarseImage, downsample_array, draw_points, pad_volume, subsample_volume
from petlift.transforms.head_mask import fill_slice_holes
from petlift.transforms.resampling import smooth_volume

_OBJECT_POINT_COUNT = 20_000


@dataclass(frozen=True, kw_only=True)
class AppearanceModel:
    """The feature images that predict a scan, and the region and frequency band in which they do."""

    grid: Grid
    region_mask: Mask
    """The voxels in which the scan is compared with the features."""
    object_points_mm: Array
    """Positions in the modelled object, (n, 3), over which an offset is averaged."""
    build_features: Callable[[Array], Sequence[Float32Array]]
    """Maps the scan's values at `object_points_mm` to the feature images."""
    compress_intensities: Callable[[Float32Array], Float32Array]
    """Applied to the scan, after it has been scaled to a typical intensity of 1."""
    fine_band_mm: tuple[float, float]
    """The FWHM of the low-pass and of the high-pass filter at the finest resolution level."""


def _saturate_high_intensities(values: Float32Array) -> Float32Array:
    return np.tanh(values / 2)


def _compress_logarithmically(values: Float32Array) -> Float32Array:
    """Give the low-intensity edge of the skin the same weight as the edge of the brain."""
    return np.arcsinh(values / 0.03)


def _compute_ramp(values: Array, start: float, width: float) -> Float32Array:
    return np.clip((values - start) / width, 0, 1).astype(np.float32)


def build_label_model(labels: Volume) -> AppearanceModel:
    """Return a model with each label at the scan's mean in it, and the unlabelled voxels classed by their depth.

    The depth in the labels' convex hull separates unlabelled white matter, which can be brighter than the cortex,
    from the skull.
    """
    fine_labels = subsample_volume(labels.crop_box(compute_bounding_box(labels.array > 0)))
    fine_labels = pad_volume(fine_labels, np.ceil(24 / np.array(fine_labels.grid.voxel_mm)).astype(int))
    label_mask = fine_labels.array > 0
    label_values, label_indices = np.unique(fine_labels.array[label_mask], return_inverse=True)
    sample_indices = np.random.default_rng(0).choice(
        len(label_indices), min(len(label_indices), _OBJECT_POINT_COUNT), replace=False
    )
    object_points_mm = fine_labels.grid.to_mm(np.argwhere(label_mask)[sample_indices])
    label_fraction = downsample_array(label_mask, fine_labels.affine)
    grid = label_fraction.grid
    depth_mm = _compute_hull_depth_mm(object_points_mm, grid)
    background_features = [_compute_ramp(depth_mm, start_mm, 4) for start_mm in (-10, -2, 6)]
    background_features += [smooth_volume(label_fraction, 12).array, smooth_volume(label_fraction, 20).array > 0.3]

    def build_features(scan_values: Array) -> list[Float32Array]:
        label_sums, sample_counts = (
            np.bincount(label_indices[sample_indices], weights, len(label_values)) for weights in (scan_values, None)
        )
        label_means = np.zeros(label_mask.shape, np.float32)
        label_means[label_mask] = (label_sums / np.maximum(sample_counts, 1))[label_indices]
        return [
            label_fraction.array,
            downsample_array(label_means, fine_labels.affine).array,
            *((1 - label_fraction.array) * feature for feature in background_features),
        ]

    return AppearanceModel(
        grid=grid,
        region_mask=ndimage.distance_transform_edt(label_fraction.array < 0.3, grid.voxel_mm) <= 6,
        object_points_mm=object_points_mm,
        build_features=build_features,
        compress_intensities=_saturate_high_intensities,
        fine_band_mm=(3, 10),
    )


def _compute_hull_depth_mm(points_mm: Array, grid: Grid) -> Float32Array:
    """Return each voxel's signed depth in the convex hull of `points_mm`, approximated by 98 tangent planes."""
    directions = product(range(-2, 3), repeat=3)
    normals = np.array([direction for direction in directions if np.gcd.reduce(direction) == 1], np.float32)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    voxel_centers_mm = grid.to_mm(np.indices(grid.shape).reshape(3, -1).T).T.astype(np.float32)
    depth_mm = np.full(voxel_centers_mm.shape[1], np.inf, np.float32)
    with threadpool_limits(1, "blas"):
        for normal, support_mm in zip(normals, (normals @ points_mm.T.astype(np.float32)).max(axis=1), strict=True):
            np.minimum(depth_mm, support_mm - normal @ voxel_centers_mm, out=depth_mm)
    return depth_mm.reshape(grid.shape)


@dataclass(frozen=True)
class TissueFractions:
    """The composition of a mu-map in coarse voxels, cropped to the matter with a margin of 16 mm."""

    matter_fraction: Volume
    """The fraction of each voxel that is not air."""
    bone_fraction: Volume

    @classmethod
    def from_mu_map(cls, mu_map: Volume) -> "TissueFractions":
        """Segment `mu_map`, which must be in 1/cm."""
        fine_map = subsample_volume(mu_map.reorient_to_ras())
        margin_voxels = np.ceil(16 / np.array(fine_map.grid.voxel_mm)).astype(int)
        # There is air outside a mu-map transaxially, but the body continues past its first and last slice.
        fine_map = pad_volume(fine_map, margin_voxels * (1, 1, 0))
        if (tissue_mask := fine_map.array > 0.05).any():
            fine_map = fine_map.crop_box(compute_bounding_box(tissue_mask, margin_voxels=int(margin_voxels.max())))
        mu_per_cm = np.nan_to_num(fine_map.array)
        return cls(
            downsample_array(_compute_ramp(mu_per_cm, 0, 0.09), fine_map.affine),
            downsample_array(_compute_ramp(mu_per_cm, 0.105, 0.03), fine_map.affine),
        )

    @property
    def soft_tissue_fraction(self) -> Volume:
        return self.matter_fraction.with_array(self.matter_fraction.array - self.bone_fraction.array)


def build_attenuation_model(tissues: TissueFractions) -> AppearanceModel:
    """Return a model of matter, bone, the cranial cavity, and soft tissue by depth.

    The depth features substitute for the skull, which a Dixon MRAC map lacks.
    """
    grid, soft_tissue = tissues.matter_fraction.grid, tissues.soft_tissue_fraction.array
    body_mask = fill_slice_holes(tissues.matter_fraction.array > 0.5)
    depth_mm = ndimage.distance_transform_edt(body_mask, grid.voxel_mm)
    features = [
        tissues.matter_fraction.array,
        tissues.bone_fraction.array,
        *(soft_tissue * _compute_ramp(depth_mm, start_mm, 6) for start_mm in (5, 11, 17, 25)),
    ]
    if (core_mask := ndimage.distance_transform_edt(soft_tissue > 0.6, grid.voxel_mm) > 20).any():
        features.append(soft_tissue * (ndimage.distance_transform_edt(~core_mask, grid.voxel_mm) < 24))
    region_mask = ndimage.binary_dilation(body_mask, iterations=3)
    region_mask[..., :2] = region_mask[..., -2:] = False  # The body may or may not end at the mu-map's axial limits.
    return AppearanceModel(
        grid=grid,
        region_mask=region_mask,
        object_points_mm=draw_points(body_mask, grid, _OBJECT_POINT_COUNT),
        build_features=lambda _: features,
        compress_intensities=_compress_logarithmically,
        fine_band_mm=(4, 24),
    )


def build_intensity_model(image: Volume) -> AppearanceModel:
    """Return a piecewise linear function of a PET, MR or attenuation `image`, which fits any contrast."""
    coarse_image = CoarseImage.from_volume(image)
    grid = coarse_image.block_means.grid
    values = coarse_image.smooth_values(1) / np.float32(coarse_image.typical_intensity)
    features = [_compute_ramp(values, start, 0.3) for start in (0, 0.3, 0.6, 0.9)] + [_compute_ramp(values, 1.2, 2)]
    foreground_mask, valid_mask = coarse_image.relative_values > 0.3, coarse_image.valid_fraction.array > 0.9
    return AppearanceModel(
        grid=grid,
        region_mask=ndimage.binary_dilation(foreground_mask, iterations=2) & valid_mask,
        object_points_mm=draw_points(foreground_mask & valid_mask, grid, _OBJECT_POINT_COUNT),
        build_features=lambda _: features,
        compress_intensities=_saturate_high_intensities,
        fine_band_mm=(4, 16),
    )
