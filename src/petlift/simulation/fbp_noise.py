"""The noise of a filtered back projection (FBP) image."""

import numpy as np
from scipy import fft

from petlift.core.array_backend import get_array_namespace, get_device, move_to_device, to_numpy
from petlift.core.arrays import Float32Array
from petlift.core.grid import Grid
from petlift.core.sinogram import Sinogram
from petlift.operators.field_of_view import compute_fov_mask
from petlift.operators.projector import Projector
from petlift.runtime.threads import get_thread_count
from petlift.simulation.counts import ExpectedCounts


def compute_fbp_noise(prompts: Sinogram, expected: ExpectedCounts, grid: Grid, *, scale: float = 1.0) -> Float32Array:
    """Return the image, in Bq/mL, of the deviation of `prompts` from `scale` times their mean.

    The corrected deviations are averaged over the LORs through each voxel, which blurs each slice by `1 / (pi r)`.
    The ramp filter `pi |frequency|` inverts that up to the Nyquist frequency of the radial bins. The result has streaks
    and zero mean, and its variance in cold regions is as high as in their surroundings.
    """
    scanner = prompts.scanner
    projector = Projector(scanner, grid, lines=prompts.lines)
    ring_pair_counts = move_to_device(get_device(prompts.values), scanner.ring_pair_counts.astype(np.float32))
    weights = get_array_namespace(ring_pair_counts).broadcast_to(ring_pair_counts, prompts.values.shape)
    deviations = (prompts.values / float(scale) - expected.prompts.values) / expected.multiplicative.values
    weight_sums = to_numpy(projector.back(weights))
    weight_sums = np.maximum(weight_sums, 0.3 * weight_sums.max(axis=(0, 1)) + 1e-12)
    mean_deviations = to_numpy(projector.back(weights * deviations)) / weight_sums

    nx, ny = (fft.next_fast_len(size + 32, real=True) for size in grid.shape[:2])
    frequencies = np.hypot(fft.fftfreq(nx, grid.voxel_mm[0])[:, None], fft.rfftfreq(ny, grid.voxel_mm[1]))
    ramp = (np.pi * frequencies * (frequencies <= 0.5 / scanner.bin_mm)).astype(np.float32)
    with fft.set_workers(get_thread_count()):
        noise = fft.irfft2(fft.rfft2(mean_deviations, (nx, ny), axes=(0, 1)) * ramp[..., None], (nx, ny), axes=(0, 1))
    return noise[: grid.shape[0], : grid.shape[1]] * compute_fov_mask(grid)
