"""Between-subject variation of the skull, scalp and sinuses."""

from dataclasses import dataclass

import numpy as np

from petlift.simulation.random_fields import draw_log_uniform


@dataclass(frozen=True, kw_only=True)
class HeadMorphology:
    """Scale factors on a subject's random dimensions and densities. The defaults leave them unchanged."""

    vault_thickness_factor: float = 1.0
    scalp_thickness_factor: float = 1.0
    diploe_hu_factor: float = 1.0
    mastoid_pneumatization_factor: float = 1.0
    sphenoid_size_factor: float = 1.0
    frontal_sinus_sizes: tuple[float, float] = (0.0, 0.0)
    """The left and right enlargement, from 0 to 1. It separates the tables of the brow and of the orbital roof."""


def draw_random_morphology(rng: np.random.Generator) -> HeadMorphology:
    """Draw a morphology from the full adult range. The sizes of the sinuses of one head are positively correlated."""
    pneumatization = rng.random()
    left_size, right_size = np.clip(1.4 * pneumatization - 0.3 + rng.normal(0, 0.2, 2), 0, 1).tolist()
    return HeadMorphology(
        vault_thickness_factor=draw_log_uniform(rng, 0.75, 1.45),
        scalp_thickness_factor=draw_log_uniform(rng, 0.75, 1.6),
        diploe_hu_factor=rng.uniform(0.7, 1.15),
        mastoid_pneumatization_factor=0.9 + 0.4 * pneumatization + rng.uniform(0, 0.4),
        sphenoid_size_factor=0.9 + 0.4 * pneumatization + rng.uniform(0, 0.3),
        frontal_sinus_sizes=(left_size, right_size),
    )
