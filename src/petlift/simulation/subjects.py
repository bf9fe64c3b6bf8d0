"""Random subjects, drawn from a source anatomy and positioned in scanner coordinates."""

from dataclasses import dataclass, field

import numpy as np

from petlift.core.arrays import Float32Array
from petlift.core.grid import Grid
from petlift.core.hu_conversion import convert_hu_to_mu_per_cm
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.simulation.atrophy import SevereAtrophy, apply_mild_atrophy, apply_severe_atrophy, draw_severe_atrophy
from petlift.simulation.heads import BRAIN_CENTER_MM, SourceAnatomy
from petlift.simulation.labels import (
    BRAIN_LABELS,
    NON_BRAIN_LABELS,
    PARENT_LABELS,
    REGION_LABELS,
    UPTAKE_BQ_PER_ML,
    Label,
    Tracer,
    build_label_lookup_table,
    compute_label_mask,
)
from petlift.simulation.lesions import Lesion, draw_lesions, insert_lesions
from petlift.simulation.morphology import HeadMorphology, draw_random_morphology
from petlift.simulation.random_fields import RandomWarp, draw_log_uniform, draw_smooth_field
from petlift.simulation.segmented_heads import SEGMENTED_HEAD_GRID, generate_segmented_head_labels
from petlift.simulation.skull import generate_hu_values, generate_tissue_labels
from petlift.simulation.structures import STRUCTURES
from petlift.simulation.surfaces import HEAD_GRID, pad_to_head_grid
from petlift.simulation.uptake_patterns import PatternParameters, UptakePatternGenerator
from petlift.transforms.separable import create_gaussian_operator

_SUBJECT_GRID = Grid.create_centered((212, 256, 240), (1.0, 1.0, 1.0)).translate_origin(np.array([0, 3, -10]))
"""A grid that includes the neck to the end of the axial FOV of a Biograph mMR."""
_MAX_MCI_UPTAKE_REDUCTION = build_label_lookup_table(
    {"grey": 0.0, "hippocampus": 0.35, "temporoparietal": 0.3, "precuneus": 0.3}
    | {"entorhinal": 0.3, "isthmuscingulate": 0.3, "middletemporal": 0.2, "inferiortemporal": 0.15}
)
"""By label, the fractional reduction of uptake in mild cognitive impairment (MCI) of severity 1."""
_TRACERS_WITH_MCI_REDUCTION = (Tracer.FDG, Tracer.AMYLOID, Tracer.STRIATAL)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The ground truth of a head or a phantom, on one high-resolution grid in scanner coordinates."""

    activity: Volume
    mu_map: Volume
    labels: Volume | None = None
    ct: Volume | None = None
    lesions: tuple[Lesion, ...] = ()
    is_psf_blurred: bool = False
    """Whether `activity` already includes a scanner's PSF, as a measured image does."""
    tracer: Tracer | None = None
    """None for a phantom, and for a measured image."""
    pattern_parameters: PatternParameters = field(default_factory=dict)
    severe_atrophy: SevereAtrophy | None = None


def draw_subject(
    anatomy: SourceAnatomy,
    rng: np.random.Generator,
    *,
    has_mci: bool = False,
    has_severe_atrophy: bool = False,
    lesion_count: int = 0,
    tracer: Tracer = Tracer.FDG,
    has_random_morphology: bool = False,
) -> Subject:
    """Draw a subject with a random shape, pose, skull and regional uptake. The lesions affect only the activity."""
    grid = _SUBJECT_GRID
    # Spawning does not advance `rng`, so the same seed gives the same pose and skull with any tracer.
    structure_rng, pattern_rng, atrophy_rng = rng.spawn(3)
    morphology = draw_random_morphology(rng) if has_random_morphology else HeadMorphology()
    source_grid = SEGMENTED_HEAD_GRID if anatomy.segmented_head else HEAD_GRID
    warp = RandomWarp(source_grid, BRAIN_CENTER_MM, grid, rng, anatomy.native_scale_factors)
    labels = healthy_labels = warp(
        generate_segmented_head_labels(anatomy.segmented_head, morphology, rng)
        if anatomy.segmented_head
        else generate_tissue_labels(anatomy.surfaces, morphology, rng)
    )
    measured_activity = anatomy.pet_bq_per_ml
    typical_uptake = UPTAKE_BQ_PER_ML[tracer if measured_activity is None else Tracer.FDG]
    uptake = typical_uptake * _draw_uptake_factors(rng) * _draw_structure_factors(structure_rng)
    severe_atrophy = draw_severe_atrophy(atrophy_rng) if has_severe_atrophy else None
    if severe_atrophy:
        labels = apply_severe_atrophy(labels, grid, severe_atrophy, atrophy_rng)
    if has_mci:
        severity = rng.uniform(0.6, 1.0)
        if not severe_atrophy:
            labels = apply_mild_atrophy(labels, grid, severity, rng)
        if tracer in _TRACERS_WITH_MCI_REDUCTION or measured_activity is not None:
            uptake *= 1 - severity * _MAX_MCI_UPTAKE_REDUCTION
    activity = uptake[labels]
    pattern_parameters = {}
    if measured_activity is None:
        pattern_parameters = UptakePatternGenerator(activity, labels, warp, pattern_rng).add_pattern(tracer)
    else:
        # Scale the measured image by the smoothed ratio of this subject's activity to that of a typical subject.
        gaussian_operator = create_gaussian_operator(grid, 6)
        warped_activity = warp(pad_to_head_grid(measured_activity)) * (labels > 0)
        typical_activity = np.maximum(gaussian_operator(typical_uptake[healthy_labels]), 1)
        activity = warped_activity * gaussian_operator(activity) / typical_activity
    activity *= np.exp(rng.uniform(0.03, 0.1) * draw_smooth_field(grid, draw_log_uniform(rng, 6, 25), rng))
    hu = generate_hu_values(labels, grid, morphology, rng)
    lesions = draw_lesions(lesion_count, compute_label_mask(labels, BRAIN_LABELS), grid, rng)
    insert_lesions(activity, grid, lesions)
    return Subject(
        activity=Volume(activity, grid.affine, Unit.BQ_PER_ML, Modality.PET),
        mu_map=Volume(convert_hu_to_mu_per_cm(hu), grid.affine, Unit.PER_CM, Modality.OTHER),
        labels=Volume(labels, grid.affine, Unit.LABEL, Modality.OTHER),
        ct=Volume(hu, grid.affine, Unit.HU, Modality.CT) if measured_activity is None else None,
        lesions=lesions,
        is_psf_blurred=measured_activity is not None,
        tracer=tracer if measured_activity is None else None,
        pattern_parameters=pattern_parameters,
        severe_atrophy=severe_atrophy,
    )


def _draw_uptake_factors(rng: np.random.Generator) -> Float32Array:
    """Draw a factor for each label, as the product of a global factor and tissue, region and hemisphere factors."""
    factors = np.full(max(Label) + 1, rng.lognormal(0, 0.15), np.float32)
    factors[Label.WHITE] *= np.clip(rng.lognormal(0, 0.15), 0.7, 1.4)
    factors[list(NON_BRAIN_LABELS)] *= rng.lognormal(0, 0.4) * rng.lognormal(0, 0.2, len(NON_BRAIN_LABELS))
    bilateral_factors = rng.lognormal(0, 0.05, len(REGION_LABELS) // 2).repeat(2)
    factors[list(REGION_LABELS)] *= bilateral_factors * rng.lognormal(0, 0.02, len(REGION_LABELS))
    return factors[PARENT_LABELS]


def _draw_structure_factors(rng: np.random.Generator) -> Float32Array:
    """Draw a factor for each of `STRUCTURES`, most of which is common to its two sides. Basic labels have factor 1."""
    factors = np.ones(len(PARENT_LABELS), np.float32)
    bilateral_factors = {structure.structure_name: rng.lognormal(0, 0.04) for structure in STRUCTURES}
    for structure in STRUCTURES:
        factors[structure.label] = bilateral_factors[structure.structure_name] * rng.lognormal(0, 0.015)
    return factors
