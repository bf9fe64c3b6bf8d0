"""Linear operators on NumPy arrays and PyTorch tensors, each with its adjoint."""

from abc import ABC, abstractmethod

import numpy as np

from petlift.core.arrays import DeviceArray


class LinearOperator(ABC):
    """A linear map `A` and its adjoint, which satisfy `<A x, y> = <x, A^T y>`.

    A subclass implements `forward` and `back`. Each returns a new array, on the device of its argument.
    `outer @ inner` is the operator that applies `inner` and then `outer`.
    """

    @abstractmethod
    def forward(self, values: DeviceArray, /) -> DeviceArray:
        """Apply the operator.

        Args:
            values: `x`, a float32 NumPy array or PyTorch tensor.

        Returns:
            `A x`.
        """

    @abstractmethod
    def back(self, values: DeviceArray, /) -> DeviceArray:
        """Apply the adjoint, which for a projector is the back projection.

        Args:
            values: `y`, a float32 NumPy array or PyTorch tensor.

        Returns:
            `A^T y`.
        """

    def __matmul__(self, inner_operator: "LinearOperator") -> "LinearOperator":
        return _ComposedOperator(self, inner_operator)

    def _apply_to_temporary(self, values: DeviceArray) -> DeviceArray:
        """Return `forward(values)`. An override may reuse the memory of `values`."""
        return self.forward(values)


class _ComposedOperator(LinearOperator):
    def __init__(self, outer_operator: LinearOperator, inner_operator: LinearOperator) -> None:
        self._outer_operator, self._inner_operator = outer_operator, inner_operator

    def forward(self, values: DeviceArray, /) -> DeviceArray:
        return self._outer_operator._apply_to_temporary(self._inner_operator.forward(values))

    def back(self, values: DeviceArray, /) -> DeviceArray:
        return self._inner_operator.back(self._outer_operator.back(values))


class DiagonalOperator(LinearOperator):
    """Element-wise multiplication by `factors`, with broadcasting."""

    def __init__(self, factors: DeviceArray) -> None:
        self.factors = factors

    def forward(self, values: DeviceArray, /) -> DeviceArray:
        return values * self.factors

    def back(self, values: DeviceArray, /) -> DeviceArray:
        return values * self.factors

    def _apply_to_temporary(self, values: DeviceArray) -> DeviceArray:
        # A sinogram can take gigabytes. A tensor is not overwritten, because autograd may need it.
        if isinstance(values, np.ndarray):
            return np.multiply(values, np.asarray(self.factors), out=values)
        return self.forward(values)
