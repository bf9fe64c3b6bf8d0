"""Ordinary-Poisson OSEM from correction sinograms."""

from petlift.core.arrays import Vector3
from petlift.core.grid import Grid
from petlift.core.sinogram import Sinogram
from petlift.core.volume import Volume
from petlift.operators.acquisition_model import AcquisitionModel
from petlift.reconstruction.algorithm import IterationCallback
from petlift.reconstruction.expectation_maximization import ExpectationMaximization
from petlift.reconstruction.objective import PoissonObjective
from petlift.reconstruction.subsets import OrderedSubsets


class Osem:
    """Ordinary-Poisson OSEM: `ExpectationMaximization` on the model `mean prompts = multiplicative * (A x) + additive`.

    The constructor computes the sensitivity images, which all scans with the same corrections then share. The
    reconstruction runs where the sinograms are: in NumPy, or on a PyTorch device.

    Args:
        multiplicative: The trues per Bq/mL x mm of line integral, so that the image is in Bq/mL.
        additive: The expected scatter and randoms.
        grid: A RAS-aligned grid in scanner coordinates. The image is zero outside its FOV.
        subsets: The number of subsets of views.
        resolution_mm: The FWHM of the PSF model; 0 for none.
    """

    def __init__(
        self, multiplicative: Sinogram, additive: Sinogram, grid: Grid, *, subsets: int = 21, resolution_mm: float = 0
    ) -> None:
        self.grid = grid
        model = AcquisitionModel.from_sinograms(multiplicative, additive, grid, resolution_mm=resolution_mm)
        self._subsets = OrderedSubsets(model, subsets)

    def reconstruct(
        self,
        prompts: Sinogram,
        *,
        iterations: int = 3,
        fwhm_mm: float | Vector3 = 2.0,
        scale: float = 1.0,
        initial_image: Volume | None = None,
        callback: IterationCallback | None = None,
    ) -> Volume:
        """Reconstruct one scan.

        Args:
            prompts: The measured counts, on the LORs of the corrections.
            iterations: The number of passes over all subsets.
            fwhm_mm: The FWHM of the Gaussian post-filter, as one value or one per axis; 0 for none.
            scale: The counts of this scan relative to the one that the corrections describe.
            initial_image: A non-negative image on the grid. The default is a uniform image.
            callback: Called after each iteration with the number of completed iterations and the unfiltered image.

        Returns:
            The image in Bq/mL at time zero.

        Raises:
            DataError: The prompts are negative or not finite, or show activity outside the grid's FOV.
        """
        objective = PoissonObjective(self._subsets, prompts, scale=scale)
        return ExpectationMaximization().reconstruct(
            objective, iterations=iterations, fwhm_mm=fwhm_mm, initial_image=initial_image, callback=callback
        )
