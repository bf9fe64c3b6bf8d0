"""Uptake that varies within a label: tau, amyloid plaques, dopaminergic loss and amino-acid foci.

The patterns are smooth fields in standard space, restricted to a tissue. They therefore apply to any source anatomy,
and do not reveal the boundaries of its parcels. The values are plausible, but are not measured.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petlift.core.arrays import Array, Float32Array, Mask, Vector3
from petlift.simulation.labels import BRAIN_LABELS, Label, Tracer, compute_cortex_mask, compute_label_mask, find_labels
from petlift.simulation.random_fields import RandomWarp, draw_log_uniform, draw_smooth_field
from petlift.simulation.shapes import evaluate_gaussian
from petlift.simulation.structures import SIDES
from petlift.simulation.surfaces import COARSE_HEAD_GRID
from petlift.transforms.separable import create_interpolation_operator

PatternParameters = dict[str, object]
"""The values drawn for a pattern. The keys are stored in `truth.json`."""


class _Site(NamedTuple):
    """A Gaussian with a flat top in the right hemisphere of standard space, which is mirrored to the left one."""

    center_mm: Vector3
    radii_mm: Vector3
    amplitude: float = 1.0


_TAU_SITES_BY_FIRST_STAGE = {
    1: (_Site((24, -8, -31), (12, 16, 11)),),  # entorhinal cortex
    2: (_Site((26, -18, -17), (11, 20, 10)),),  # hippocampus and amygdala
    3: (_Site((33, -36, -20), (15, 30, 13)),),  # parahippocampal and fusiform gyri
    4: (_Site((56, -28, -17), (20, 42, 20)), _Site((5, -46, 28), (12, 16, 14))),  # temporal lobe, posterior cingulate
    5: (_Site((44, -64, 30), (30, 28, 32)), _Site((7, -60, 42), (16, 20, 20)), _Site((28, 38, 24), (36, 30, 36))),
    6: (_Site((34, -20, 56), (36, 22, 26)), _Site((12, -86, 4), (24, 22, 22))),  # primary cortex
}
_CHOROID_PLEXUS_SITES = (_Site((26, -38, 8), (6, 8, 9)), _Site((30, -24, -10), (5, 12, 5)))
_AMYLOID_SITES = (
    _Site((14, 42, 8), (48, 38, 48)),  # frontal lobe and anterior cingulate
    _Site((5, -54, 34), (24, 28, 26)),  # precuneus and posterior cingulate
    _Site((56, -42, 10), (28, 46, 46), 0.85),  # lateral temporal and parietal lobes
)
_POSTERIOR_PUTAMEN_SITE = _Site((30, -12, 3), (20, 22, 24))


@dataclass(frozen=True)
class UptakePatternGenerator:
    """Modifies `activity` in place. `warp` maps standard space to the grid of `activity` and `labels`."""

    activity: Float32Array
    labels: Array
    warp: RandomWarp
    rng: np.random.Generator

    def add_pattern(self, tracer: Tracer) -> PatternParameters:
        """Add the pattern of `tracer` and return its parameters, which are empty if its uptake is uniform by label."""
        add_by_tracer: dict[Tracer, Callable[[], PatternParameters]] = {
            Tracer.TAU: self._add_tau,
            Tracer.AMYLOID_POSITIVE: self._add_amyloid_plaques,
            Tracer.DOPAMINERGIC: self._add_dopaminergic_loss,
            Tracer.AMINO_ACID: self._add_amino_acid_foci,
        }
        return add_by_tracer.get(tracer, dict)()

    def _add_tau(self) -> PatternParameters:
        rng = self.rng
        stage = int(rng.integers(len(_TAU_SITES_BY_FIRST_STAGE) + 1))
        peak_increases = (
            rng.uniform(0.6, 1.4) * (0.4 + 0.2 * stage) * rng.lognormal(0, 0.15, 2) * (stage > 0)
        ).tolist()
        # A site reaches its full amplitude one stage after its first.
        sites = [
            site._replace(amplitude=1.0 if first_stage < stage else 0.6)
            for first_stage, stage_sites in _TAU_SITES_BY_FIRST_STAGE.items()
            for site in stage_sites
            if first_stage <= stage
        ]
        target_mask = compute_cortex_mask(self.labels) | self._select_voxels(*find_labels("hippocampus", "amygdala"))
        self.activity[target_mask] *= 1 + self._sample_sites(sites, peak_increases, target_mask)

        off_target_factors = {}
        for site_name, structure_names, max_factor in (
            ("basal_ganglia", ("striatum", "pallidum"), 2.0),
            ("meninges", ("dura",), 3.5),
            ("skull_marrow", ("marrow",), 2.5),
        ):
            off_target_factors[site_name] = draw_log_uniform(rng, 1, max_factor)
            self.activity[self._select_voxels(*find_labels(*structure_names))] *= off_target_factors[site_name]
        # Few label maps outline the choroid plexus, so its uptake is added to the CSF at its usual position.
        off_target_factors["choroid_plexus"] = choroid_factor = draw_log_uniform(rng, 1, 4)
        csf_mask, white_mask = self._select_voxels(Label.CSF), self._select_voxels(Label.WHITE)
        choroid_activities = [choroid_factor * float(self.activity[white_mask].mean())] * 2
        self.activity[csf_mask] += self._sample_sites(_CHOROID_PLEXUS_SITES, choroid_activities, csf_mask)
        return {"stage": stage, "peak_increase": _index_by_side(peak_increases), "off_target": off_target_factors}

    def _add_amyloid_plaques(self) -> PatternParameters:
        peak_increases = (self.rng.uniform(0.6, 1.8) * self.rng.lognormal(0, 0.08, 2)).tolist()
        target_mask = compute_cortex_mask(self.labels) | self._select_voxels(*find_labels("striatum"))
        self.activity[target_mask] *= 1 + self._sample_sites(_AMYLOID_SITES, peak_increases, target_mask)
        return {"peak_increase": _index_by_side(peak_increases)}

    def _add_dopaminergic_loss(self) -> PatternParameters:
        """Reduce the specific binding, which is the excess over the cerebellum, most in the posterior putamen."""
        max_loss = self.rng.uniform(0.5, 0.95)
        peak_losses = self.rng.permutation([max_loss, max_loss * self.rng.uniform(0.4, 0.85)]).tolist()
        target_mask = self._select_voxels(*find_labels("striatum", "pallidum"))
        nonspecific_activity = self.activity[self._select_voxels(*find_labels("cerebellum"))].mean()
        losses = self._sample_sites([_POSTERIOR_PUTAMEN_SITE], peak_losses, target_mask)
        self.activity[target_mask] -= losses * (self.activity[target_mask] - nonspecific_activity)
        return {"peak_loss": _index_by_side(peak_losses)}

    def _add_amino_acid_foci(self) -> PatternParameters:
        cortex_mask, white_mask = compute_cortex_mask(self.labels), self._select_voxels(Label.WHITE)
        background_activity = float(self.activity[cortex_mask].mean())
        # The limit on z excludes the cerebellum and the brain stem.
        candidate_indices = np.flatnonzero(white_mask & (self.warp.target_grid.mesh_mm()[2] > -15))
        focus_count = self.rng.choice([1, 2, 3], p=(0.7, 0.2, 0.1))
        flat_indices = self.rng.choice(candidate_indices, focus_count)
        centers_mm = self.warp.target_grid.to_mm(
            np.stack(np.unravel_index(flat_indices, self.warp.target_grid.shape), axis=1)
        )
        brain_mask = self._select_voxels(*BRAIN_LABELS)
        return {"foci": [self._add_focus(center_mm, background_activity, brain_mask) for center_mm in centers_mm]}

    def _add_focus(self, center_mm: Array, background_activity: float, brain_mask: Mask) -> PatternParameters:
        """Add a lobulated, heterogeneous tumour with a gradual margin. A large one may have a necrotic core."""
        rng = self.rng
        diameter_mm, uptake_ratio = draw_log_uniform(rng, 12, 50), draw_log_uniform(rng, 1.7, 5)
        core_diameter_mm = diameter_mm * rng.uniform(0.3, 0.6) if diameter_mm > 25 and rng.random() < 0.5 else 0.0
        grid = self.warp.target_grid
        distance_mm = np.sqrt(
            sum(
                (axis_mm - np.float32(coordinate_mm)) ** 2
                for axis_mm, coordinate_mm in zip(grid.mesh_mm(), center_mm, strict=True)
            )
        )
        mask = brain_mask & (distance_mm < diameter_mm)
        distance_mm = distance_mm[mask] * np.exp(0.15 * draw_smooth_field(grid, diameter_mm / 3, rng)[mask])
        tumor_weight, core_weight = (
            np.clip((size_mm / 2 - distance_mm) / 3 + 0.5, 0, 1) * (size_mm > 0)
            for size_mm in (diameter_mm, core_diameter_mm)
        )
        texture = np.exp(0.12 * draw_smooth_field(grid, 6, rng)[mask])
        tumor_activity = uptake_ratio * background_activity * texture * (1 - 0.85 * core_weight)
        self.activity[mask] += tumor_weight * (tumor_activity - self.activity[mask])
        return {
            "centre_mm": center_mm.tolist(),
            "diameter_mm": diameter_mm,
            "core_diameter_mm": core_diameter_mm,
            "tumour_to_cortex_ratio": uptake_ratio,
        }

    def _select_voxels(self, *selected_labels: int) -> Mask:
        return compute_label_mask(self.labels, selected_labels)

    def _sample_sites(self, sites: Iterable[_Site], side_factors: list[float], mask: Mask) -> Float32Array:
        """Return the maximum of `sites`, times the left or right one of `side_factors`, at the voxels of `mask`."""
        x, y, z = COARSE_HEAD_GRID.mesh_mm()
        field = np.zeros(COARSE_HEAD_GRID.shape, np.float32)
        for center_mm, radii_mm, amplitude in sites:
            gaussian = evaluate_gaussian((np.abs(x), y, z), center_mm, radii_mm)
            np.maximum(field, amplitude * np.minimum(1.5 * gaussian, 1), out=field)
        field *= np.where(x < 0, *side_factors)
        return self.warp(create_interpolation_operator(COARSE_HEAD_GRID, self.warp.source_grid)(field))[mask]


def _index_by_side(values: list[float]) -> dict[str, float]:
    return dict(zip(SIDES, values, strict=True))
