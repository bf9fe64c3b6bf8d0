"""The detector geometry of a cylindrical PET scanner."""

from dataclasses import dataclass
from math import pi

import numpy as np

from petlift.core.arrays import Array, Mask
from petlift.core.grid import Grid
from petlift.runtime.errors import ArgumentError, ResourceError

_MAX_RING_COUNT, _MAX_CRYSTALS_PER_RING = 1000, 4000


@dataclass(frozen=True, kw_only=True)
class ScannerGeometry:
    """The positions of the crystals, independent of how coincidences are binned.

    In scanner coordinates the origin is the isocentre, y points up, and z increases with the ring index. Crystal 0 is
    at the top, and the crystal index increases towards +x.
    """

    name: str = "cylinder"
    rings: int
    ring_pitch_mm: float
    crystals_per_ring: int
    gap_period: int = 0
    radius_mm: float
    view_offset_degrees: float = 0.0

    def __post_init__(self) -> None:
        for field_name in ("radius_mm", "ring_pitch_mm", "view_offset_degrees"):
            if not np.isfinite(value := getattr(self, field_name)):
                raise ArgumentError(f"The scanner's {field_name} must be finite, got {value}.")
        if not (self.radius_mm > 20 and self.ring_pitch_mm > 0.5):
            raise ArgumentError(
                f"The scanner's radius_mm must be > 20 and its ring_pitch_mm > 0.5, got {self.radius_mm:g} and "
                f"{self.ring_pitch_mm:g}. They are in millimetres, not centimetres or metres."
            )
        if not (0 < self.rings <= _MAX_RING_COUNT and self.crystals_per_ring <= _MAX_CRYSTALS_PER_RING):
            raise ResourceError(
                f"A scanner must have from 1 to {_MAX_RING_COUNT:,} rings of at most {_MAX_CRYSTALS_PER_RING:,} "
                f"crystals, got {self.rings:,} rings of {self.crystals_per_ring:,}."
            )
        if self.crystals_per_ring % 2:
            raise ArgumentError(f"The scanner's crystals_per_ring must be even, got {self.crystals_per_ring}.")
        if not self.gap_period >= 0:
            raise ArgumentError(f"The scanner's gap_period must be >= 0, got {self.gap_period}.")

    @property
    def slice_count(self) -> int:
        """The number of image slices at half the ring pitch."""
        return 2 * self.rings - 1

    @property
    def slice_mm(self) -> float:
        """Half the ring pitch."""
        return self.ring_pitch_mm / 2

    @property
    def axial_fov_mm(self) -> float:
        """The axial length of the FOV."""
        return self.slice_count * self.slice_mm

    @property
    def bin_mm(self) -> float:
        """The radial distance between adjacent LORs at the centre of the FOV."""
        return self.radius_mm * pi / self.crystals_per_ring

    def compute_crystal_positions_mm(self, crystal_indices: Array) -> Array:
        """Locate crystals in the transaxial plane.

        Args:
            crystal_indices: Indices within a ring, of any shape.

        Returns:
            The x and y coordinates, on a new last axis.
        """
        angles = 2 * pi / self.crystals_per_ring * crystal_indices + np.radians(self.view_offset_degrees)
        return self.radius_mm * np.stack([np.sin(angles), np.cos(angles)], axis=-1)

    def is_gap(self, crystal_indices: Array) -> Mask:
        """Identify the virtual crystals that represent the gaps between detector blocks.

        Args:
            crystal_indices: Indices within a ring, of any shape.

        Returns:
            A boolean array of the same shape.
        """
        return crystal_indices % self.gap_period == 0 if self.gap_period else np.zeros(crystal_indices.shape, bool)

    def grid(self, size: int = 128, voxel_mm: float | None = None, slice_mm: float | None = None) -> Grid:
        """Create an image grid over the whole axial FOV, centred on the isocentre.

        Args:
            size: The transaxial matrix size.
            voxel_mm: The transaxial voxel size. The default is `bin_mm`.
            slice_mm: The slice thickness. The default is half the ring pitch.

        Returns:
            The grid, in scanner coordinates.
        """
        voxel_mm, slice_mm = voxel_mm or self.bin_mm, slice_mm or self.slice_mm
        slice_count = max(round(self.axial_fov_mm / slice_mm), 1)
        return Grid.create_centered((size, size, slice_count), (voxel_mm, voxel_mm, slice_mm))
