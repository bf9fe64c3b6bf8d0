"""Binary morphology for head masks, and the bias field and the cranium's centre of an MR image."""

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Float32Array, Mask
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.transforms.foreground import compute_typical_intensity
from petlift.transforms.resampling import smooth_volume


def find_largest_component(mask: Mask) -> Mask:
    """Return the largest 6-connected component of `mask`, or `mask` itself if it is empty."""
    component_labels, component_count = ndimage.label(mask)
    return component_labels == 1 + np.bincount(component_labels.ravel())[1:].argmax() if component_count else mask


def fill_largest_component(mask: Mask) -> Mask:
    """Return the largest component of `mask`, with the holes in its slices filled along all three axes."""
    mask = find_largest_component(mask)
    for axis in (2, 1, 0):
        mask = fill_slice_holes(mask, axis)
    return mask


def fill_slice_holes(mask: Mask, axis: int = 2) -> Mask:
    """Return `mask` with the holes filled in each slice perpendicular to `axis`. In RAS order, axis 2 is axial."""
    in_plane_structure = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(in_plane_structure, axis, 0)[::2] = False
    pad_widths = [(0, 0) if dimension == axis else (1, 1) for dimension in range(3)]
    component_labels, _ = ndimage.label(~np.pad(mask, pad_widths), in_plane_structure)
    exterior_labels = component_labels[tuple(slice(None) if dimension == axis else slice(1) for dimension in range(3))]
    unpadded_box = tuple(slice(start_width, -end_width or None) for start_width, end_width in pad_widths)
    return np.asarray(component_labels != exterior_labels)[unpadded_box]


def compute_head_mask(mr: Volume) -> Mask:
    """Return the voxels inside the skin, for a static `mr` with voxels of about 2 mm."""
    typical_intensity, smoothed_values = compute_typical_intensity(mr.array), smooth_volume(mr, 4).array
    background_values = smoothed_values[(smoothed_values > 0) & (smoothed_values < 0.25 * typical_intensity)]
    # Rician noise gives the background of a magnitude image a positive mean.
    has_background_noise = background_values.size > 0.15 * smoothed_values.size
    noise_floor = min(float(np.median(background_values)), 0.15 * typical_intensity) if has_background_noise else 0
    tissue_mask = smoothed_values > noise_floor + 0.13 * typical_intensity
    return fill_largest_component(smooth_volume(mr.with_array(tissue_mask), 5).array > 0.5)


def correct_bias_field(mr: Volume, mask: Mask) -> Float32Array:
    """Return `mr` divided by its local mean in `mask`, which removes the coil sensitivity."""
    median_intensity = np.median(mr.array[mask])
    local_sums, local_weights = (
        smooth_volume(Volume(array, mr.affine), 70).array
        for array in (np.minimum(mr.array, 1.3 * median_intensity) * mask, mask)
    )
    return mr.array * (local_weights + 1e-3) / (local_sums + 1e-3 * median_intensity)


def find_cranium_center_mm(head_mask: Mask, grid: Grid) -> Array:
    """Return the point 80 mm below the vertex, at the transaxial centroid of the vault. `grid` must be RAS-aligned."""
    z_mm, slice_areas = grid.compute_axis_coordinates_mm(2), head_mask.sum(axis=(0, 1))
    vertex_z_mm = z_mm[np.flatnonzero(slice_areas > 0.1 * np.percentile(slice_areas[slice_areas > 0], 60))[-1]]
    vault_mask = head_mask & (z_mm > vertex_z_mm - 85)
    x_mm, y_mm, _ = grid.to_mm(np.argwhere(vault_mask).mean(axis=0))
    return np.array([x_mm, y_mm, vertex_z_mm - 80])
