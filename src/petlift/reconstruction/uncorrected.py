"""A fast non-attenuation-corrected (NAC) image, against which an attenuation map's alignment is measured."""

import numpy as np

from petlift.core.array_backend import to_numpy
from petlift.core.arrays import Array
from petlift.core.sinogram import Sinogram
from petlift.core.volume import Volume
from petlift.operators.field_of_view import find_activity_radius_mm
from petlift.reconstruction.osem import Osem

_VOXEL_MM = 4.0
_MIN_VIEW_COUNT = 80
_LOR_MARGIN_MM = 12
_SUBITERATION_COUNT = 13
"""A prime, so that no subset is empty when only every second or third view is used."""


def reconstruct_uncorrected(prompts: Sinogram, efficiency: Array, background: Sinogram) -> Volume:
    """Return a coarse NAC image in scanner coordinates.

    An image that is corrected with a misaligned map acquires that map's edges, which would hide the misalignment.
    """
    scanner = prompts.scanner
    radius_mm = find_activity_radius_mm(prompts, background) or prompts.lor_distances_mm.max()
    grid = scanner.grid(2 * int(radius_mm / _VOXEL_MM + 4), _VOXEL_MM, _VOXEL_MM)
    view_step = int(np.clip(scanner.view_count // _MIN_VIEW_COUNT, 1, 3))
    row_mask = (prompts.view_indices % view_step == 0) & (prompts.lor_distances_mm <= radius_mm + _LOR_MARGIN_MM)
    row_indices, subset_count = np.flatnonzero(row_mask), max(min(_SUBITERATION_COUNT, scanner.view_count // 4), 1)
    counts, multiplicative, additive = (
        Sinogram(scanner, prompts.lines[row_indices], np.broadcast_to(values, prompts.values.shape)[row_indices])
        for values in (to_numpy(prompts.values), efficiency, to_numpy(background.values))
    )
    osem = Osem(multiplicative, additive, grid, subsets=subset_count)
    return osem.reconstruct(counts, iterations=-(-_SUBITERATION_COUNT // subset_count), fwhm_mm=0)
