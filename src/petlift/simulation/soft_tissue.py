"""Generation of the skin, fat and muscle of a head."""

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.simulation.labels import Label
from petlift.simulation.random_fields import draw_smooth_field


def assign_soft_tissue_labels(
    source_labels: Array,
    grid: Grid,
    *,
    skin_depth_mm: Float32Array,
    bone_distance_mm: Float32Array,
    fat_thickness_mm: Float32Array,
    dermis_thickness_mm: float,
    lobule_field: Float32Array,
    rng: np.random.Generator,
) -> Array:
    """Return skin, fat and muscle wherever `skin_depth_mm` >= 0. `lobule_field` roughens the intermuscular fat."""
    # Intermuscular fat forms sheets along the zero level set of a random field.
    fat_sheet_distance = np.abs(draw_smooth_field(grid, 13, rng) + np.float32(0.15) * lobule_field)
    fat_sheet_distance /= np.float32(rng.uniform(0.03, 0.22))
    deep_tissue_mask = (bone_distance_mm > 2) & (grid.mesh_mm()[2] < 15)
    subcutaneous_mask = skin_depth_mm < dermis_thickness_mm + fat_thickness_mm
    labels = np.full(grid.shape, Label.MUSCLE, np.uint8)
    # Each entry overwrites the preceding ones.
    for label, layer_mask in (
        (Label.AROUND_FAT, deep_tissue_mask & ((source_labels == Label.AROUND_FAT) | (fat_sheet_distance < 1.8))),
        (Label.FAT, deep_tissue_mask & ((source_labels == Label.FAT) | (fat_sheet_distance < 1))),
        (Label.FAT, subcutaneous_mask & (bone_distance_mm > rng.uniform(0, 1.5))),
        (Label.SKIN, skin_depth_mm < dermis_thickness_mm),
        (Label.AIR, skin_depth_mm < 0),
    ):
        np.copyto(labels, np.uint8(label), where=layer_mask)
    return labels
