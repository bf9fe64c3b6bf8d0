"""Random tissue labels for a head whose skull, face and neck come from a segmentation.

The outlines of the bones, sinuses and skin are the segmentation's. What it does not show reliably is drawn for each
subject: the fat, the dura, the thickness of the tables, the mastoid air cells and the lining of the sinuses.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from petlift.core.arrays import FWHM_PER_SIGMA, Array, Float32Array, Mask
from petlift.core.grid import Grid
from petlift.simulation.face import FaceGenerator
from petlift.simulation.labels import Label, compute_label_mask
from petlift.simulation.morphology import HeadMorphology
from petlift.simulation.random_fields import draw_smooth_field
from petlift.simulation.shapes import LabelCanvas, compute_bilateral_ellipsoid_mask
from petlift.simulation.skull import draw_fat_thickness_mm, draw_table_thickness_mm
from petlift.simulation.soft_tissue import assign_soft_tissue_labels
from petlift.simulation.surfaces import HEAD_GRID
from petlift.transforms.separable import create_gaussian_operator, create_interpolation_operator

SEGMENTED_HEAD_GRID = Grid((197, 255, 297), HEAD_GRID.translate_origin(np.array([0, 0, -24])).affine)
"""`HEAD_GRID`, extended to include the nose, and the neck of a head that is smaller than the standard one."""
COARSE_SEGMENTED_HEAD_GRID = SEGMENTED_HEAD_GRID.bin_voxels(2)

_SMOOTHING_FWHM_MM = 4


@dataclass(frozen=True)
class SegmentedHead:
    """A whole-head segmentation in standard space."""

    labels: Array
    """The labels on `SEGMENTED_HEAD_GRID`. `Label.MUSCLE` stands for skin, fat and muscle."""
    skin_depth_mm: Float32Array
    """The distance inside the skin surface, on `COARSE_SEGMENTED_HEAD_GRID`."""
    missing_mask: Mask | None
    """The voxels inferior to the segmentation, if it ends above the jaw."""


@cache
def compute_temporal_mask() -> Mask:
    """Return the region of `SEGMENTED_HEAD_GRID` that can contain the mastoid cells, middle ears and ear canals."""
    return compute_bilateral_ellipsoid_mask(SEGMENTED_HEAD_GRID, (64, -30, -46), (46, 31, 28))


@cache
def compute_facial_mask() -> Mask:
    """Return the region of `SEGMENTED_HEAD_GRID` that can contain the sinuses, the nose, the mouth and the throat."""
    x, y, z = SEGMENTED_HEAD_GRID.mesh_mm()
    return (np.abs(x) < 52) & (((y > 45) & (z < 18)) | ((y > -18) & (z < -18)) | ((y > -65) & (z < -72)))


def generate_segmented_head_labels(head: SegmentedHead, morphology: HeadMorphology, rng: np.random.Generator) -> Array:
    """Return labels on `SEGMENTED_HEAD_GRID`: the structures of `head`, with random tissues between and within them."""
    grid, coarse_grid, source_labels = SEGMENTED_HEAD_GRID, COARSE_SEGMENTED_HEAD_GRID, head.labels
    upsample_array = create_interpolation_operator(coarse_grid, grid)
    smooth_mask = create_gaussian_operator(grid, _SMOOTHING_FWHM_MM)
    bone_fraction = smooth_mask((source_labels == Label.SKULL) | (source_labels == Label.MARROW))
    skin_depth_mm = upsample_array(np.maximum(head.skin_depth_mm, 0))
    lobule_field, air_cell_field = draw_smooth_field(grid, 4, rng), draw_smooth_field(grid, 2.2, rng)
    labels = assign_soft_tissue_labels(
        source_labels,
        grid,
        skin_depth_mm=skin_depth_mm,
        bone_distance_mm=3 - 6 * bone_fraction,
        fat_thickness_mm=upsample_array(draw_fat_thickness_mm(coarse_grid, morphology, rng)),
        dermis_thickness_mm=rng.uniform(1.2, 2.6),
        lobule_field=lobule_field,
        rng=rng,
    )
    np.copyto(labels, source_labels, where=(source_labels != Label.MUSCLE) & (source_labels != Label.FAT))

    # A smoothed half-space has the value of the normal distribution function at each depth.
    table_fraction = special.ndtr(draw_table_thickness_mm(coarse_grid, rng) * FWHM_PER_SIGMA / _SMOOTHING_FWHM_MM)
    cortical_mask = source_labels == Label.SKULL
    labels[cortical_mask & (bone_fraction > upsample_array(table_fraction)) & ~compute_temporal_mask()] = Label.MARROW
    air_fraction = smooth_mask(source_labels == Label.AIR)
    labels[cortical_mask & compute_facial_mask() & (bone_fraction < rng.uniform(0.45, 0.65))] = Label.THIN_BONE
    labels[(source_labels == Label.CSF) & (bone_fraction > rng.uniform(0.25, 0.4))] = Label.DURA
    _vary_mastoid_cells(labels, bone_fraction, air_fraction, air_cell_field, morphology, rng)
    _line_sinuses(labels, bone_fraction, skin_depth_mm, rng)

    if head.missing_mask is not None:
        canvas = LabelCanvas(labels, grid, head.missing_mask & (skin_depth_mm > 2.5), np.float32(0.6) * lobule_field)
        face_generator = FaceGenerator(canvas, air_cell_field, morphology, rng)
        face_generator.add_face()
        face_generator.add_spine()
    return labels


def _vary_mastoid_cells(
    labels: Array,
    bone_fraction: Float32Array,
    air_fraction: Float32Array,
    air_cell_field: Float32Array,
    morphology: HeadMorphology,
    rng: np.random.Generator,
) -> None:
    """Grow or shrink the air cells inside the temporal bones, in place. MR shows neither air nor cortical bone."""
    mask = compute_temporal_mask() & (bone_fraction + air_fraction > 0.85) & (bone_fraction > 0.15)
    mask &= (air_fraction > 0.08) & compute_label_mask(labels, (Label.AIR, Label.SKULL))
    pneumatization = rng.uniform(0.6, 1.4) * morphology.mastoid_pneumatization_factor
    air_score = pneumatization * (0.5 * (labels[mask] == Label.AIR) + air_fraction[mask]) + 0.15 * air_cell_field[mask]
    cell_label = Label.MUCOSA if rng.random() < 0.06 else Label.AIR
    labels[mask] = np.select([air_score > 0.5, air_score > 0.15], [cell_label, Label.THIN_BONE], Label.SKULL)


def _line_sinuses(labels: Array, bone_fraction: Float32Array, skin_depth_mm: Array, rng: np.random.Generator) -> None:
    """Add mucosa of a random, patchy thickness to the bony walls of the sinuses, in place."""
    mask = compute_facial_mask() & (labels == Label.AIR) & (skin_depth_mm > 4) & (bone_fraction > 0.002)
    mask &= ~compute_temporal_mask()
    log_thresholds = rng.uniform(-1.5, 0.5) + 1.2 * draw_smooth_field(SEGMENTED_HEAD_GRID, 25, rng)[mask]
    labels[mask] = np.where(np.log(bone_fraction[mask]) > log_thresholds, Label.MUCOSA, Label.AIR)
