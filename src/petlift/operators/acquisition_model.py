"""The forward model that simulation, reconstruction and the PET loss share."""

from functools import reduce
from operator import mul
from typing import Generic, TypeVar

import numpy as np

from petlift.core.arrays import DeviceArray
from petlift.core.grid import Grid
from petlift.core.sinogram import Sinogram
from petlift.operators.field_of_view import create_fov_projector
from petlift.operators.linear import DiagonalOperator, LinearOperator
from petlift.operators.projector import Projector
from petlift.runtime.errors import ArgumentError

ProjectorT = TypeVar("ProjectorT", bound=LinearOperator)

_CM_PER_MM = 0.1


class AcquisitionModel(LinearOperator, Generic[ProjectorT]):
    """`mean prompts = efficiency * attenuation * (A x) + background`, for an activity image `x`.

    `forward` and `back` apply the linear part, which gives the trues. The factors and the background are arrays or
    tensors that broadcast against a projection, so the model makes no assumption about the projection's axes.

    Args:
        projector: `A`, the PSF followed by the line integrals: a `Projector`, or any other `LinearOperator`.
        attenuation: The attenuation factor of each bin, `exp(-integral of mu)`. The default is 1.
        efficiency: The trues per unit of attenuated line integral: normalisation, sensitivity, duration and decay.
            The default is 1.
        background: The expected scatter and randoms in counts. The default is 0.

    Attributes:
        multiplicative: `efficiency * attenuation`, or None if neither was given.
    """

    def __init__(
        self,
        projector: ProjectorT,
        *,
        attenuation: DeviceArray | None = None,
        efficiency: DeviceArray | None = None,
        background: DeviceArray | None = None,
    ) -> None:
        factors = [values for values in (attenuation, efficiency) if values is not None]
        self.projector, self.background = projector, background
        self.multiplicative: DeviceArray | None = reduce(mul, factors) if factors else None
        self._system_operator: LinearOperator = (
            projector if self.multiplicative is None else DiagonalOperator(self.multiplicative) @ projector
        )

    @staticmethod
    def from_sinograms(
        multiplicative: Sinogram, additive: Sinogram, grid: Grid, *, resolution_mm: float = 0.0
    ) -> "AcquisitionModel[Projector]":
        """Create the model of a scan from its correction sinograms.

        Args:
            multiplicative: The trues per Bq/mL x mm of line integral, attenuation included.
            additive: The expected scatter and randoms, on the same LORs.
            grid: A RAS-aligned grid in scanner coordinates. Voxels outside its FOV must be zero.
            resolution_mm: The FWHM of the PSF model; 0 for none.

        Returns:
            A model on the device of the sinograms.
        """
        if not additive.has_same_lors(multiplicative):
            raise ArgumentError(
                "The multiplicative and additive sinograms must have the same scanner and the same LORs, got "
                f"{len(multiplicative.lines):,} LORs of {multiplicative.scanner.name} and "
                f"{len(additive.lines):,} of {additive.scanner.name}."
            )
        projector = create_fov_projector(additive.scanner, grid, lor_indices=additive.lines, psf_fwhm_mm=resolution_mm)
        return AcquisitionModel(projector, efficiency=multiplicative.values, background=additive.values)

    def forward(self, activity: DeviceArray, /) -> DeviceArray:
        """Compute the expected trues.

        Args:
            activity: An image on the projector's grid.

        Returns:
            `efficiency * attenuation * (A activity)`.
        """
        return self._system_operator.forward(activity)

    def back(self, projection: DeviceArray, /) -> DeviceArray:
        """Apply the adjoint of `forward`.

        Args:
            projection: One value per bin.

        Returns:
            `A^T (efficiency * attenuation * projection)`.
        """
        return self._system_operator.back(projection)

    def compute_mean_prompts(self, activity: DeviceArray) -> DeviceArray:
        """Compute the expected prompts.

        Args:
            activity: An image on the projector's grid.

        Returns:
            The expected trues plus the background.
        """
        trues = self.forward(activity)
        return trues if self.background is None else trues + self.background


def project_attenuation_factors(projector: LinearOperator, mu_per_cm: DeviceArray) -> DeviceArray:
    """Return `exp(-integral of mu)` for each bin. `projector` must have no PSF, which does not affect attenuation."""
    exponent = projector.forward(mu_per_cm * -_CM_PER_MM)
    return np.exp(exponent, out=exponent) if isinstance(exponent, np.ndarray) else exponent.exp()
