from functools import cache

import numpy as np
import pytest

from petlift.core.grid import Grid
from petlift.simulation.atrophy import SevereAtrophy, apply_severe_atrophy
from petlift.simulation.heads import BRAIN_CENTER_MM, load_builtin_head
from petlift.simulation.labels import (
    BRAIN_LABELS,
    UPTAKE_BQ_PER_ML,
    Label,
    Tracer,
    compute_cortex_mask,
    compute_label_mask,
)
from petlift.simulation.random_fields import RandomWarp
from petlift.simulation.surfaces import HEAD_GRID, pad_to_head_grid
from petlift.simulation.uptake_patterns import UptakePatternGenerator
from tests.scenes import create_sphere_mask

pytestmark = pytest.mark.integration

GRID = Grid.create_centered((90, 110, 90), (2.0, 2.0, 2.0))


def create_warped_labels(grid):
    warp = RandomWarp(HEAD_GRID, BRAIN_CENTER_MM, grid, np.random.default_rng(0))
    return warp(pad_to_head_grid(load_builtin_head().labels)), warp


@cache
def draw_pattern(tracer, seed):
    """Return the labels, the activity, its ratio to the activity without the pattern, and the parameters."""
    labels, warp = create_warped_labels(GRID)
    activity = UPTAKE_BQ_PER_ML[tracer][labels]
    parameters = UptakePatternGenerator(activity, labels, warp, np.random.default_rng(seed)).add_pattern(tracer)
    return labels, activity, activity / np.maximum(UPTAKE_BQ_PER_ML[tracer][labels], 1), parameters


@pytest.mark.parametrize(("seed", "stage"), [(11, 0), (1, 3), (7, 6)])
def test_tau_spreads_from_the_medial_temporal_lobe_and_spares_the_cerebellum(seed, stage):
    labels, _, ratio, parameters = draw_pattern(Tracer.TAU, seed)
    assert parameters["stage"] == stage
    assert (ratio[labels == Label.LEFT_HIPPOCAMPUS].mean() > 1.2) == (stage >= 2)
    assert (ratio[labels == Label.LEFT_FRONTAL].mean() > 1.2) == (stage >= 5)
    assert ratio[labels == Label.LEFT_CEREBELLUM].mean() == pytest.approx(1)
    assert ratio[labels == Label.LEFT_STRIATUM].mean() == pytest.approx(parameters["off_target"]["basal_ganglia"], 1e-4)
    assert ratio[labels == Label.CSF].max() > 5


def test_amyloid_plaques_raise_the_cortex_and_spare_the_reference_regions():
    labels, _, ratio, parameters = draw_pattern(Tracer.AMYLOID_POSITIVE, 0)
    assert ratio[labels == Label.LEFT_PRECUNEUS].max() == pytest.approx(1 + parameters["peak_increase"]["left"], 0.1)
    np.testing.assert_allclose(ratio[np.isin(labels, (Label.WHITE, Label.LEFT_CEREBELLUM))], 1)


@pytest.mark.parametrize(("seed", "worse_side"), [(1, "left"), (0, "right")])
def test_dopaminergic_loss_is_posterior_and_greater_on_the_recorded_side(seed, worse_side):
    labels, _, ratio, parameters = draw_pattern(Tracer.DOPAMINERGIC, seed)
    masks = {"left": labels == Label.LEFT_STRIATUM, "right": labels == Label.RIGHT_STRIATUM}
    assert (
        max(masks, key=parameters["peak_loss"].get)
        == min(masks, key=lambda side: ratio[masks[side]].mean())
        == worse_side
    )
    assert np.corrcoef(np.argwhere(masks[worse_side])[:, 1], ratio[masks[worse_side]])[0, 1] > 0.6
    np.testing.assert_allclose(ratio[compute_cortex_mask(labels)], 1)


def test_amino_acid_focus_has_the_recorded_position_and_ratio():
    labels, activity, ratio, parameters = draw_pattern(Tracer.AMINO_ACID, 2)
    (focus,) = parameters["foci"]
    brain_mask = compute_label_mask(labels, BRAIN_LABELS)
    inner_mask, outer_mask = (
        create_sphere_mask(GRID, factor * focus["diameter_mm"], focus["centre_mm"]) for factor in (0.3, 1.1)
    )
    measured_ratio = (
        np.percentile(activity[inner_mask & brain_mask], 60) / UPTAKE_BQ_PER_ML[Tracer.AMINO_ACID][Label.GREY]
    )
    assert measured_ratio == pytest.approx(focus["tumour_to_cortex_ratio"], rel=0.2)
    np.testing.assert_allclose(ratio[brain_mask & ~outer_mask], 1)


def test_uniform_tracer_has_no_pattern():
    labels, _, ratio, parameters = draw_pattern(Tracer.STRIATAL, 0)
    assert not parameters
    np.testing.assert_allclose(ratio[labels > 0], 1)


def test_apply_severe_atrophy_removes_the_recorded_fractions_and_keeps_the_skull():
    grid = Grid.create_centered((180, 220, 180), (1.0, 1.0, 1.0))
    labels, _ = create_warped_labels(grid)
    atrophy = SevereAtrophy(
        cortex_loss=0.2, left_hippocampus_loss=0.5, right_hippocampus_loss=0.3, ventricle_expansion_mm=7
    )
    atrophic_labels = apply_severe_atrophy(labels, grid, atrophy, np.random.default_rng(0))

    def compute_volume_ratio(select_voxels):
        return select_voxels(atrophic_labels).sum() / select_voxels(labels).sum()

    central_mask = create_sphere_mask(grid, 32, (0, 5, 8))
    assert compute_volume_ratio(compute_cortex_mask) == pytest.approx(0.8, abs=0.01)
    assert compute_volume_ratio(lambda array: array == Label.LEFT_HIPPOCAMPUS) == pytest.approx(0.5, abs=0.01)
    assert compute_volume_ratio(lambda array: array == Label.RIGHT_HIPPOCAMPUS) == pytest.approx(0.7, abs=0.01)
    assert compute_volume_ratio(lambda array: array == Label.LEFT_STRIATUM) == pytest.approx(1, abs=0.2)
    assert compute_volume_ratio(lambda array: central_mask & (array == Label.CSF)) > 1.8
    outer_mask = ~compute_label_mask(labels, (*BRAIN_LABELS, Label.CSF))
    np.testing.assert_array_equal(atrophic_labels[outer_mask], labels[outer_mask])
