"""The interface of a prior for maximum a posteriori (MAP) reconstruction."""

from abc import ABC, abstractmethod

from petlift.core.arrays import DeviceArray


class Prior(ABC):
    """A penalty `R(x)`, the negative log prior with its weight included. A subclass implements both methods."""

    @abstractmethod
    def compute_value(self, image: DeviceArray) -> float:
        """Evaluate the penalty.

        Args:
            image: `x`, a float32 NumPy array or PyTorch tensor of shape (x, y, z).

        Returns:
            `R(x)`.
        """

    @abstractmethod
    def compute_gradient(self, image: DeviceArray) -> DeviceArray:
        """Differentiate the penalty.

        Args:
            image: `x`, a float32 NumPy array or PyTorch tensor of shape (x, y, z).

        Returns:
            The gradient of `R` at `x`, with the shape and on the device of `image`.
        """
