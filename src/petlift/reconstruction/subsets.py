"""The partition of an acquisition model into ordered subsets of views."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from petlift.core.array_backend import get_array_namespace, get_device, move_to_device
from petlift.core.arrays import Array, DeviceArray
from petlift.operators.acquisition_model import AcquisitionModel
from petlift.operators.field_of_view import compute_fov_mask
from petlift.operators.projector import Projector
from petlift.runtime.errors import ArgumentError, DataError
from petlift.runtime.threads import map_in_threads

_MIN_VIEWS_PER_SUBSET = 4
_MIN_RELATIVE_SENSITIVITY = 1e-6
_MIN_RELATIVE_BACKGROUND = 1e-12


@dataclass(frozen=True)
class Subset:
    """The model of one subset, divided by its multiplicative factors `m`: `mean prompts / m = A x + b / m`.

    The factors then enter only through the sensitivity image `A^T m`, which saves two sinogram passes per update.
    """

    row_indices: DeviceArray
    projector: Projector
    corrected_background: DeviceArray
    """`b / m`. It is infinite where `m` is zero, so that the counts of such a bin are ignored."""
    inverse_sensitivity: DeviceArray
    """`1 / (A^T m)`, and zero outside the FOV and where the sensitivity is negligible."""
    unsampled_mask: DeviceArray | None
    """The voxels in the FOV that no LOR of this subset crosses, or None if there are none."""
    total_sensitivity: float


class OrderedSubsets:
    """An acquisition model split into interleaved subsets of views, each with its sensitivity image.

    The sensitivity images cost one back projection, and all scans with the same model can share them.

    Args:
        model: An `AcquisitionModel` on a `Projector`. The subsets are on the device of its factors or background.
        subset_count: The number of subsets; 1 for a method that uses all the data in each update.

    Attributes:
        grid: The image grid.
        fov_mask: The voxels in the FOV, with the shape (x, y, 1).
        support_mask: The voxels in the FOV that at least one subset samples.
        background: The model's background, with the shape of a projection.
    """

    def __init__(self, model: AcquisitionModel[Projector], subset_count: int = 21) -> None:
        projector, scanner = model.projector, model.projector.scanner
        if not 1 <= subset_count <= (max_subset_count := scanner.view_count // _MIN_VIEWS_PER_SUBSET):
            raise ArgumentError(
                f"The number of subsets must be from 1 to {max_subset_count} for a scanner with {scanner.view_count} "
                f"views, got {subset_count}."
            )
        terms = [term for term in (model.multiplicative, model.background) if term is not None]
        self.model, self.grid, self._device = model, projector.grid, get_device(terms[0]) if terms else None
        self.fov_mask = move_to_device(self._device, compute_fov_mask(self.grid))
        self._multiplicative = self._broadcast_term(model.multiplicative, default=1)
        self.background = self._broadcast_term(model.background, default=0)
        subset_indices = projector.lines // scanner.radial_bins % subset_count
        row_indices = [np.flatnonzero(subset_indices == index) for index in range(subset_count)]
        # A GPU is already parallel, and Triton must not be entered from two threads.
        map_subsets = map_in_threads if self._device is None else map
        self._subsets = list(map_subsets(self._create_subset, row_indices))
        self.support_mask: DeviceArray = reduce(or_, (subset.inverse_sensitivity > 0 for subset in self._subsets))
        if not self.support_mask.any():
            raise DataError(
                f"None of the {len(projector.lines):,} LORs crosses the image with a factor above zero. "
                "Check the multiplicative sinogram."
            )

    def __len__(self) -> int:
        return len(self._subsets)

    def __iter__(self) -> Iterator[Subset]:
        return iter(self._subsets)

    def __getitem__(self, subset_index: int) -> Subset:
        return self._subsets[subset_index]

    def _broadcast_term(self, term: DeviceArray | None, *, default: float) -> DeviceArray:
        values = move_to_device(self._device, np.full(1, default, np.float32)) if term is None else term
        return get_array_namespace(values).broadcast_to(values, self.model.projector.projection_shape)

    def _create_subset(self, row_indices: Array) -> Subset:
        projector, device_rows = (
            self.model.projector.select_lors(row_indices),
            move_to_device(self._device, row_indices),
        )
        factors = self._multiplicative[device_rows]
        sensitivity = projector.back(factors) * self.fov_mask
        sampled_mask = sensitivity > _MIN_RELATIVE_SENSITIVITY * sensitivity.max()
        unsampled_mask = self.fov_mask & ~sampled_mask
        # If both terms are broadcast along the LORs, one row represents them all.
        terms = (self._multiplicative, self.background)
        stored_rows = slice(1 if all(isinstance(term, np.ndarray) and not term.strides[0] for term in terms) else None)
        factors, background = factors[stored_rows], self.background[device_rows[stored_rows]]
        background += _MIN_RELATIVE_BACKGROUND * float(factors.max()) or 1
        with np.errstate(divide="ignore", over="ignore"):
            background /= factors
        return Subset(
            row_indices=device_rows,
            projector=projector,
            corrected_background=background,
            inverse_sensitivity=sampled_mask / (sensitivity + ~sampled_mask),
            unsampled_mask=unsampled_mask if unsampled_mask.any() else None,
            total_sensitivity=float(sensitivity.sum()),
        )
