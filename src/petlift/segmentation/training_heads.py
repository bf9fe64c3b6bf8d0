"""The label maps from which the segmentation networks' training images are synthesised."""

import numpy as np

from petlift.core.arrays import Array
from petlift.simulation.atrophy import apply_mild_atrophy, apply_severe_atrophy, draw_severe_atrophy
from petlift.simulation.heads import SourceAnatomy
from petlift.simulation.morphology import draw_random_morphology
from petlift.simulation.segmented_heads import SEGMENTED_HEAD_GRID, generate_segmented_head_labels

VARIANT_PROBABILITIES = (0.55, 0.25, 0.2)
"""How often training draws the unchanged head, the one with mild atrophy and the one with severe atrophy."""


def generate_head_variants(anatomy: SourceAnatomy, rng: np.random.Generator) -> Array:
    """Return a whole-head segmentation with no, mild and severe atrophy, stacked on `SEGMENTED_HEAD_GRID`."""
    assert anatomy.segmented_head is not None
    healthy, mild, severe = (
        generate_segmented_head_labels(anatomy.segmented_head, draw_random_morphology(rng), rng)
        for _ in VARIANT_PROBABILITIES
    )
    mild = apply_mild_atrophy(mild, SEGMENTED_HEAD_GRID, rng.uniform(0.6, 1.0), rng)
    return np.stack([healthy, mild, apply_severe_atrophy(severe, SEGMENTED_HEAD_GRID, draw_severe_atrophy(rng), rng)])
