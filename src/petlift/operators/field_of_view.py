"""The field of view (FOV) of a grid: the largest cylinder around the scanner's axis that fits in it."""

import numpy as np

from petlift.core.array_backend import to_numpy
from petlift.core.arrays import Array, Mask
from petlift.core.grid import Grid
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.operators.projector import Projector
from petlift.runtime.errors import ArgumentError, DataError

_MIN_PEAK_FRACTION, _MIN_TOTAL_FRACTION = 0.02, 0.002
_NOISE_SIGMAS = 5
_ACTIVITY_MARGIN_MM = 10


def compute_fov_radius_mm(grid: Grid) -> float:
    centers_mm = [grid.compute_axis_coordinates_mm(axis) for axis in (0, 1)]
    radius_mm = min(min(-centers_mm[axis][0], centers_mm[axis][-1]) + grid.voxel_mm[axis] / 2 for axis in (0, 1))
    if not radius_mm > 0:
        raise ArgumentError(
            f"The grid must contain the scanner's axis, x = y = 0, but ends {-radius_mm:.0f} mm from it. "
            "Resample the image onto `scanner.grid()`."
        )
    return float(radius_mm)


def compute_fov_mask(grid: Grid) -> Mask:
    """Return a mask of shape (x, y, 1), which broadcasts over the slices."""
    x, y, _ = grid.mesh_mm()
    return x**2 + y**2 <= compute_fov_radius_mm(grid) ** 2


def create_fov_projector(
    scanner: Scanner, grid: Grid, *, lor_indices: Array | None = None, psf_fwhm_mm: float = 0.0
) -> Projector:
    """Return a projector for images that are zero outside the FOV. By default it has the active LORs that cross it."""
    radius_mm = compute_fov_radius_mm(grid)
    lor_indices = scanner.lines_within(radius_mm) if lor_indices is None else lor_indices
    return Projector(scanner, grid, lines=lor_indices, radius_mm=radius_mm, resolution_mm=psf_fwhm_mm)


def find_activity_radius_mm(prompts: Sinogram, background: Sinogram, *, scale: float = 1.0) -> float:
    """Return the largest distance from the axis at which `prompts` significantly exceed `scale * background`.

    A single LOR detects the edge of an object, and the sum over all outer LORs detects a weak peripheral source.
    """
    distances_mm = prompts.lor_distances_mm
    order = np.argsort(-distances_mm)
    prompt_totals, background_totals = (
        to_numpy(sinogram.values.sum(1)).astype(float)[order] for sinogram in (prompts, background)
    )
    trues = prompt_totals - scale * background_totals
    is_edge = trues > _MIN_PEAK_FRACTION * trues.max() + _NOISE_SIGMAS * np.sqrt(prompt_totals)
    is_source = trues.cumsum() > _MIN_TOTAL_FRACTION * trues.sum() + _NOISE_SIGMAS * np.sqrt(prompt_totals.cumsum())
    return float(distances_mm[order][is_edge | is_source].max(initial=0))


def check_activity_in_fov(prompts: Sinogram, background: Sinogram, grid: Grid, *, scale: float) -> None:
    """Raise `DataError` for activity outside the FOV, whose counts would accumulate at the edge of the image."""
    radius_mm = compute_fov_radius_mm(grid)
    limit_mm = radius_mm + max(*grid.voxel_mm[:2], prompts.scanner.bin_mm)
    if prompts.lor_distances_mm.max() <= limit_mm:
        return
    if not (activity_radius_mm := find_activity_radius_mm(prompts, background, scale=scale)) <= limit_mm:
        raise DataError(
            f"The prompts exceed the additive sinogram out to {activity_radius_mm:.0f} mm from the axis, and the "
            f"grid's FOV has a radius of {radius_mm:.0f} mm. Use a grid that contains all the activity."
        )


def compute_required_margin(prompts: Sinogram, background: Sinogram, grid: Grid) -> int:
    """Return the number of voxels to add on each transaxial side of `grid` for its FOV to contain the activity."""
    radius_mm, activity_radius_mm = compute_fov_radius_mm(grid), find_activity_radius_mm(prompts, background)
    if activity_radius_mm <= radius_mm:
        return 0
    required_radius_mm = min(activity_radius_mm + _ACTIVITY_MARGIN_MM, prompts.scanner.fov_radius_mm)
    return int(np.ceil((required_radius_mm - radius_mm) / grid.voxel_mm[0]))
