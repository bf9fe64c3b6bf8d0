"""Generation of a random skull and scalp around the brain of a source anatomy, and of their CT numbers.

The thickness of each layer is visible on MR, within its resolution. Bone density is not, except for a weak
correlation between the density of the diploë and its marrow signal.
"""

from typing import NamedTuple

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.simulation.face import FaceGenerator
from petlift.simulation.labels import BRAIN_LABELS, HU_BY_LABEL, Label, compute_label_mask
from petlift.simulation.morphology import HeadMorphology
from petlift.simulation.random_fields import draw_smooth_field
from petlift.simulation.shapes import LabelCanvas, Point, evaluate_gaussian
from petlift.simulation.soft_tissue import assign_soft_tissue_labels
from petlift.simulation.structures import STRUCTURES
from petlift.simulation.surfaces import COARSE_HEAD_GRID, HEAD_GRID, HeadSurfaces
from petlift.transforms.separable import create_interpolation_operator

# Gaussian modulations of the vault thickness on the right side: centre and 1/e radii in mm, and relative change.
_VAULT_THICKNESS_MODULATIONS = (
    ((68, 0, -15), (30, 45, 35), -0.62),  # temporal squama
    ((35, -75, -58), (35, 30, 22), -0.45),  # floor of the posterior fossa
    ((25, 42, -22), (28, 24, 12), -0.7),  # roof of the orbit
    ((35, 0, -50), (25, 25, 15), -0.4),  # floor of the middle fossa
    ((0, -108, -22), (25, 25, 22), 0.7),  # occipital protuberance
    ((0, 74, -14), (38, 14, 18), 0.9),  # brow
)
_ENLARGED_SINUS_CENTERS_MM = ((-15, 64, -14), (15, 64, -14))


class _FrontalSinus(NamedTuple):
    center_mm: Point
    semi_axes_mm: Point
    enlargement: float = 0.0


class _LayerGeometry(NamedTuple):
    """Signed distances and thicknesses on `HEAD_GRID`."""

    inner_table_distance_mm: Float32Array
    """The distance from the inner surface of the skull, which is negative inside."""
    outer_table_distance_mm: Float32Array
    """The distance from the outer surface of the skull, which is negative inside."""
    skin_depth_mm: Float32Array
    """The distance from the skin surface, which is positive inside."""
    fat_thickness_mm: Float32Array
    table_thickness_mm: Float32Array


def generate_tissue_labels(surfaces: HeadSurfaces, morphology: HeadMorphology, rng: np.random.Generator) -> Array:
    """Return labels on `HEAD_GRID`: the brain of the source anatomy inside a random skull, scalp, face and neck."""
    layers, enlarged_sinuses = _draw_layer_geometry(surfaces, morphology, rng)
    dermis_thickness_mm = rng.uniform(1.2, 2.6)
    lobule_field = draw_smooth_field(HEAD_GRID, 4, rng)
    labels = _assign_layer_labels(surfaces.labels, layers, dermis_thickness_mm, lobule_field, rng)

    extracranial_mask = (layers.skin_depth_mm > 2.5) & (layers.inner_table_distance_mm > 1)
    canvas = LabelCanvas(labels, HEAD_GRID, extracranial_mask, np.float32(0.6) * lobule_field)
    face_generator = FaceGenerator(canvas, draw_smooth_field(HEAD_GRID, 2.2, rng), morphology, rng)
    face_generator.add_face()
    typical_sinuses = [
        _FrontalSinus((9 * side_sign, 72, -16), rng.uniform(0.25, 1.25) * np.array([20, 22, 20]))
        for side_sign in (-1, 1)
    ]
    for sinus in (*typical_sinuses, *enlarged_sinuses):
        solid = canvas.create_ellipsoid(sinus.center_mm, sinus.semi_axes_mm)
        diploe_mask = layers.outer_table_distance_mm[solid.bounding_box] < -1.8
        diploe_mask &= layers.inner_table_distance_mm[solid.bounding_box] > 1.5
        canvas.fill_solid(solid, Label.AIR, mask=diploe_mask)
    canvas.writable_mask = ~compute_label_mask(labels, BRAIN_LABELS)
    face_generator.add_spine()
    return labels


def generate_hu_values(labels: Array, grid: Grid, morphology: HeadMorphology, rng: np.random.Generator) -> Float32Array:
    """Return CT numbers at 120 kVp for `labels`. `grid` must be RAS-aligned, with its origin at the brain's centre."""
    hu_lookup_table = HU_BY_LABEL.copy()
    hu_lookup_table[Label.FAT] += rng.uniform(-15, 15)
    hu_lookup_table[[Label.SKULL, Label.THIN_BONE]] *= rng.normal(1, 0.06)
    hu_lookup_table[Label.MARROW] = rng.uniform(450, 1050) * morphology.diploe_hu_factor
    hu = hu_lookup_table[labels]
    # Inferior to the vault, cortical bone is thinner than a voxel and trabecular bone is less dense.
    inferior_weight = np.broadcast_to(np.clip((-25 - grid.mesh_mm()[2]) / 35, 0, 1), grid.shape)
    coarse_field, fine_field = draw_smooth_field(grid, 25, rng), draw_smooth_field(grid, 4, rng)
    for label, log_sd, inferior_reduction in ((Label.SKULL, 0.05, 0.2), (Label.MARROW, 0.16, 0.45)):
        bone_indices = np.nonzero(labels == label)
        texture = np.exp(log_sd * (coarse_field[bone_indices] + fine_field[bone_indices]))
        hu[bone_indices] *= texture * (1 - inferior_reduction * inferior_weight[bone_indices])
    return hu


def draw_fat_thickness_mm(grid: Grid, morphology: HeadMorphology, rng: np.random.Generator) -> Float32Array:
    """Draw the thickness of the subcutaneous fat, which increases towards the neck."""
    scalp_factor = morphology.scalp_thickness_factor
    thickness_mm = _draw_thickness_mm(rng, (1.5 * scalp_factor, 5 * scalp_factor), log_sd=0.2, grid=grid)
    thickness_mm *= 1 + np.clip(-grid.mesh_mm()[2] / 60, 0, 1) * np.float32(rng.uniform(0.3, 2))
    return thickness_mm


def draw_table_thickness_mm(grid: Grid, rng: np.random.Generator) -> Float32Array:
    """Draw the thickness of the inner and outer tables of the skull."""
    return _draw_thickness_mm(rng, (1.2, 2.3), log_sd=0.22, scale_mm=14, grid=grid)


def _draw_layer_geometry(
    surfaces: HeadSurfaces, morphology: HeadMorphology, rng: np.random.Generator
) -> tuple[_LayerGeometry, list[_FrontalSinus]]:
    """Draw the layers around the brain, and the enlarged frontal sinuses for which the vault is thickened."""
    z = COARSE_HEAD_GRID.mesh_mm()[2]
    scalp_factor = morphology.scalp_thickness_factor
    csf_weight = np.float32(rng.uniform(0, 1))
    inner_table_distance_mm = (
        csf_weight * surfaces.csf_distance_mm
        + (1 - csf_weight) * surfaces.brain_distance_mm
        - _draw_thickness_mm(rng, (0.6, 1.8), log_sd=0.3, scale_mm=15)
    )
    vault_thickness_mm, enlarged_sinuses = _draw_vault_thickness_mm(morphology, rng)
    source_skin_depth_mm = (
        surfaces.skin_depth_mm - rng.uniform(0, 3) - np.clip((z + 5) * rng.uniform(0.1, 0.3), 0, None)
    )
    scalp_thickness_mm = _draw_thickness_mm(rng, (4, 9), log_sd=0.12, scale_mm=40) * np.float32(scalp_factor)
    skin_depth_mm = np.maximum(vault_thickness_mm + scalp_thickness_mm - inner_table_distance_mm, source_skin_depth_mm)
    fat_thickness_mm = draw_fat_thickness_mm(COARSE_HEAD_GRID, morphology, rng)
    table_thickness_mm = draw_table_thickness_mm(COARSE_HEAD_GRID, rng)

    upsampling_operator = create_interpolation_operator(COARSE_HEAD_GRID, HEAD_GRID)
    layers = _LayerGeometry(
        inner_table_distance_mm=upsampling_operator(inner_table_distance_mm),
        outer_table_distance_mm=upsampling_operator(inner_table_distance_mm - vault_thickness_mm),
        skin_depth_mm=upsampling_operator(skin_depth_mm),
        fat_thickness_mm=upsampling_operator(fat_thickness_mm),
        table_thickness_mm=upsampling_operator(table_thickness_mm),
    )
    return layers, enlarged_sinuses


def _draw_vault_thickness_mm(
    morphology: HeadMorphology, rng: np.random.Generator
) -> tuple[Float32Array, list[_FrontalSinus]]:
    """Draw the vault thickness on `COARSE_HEAD_GRID`, and the enlarged frontal sinuses that it includes."""
    x, y, z = COARSE_HEAD_GRID.mesh_mm()
    thickness_mm = _draw_thickness_mm(rng, (5.0, 8.5), log_sd=0.13) * np.float32(morphology.vault_thickness_factor)
    for center_mm, radii_mm, relative_change in _VAULT_THICKNESS_MODULATIONS:
        amplitude = np.float32(relative_change * rng.uniform(0.7, 1.2))
        thickness_mm *= 1 + amplitude * evaluate_gaussian((np.abs(x), y, z), center_mm, radii_mm)
    # An enlarged frontal sinus separates the two tables, which is its only sign on MR.
    enlarged_sinuses = [
        _FrontalSinus(
            center_mm,
            np.array([14, 16, 12]) + enlargement * np.array([20, 14, 22]) * rng.uniform(0.6, 1.2, 3),
            enlargement,
        )
        for center_mm, enlargement in zip(_ENLARGED_SINUS_CENTERS_MM, morphology.frontal_sinus_sizes, strict=True)
        if enlargement
    ]
    if enlarged_sinuses:
        separations_mm = [
            10 * sinus.enlargement * evaluate_gaussian((x, y, z), sinus.center_mm, sinus.semi_axes_mm)
            for sinus in enlarged_sinuses
        ]
        thickness_mm += np.max(separations_mm, axis=0)
    return thickness_mm, enlarged_sinuses


def _draw_thickness_mm(
    rng: np.random.Generator,
    median_range_mm: tuple[float, float],
    *,
    log_sd: float,
    scale_mm: float = 30,
    grid: Grid = COARSE_HEAD_GRID,
) -> Float32Array:
    """Draw a log-normal field with a correlation length of about `scale_mm`."""
    median_mm = np.float32(rng.uniform(*median_range_mm))
    return median_mm * np.exp(log_sd * draw_smooth_field(grid, scale_mm, rng))


def _assign_layer_labels(
    source_labels: Array,
    layers: _LayerGeometry,
    dermis_thickness_mm: float,
    lobule_field: Float32Array,
    rng: np.random.Generator,
) -> Array:
    """Return the labels of the soft tissue, vault and brain."""
    inner_distance_mm, outer_distance_mm, skin_depth_mm, fat_thickness_mm, table_thickness_mm = layers
    labels = assign_soft_tissue_labels(
        source_labels,
        HEAD_GRID,
        skin_depth_mm=skin_depth_mm,
        bone_distance_mm=outer_distance_mm,
        fat_thickness_mm=fat_thickness_mm,
        dermis_thickness_mm=dermis_thickness_mm,
        lobule_field=lobule_field,
        rng=rng,
    )
    # Each entry overwrites the preceding ones.
    for label, layer_mask in (
        (Label.SKULL, outer_distance_mm < 0),
        (Label.MARROW, np.minimum(inner_distance_mm * np.float32(1.15), -outer_distance_mm) > table_thickness_mm),
        (Label.DURA, inner_distance_mm < 0),
        (Label.CSF, inner_distance_mm < -rng.uniform(0.3, 1.1)),
    ):
        np.copyto(labels, np.uint8(label), where=layer_mask)
    retained_labels = (*BRAIN_LABELS, Label.VESSELS, *(structure.label for structure in STRUCTURES))
    np.copyto(labels, source_labels, where=(inner_distance_mm < 0) & compute_label_mask(source_labels, retained_labels))
    return labels
