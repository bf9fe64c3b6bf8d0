"""The acquisition and reconstruction settings of a simulated scan."""

from dataclasses import replace
from math import pi
from typing import Literal

import numpy as np
from pydantic import Field

from petlift.core.scanner import BIOGRAPH_MMR, Scanner
from petlift.core.settings import Settings
from petlift.simulation.random_fields import draw_log_uniform


class Protocol(Settings):
    """The acquisition and reconstruction settings of a simulated scan.

    The defaults are those of Wang et al. 2018: a 12-minute full-dose scan on a Biograph mMR, followed by a 3-minute
    low-dose scan.

    Attributes:
        scanner: The scanner's geometry, PSF, sensitivity and scatter fraction.
        duration_s: The duration of the full-dose scan, from 1 to 86,400 s.
        dose: The dose fraction of the low-dose scan, from 0.001 to 1. It is a fraction of `duration_s` if `low_dose`
            is `"later"`, and of the full-dose counts if it is `"thinned"`.
        low_dose: `"later"` for an independent scan immediately after the full-dose scan, or `"thinned"` for a random
            subset of the full-dose counts.
        uptake_drift: The relative increase in uptake from the full-dose scan to the later scan, from -0.5 to 0.5;
            0.05 is 5%. It must be 0 if `low_dose` is `"thinned"`.
        method: `"osem"` for an OSEM reconstruction, or `"fbp"` for the PSF-blurred ground truth plus the noise of
            filtered back-projection.
        iterations: The number of OSEM iterations, from 1 to 200.
        subsets: The number of OSEM subsets.
        fwhm_mm: The FWHM of the Gaussian post-filter, from 0 (no filter) to 20 mm.
        axial_fwhm_mm: The axial FWHM of the post-filter, from 0 to 20 mm. It defaults to `fwhm_mm`.
        resolution_mm: The FWHM of the PSF, from 0 to 15 mm. It defaults to `scanner.resolution_mm`.
        resolution_modelling: Whether OSEM models the PSF.
        timing_ps: The TOF resolution (FWHM), from 50 to 2,000 ps, or `None` for a scan without TOF. It reduces the
            noise in each voxel as TOF would. It does not change the noise texture or the convergence rate of OSEM.
        voxel_mm: The transaxial voxel size, from 1 to 5 mm. It defaults to the scanner's radial bin size.
        slice_mm: The slice thickness, from 1 to 5 mm. It defaults to `voxel_mm` if that is given, and otherwise to
            the scanner's slice thickness.
        field_mm: The width of the transaxial FOV of the images, from 200 to 600 mm.
        skull_strip: Whether the PET images of a head are set to zero outside the brain mask.
        pet: Whether PET is simulated. If false, the outputs are the MR, the CT and the ground truth, which are
            sufficient to train a pseudo-CT model.
        mr: `"usual"` for the same 1 mm T1 and T2 sequences for all subjects, or `"random"` to draw them per subject.

    Raises:
        ArgumentError: A setting is unknown, of the wrong type, or out of range.
    """

    scanner: Scanner = BIOGRAPH_MMR
    duration_s: float = Field(default=720.0, ge=1, le=86_400)
    dose: float = Field(default=0.25, ge=0.001, le=1)
    low_dose: Literal["later", "thinned"] = "later"
    uptake_drift: float = Field(default=0.0, ge=-0.5, le=0.5)
    method: Literal["osem", "fbp"] = "osem"
    iterations: int = Field(default=3, ge=1, le=200)
    subsets: int = Field(default=21, ge=1)
    fwhm_mm: float = Field(default=2.0, ge=0, le=20)
    axial_fwhm_mm: float | None = Field(default=None, ge=0, le=20)
    resolution_mm: float | None = Field(default=None, ge=0, le=15)
    resolution_modelling: bool = False
    timing_ps: float | None = Field(default=None, ge=50, le=2000)
    voxel_mm: float | None = Field(default=None, ge=1, le=5)
    slice_mm: float | None = Field(default=None, ge=1, le=5)
    field_mm: float = Field(default=128 * BIOGRAPH_MMR.bin_mm, ge=200, le=600)
    skull_strip: bool = False
    pet: bool = True
    mr: Literal["usual", "random"] = "usual"


def draw_random_protocol(rng: np.random.Generator, overrides: Protocol | None = None) -> Protocol:
    """Draw a protocol and a matching scanner from the clinical range. The explicit fields of `overrides` are fixed."""
    fixed_settings = overrides.explicit_fields if overrides else {}
    voxel_range_mm = ((1.0, 1.7), (1.7, 2.6), (2.6, 5.0))[rng.choice(3, p=(0.14, 0.6, 0.26))]
    voxel_mm = fixed_settings.get("voxel_mm") or rng.uniform(*voxel_range_mm)
    slice_to_voxel_ratio = (
        1.0 if "voxel_mm" in fixed_settings else rng.choice([1.0, draw_log_uniform(rng, 0.8, 2.3)], p=(0.4, 0.6))
    )
    slice_mm = fixed_settings.get("slice_mm") or float(np.clip(voxel_mm * slice_to_voxel_ratio, 1, 5))
    fwhm_mm = 0.0 if rng.random() < 0.25 else rng.uniform(1.5, 6.5)
    return Protocol(
        scanner=_draw_random_scanner(rng, voxel_mm, slice_mm),
        duration_s=draw_log_uniform(rng, 400, 1800),
        dose=draw_log_uniform(rng, 0.02, 0.6),
        method="fbp" if rng.random() < 0.25 else "osem",
        iterations=int(rng.choice([2, 3, 3, 4, 5, 6])),
        subsets=int(rng.choice([8, 14, 16, 21, 21])),
        fwhm_mm=fwhm_mm,
        axial_fwhm_mm=None if "fwhm_mm" in fixed_settings or rng.random() < 0.6 else max(rng.uniform(-4, 6), 0),
        resolution_modelling=rng.random() < 0.3,
        voxel_mm=voxel_mm,
        slice_mm=slice_mm,
        skull_strip=rng.random() < 0.12,
        mr="random",
        timing_ps=rng.uniform(200, 600) if rng.random() < 0.3 else None,
    ).with_changes(**fixed_settings)


def _draw_random_scanner(rng: np.random.Generator, voxel_mm: float, slice_mm: float) -> Scanner:
    """Draw a scanner whose ring pitch and radial bin size match `slice_mm` and `voxel_mm`, down to realistic limits."""
    ring_pitch_mm = 2 * max(slice_mm, rng.uniform(1.2, 2.0))
    bin_mm = max(voxel_mm * rng.uniform(0.8, 1.1), rng.uniform(1.5, 2.1))
    crystals_per_ring = 2 * round(BIOGRAPH_MMR.radius_mm * pi / bin_mm / 2)
    ring_count = round(rng.uniform(145, 230) / ring_pitch_mm)
    span = int(np.clip(2 * round(ring_count / 10) + 1, 3, 15))
    return replace(
        BIOGRAPH_MMR,
        name="random cylinder",
        rings=ring_count,
        ring_pitch_mm=ring_pitch_mm,
        crystals_per_ring=crystals_per_ring,
        gap_period=BIOGRAPH_MMR.gap_period if rng.random() < 0.15 else 0,
        radial_bins=crystals_per_ring // 2,
        span=span,
        max_ring_difference=min(span // 2 + span * int(rng.choice([0, 1, 2, 2, 3])), ring_count - 1),
        resolution_mm=rng.uniform(2.5, 7.0),
        sensitivity_kcps_per_mbq=draw_log_uniform(rng, 6, 40),
        scatter_fraction=rng.uniform(0.15, 0.4),
    )
