"""The noise reduction from time of flight (TOF)."""

import numpy as np
from scipy import signal

from petlift.core.arrays import FWHM_PER_SIGMA, Float32Array
from petlift.core.grid import Grid
from petlift.operators.field_of_view import compute_fov_mask

_MM_PER_PS = 0.15
"""Half the speed of light."""
_BACKGROUND_FRACTION = 0.05
"""Scatter and randoms, modelled as a uniform activity of this fraction of the object's."""


def compute_tof_noise_ratio(activity: Float32Array, grid: Grid, tof_fwhm_ps: float) -> Float32Array:
    """Return each voxel's standard deviation with TOF, divided by that without.

    Without TOF, all counts on the LORs through a voxel add to its variance. With a TOF standard deviation of `s`,
    only those within the window `exp(-r^2 / 4 s^2)` do (Tomitani, IEEE TNS 28, 1981). At the centre of a cylinder of
    diameter `D`, the variance falls by the factor `D / (2 sqrt(pi) s)`.
    """
    emission = np.maximum(activity, 0)
    emission = emission + _BACKGROUND_FRACTION * np.average(emission, weights=emission) * compute_fov_mask(grid)
    x, y = (
        grid.voxel_mm[axis] * np.arange(1 - grid.shape[axis], grid.shape[axis], dtype=np.float32) for axis in (0, 1)
    )
    r_mm = np.maximum(np.hypot(x[:, None], y), 0.3 * grid.voxel_mm[0])[..., None]
    tof_window = np.exp(-((r_mm * FWHM_PER_SIGMA / (2 * _MM_PER_PS * tof_fwhm_ps)) ** 2))
    tof_variance, non_tof_variance = (
        signal.fftconvolve(emission, window / r_mm, "same", axes=(0, 1)) for window in (tof_window, 1)
    )
    return np.asarray(np.sqrt(np.clip(tof_variance / non_tof_variance, 0, 1)), np.float32)
