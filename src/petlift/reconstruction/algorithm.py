"""The interface of an iterative reconstruction algorithm, and the loop that all algorithms share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from petlift.core.array_backend import get_device, move_to_device, to_numpy
from petlift.core.arrays import DeviceArray, Vector3
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.reconstruction.objective import PoissonObjective
from petlift.runtime.errors import ArgumentError, DataError
from petlift.transforms.separable import create_gaussian_operator

logger = logging.getLogger(__name__)

IterationCallback = Callable[[int, Volume], None]
"""Receives the number of completed iterations, and a copy of the image before the post-filter."""

_MIN_RELATIVE_ACTIVITY = 1e-12
"""Smaller values are set to zero, because subnormal numbers slow down every later update."""


class ReconstructionAlgorithm(ABC):
    """An iterative method that minimises a `PoissonObjective`. A subclass implements `update_image`."""

    @abstractmethod
    def update_image(
        self, objective: PoissonObjective, image: DeviceArray, iteration_index: int, subset_index: int
    ) -> DeviceArray:
        """Perform one sub-iteration.

        Args:
            objective: The function to minimise.
            image: The current estimate, a float32 array or tensor. It may be modified in place.
            iteration_index: The number of completed passes over all subsets.
            subset_index: The subset to use.

        Returns:
            The next estimate.
        """

    def reconstruct(
        self,
        objective: PoissonObjective,
        *,
        iterations: int = 3,
        fwhm_mm: float | Vector3 = 0.0,
        initial_image: Volume | None = None,
        callback: IterationCallback | None = None,
    ) -> Volume:
        """Run the algorithm. Negative values are set to zero after each iteration.

        Args:
            objective: The function to minimise.
            iterations: The number of passes over all subsets.
            fwhm_mm: The FWHM of the Gaussian post-filter, as one value or one per axis; 0 for none.
            initial_image: A non-negative image on the model's grid. The default is a uniform image.
            callback: Called after each iteration with the number of completed iterations and the unfiltered image.

        Returns:
            The image, which is zero outside the FOV. Its unit is Bq/mL, which the model's efficiency must be for.

        Raises:
            DataError: The algorithm diverged.
        """
        if not iterations >= 1:
            raise ArgumentError(f"`iterations` must be >= 1, got {iterations}.")
        if not np.min(fwhm_mm) >= 0:
            raise ArgumentError(f"`fwhm_mm` must be >= 0, got {np.min(fwhm_mm):g}.")
        subsets = objective.subsets

        def to_volume(values: DeviceArray) -> Volume:
            return Volume(to_numpy(values * subsets.fov_mask), subsets.grid.affine, Unit.BQ_PER_ML, Modality.PET)

        image = (
            objective.create_uniform_image() if initial_image is None else _load_initial_image(initial_image, objective)
        )
        for iteration_index in range(iterations):
            for subset_index in range(len(subsets)):
                image = self.update_image(objective, image, iteration_index, subset_index)
            if not np.isfinite(float(image.sum())):
                raise DataError(
                    f"{type(self).__name__} diverged: the image is not finite after iteration {iteration_index + 1}."
                )
            image *= image > _MIN_RELATIVE_ACTIVITY * objective.uniform_activity
            logger.info(
                "%s: iteration %d of %d, %d subsets", type(self).__name__, iteration_index + 1, iterations, len(subsets)
            )
            if callback:
                callback(iteration_index + 1, to_volume(image))
        return to_volume(create_gaussian_operator(subsets.grid, fwhm_mm)(image))


def _load_initial_image(initial_image: Volume, objective: PoissonObjective) -> DeviceArray:
    grid, support_mask = objective.subsets.grid, objective.subsets.support_mask
    if initial_image.is_dynamic or not initial_image.grid.has_same_geometry(grid):
        raise ArgumentError(
            f"`initial_image` must be a static image on the model's grid, of shape {grid.shape} with the origin "
            f"{grid.affine[:3, 3].round(2)}, "
            f"got {initial_image.array.shape} and {initial_image.affine[:3, 3].round(2)}."
        )
    array = initial_image.to_unit(Unit.BQ_PER_ML).array
    if not (array.min() >= 0 and 0 < array.max() < np.inf):
        raise ArgumentError(
            f"`initial_image` must be finite, >= 0 and not all zero, "
            f"got values from {array.min():g} to {array.max():g}."
        )
    return move_to_device(get_device(support_mask), array) * support_mask
