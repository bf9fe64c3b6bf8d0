"""The acquisition model as a differentiable PyTorch module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from petlift.core.array_backend import as_tensor
from petlift.core.arrays import DeviceArray
from petlift.operators.acquisition_model import AcquisitionModel, project_attenuation_factors
from petlift.operators.linear import LinearOperator
from petlift.operators.projector import Projector


@dataclass(frozen=True)
class _LinearMap:
    function: Callable[[DeviceArray], DeviceArray]
    input_axis_count: int


class _LinearFunction(torch.autograd.Function):
    """A linear map of the last axes, batched over the others. Its gradient is its adjoint, to any order."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, linear_map: _LinearMap, adjoint_map: _LinearMap) -> Tensor:
        ctx.gradient_maps = adjoint_map, linear_map
        batch_shape, item_shape = (
            values.shape[: -linear_map.input_axis_count],
            values.shape[-linear_map.input_axis_count :],
        )
        with torch.autocast(values.device.type, enabled=False):
            results = [as_tensor(linear_map.function(item.float())) for item in values.reshape(-1, *item_shape)]
        return torch.stack(results).reshape(*batch_shape, *results[0].shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _LinearFunction.apply(gradient, *ctx.gradient_maps), None, None


class _DifferentiableProjector(LinearOperator):
    def __init__(self, projector: Projector) -> None:
        self._forward_map = _LinearMap(projector.forward, len(projector.grid.shape))
        self._back_map = _LinearMap(projector.back, len(projector.projection_shape))

    def forward(self, image: DeviceArray, /) -> DeviceArray:
        return _LinearFunction.apply(image, self._forward_map, self._back_map)

    def back(self, projection: DeviceArray, /) -> DeviceArray:
        return _LinearFunction.apply(projection, self._back_map, self._forward_map)


class PetOperator(nn.Module):
    """`y = exp(-integral of mu) * (A x)`, with gradients for the activity `x` and the attenuation map `mu`.

    Images have the shape (..., x, y, z) on the projector's grid, and projections (..., LORs, planes). The leading axes
    are a batch, and broadcast between the arguments. The computation is in float32, on the device of the tensors.

    Args:
        projector: `A`. Its PSF applies to the activity, and not to the attenuation map.
    """

    def __init__(self, projector: Projector) -> None:
        super().__init__()
        self.projector = projector
        self._emission_projector = _DifferentiableProjector(projector)
        self._attenuation_projector = _DifferentiableProjector(projector.without_psf())

    def forward(self, activity: Tensor, mu_per_cm: Tensor | None = None) -> Tensor:
        """Project an activity image.

        Args:
            activity: The activity, in any unit.
            mu_per_cm: The attenuation map. The default is no attenuation.

        Returns:
            The attenuated line integrals, in the activity's unit x mm.
        """
        return as_tensor(self._create_model(mu_per_cm).forward(activity))

    def adjoint(self, projection: Tensor, mu_per_cm: Tensor | None = None) -> Tensor:
        """Apply the adjoint of `forward` with respect to the activity.

        Args:
            projection: One value per LOR and plane.
            mu_per_cm: The attenuation map. The default is no attenuation.

        Returns:
            The back projection of the attenuated `projection`.
        """
        return as_tensor(self._create_model(mu_per_cm).back(projection))

    def compute_attenuation_factors(self, mu_per_cm: Tensor) -> Tensor:
        """Compute the probability that both photons of a pair leave the object.

        Args:
            mu_per_cm: The attenuation map.

        Returns:
            `exp(-integral of mu)` for each LOR and plane.
        """
        return as_tensor(project_attenuation_factors(self._attenuation_projector, mu_per_cm))

    def _create_model(self, mu_per_cm: Tensor | None) -> AcquisitionModel[_DifferentiableProjector]:
        attenuation = None if mu_per_cm is None else self.compute_attenuation_factors(mu_per_cm)
        return AcquisitionModel(self._emission_projector, attenuation=attenuation)
