"""The counts that a scanner records from an activity distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from petlift.core.array_backend import Device, as_tensor, get_array_namespace, get_device, move_to_device, to_numpy
from petlift.core.arrays import Array
from petlift.core.decay import FLUORINE_18_HALF_LIFE_S, compute_effective_duration_s
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.corrections.attenuation import compute_attenuation_factors
from petlift.corrections.normalization import compute_plane_efficiency
from petlift.operators.acquisition_model import AcquisitionModel
from petlift.operators.field_of_view import compute_fov_mask, create_fov_projector
from petlift.runtime.errors import ArgumentError, DataError
from petlift.runtime.threads import map_in_threads, split_range

_SCATTER_FWHM_MM = 90
_ROWS_PER_GENERATOR = 256


@dataclass(frozen=True)
class ExpectedCounts:
    """The mean of a scan: `prompts = multiplicative * (A activity) + additive`.

    Attributes:
        prompts: The expected trues, scatter and randoms.
        multiplicative: The trues per Bq/mL x mm of line integral: sensitivity, duration, decay and attenuation.
        additive: The expected scatter and randoms.
    """

    prompts: Sinogram
    multiplicative: Sinogram
    additive: Sinogram


def expected_counts(
    activity: Volume,
    scanner: Scanner,
    *,
    duration_s: float,
    mu: Volume | None = None,
    start_s: float = 0.0,
    half_life_s: float = FLUORINE_18_HALF_LIFE_S,
    randoms_fraction: float = 0.2,
    device: Device = None,
) -> ExpectedCounts:
    """Compute the mean counts of one frame, on the active LORs that cross the FOV of the activity's grid.

    Scatter is the projection of the activity after a wide Gaussian filter, and randoms are proportional to the
    detection efficiency. Each is scaled to its fraction on those LORs.

    Args:
        activity: The concentration at time zero, on a RAS-aligned grid in scanner coordinates. Only the FOV, the
            largest cylinder around the scanner's axis that fits in the grid, is scanned.
        scanner: The geometry, PSF, sensitivity and scatter fraction.
        duration_s: The frame duration.
        mu: The attenuation map, on any RAS-aligned grid. The default is no attenuation.
        start_s: The start of the frame, after time zero.
        half_life_s: The half-life of the radionuclide.
        randoms_fraction: Randoms as a fraction of the prompts.
        device: The PyTorch device of the sinograms. The default gives NumPy arrays.

    Returns:
        The mean prompts, and the multiplicative and additive sinograms that `Osem` takes.
    """
    if not (duration_s > 0 and half_life_s > 0):
        raise ArgumentError(f"`duration_s` and `half_life_s` must be > 0, got {duration_s:g} and {half_life_s:g}.")
    if not 0 <= randoms_fraction < 1:
        raise ArgumentError(f"`randoms_fraction` must be >= 0 and < 1, not a percentage, got {randoms_fraction:g}.")
    if activity.is_dynamic:
        raise DataError(f"The activity must be a static image, got {activity.frame_count} frames.")
    grid = activity.grid
    array = activity.to_unit(Unit.BQ_PER_ML).array * compute_fov_mask(grid)
    if not (array.min() >= 0 and 0 < array.max() < np.inf):
        raise DataError(
            f"Activity must be finite, not negative, and not all zero, "
            f"got values from {array.min():g} to {array.max():g}."
        )
    image = move_to_device(device, array)
    effective_duration_s = np.float32(compute_effective_duration_s(start_s, duration_s, half_life_s))
    efficiency = move_to_device(device, compute_plane_efficiency(scanner) * effective_duration_s)
    projector = create_fov_projector(scanner, grid, psf_fwhm_mm=scanner.resolution_mm)
    lor_indices = projector.lines
    if mu is None:
        multiplicative = get_array_namespace(efficiency).tile(efficiency, (len(lor_indices), 1))
    else:
        multiplicative = compute_attenuation_factors(mu, scanner, lor_indices, device)
        multiplicative *= efficiency
    prompts = AcquisitionModel(projector, efficiency=multiplicative).forward(image)
    trues_total = float(prompts.sum())
    trues_and_scatter_total = trues_total / (1 - scanner.scatter_fraction)
    randoms_total = trues_and_scatter_total * randoms_fraction / (1 - randoms_fraction)

    scatter_projector = create_fov_projector(scanner, grid, psf_fwhm_mm=_SCATTER_FWHM_MM)
    additive = AcquisitionModel(scatter_projector, efficiency=efficiency).forward(image)
    additive *= (trues_and_scatter_total - trues_total) / float(additive.sum())
    additive += efficiency * (randoms_total / (float(efficiency.sum()) * len(lor_indices)))
    prompts += additive
    return ExpectedCounts(*(Sinogram(scanner, lor_indices, values) for values in (prompts, multiplicative, additive)))


def draw_counts(mean: Sinogram, rng: np.random.Generator, *, scale: float = 1.0) -> Sinogram:
    """Draw Poisson counts. On one kind of device, a seed gives the same counts for any number of threads.

    Args:
        mean: The expected counts.
        rng: The source of randomness.
        scale: A factor on `mean`, such as 0.25 for quarter dose.

    Returns:
        The counts, as float32 on the device of `mean`.
    """
    if device := get_device(mean.values):
        import torch

        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        return mean.with_values(torch.poisson(as_tensor(mean.values) * scale, generator))
    return _sample_in_blocks(mean, rng, lambda block_rng, values: block_rng.poisson(values * scale))


def thin_counts(counts: Sinogram, fraction: float, rng: np.random.Generator) -> Sinogram:
    """Keep each count with the probability `fraction`. That is exactly a lower dose, except for its higher randoms."""
    if not 0 < fraction <= 1:
        raise ArgumentError(f"`keep` must be > 0 and <= 1 (100%), got {fraction:g}.")

    def thin_block(block_rng: np.random.Generator, values: Array) -> Array:
        if (fractional_mask := values != np.rint(values)).any():
            raise DataError(
                f"`keep` can thin only whole counts, and the sinogram has values such as "
                f"{values[fractional_mask][0]:g}. Use the raw prompts."
            )
        return block_rng.binomial(values.astype(np.int64), fraction)

    return _sample_in_blocks(counts, rng, thin_block)


def _sample_in_blocks(
    source: Sinogram, rng: np.random.Generator, sample_block: Callable[[np.random.Generator, Array], Array]
) -> Sinogram:
    """Give each fixed block of rows its own generator, so that the result does not depend on the number of threads."""
    values = to_numpy(source.values)
    samples, blocks = np.empty_like(values), split_range(len(values), _ROWS_PER_GENERATOR)

    def fill_block(task: tuple[slice, np.random.Generator]) -> None:
        rows, block_rng = task
        samples[rows] = sample_block(block_rng, values[rows])

    map_in_threads(fill_block, zip(blocks, rng.spawn(len(blocks)), strict=True))
    return source.with_values(samples)
