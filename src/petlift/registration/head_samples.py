"""Selection of the points of a dynamic PET scan at which head motion is measured, and the check that it is a head."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlift.core.acquisition import MIN_WHOLE_BODY_LENGTH_MM
from petlift.core.arrays import Array, Mask
from petlift.core.volume import Volume
from petlift.registration.optimizer import sample_image
from petlift.registration.rigid_parameters import RigidParameters
from petlift.runtime.errors import DataError
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.head_mask import fill_largest_component
from petlift.transforms.resampling import smooth_volume

_OUTLINE_THRESHOLD_FRACTION = 0.08
_AIR_THRESHOLD_FRACTION = 0.025
_CRANIUM_HEIGHT_MM = 160
"""The distance below the top of the head that moves rigidly. The jaw and the neck are lower."""
_MAX_HEAD_WIDTH_MM = 270
_MAX_DISTANT_FRACTION = 0.05
"""Identifies a torso in which one organ is so hot that it alone forms the outline."""
_MIN_HEAD_VOLUME_ML = 400
_MIN_EIGENVALUE_RATIO = 0.03
"""The least constrained motion relative to the most: 0.14 to 0.3 in a head, and under 0.01 in a smooth cylinder."""
_MAX_POINT_COUNT = 30_000
_BLOCK_MM = 28


@dataclass(frozen=True, eq=False)
class HeadSamples:
    """Points in and just around the cranium.

    Attributes:
        points_mm: The RAS coordinates, (n, 3), sorted by block.
        block_indices: For each point, the index of the cube that contains it. Noise is independent between cubes.
        brain_points_mm: Points that are distributed like the activity, over which displacements are averaged.
    """

    points_mm: Array
    block_indices: Array
    brain_points_mm: Array


def select_head_samples(mean_frame: Volume) -> HeadSamples:
    """Sample the cranium of `mean_frame`, which is in RAS order. Raise `DataError` if it is not a head."""
    cranium_mask, grid = _find_cranium(mean_frame), mean_frame.grid
    rng = np.random.default_rng(0)
    margin_mask = smooth_volume(mean_frame.with_array(cranium_mask), 10).array > 0.2
    indices = rng.permutation(np.argwhere(margin_mask))[:_MAX_POINT_COUNT]
    # At a voxel centre, the interpolated gradient is a one-sided difference, whose noise correlates with the value's.
    points_mm = grid.to_mm(indices + rng.uniform(-0.5, 0.5, indices.shape))
    blocks = ((points_mm - points_mm.min(axis=0)) // _BLOCK_MM).astype(np.intp)
    block_indices = np.ravel_multi_index(tuple(blocks.T), blocks.max(axis=0) + 1)
    activities = np.maximum(mean_frame.array[cranium_mask], 0).astype(np.float64)
    brain_indices = rng.choice(np.argwhere(cranium_mask), 2000, p=activities / activities.sum())
    order = np.argsort(block_indices, kind="stable")
    return HeadSamples(points_mm[order], block_indices[order], grid.to_mm(brain_indices))


def compute_outline_mask(mean_frame: Volume) -> Mask:
    """Return the voxels inside the skin, for a `mean_frame` with voxels of about 4 mm."""
    foreground_mask = compute_foreground_mask(mean_frame, _OUTLINE_THRESHOLD_FRACTION)
    # The opening removes the noise in the air. Its erosion must not remove the planes at the edge of the FOV.
    core_mask = ndimage.binary_erosion(foreground_mask, iterations=2, border_value=1)
    return fill_largest_component(ndimage.binary_dilation(core_mask, iterations=2))


def check_asymmetry(frame: Volume, points_mm: Array, parameters: RigidParameters) -> None:
    """Raise `DataError` if some rigid motion leaves `frame` almost unchanged, as a rotation does a cylinder."""
    # Central differences, because the error of a trilinear gradient would count as structure.
    image, offsets_mm = smooth_volume(frame, 6), 3 * np.eye(3)
    gradients = np.array(
        [sample_image(image, points_mm + offset) - sample_image(image, points_mm - offset) for offset in offsets_mm]
    )
    jacobian = parameters.compute_jacobian(points_mm, gradients)
    eigenvalues = np.linalg.eigvalsh(jacobian @ jacobian.T)
    if eigenvalues[0] <= _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
        raise DataError("the activity is too symmetric to determine a rotation, as in a cylinder")


def _find_cranium(mean_frame: Volume) -> Mask:
    grid = mean_frame.grid
    outline_mask = compute_outline_mask(mean_frame)
    if (volume_ml := outline_mask.sum() * grid.voxel_ml) < _MIN_HEAD_VOLUME_ML:
        raise DataError(f"the active volume is {volume_ml:.0f} mL, and a head has at least {_MIN_HEAD_VOLUME_ML} mL")
    indices = np.argwhere(outline_mask)
    points_mm = grid.to_mm(indices)
    if (length_mm := np.ptp(points_mm[:, 2])) > MIN_WHOLE_BODY_LENGTH_MM:
        raise DataError(f"the activity is {length_mm:.0f} mm long, and a body does not move rigidly")
    is_cranium = points_mm[:, 2] > points_mm[:, 2].max() - _CRANIUM_HEIGHT_MM
    if (width_mm := np.ptp(points_mm[is_cranium, :2], axis=0).max()) > _MAX_HEAD_WIDTH_MM:
        raise DataError(f"the activity is {width_mm:.0f} mm wide, and a head is at most {_MAX_HEAD_WIDTH_MM} mm wide")
    if (distant_fraction := _compute_distant_fraction(mean_frame, points_mm[is_cranium])) > _MAX_DISTANT_FRACTION:
        raise DataError(f"{distant_fraction:.0%} of the activity is too far from its centre to be in a head")
    outline_mask[tuple(indices[~is_cranium].T)] = False
    return outline_mask


def _compute_distant_fraction(mean_frame: Volume, cranium_points_mm: Array) -> float:
    """Return the fraction of the activity at the cranium's height that is outside a cylinder as wide as any head."""
    points_mm = mean_frame.grid.to_mm(np.indices(mean_frame.grid.shape).reshape(3, -1).T)
    tissue_mask = compute_foreground_mask(smooth_volume(mean_frame, 20), _AIR_THRESHOLD_FRACTION)
    activities = (mean_frame.array * tissue_mask).ravel() * (points_mm[:, 2] >= cranium_points_mm[:, 2].min())
    radii_mm = np.linalg.norm(points_mm[:, :2] - cranium_points_mm[:, :2].mean(axis=0), axis=1)
    return float(activities[radii_mm > _MAX_HEAD_WIDTH_MM / 2].sum() / activities.sum())
