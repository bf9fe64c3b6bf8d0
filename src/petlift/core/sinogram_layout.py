"""The binning of a scanner's coincidences into views, radial bins, segments and planes."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from math import pi

import numpy as np

from petlift.core.arrays import Array, Mask
from petlift.core.scanner_geometry import ScannerGeometry
from petlift.runtime.errors import ArgumentError


@dataclass(frozen=True)
class Segment:
    """The sinogram planes that share one range of ring differences, and therefore one polar angle."""

    ring_differences: range
    first_slice: int
    """The index of the slice, at half the ring pitch, in which the first plane crosses the scanner's axis."""
    plane_count: int

    @property
    def stride(self) -> int:
        """The number of slices between planes. Planes of a single ring difference are one ring pitch apart."""
        return 2 if len(self.ring_differences) == 1 else 1

    @property
    def mean_ring_difference(self) -> float:
        return (self.ring_differences[0] + self.ring_differences[-1]) / 2


@dataclass(frozen=True, kw_only=True)
class SinogramLayout(ScannerGeometry):
    """A detector geometry with its sinogram sampling: all that a projector needs.

    Views, radial bins and planes are numbered as in STIR. A transaxial LOR has the index
    `view * radial_bins + radial_bin`.
    """

    radial_bins: int
    max_ring_difference: int
    span: int
    segment_ends: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "segment_ends", tuple(self.segment_ends))
        if not self.span >= 1:
            raise ArgumentError(f"`span` must be >= 1, got {self.span}.")
        if not 0 <= self.max_ring_difference < self.rings:
            raise ArgumentError(
                f"`max_ring_difference` must be from 0 to {self.rings - 1} for {self.rings} rings, "
                f"got {self.max_ring_difference}."
            )
        if not 0 < self.radial_bins < self.crystals_per_ring:
            raise ArgumentError(
                f"The scanner's radial_bins must be from 1 to {self.crystals_per_ring - 1} for "
                f"{self.crystals_per_ring} crystals per ring, got {self.radial_bins}."
            )

    @property
    def view_count(self) -> int:
        """The number of azimuthal angles."""
        return self.crystals_per_ring // 2

    @property
    def plane_count(self) -> int:
        """The number of sinogram planes in all segments."""
        return sum(segment.plane_count for segment in self.segments)

    @property
    def fov_radius_mm(self) -> float:
        """The radius of the transaxial FOV that the radial bins cover on both sides of the axis."""
        max_bin_offset = min((self.radial_bins - 1) // 2, self.view_count - 1)
        return float(self.radius_mm * np.sin(pi * max_bin_offset / self.crystals_per_ring))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """The segments, from the most negative ring difference to the most positive."""
        limit = self.max_ring_difference
        ends = [*(end for end in self.segment_ends or range(self.span // 2, limit, self.span) if end < limit), limit]
        positive_ranges = [range(previous_end + 1, end + 1) for previous_end, end in pairwise(ends)]
        if not (ends[0] >= 0 and all(positive_ranges)):
            raise ArgumentError(f"The scanner's segment_ends must be >= 0 and increasing, got {self.segment_ends}.")
        negative_ranges = [range(-differences[-1], 1 - differences[0]) for differences in positive_ranges[::-1]]
        segments = []
        for differences in (*negative_ranges, range(-ends[0], ends[0] + 1), *positive_ranges):
            first_slice = min(map(abs, differences))
            plane_count = self.rings - first_slice if len(differences) == 1 else self.slice_count - 2 * first_slice
            segments.append(Segment(differences, first_slice, plane_count))
        return tuple(segments)

    @cached_property
    def ring_pair_counts(self) -> Array:
        """The number of ring pairs that contribute to each sinogram plane."""
        first_rings, second_rings = np.indices((self.rings, self.rings)).reshape(2, -1)
        counts = []
        for segment in self.segments:
            slice_indices = (first_rings + second_rings)[np.isin(second_rings - first_rings, segment.ring_differences)]
            counts.append(np.bincount((slice_indices - segment.first_slice) // segment.stride))
        return np.concatenate(counts)

    @cached_property
    def crystal_pairs(self) -> Array:
        """The two crystal indices of each transaxial LOR, with shape (LORs, 2)."""
        view_indices, bin_offsets = np.indices((self.view_count, self.radial_bins)).reshape(2, -1)
        bin_offsets -= self.radial_bins // 2
        pairs = [view_indices + bin_offsets // 2, view_indices - (bin_offsets + 1) // 2 + self.view_count]
        return np.stack(pairs, axis=1) % self.crystals_per_ring

    @cached_property
    def lor_endpoints_mm(self) -> Array:
        """The x and y coordinates of both endpoints of each transaxial LOR, with shape (LORs, 2, 2)."""
        return self.compute_crystal_positions_mm(self.crystal_pairs)

    @cached_property
    def lor_distances_mm(self) -> Array:
        """The distance of each transaxial LOR from the scanner's axis."""
        return np.linalg.norm(self.lor_endpoints_mm.mean(axis=1), axis=1)

    @cached_property
    def active_lor_mask(self) -> Mask:
        """Whether each transaxial LOR has a physical crystal, not a gap, at both endpoints."""
        return np.asarray(~self.is_gap(self.crystal_pairs).any(axis=1))

    def lines_within(self, radius_mm: float) -> Array:
        """Select the active LORs that cross a cylinder around the scanner's axis.

        Args:
            radius_mm: The radius of the cylinder.

        Returns:
            The transaxial LOR indices, in increasing order.
        """
        return np.flatnonzero(self.active_lor_mask & (self.lor_distances_mm <= radius_mm))

    def has_same_layout(self, layout: "SinogramLayout") -> bool:
        """Compare the geometry and the sampling, but not the simulated performance.

        Args:
            layout: Another scanner or layout.

        Returns:
            Whether all those fields are equal.
        """
        return all(getattr(self, field.name) == getattr(layout, field.name) for field in fields(SinogramLayout))
