"""The expectation-maximisation (EM) update."""

from petlift.core.arrays import DeviceArray
from petlift.reconstruction.algorithm import ReconstructionAlgorithm
from petlift.reconstruction.objective import PoissonObjective
from petlift.runtime.errors import ArgumentError


class ExpectationMaximization(ReconstructionAlgorithm):
    """`x <- x A^T (m y / mean(x)) / (A^T m)` for each subset: OSEM (Hudson and Larkin, 1994), or MLEM with one subset.

    If the objective has a prior, its gradient at the current image is added to the denominator. That is the
    one-step-late algorithm (Green, 1990), which is stable only for a weak prior.
    """

    def update_image(
        self, objective: PoissonObjective, image: DeviceArray, iteration_index: int, subset_index: int
    ) -> DeviceArray:
        """Multiply `image` in place by one subset's EM update.

        Args:
            objective: The function to minimise.
            image: The current estimate.
            iteration_index: Unused, because the update is the same in every iteration.
            subset_index: The subset to use.

        Returns:
            The next estimate.
        """
        subset = objective.subsets[subset_index]
        update_factors = objective.back_project_ratio(image, subset_index)
        update_factors *= subset.inverse_sensitivity
        if objective.prior:
            prior_gradient = objective.prior.compute_gradient(image) / (len(objective.subsets) * objective.scale)
            denominator = prior_gradient * subset.inverse_sensitivity + 1
            if not denominator.min() > 0:
                raise ArgumentError(
                    "The prior is too strong for the one-step-late algorithm: its gradient is "
                    f"{float(denominator.min()) - 1:.3g} times the sensitivity, and must stay above -1. "
                    "Reduce its weight."
                )
            update_factors /= denominator
        if subset.unsampled_mask is not None:
            update_factors += subset.unsampled_mask
        image *= update_factors
        return image
