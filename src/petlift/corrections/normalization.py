"""Detection efficiency: from a scanner's NEMA sensitivity, or estimated from prompts that have no normalisation."""

import numpy as np

from petlift.core.array_backend import to_numpy
from petlift.core.arrays import Array, Float32Array, Mask
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.runtime.errors import DataError

_NEMA_SOURCE_LENGTH_MM = 700
_MIN_NEIGHBOR_COUNTS = 20


def compute_plane_efficiency(scanner: Scanner) -> Float32Array:
    """Return the count rate in 1/s per Bq/mL x mm of line integral, for each plane of an active LOR.

    A line source on the axis contributes (its Bq/mm) / (bin width) to each view of each ring pair. The one free
    constant is set so that the NEMA NU 2 line source gives `scanner.sensitivity_kcps_per_mbq`.
    """
    active_view_count = scanner.view_count * scanner.ring_pair_counts.sum() * scanner.active_lor_mask.mean()
    pair_efficiency = (
        scanner.sensitivity_kcps_per_mbq * 1e-3 * _NEMA_SOURCE_LENGTH_MM * scanner.bin_mm / active_view_count
    )
    return np.asarray(scanner.ring_pair_counts * pair_efficiency * 1e-3, np.float32)  # 1 mL is 1,000 cubic mm


def find_active_rows(prompts: Sinogram) -> Mask:
    """Return the mask of LORs with no dead crystal: one whose fan sum is 0 while those of both neighbours are high."""
    crystal_pairs, lor_totals = prompts.scanner.crystal_pairs[prompts.lines], to_numpy(prompts.values).sum(axis=1)
    if not lor_totals.any():
        raise DataError(f"The sinogram has no counts on the {len(lor_totals):,} transaxial LORs in the FOV.")
    fan_sums = np.bincount(crystal_pairs.ravel(), lor_totals.repeat(2), prompts.scanner.crystals_per_ring)
    threshold = _MIN_NEIGHBOR_COUNTS * min(lor_totals[lor_totals > 0].min(), 1)
    dead_crystal_mask = (fan_sums == 0) & (np.minimum(np.roll(fan_sums, 1), np.roll(fan_sums, -1)) > threshold)
    return ~dead_crystal_mask[crystal_pairs].any(axis=1)


def has_summed_ring_pairs(prompts: Sinogram) -> bool:
    """Return whether each plane is the sum over its ring pairs, as from a scanner, or their mean, as from a projector.

    Adjacent planes have different numbers of ring pairs, so the correct assumption gives the smoother axial profile.
    """
    plane_totals = to_numpy(prompts.values).sum(axis=0, dtype=np.float64)
    return _compute_roughness(plane_totals / prompts.scanner.ring_pair_counts) < _compute_roughness(plane_totals)


def _compute_roughness(profile: Array) -> float:
    return float(np.abs(np.diff(profile, 2)).sum() / (profile.sum() or 1))
