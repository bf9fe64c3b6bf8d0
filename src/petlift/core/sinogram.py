"""Values along a scanner's lines of response (LORs)."""

from dataclasses import dataclass, replace

import numpy as np

from petlift.core.arrays import Array, DeviceArray
from petlift.core.scanner import Scanner
from petlift.runtime.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Sinogram:
    """A sinogram on a selection of transaxial LORs. A head needs fewer than a third of a whole-body scanner's LORs.

    Attributes:
        scanner: The geometry and the sinogram layout.
        lines: The transaxial LOR index of each row, `view * radial_bins + radial_bin`.
        values: A float32 NumPy array or PyTorch tensor, with one row per LOR and one column per plane.
    """

    scanner: Scanner
    lines: Array
    values: DeviceArray

    def __post_init__(self) -> None:
        expected_shape = (len(self.lines), self.scanner.plane_count)
        if tuple(self.values.shape) != expected_shape:
            raise ArgumentError(
                f"A sinogram's values must have the shape {expected_shape}, got {tuple(self.values.shape)}."
            )

    @property
    def view_indices(self) -> Array:
        """The view of each row."""
        return self.lines // self.scanner.radial_bins

    @property
    def lor_distances_mm(self) -> Array:
        """The distance of each row's LOR from the scanner's axis."""
        return self.scanner.lor_distances_mm[self.lines]

    def with_values(self, values: DeviceArray) -> "Sinogram":
        """Replace the values.

        Args:
            values: An array or tensor of the same shape.

        Returns:
            A new sinogram on the same LORs.
        """
        return replace(self, values=values)

    def has_same_lors(self, sinogram: "Sinogram") -> bool:
        """Compare the LORs of two sinograms.

        Args:
            sinogram: Another sinogram.

        Returns:
            Whether both have the same layout and the same rows.
        """
        return self.scanner.has_same_layout(sinogram.scanner) and np.array_equal(self.lines, sinogram.lines)
