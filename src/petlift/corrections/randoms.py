"""The expected randoms, from the delayed coincidences."""

import numpy as np

from petlift.core.array_backend import to_numpy
from petlift.core.arrays import Float32Array
from petlift.core.sinogram import Sinogram


def smooth_delayeds(delayeds: Sinogram) -> Float32Array:
    """Return the rank-one estimate that preserves the total of each LOR and each plane. Raw delayeds are too sparse."""
    counts = to_numpy(delayeds.values)
    lor_totals, plane_totals = counts.sum(axis=1), counts.sum(axis=0)
    return np.outer(lor_totals, plane_totals / (plane_totals.sum() or 1))
