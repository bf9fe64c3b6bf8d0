"""The Poisson objective function of emission tomography."""

import numpy as np

from petlift.core.array_backend import get_array_namespace, get_device, to_numpy
from petlift.core.arrays import DeviceArray
from petlift.core.sinogram import Sinogram
from petlift.operators.field_of_view import check_activity_in_fov
from petlift.reconstruction.prior import Prior
from petlift.reconstruction.subsets import OrderedSubsets, Subset
from petlift.runtime.errors import ArgumentError, DataError
from petlift.runtime.threads import map_in_threads


class PoissonObjective:
    """`F(x) = sum(mean(x) - y log mean(x)) + R(x)`, the negative log posterior, to be minimised over `x >= 0`.

    `y` is the prompts, `mean(x)` is `scale` times the acquisition model's mean prompts, and `R` is the prior. `F` is
    the sum of one term per subset, each with an equal fraction of `R`.

    Args:
        subsets: The acquisition model, split into subsets.
        prompts: The measured counts, on the model's LORs and on its device.
        prior: The penalty `R`. The default is none, which gives maximum likelihood.
        scale: The counts of this scan relative to the one that the model describes, such as 0.25 at quarter dose.

    Raises:
        DataError: The prompts are negative or not finite, or show activity outside the grid's FOV.
    """

    def __init__(
        self, subsets: OrderedSubsets, prompts: Sinogram, *, prior: Prior | None = None, scale: float = 1.0
    ) -> None:
        if not 0 < scale < np.inf:
            raise ArgumentError(f"`scale` must be finite and > 0, got {scale:g}.")
        projector = subsets.model.projector
        if not (projector.scanner.has_same_layout(prompts.scanner) and np.array_equal(projector.lines, prompts.lines)):
            raise ArgumentError(
                f"The prompts and the corrections must have the same scanner and the same LORs, got "
                f"{len(prompts.lines):,} LORs of {prompts.scanner.name} and "
                f"{len(projector.lines):,} of {projector.scanner.name}."
            )
        if (prompts_device := get_device(prompts.values)) != (model_device := get_device(subsets.support_mask)):
            raise ArgumentError(
                "The prompts and the corrections must be on the same device, got "
                f"{prompts_device or 'NumPy'} and {model_device or 'NumPy'}."
            )
        check_activity_in_fov(prompts, prompts.with_values(subsets.background), subsets.grid, scale=scale)
        self.subsets, self.prior, self.scale = subsets, prior, float(scale)

        def gather_counts(subset: Subset) -> tuple[DeviceArray, float]:
            counts = prompts.values[subset.row_indices]
            counts /= self.scale
            return counts, float(counts.sum()) if counts.min() >= 0 else np.nan

        self._scaled_counts, subset_totals = zip(*map_in_threads(gather_counts, subsets), strict=True)
        if not np.isfinite(total_counts := sum(subset_totals)):
            raise DataError(
                f"Prompts must be finite and not negative, got values from {float(prompts.values.min()):g} "
                f"to {float(prompts.values.max()):g}."
            )
        self.uniform_activity: float = total_counts / sum(subset.total_sensitivity for subset in subsets)
        """The value of the uniform image whose expected trues equal the total prompts."""

    def create_uniform_image(self) -> DeviceArray:
        """Create the default initial image.

        Returns:
            `uniform_activity` in each voxel that the LORs sample, and zero elsewhere.
        """
        namespace = get_array_namespace(self.subsets.support_mask)
        return namespace.asarray(self.subsets.support_mask, dtype=namespace.float32) * self.uniform_activity

    def compute_value(self, image: DeviceArray) -> float:
        """Evaluate the objective, which costs one forward projection.

        Args:
            image: `x`, a float32 array or tensor on the model's grid and device.

        Returns:
            `F(x)`, up to a constant that does not depend on `x`.
        """
        value = 0.0
        for subset_index, counts in enumerate(self._scaled_counts):
            mean = to_numpy(self._compute_corrected_mean(image, subset_index)).astype(float)
            log_mean = np.log(mean, out=np.zeros_like(mean), where=np.isfinite(mean))
            expected_trues = to_numpy(self.compute_sensitivity(subset_index) * image).sum(dtype=float)
            value += self.scale * (expected_trues - np.sum(to_numpy(counts) * log_mean))
        return float(value) + (self.prior.compute_value(image) if self.prior else 0.0)

    def compute_gradient(self, image: DeviceArray, subset_index: int) -> DeviceArray:
        """Differentiate one subset's term, which costs one forward and one back projection of that subset.

        Args:
            image: `x`, a float32 array or tensor on the model's grid and device.
            subset_index: The subset.

        Returns:
            The gradient within the FOV. Its sum over all subsets is the gradient of `F`.
        """
        gradient = (self.compute_sensitivity(subset_index) - self.back_project_ratio(image, subset_index)) * self.scale
        if self.prior:
            gradient += self.prior.compute_gradient(image) / len(self.subsets)
        return gradient * self.subsets.support_mask

    def compute_sensitivity(self, subset_index: int) -> DeviceArray:
        """Compute one subset's sensitivity image from its stored inverse.

        Args:
            subset_index: The subset.

        Returns:
            `A^T m`, the back projection of the multiplicative factors, and zero outside the FOV.
        """
        inverse_sensitivity = self.subsets[subset_index].inverse_sensitivity
        sampled_mask = inverse_sensitivity > 0
        return sampled_mask / (inverse_sensitivity + ~sampled_mask)

    def back_project_ratio(self, image: DeviceArray, subset_index: int) -> DeviceArray:
        """Compute the numerator of an expectation-maximisation update.

        Args:
            image: `x`, a float32 array or tensor on the model's grid and device.
            subset_index: The subset.

        Returns:
            `A^T (m y / mean(x))`, for the multiplicative factors `m`.
        """
        mean = self._compute_corrected_mean(image, subset_index)
        ratio = get_array_namespace(mean).divide(self._scaled_counts[subset_index], mean, out=mean)
        return self.subsets[subset_index].projector.back(ratio)

    def _compute_corrected_mean(self, image: DeviceArray, subset_index: int) -> DeviceArray:
        subset = self.subsets[subset_index]
        mean = subset.projector.forward(image)
        mean += subset.corrected_background
        return mean
