"""A scanner as users describe it, and the built-in scanners."""

from dataclasses import dataclass, replace
from math import degrees

from petlift.core.sinogram_layout import SinogramLayout
from petlift.runtime.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class ScannerPerformance:
    """The NEMA NU 2 performance figures. Only simulation uses them; the defaults are typical values."""

    resolution_mm: float = 4.0
    sensitivity_kcps_per_mbq: float = 15.0
    scatter_fraction: float = 0.4

    def __post_init__(self) -> None:
        if not 0 <= self.scatter_fraction < 1:
            raise ArgumentError(
                f"The scanner's scatter_fraction must be >= 0 and < 1, not a percentage, got {self.scatter_fraction}."
            )


@dataclass(frozen=True, kw_only=True)
class Scanner(ScannerPerformance, SinogramLayout):
    """A cylindrical PET scanner: its detector geometry, its sinogram layout and its simulated performance.

    In scanner coordinates the origin is the isocentre, y points up, and z increases with the ring index. Crystal 0 is
    at the top, and the crystal index increases towards +x. Views, radial bins and planes are numbered as in STIR.

    Attributes:
        name: The model name.
        rings: The number of detector rings.
        ring_pitch_mm: The axial distance between rings.
        crystals_per_ring: The number of crystals in a ring, gaps included.
        gap_period: Every crystal whose index is a multiple of this is a gap; 0 for no gaps.
        radius_mm: The ring radius at the mean depth of interaction.
        view_offset_degrees: The rotation of view 0, with the sign of STIR's view offset.
        radial_bins: The number of radial bins in a view.
        max_ring_difference: The largest ring difference that is binned.
        span: The number of ring differences in a segment. With an even span, the direct segment has one more.
        segment_ends: The largest ring difference of the direct segment and of each positive segment, for a layout that
            `span` cannot describe.
        resolution_mm: The FWHM of the PSF, for simulation.
        sensitivity_kcps_per_mbq: The sensitivity to the 70 cm line source of NEMA NU 2, for simulation.
        scatter_fraction: Scatter as a fraction of trues plus scatter, for simulation.
    """

    def __post_init__(self) -> None:
        SinogramLayout.__post_init__(self)
        ScannerPerformance.__post_init__(self)

    def direct_planes(self) -> "Scanner":
        """Remove the oblique segments, which leaves a stack of 2D sinograms.

        Returns:
            A scanner with only the direct segment, and a proportionally lower sensitivity.
        """
        direct_segment = self.segments[len(self.segments) // 2]
        scanner = replace(self, max_ring_difference=direct_segment.ring_differences[-1])
        ring_pair_fraction = float(scanner.ring_pair_counts.sum() / self.ring_pair_counts.sum())
        return replace(scanner, sensitivity_kcps_per_mbq=self.sensitivity_kcps_per_mbq * ring_pair_fraction)


BIOGRAPH_MMR = Scanner(
    name="Siemens Biograph mMR",
    rings=64,
    ring_pitch_mm=4.0625,
    crystals_per_ring=504,
    gap_period=9,
    radius_mm=335.0,
    radial_bins=344,
    max_ring_difference=60,
    span=11,
    resolution_mm=4.0,
    sensitivity_kcps_per_mbq=13.3,
    scatter_fraction=0.37,
)
"""The Siemens Biograph mMR at span 11."""

SCANNERS = {
    "mmr": BIOGRAPH_MMR,
    "vision600": Scanner(
        name="Siemens Vision 600",
        rings=80,
        ring_pitch_mm=3.29114,
        crystals_per_ring=798,
        gap_period=21,
        radius_mm=417.0,
        radial_bins=520,
        max_ring_difference=79,
        span=19,
        view_offset_degrees=degrees(0.0324),
    ),
    "signa": Scanner(
        name="GE Signa PET/MR",
        rings=45,
        ring_pitch_mm=5.56,
        crystals_per_ring=448,
        radius_mm=320.3,
        radial_bins=357,
        max_ring_difference=44,
        span=2,
        view_offset_degrees=-5.23,
    ),
    "hrrt": Scanner(
        name="HRRT",
        rings=104,
        ring_pitch_mm=2.4375,
        crystals_per_ring=576,
        radius_mm=241.765,
        radial_bins=288,
        max_ring_difference=67,
        span=9,
    ),
}
"""The built-in scanners, by the name that `project` accepts as `scanner`."""

INTERACTION_DEPTHS_MM = {
    SCANNERS[key].name: depth_mm for key, depth_mm in {"mmr": 7.0, "vision600": 7.0, "signa": 8.5, "hrrt": 7.0}.items()
}
"""By `Scanner.name`: the mean depth of interaction that a built-in scanner's `radius_mm` includes."""
