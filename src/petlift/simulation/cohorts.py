"""The assignment of a group, a tracer, a protocol and random streams to each case of a simulated cohort."""

from dataclasses import dataclass

import numpy as np

from petlift.core.array_backend import Device
from petlift.core.arrays import Mask
from petlift.core.volume import Volume
from petlift.simulation.atrophy import SevereAtrophy
from petlift.simulation.heads import SourceAnatomy, load_builtin_head
from petlift.simulation.labels import Tracer
from petlift.simulation.lesions import Lesion
from petlift.simulation.phantoms import draw_phantom
from petlift.simulation.protocol import Protocol, draw_random_protocol
from petlift.simulation.scans import simulate_scans
from petlift.simulation.subjects import draw_subject
from petlift.simulation.uptake_patterns import PatternParameters


@dataclass(frozen=True, kw_only=True)
class SimulatedCase:
    images: dict[str, Volume]
    """The images by manifest column."""
    group: str
    source_name: str
    protocol: Protocol
    lesions: tuple[Lesion, ...]
    tracer: Tracer | None
    pattern_parameters: PatternParameters
    severe_atrophy: SevereAtrophy | None


@dataclass(frozen=True, kw_only=True)
class CohortSimulator:
    """Simulates any case of a cohort independently of the others. The heads precede the phantoms."""

    head_count: int
    mci_fraction: float
    severe_atrophy_fraction: float
    lesion_count: int
    tracers: tuple[Tracer, ...]
    has_random_morphology: bool
    protocol: Protocol
    has_random_protocol: bool
    """Whether the settings that are not explicit in `protocol` are drawn for each case."""
    seed: int

    def simulate_case(self, index: int, anatomy: SourceAnatomy | None, device: Device = None) -> SimulatedCase:
        """Simulate case `index`: a phantom if `index >= head_count`, else a head from `anatomy` or the built-in one."""
        # The streams are separate so that the same seed gives the same subjects under any protocol.
        subject_rng, protocol_rng, noise_rng = np.random.default_rng([self.seed, index + 1]).spawn(3)
        if index < self.head_count:
            anatomy = anatomy or load_builtin_head()
            has_mci = bool(self._draw_group_mask(self.mci_fraction, [self.seed])[index])
            has_severe_atrophy = bool(self._draw_group_mask(self.severe_atrophy_fraction, [self.seed, 0, 1])[index])
            subject = draw_subject(
                anatomy,
                subject_rng,
                has_mci=has_mci,
                has_severe_atrophy=has_severe_atrophy,
                lesion_count=self.lesion_count,
                tracer=self.tracers[int(subject_rng.integers(len(self.tracers)))],
                has_random_morphology=self.has_random_morphology,
            )
            group, source_name = "mci" if has_mci else "normal", anatomy.name
        else:
            subject, group, source_name = draw_phantom(subject_rng), "phantom", f"phantom-{self.seed}-{index}"
        protocol = draw_random_protocol(protocol_rng, self.protocol) if self.has_random_protocol else self.protocol
        return SimulatedCase(
            images=simulate_scans(subject, protocol, noise_rng, device),
            group=group,
            source_name=source_name,
            protocol=protocol,
            lesions=subject.lesions,
            tracer=subject.tracer,
            pattern_parameters=subject.pattern_parameters,
            severe_atrophy=subject.severe_atrophy,
        )

    def _draw_group_mask(self, fraction: float, seeds: list[int]) -> Mask:
        # The source anatomies are assigned cyclically, so an unshuffled group would be confounded with them.
        return np.random.default_rng(seeds).permutation(self.head_count) < int(self.head_count * fraction)
