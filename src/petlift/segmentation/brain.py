"""CT-based skull stripping, and atlas-based labels for the extracted brain."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask
from petlift.core.hu_conversion import AIR_HU
from petlift.core.volume import Volume
from petlift.registration.demons import run_multiresolution_demons
from petlift.registration.label_fusion import Atlas
from petlift.registration.rigid import register_volumes
from petlift.runtime.errors import DataError
from petlift.simulation.heads import load_standard_atlas
from petlift.simulation.labels import compute_brain_mask
from petlift.transforms.head_mask import compute_head_mask, correct_bias_field, find_largest_component
from petlift.transforms.resampling import resample_volume

_EROSION_RADIUS_MM = 18
"""The radius of a sphere that does not fit through the foramen magnum."""
_MIN_CAVITY_ML, _MAX_CAVITY_ML = 700, 2400


def segment_brain(t1: Volume, ct: Volume) -> tuple[Volume, Volume]:
    """Return the standard labels and the brain mask, for `t1` and `ct` on one working grid. `ct` may contain NaN."""
    fill_hu = np.where(ndimage.binary_erosion(compute_head_mask(t1), iterations=6), 0, AIR_HU)
    cavity_mask = segment_cranial_cavity(ct.with_array(np.where(np.isnan(ct.array), fill_hu, ct.array)))
    labels = propagate_atlas_labels(t1, cavity_mask, load_standard_atlas())
    return labels, labels.with_array(compute_brain_mask(labels).array * cavity_mask)


def segment_cranial_cavity(ct: Volume) -> Mask:
    """Return the voxels inside the skull, for a `ct` with voxels of about 2 mm."""
    # Only the largest component of bone and air bounds the cavity, so that calcifications in the brain do not.
    soft_tissue_mask = ~find_largest_component(np.abs(ct.array) > 180)
    depth_mm = ndimage.distance_transform_edt(np.pad(soft_tissue_mask, 1), ct.grid.voxel_mm)[1:-1, 1:-1, 1:-1]
    cavity_mask = find_largest_component(depth_mm > _EROSION_RADIUS_MM)
    # A geodesic dilation in stages limits the leakage through narrow foramina.
    for min_depth_mm, iteration_count in ((9, 11), (4, 7), (0, 3)):
        cavity_mask = ndimage.binary_dilation(cavity_mask, iterations=iteration_count, mask=depth_mm > min_depth_mm)
    volume_ml = cavity_mask.sum() * ct.grid.voxel_ml
    if not _MIN_CAVITY_ML < volume_ml < _MAX_CAVITY_ML:
        raise DataError(
            f"ct shows no closed skull: the cranial cavity measures {volume_ml:.0f} mL, and must be between "
            f"{_MIN_CAVITY_ML} and {_MAX_CAVITY_ML} mL. Check that ct covers the head."
        )
    return cavity_mask


def propagate_atlas_labels(t1: Volume, cavity_mask: Mask, atlas: Atlas) -> Volume:
    """Return the labels of a skull-stripped `atlas` on the RAS-aligned grid of `t1`, by an affine fit and demons.

    The boundary of `cavity_mask` dominates the registration, so it also works for a `t1` with little contrast.
    """
    intensities = correct_bias_field(t1, cavity_mask)
    stripped_t1 = Volume(np.minimum(intensities, np.percentile(intensities[cavity_mask], 97)) * cavity_mask, t1.affine)
    registration = register_volumes(atlas.t1, stripped_t1, affine=True, has_same_contrast=True, voxel_mm=4)
    atlas_image = resample_volume(registration.transform_volume(atlas.t1), t1.grid).array
    atlas_image = _match_histogram(atlas_image, stripped_t1.array[cavity_mask])
    t1_indices = np.indices(t1.grid.shape) + run_multiresolution_demons(stripped_t1.array, atlas_image, t1.grid)
    t1_to_atlas = np.linalg.inv(atlas.labels.affine) @ registration.fixed_to_moving @ t1.affine
    atlas_indices = np.moveaxis(np.einsum("ij,j...", t1_to_atlas[:3, :3], t1_indices) + t1_to_atlas[:3, 3], -1, 0)
    labels = ndimage.map_coordinates(atlas.labels.array, atlas_indices, order=0, mode="grid-constant")
    return replace(atlas.labels, array=labels * cavity_mask, affine=t1.affine)


def _match_histogram(image: Array, reference_values: Array) -> Array:
    probabilities = np.linspace(0, 1, 21)[1:]
    image_quantiles = np.quantile(image[image > 0.1 * image.max()], probabilities)
    reference_quantiles = np.quantile(reference_values, probabilities)
    return np.interp(image, [0, *image_quantiles], [0, *reference_quantiles]).astype(np.float32)
