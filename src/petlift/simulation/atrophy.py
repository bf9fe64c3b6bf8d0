"""Atrophy of a labelled brain. The skull does not change, and CSF replaces the lost tissue."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Array, Mask, compute_bounding_box
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.registration.demons import resample_displacement_field, warp_images
from petlift.simulation.labels import (
    BRAIN_LABELS,
    PARENT_LABELS,
    VENTRICLE_LABELS,
    Label,
    compute_cortex_mask,
    compute_label_mask,
    find_labels,
    has_structure_labels,
)
from petlift.simulation.random_fields import draw_smooth_field, warp_nearest
from petlift.simulation.shapes import compute_bilateral_ellipsoid_mask
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

_HIPPOCAMPUS_LABELS = find_labels("hippocampus")
_VENTRICLE_CENTER_MM, _VENTRICLE_SEMI_AXES_MM = (0, 4, 4), (30, 44, 18)
"""An ellipsoid in scanner coordinates whose CSF stands for the ventricles, if they have no labels."""
_SQUARING_COUNT = 4
_CSF_LOOKUP_TABLE = np.zeros(len(PARENT_LABELS), np.uint8)
"""The identity for the labels of CSF spaces, and 0 for the others."""
_CSF_LABELS = [Label.CSF, *VENTRICLE_LABELS, *find_labels("fourth_ventricle")]
_CSF_LOOKUP_TABLE[_CSF_LABELS] = _CSF_LABELS


@dataclass(frozen=True, kw_only=True)
class SevereAtrophy:
    """The extent of severe atrophy. The field names are keys of `truth.json`."""

    cortex_loss: float
    """The fraction of the volume of the cerebral cortex that is lost."""
    left_hippocampus_loss: float
    right_hippocampus_loss: float
    ventricle_expansion_mm: float
    """An upper bound on the displacement of the ventricles' walls."""


def apply_mild_atrophy(labels: Array, grid: Grid, severity: float, rng: np.random.Generator) -> Array:
    """Return `labels` with up to 1 mm of brain replaced by CSF, at patches of its surface and around the hippocampi."""
    threshold_field = draw_smooth_field(grid, 15, rng)
    hippocampus_mask = compute_label_mask(labels, _HIPPOCAMPUS_LABELS)
    neighbor_csf_labels = _compute_neighbor_maximum(_CSF_LOOKUP_TABLE[labels])
    brain_surface_mask = (neighbor_csf_labels > 0) & compute_label_mask(labels, BRAIN_LABELS)
    atrophy_mask = brain_surface_mask & (threshold_field < severity - 0.8)
    atrophy_mask |= hippocampus_mask & _compute_neighbor_maximum(~hippocampus_mask) & (threshold_field < severity)
    return np.where(atrophy_mask, np.maximum(neighbor_csf_labels, np.uint8(Label.CSF)), labels)


def draw_severe_atrophy(rng: np.random.Generator) -> SevereAtrophy:
    """Draw the extent of atrophy in advanced dementia. The losses of the structures are positively correlated."""
    cortex_severity, left_severity, right_severity, ventricle_severity = np.clip(
        rng.random() + rng.normal(0, 0.15, 4), 0, 1
    ).tolist()
    return SevereAtrophy(
        cortex_loss=0.15 + 0.15 * cortex_severity,
        left_hippocampus_loss=0.25 + 0.25 * left_severity,
        right_hippocampus_loss=0.25 + 0.25 * right_severity,
        ventricle_expansion_mm=4 + 5 * ventricle_severity,
    )


def apply_severe_atrophy(labels: Array, grid: Grid, atrophy: SevereAtrophy, rng: np.random.Generator) -> Array:
    """Return `labels` with large ventricles, a thin cortex, wide sulci and small hippocampi. `grid` has 1 mm voxels."""
    box = compute_bounding_box(compute_label_mask(labels, BRAIN_LABELS), margin_voxels=4)
    cropped_grid = Volume(labels, grid.affine).crop_box(box).grid
    brain_labels = _enlarge_ventricles(labels[box], cropped_grid, atrophy.ventricle_expansion_mm)
    _thin_cortex(brain_labels, cropped_grid, (1 - atrophy.cortex_loss) * compute_cortex_mask(labels).sum(), rng)
    hippocampus_losses = (atrophy.left_hippocampus_loss, atrophy.right_hippocampus_loss)
    horn_labels = find_labels("inferior_lateral_ventricle") if has_structure_labels(labels) else (Label.CSF,) * 2
    for label, loss, horn_label in zip(_HIPPOCAMPUS_LABELS, hippocampus_losses, horn_labels, strict=True):
        volume_fraction = create_gaussian_operator(cropped_grid, 5)(brain_labels == label)
        # The loss is mostly on the superior side, where the temporal horn is.
        priority = 0.5 * np.roll(volume_fraction, 2, axis=2) - volume_fraction
        _shrink_mask(brain_labels, brain_labels == label, priority, (1 - loss) * np.sum(labels == label), horn_label)
    atrophic_labels = labels.copy()
    atrophic_labels[box] = brain_labels
    return atrophic_labels


def _compute_neighbor_maximum(array: Array) -> Array:
    """Return the maximum over each voxel's 6 neighbours. The wrap-around is harmless: no brain is at the border."""
    return np.maximum.reduce([np.roll(array, shift, axis) for axis in range(3) for shift in (-1, 1)])


def _enlarge_ventricles(labels: Array, grid: Grid, expansion_mm: float) -> Array:
    """Return `labels` deformed by a flow out of the ventricles, which displaces the deep nuclei and preserves them."""
    ventricle_mask = compute_label_mask(labels, VENTRICLE_LABELS)
    if not ventricle_mask.any():
        central_mask = compute_bilateral_ellipsoid_mask(grid, _VENTRICLE_CENTER_MM, _VENTRICLE_SEMI_AXES_MM)
        ventricle_mask = central_mask & (labels == Label.CSF)
    binning_factor = 2
    coarse_grid = grid.bin_voxels(binning_factor)
    ventricle_fraction = create_rebinning_operator(grid, coarse_grid)(ventricle_mask)
    # These Gaussians sum to about 1 / r, so the flow conserves volume near the ventricles and fades before the skull.
    potential = sum(
        fwhm**2 * create_gaussian_operator(coarse_grid, fwhm)(ventricle_fraction) for fwhm in (3, 6, 12, 24)
    )
    velocity = np.array(np.gradient(potential))
    max_speed = max(float(np.linalg.norm(velocity, axis=0).max()), 1e-6)
    # Integration by scaling and squaring keeps the deformation free of folds.
    displacements = velocity * np.float32(expansion_mm / binning_factor / max_speed / 2**_SQUARING_COUNT)
    for _ in range(_SQUARING_COUNT):
        displacements = displacements + warp_images(displacements, displacements)
    displacements = resample_displacement_field(binning_factor * displacements, coarse_grid, grid)
    warped_labels = warp_nearest(labels, np.eye(4), tuple(displacements))
    # The flow stretches everything inside a ventricle, but the choroid plexus does not grow.
    for plexus_label, ventricle_label in zip(
        find_labels("choroid_plexus"), find_labels("lateral_ventricle"), strict=True
    ):
        warped_labels[(warped_labels == plexus_label) & (labels != plexus_label)] = ventricle_label
    is_deformable = compute_label_mask(np.stack([labels, warped_labels]), (*BRAIN_LABELS, Label.CSF)).all(axis=0)
    return np.where(is_deformable, warped_labels, labels)


def _thin_cortex(labels: Array, grid: Grid, remaining_count: float, rng: np.random.Generator) -> None:
    """Erode the white matter by up to 1 mm, then remove the outer cortex beyond `remaining_count`."""
    cortex_mask, white_mask = compute_cortex_mask(labels), compute_label_mask(labels, (Label.WHITE,))
    regional_field = draw_smooth_field(grid, 25, rng)
    # The distance from the white matter also opens the sulci whose banks touch.
    priority = ndimage.distance_transform_edt(~white_mask) + 0.3 * regional_field
    neighbor_cortex_labels = _compute_neighbor_maximum(labels * cortex_mask)
    shifted_mask = white_mask & (neighbor_cortex_labels > 0) & (regional_field > 0)
    labels[shifted_mask] = neighbor_cortex_labels[shifted_mask]
    cortex_mask |= shifted_mask
    _shrink_mask(labels, cortex_mask, priority, remaining_count, Label.CSF)


def _shrink_mask(labels: Array, mask: Mask, priority: Array, remaining_count: float, new_label: int) -> None:
    """Assign `new_label` to `mask` in place, except to its `remaining_count` voxels with the lowest `priority`."""
    labels.flat[np.flatnonzero(mask)[np.argsort(priority[mask])[round(remaining_count) :]]] = new_label
