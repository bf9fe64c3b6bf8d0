"""Distance maps of a source anatomy, from which a subject's skull, scalp, face and neck are generated."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Float32Array, Mask
from petlift.core.grid import Grid
from petlift.runtime.threads import map_in_threads
from petlift.simulation.labels import BRAIN_LABELS, Label, compute_label_mask, has_structure_labels
from petlift.transforms.head_mask import fill_slice_holes
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

HEAD_GRID = Grid((197, 233, 273), np.array([[1, 0, 0, -98], [0, 1, 0, -134], [0, 0, 1, -156], [0, 0, 0, 1]]))
"""The standard-space grid, extended inferiorly to include the neck."""
COARSE_HEAD_GRID = HEAD_GRID.bin_voxels(2)

_MIN_SOURCE_Z_MM = -67
"""The most inferior slice in which a source anatomy is complete."""
_MIN_FACE_AREA_MM2 = 18_000
"""A source anatomy with a smaller cross-section at `_MIN_SOURCE_Z_MM` has no face."""
_FACE_ELLIPSOIDS = (
    ((0, 18, -62), (70, 62, 78)),
    ((0, 38, -112), (46, 45, 42)),
    ((0, -30, -60), (76, 72, 50)),
    ((0, -38, -150), (60, 60, 150)),
    ((0, 78, -62), (14, 17, 24)),
)
"""The centres and semi-axes, in mm, of the ellipsoids whose union is a generic face and neck."""


@dataclass(frozen=True)
class HeadSurfaces:
    """The labels of a source anatomy on `HEAD_GRID`, and its distance maps on `COARSE_HEAD_GRID`."""

    labels: Array
    brain_distance_mm: Float32Array
    """The distance outside the envelope of the brain."""
    csf_distance_mm: Float32Array
    """The distance outside the envelope of the brain and its CSF."""
    skin_depth_mm: Float32Array
    """The distance inside the skin surface."""


def pad_to_head_grid(array: Array) -> Array:
    """Return a standard-space image, zero-padded inferiorly to the shape of `HEAD_GRID`."""
    return np.pad(array, [(0, 0), (0, 0), (HEAD_GRID.shape[2] - array.shape[2], 0)])


def find_surfaces(labels: Array, grid: Grid) -> HeadSurfaces:
    """Return the distance maps of the standard-space `labels` on `grid`."""

    def smooth_mask(mask: Mask, fwhm_mm: float) -> Float32Array:
        volume_fraction = create_rebinning_operator(grid, COARSE_HEAD_GRID)(mask)
        return create_gaussian_operator(COARSE_HEAD_GRID, fwhm_mm)(volume_fraction)

    brain_mask = smooth_mask(compute_label_mask(labels, BRAIN_LABELS), 12) > 0.33
    intracranial_labels = (*BRAIN_LABELS, Label.CSF, Label.VESSELS)
    intracranial_mask = brain_mask | (smooth_mask(compute_label_mask(labels, intracranial_labels), 8) > 0.55)
    if has_structure_labels(labels):
        brain_mask = intracranial_mask  # The envelope of a real brain follows its fissures, which a skull does not.
    head_mask = _add_face_and_neck(fill_slice_holes(smooth_mask(labels > 0, 3) > 0.5))
    masks = (~fill_slice_holes(brain_mask), ~fill_slice_holes(intracranial_mask), head_mask)
    return HeadSurfaces(pad_to_head_grid(labels), *map_in_threads(_compute_depth_mm, masks))


def _compute_depth_mm(mask: Mask) -> Float32Array:
    """Return the smoothed distance inside the boundary of `mask`, which is on `COARSE_HEAD_GRID`."""
    return create_gaussian_operator(COARSE_HEAD_GRID, 4)(ndimage.distance_transform_edt(mask, 2) - 1)


def compute_face_depth_mm(grid: Grid) -> Float32Array:
    """Return the approximate distance inside the surface of a generic face and neck, which is negative outside.

    An ellipsoid has the centre `(x0, y0, z0)` and the semi-axes `(a, b, c)`.
    """
    x, y, z = grid.mesh_mm()
    return np.maximum.reduce(
        [
            (1 - np.sqrt(((x - x0) / a) ** 2 + ((y - y0) / b) ** 2 + ((z - z0) / c) ** 2)) * min(a, b, c)
            for (x0, y0, z0), (a, b, c) in _FACE_ELLIPSOIDS
        ]
    )


def _add_face_and_neck(head_mask: Mask) -> Mask:
    """Return `head_mask`, blended into `_FACE_ELLIPSOIDS` over the 30 mm inferior to `_MIN_SOURCE_Z_MM`."""
    z, face_depth_mm = COARSE_HEAD_GRID.mesh_mm()[2], compute_face_depth_mm(COARSE_HEAD_GRID)
    slice_mask = head_mask[..., np.searchsorted(z.ravel(), _MIN_SOURCE_Z_MM)]
    if slice_mask.sum() * 4 < _MIN_FACE_AREA_MM2:
        return np.asarray(head_mask | (face_depth_mm > 0))
    slice_depth_mm = 2 * (ndimage.distance_transform_edt(slice_mask) - ndimage.distance_transform_edt(~slice_mask))
    face_weight = np.clip((_MIN_SOURCE_Z_MM - z) / 30, 0, 1)
    blended_depth_mm = (1 - face_weight) * slice_depth_mm[..., None] + face_weight * face_depth_mm
    return np.where(z < _MIN_SOURCE_Z_MM, blended_depth_mm > 0, head_mask)
