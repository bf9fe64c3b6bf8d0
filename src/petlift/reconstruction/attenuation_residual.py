"""The first-order PET error from a wrong attenuation map, as a differentiable function."""

from functools import lru_cache
from math import pi

import numpy as np
import torch
from torch import Tensor

from petlift.core.grid import Grid
from petlift.core.scanner import BIOGRAPH_MMR, Scanner
from petlift.operators.autograd import PetOperator
from petlift.operators.field_of_view import create_fov_projector

RESIDUAL_MATRIX_SIZE = 64
RESIDUAL_VOXEL_MM = 2 * BIOGRAPH_MMR.bin_mm
"""The transaxial sampling of the slices, centred on the scanner's axis. The error is smooth, so it can be coarse."""

_VIEW_COUNT, _RADIAL_BIN_COUNT = 63, 67
_CRYSTALS_PER_RING = 1008
_MAX_SLICE_COUNT = 1023


def compute_pet_residual(activity: Tensor, mu_error_per_cm: Tensor) -> Tensor:
    """Return `R((A x) * (A dmu))`, for axial slices `x` of shape (x, y, n) and map errors `dmu` of shape (x, y, n, m).

    Correction with the wrong map multiplies the counts of each LOR by `exp(A dmu)`, independent of the true map. `R` is
    filtered back projection. The result has the unit of `activity` and the shape of `mu_error_per_cm`.
    """
    slice_count, map_count = mu_error_per_cm.shape[2:]
    if (total_slice_count := slice_count * map_count) > _MAX_SLICE_COUNT:
        chunks = (tensor.split(_MAX_SLICE_COUNT // map_count, 2) for tensor in (activity, mu_error_per_cm))
        return torch.cat([compute_pet_residual(*pair) for pair in zip(*chunks, strict=True)], 2)
    activity_integrals = _project_slices(activity)
    error_integrals = _project_slices(mu_error_per_cm.flatten(2)).unflatten(1, (slice_count, map_count))
    count_error = (0.1 * activity_integrals[..., None] * error_integrals).reshape(_VIEW_COUNT, _RADIAL_BIN_COUNT, -1)
    filtered_error = (_create_ramp_filter().to(count_error.device) @ count_error).flatten(0, 1)
    residual = _create_operator(total_slice_count).adjoint(_pad_to_odd_length(filtered_error))
    return residual[..., :total_slice_count].unflatten(2, (slice_count, map_count))


def _project_slices(slices: Tensor) -> Tensor:
    return _create_operator(slices.shape[2])(_pad_to_odd_length(slices))[:, : slices.shape[2]]


def _pad_to_odd_length(values: Tensor) -> Tensor:
    """Pad the last axis, because a scanner has an odd number of slices."""
    return torch.nn.functional.pad(values, (0, 1 - values.shape[-1] % 2))


@lru_cache(maxsize=16)
def _create_operator(slice_count: int) -> PetOperator:
    """Return a 2D projector: only direct planes, in a ring so large that its radial bins are evenly spaced."""
    scanner = Scanner(
        rings=max(slice_count // 2 + 1, 1),
        ring_pitch_mm=2 * RESIDUAL_VOXEL_MM,
        crystals_per_ring=_CRYSTALS_PER_RING,
        radius_mm=RESIDUAL_VOXEL_MM * _CRYSTALS_PER_RING / pi,
        radial_bins=_RADIAL_BIN_COUNT,
        span=3,
        max_ring_difference=min(slice_count // 2, 1),
    )
    lor_indices = np.arange(scanner.view_count * _RADIAL_BIN_COUNT).reshape(_VIEW_COUNT, -1, _RADIAL_BIN_COUNT)[:, 0]
    shape = (RESIDUAL_MATRIX_SIZE, RESIDUAL_MATRIX_SIZE, scanner.slice_count)
    grid = Grid.create_centered(shape, (RESIDUAL_VOXEL_MM,) * 3)
    return PetOperator(create_fov_projector(scanner, grid, lor_indices=lor_indices.ravel()))


@lru_cache(maxsize=1)
def _create_ramp_filter() -> Tensor:
    """Return the Shepp-Logan filter with a Hann window as a matrix, scaled so that back projection gives the image."""
    bin_offsets = np.subtract.outer(np.arange(_RADIAL_BIN_COUNT), np.arange(_RADIAL_BIN_COUNT))
    ramp = sum(weight / (1 - 4 * (bin_offsets + shift) ** 2) for shift, weight in ((-1, 0.25), (0, 0.5), (1, 0.25)))
    return torch.tensor(ramp * 2 / (pi * _VIEW_COUNT * RESIDUAL_VOXEL_MM**2), dtype=torch.float32)
