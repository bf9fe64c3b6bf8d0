"""Random tissue intensities of every contrast, which vary more widely than those of real scans."""

from dataclasses import replace

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.core.hu_conversion import convert_hu_to_mu_per_cm
from petlift.segmentation.classes import Contrast
from petlift.simulation.labels import (
    BRAIN_LABELS,
    HU_BY_LABEL,
    NON_BRAIN_LABELS,
    PARENT_LABELS,
    UPTAKE_BQ_PER_ML,
    Label,
    Tracer,
    compute_cortex_mask,
    compute_label_mask,
    find_labels,
)
from petlift.simulation.mr import draw_random_sequence, draw_signal_lookup_tables
from petlift.simulation.random_fields import draw_log_uniform, draw_smooth_field

_ALL_LABELS = np.arange(len(PARENT_LABELS))
_IS_CORTEX = compute_cortex_mask(_ALL_LABELS)
_IS_BRAIN = compute_label_mask(_ALL_LABELS, BRAIN_LABELS)
_IS_WHITE_MATTER = compute_label_mask(_ALL_LABELS, (Label.WHITE,))
_IS_STRIATUM = compute_label_mask(_ALL_LABELS, find_labels("striatum"))
_IS_NON_BRAIN = compute_label_mask(_ALL_LABELS, NON_BRAIN_LABELS)
# The parcels have no factors of their own, as a step in uptake would reveal a border that real scans do not show.
_STRUCTURE_LABELS = [
    list(find_labels(name))
    for name in """
    hippocampus amygdala thalamus caudate putamen accumbens pallidum cerebellum cerebellar_white_matter brain_stem
    ventral_diencephalon choroid_plexus
    """.split()  # noqa: SIM905
]
_TRACER_PROBABILITIES: dict[Tracer | None, float] = {
    Tracer.FDG: 0.42,
    Tracer.AMYLOID: 0.12,
    Tracer.AMYLOID_POSITIVE: 0.15,
    Tracer.TAU: 0.08,
    Tracer.STRIATAL: 0.07,
    Tracer.AMINO_ACID: 0.04,
    None: 0.12,
}
"""None stands for any other tracer, including one that does not enter the brain."""


def draw_intensity_lookup_table(contrast: Contrast, rng: np.random.Generator) -> tuple[Float32Array, float]:
    """Return the intensity of each label, and the SD of the logarithm of its regional variation in grey matter."""
    if contrast == Contrast.PET:
        return _draw_uptake(rng)
    if contrast == Contrast.ATTENUATION:
        max_hu = rng.choice([50, 700, 3000])  # MRAC maps have little or no bone.
        return convert_hu_to_mu_per_cm(np.minimum(HU_BY_LABEL, max_hu)) * (_ALL_LABELS > 0), 0.0
    sequence = draw_random_sequence("t1" if contrast == Contrast.T1 else "t2", rng)
    signals = dict(sequence.signal)
    if contrast == Contrast.FLAIR:
        signals |= dict.fromkeys(("csf", "eye"), rng.uniform(0.03, 0.5))
    elif contrast == Contrast.T1:
        signals["csf"] = min(signals["csf"], 0.65 * signals["grey"])
    water_signals, fat_signals = draw_signal_lookup_tables(replace(sequence, signal=signals), True, rng)
    return water_signals + fat_signals, rng.uniform(0, 0.05)


def _draw_uptake(rng: np.random.Generator) -> tuple[Float32Array, float]:
    tracer = list(_TRACER_PROBABILITIES)[rng.choice(len(_TRACER_PROBABILITIES), p=list(_TRACER_PROBABILITIES.values()))]
    uptake = UPTAKE_BQ_PER_ML[tracer or Tracer.AMINO_ACID].copy()
    log_sd = rng.uniform(0.03, 0.15) if tracer else rng.uniform(0.1, 0.5)
    for labels in _STRUCTURE_LABELS:
        uptake[labels] *= rng.lognormal(0, log_sd) * rng.lognormal(0, log_sd / 3, len(labels))
    uptake[_IS_WHITE_MATTER] *= rng.lognormal(0, 0.2 if tracer else 0.6)
    uptake[_IS_CORTEX] *= rng.lognormal(0, log_sd)
    uptake[_IS_NON_BRAIN] *= (rng.lognormal(0, 0.6) * rng.lognormal(0, 0.35, len(uptake))[PARENT_LABELS])[_IS_NON_BRAIN]
    regional_log_sd = abs(rng.normal(0, 0.13))
    if tracer == Tracer.AMYLOID_POSITIVE:
        uptake[_IS_CORTEX | _IS_STRIATUM] *= rng.uniform(1.3, 2.8)
        regional_log_sd = rng.uniform(0.1, 0.3)
    elif tracer == Tracer.TAU:
        regional_log_sd = rng.uniform(0, 0.45)
        uptake[_IS_CORTEX] *= np.exp(regional_log_sd)
        uptake[[Label.DURA, Label.MARROW]] *= rng.uniform(1, 3.5, 2)
    elif tracer == Tracer.STRIATAL:
        uptake[_IS_STRIATUM] *= draw_log_uniform(rng, 0.35, 2.5)
        regional_log_sd = rng.uniform(0, 0.3)
    elif tracer is None:
        uptake[_IS_BRAIN] *= draw_log_uniform(rng, 0.2, 8)
    return uptake, regional_log_sd


def draw_intensity_field(
    labels: Array, grid: Grid, contrast: Contrast, regional_log_sd: float, rng: np.random.Generator
) -> Float32Array:
    """Return the factor by which the intensity varies within `labels`: regional uptake, texture and the bias field."""
    is_gray_matter = (_IS_BRAIN & ~_IS_WHITE_MATTER)[labels]
    log_field = np.float32(regional_log_sd) * draw_smooth_field(grid, rng.uniform(15, 50), rng) * is_gray_matter
    if contrast != Contrast.ATTENUATION:
        is_pet = contrast == Contrast.PET
        texture_log_sds = np.where(_IS_BRAIN, rng.uniform(0.01, 0.1 if is_pet else 0.04), rng.uniform(0.05, 0.3))
        log_field += texture_log_sds.astype(np.float32)[labels] * draw_smooth_field(grid, rng.uniform(4, 20), rng)
        log_field += np.float32(rng.uniform(0, 0.08 if is_pet else 0.2)) * draw_smooth_field(grid, 70, rng)
    return np.exp(log_field)


def add_focal_lesion(
    intensities: Float32Array, labels: Array, grid: Grid, typical_intensity: float, rng: np.random.Generator
) -> None:
    """Add a defect, or a focus of up to several times `typical_intensity`, to the brain in place. Its labels stay."""
    is_defect = rng.random() < 0.55
    semi_axes_mm = draw_log_uniform(rng, *((7, 35) if is_defect else (4, 22))) * rng.uniform(0.7, 1.3, 3)
    center_mm = grid.to_mm(rng.uniform(0, grid.shape))
    x, y, z = (
        ((axis_mm - np.float32(coordinate_mm)) / np.float32(semi_axis_mm)) ** 2
        for axis_mm, coordinate_mm, semi_axis_mm in zip(grid.mesh_mm(), center_mm, semi_axes_mm, strict=True)
    )
    weights = np.clip(np.float32(rng.uniform(1.2, 6)) * (1 - x - y - z), 0, 1) * _IS_BRAIN[labels]
    if is_defect:
        intensities *= 1 - np.float32(rng.uniform(0.25, 0.9)) * weights
    else:
        intensities += np.float32(typical_intensity * draw_log_uniform(rng, 0.3, 4)) * weights
