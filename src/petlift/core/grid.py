"""Voxel grids in patient coordinates."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from petlift.core.arrays import Array, Shape, Vector3
from petlift.core.limits import check_image_shape
from petlift.runtime.errors import DataError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""The transform from DICOM and ITK coordinates (left, posterior, superior) to RAS."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of a 3D image.

    Attributes:
        shape: The number of voxels along each axis.
        affine: The read-only 4 x 4 matrix from voxel indices to millimetres right, anterior and superior (RAS).

    Raises:
        DataError: `affine` is not finite and invertible, or `shape` is not three positive lengths.
        ResourceError: `shape` exceeds the size limits.
    """

    shape: Shape
    affine: Array

    def __post_init__(self) -> None:
        affine = np.array(self.affine, dtype=np.float64)
        if not (affine.shape == (4, 4) and np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3):
            raise DataError(
                "The image has no usable geometry: its affine must be a finite, invertible 4 x 4 matrix, "
                f"got {affine.round(3).tolist()}."
            )
        if not (len(self.shape) == 3 and min(self.shape) > 0):
            raise DataError(f"The shape of a 3D grid must be three lengths > 0, got {self.shape}.")
        check_image_shape(self.shape)
        affine.flags.writeable = False
        object.__setattr__(self, "affine", affine)

    @classmethod
    def create_centered(cls, shape: Shape, voxel_mm: Vector3) -> "Grid":
        """Return an RAS-aligned grid that is centred on the origin.

        Args:
            shape: The number of voxels along each axis.
            voxel_mm: The voxel size along each axis.
        """
        affine = np.diag([*voxel_mm, 1.0])
        affine[:3, 3] = -(np.array(shape) - 1) / 2 * voxel_mm
        return cls(shape, affine)

    @classmethod
    def from_bounds(cls, min_corner_mm: Array, max_corner_mm: Array, voxel_mm: float | Vector3) -> "Grid":
        """Return the smallest RAS-aligned grid whose voxel centres span a bounding box.

        Args:
            min_corner_mm: The box's minimum coordinates, which become the centre of voxel (0, 0, 0).
            max_corner_mm: The box's maximum coordinates.
            voxel_mm: The voxel size, isotropic or per axis.
        """
        x, y, z = (np.ceil((max_corner_mm - min_corner_mm) / voxel_mm).astype(int) + 1).tolist()
        affine = np.diag([*np.broadcast_to(voxel_mm, 3), 1.0])
        affine[:3, 3] = min_corner_mm
        return cls((x, y, z), affine)

    def bin_voxels(self, factor: int) -> "Grid":
        """Return a downsampled grid that covers this one.

        Args:
            factor: The number of voxels along each axis that form one output voxel.
        """
        x, y, z = (-(-size // factor) for size in self.shape)
        coarse_to_fine = np.diag([factor, factor, factor, 1.0])
        coarse_to_fine[:3, 3] = (factor - 1) / 2
        return Grid((x, y, z), self.affine @ coarse_to_fine)

    def translate_origin(self, shift_mm: Array) -> "Grid":
        """Return a translated copy of the grid.

        Args:
            shift_mm: The translation in RAS coordinates.
        """
        affine = self.affine.copy()
        affine[:3, 3] += shift_mm
        return Grid(self.shape, affine)

    @property
    def voxel_mm(self) -> Vector3:
        """The voxel size along each axis."""
        x, y, z = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return x, y, z

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def is_ras_aligned(self) -> bool:
        """Whether the three axes point right, anterior and superior, in that order."""
        return np.allclose(self.affine[:3, :3], np.diag(self.voxel_mm), atol=1e-5)

    def compute_axis_coordinates_mm(self, axis: int) -> Array:
        """Return the coordinates of the voxel centres along one axis.

        Args:
            axis: 0, 1 or 2.

        Raises:
            DataError: The grid is not RAS-aligned.
        """
        if not self.is_ras_aligned:
            raise DataError(
                f"This operation needs a grid along the RAS axes, got the voxel axes "
                f"{self.affine[:3, :3].T.round(3).tolist()}. Resample the image onto one."
            )
        return self.affine[axis, 3] + self.affine[axis, axis] * np.arange(self.shape[axis])

    def mesh_mm(self) -> tuple[Array, ...]:
        """Return the x, y and z coordinates of the voxel centres, as float32 arrays that broadcast to `shape`.

        Raises:
            DataError: The grid is not RAS-aligned.
        """
        return np.ix_(*(self.compute_axis_coordinates_mm(axis).astype(np.float32) for axis in range(3)))

    def to_mm(self, indices: Array) -> Array:
        """Convert voxel indices to RAS coordinates.

        Args:
            indices: An array of shape (..., 3). The indices can be fractional.

        Returns:
            The coordinates in millimetres, in an array of the same shape.
        """
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    @property
    def corners_mm(self) -> Array:
        """The RAS coordinates of the centres of the corner voxels, with shape (8, 3)."""
        return self.to_mm(np.array(list(product(*((0, size - 1) for size in self.shape)))))

    def has_same_geometry(self, other_grid: "Grid", *, tolerance_mm: float = 0.01) -> bool:
        """Return whether two grids have the same shape and the same voxel coordinates.

        Args:
            other_grid: The grid to compare with.
            tolerance_mm: The maximum difference in any coordinate of a corner voxel.
        """
        return self.shape == other_grid.shape and np.allclose(
            self.corners_mm, other_grid.corners_mm, atol=tolerance_mm, rtol=0
        )


@dataclass(frozen=True)
class Reorientation:
    """The axis permutation and flips that best align a grid with RAS or with a target grid, without interpolation."""

    axis_order: tuple[int, ...]
    flipped_axes: tuple[int, ...]
    grid: Grid

    @classmethod
    def from_grid(cls, grid: Grid, *, target_grid: Grid | None = None) -> "Reorientation":
        cosines: Array = grid.affine[:3, :3] / grid.voxel_mm
        if target_grid:
            cosines = np.linalg.solve(target_grid.affine[:3, :3] / target_grid.voxel_mm, cosines)
        axis_order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[(0, 1, 2), axes]).sum())
        flipped_axes = tuple(axis for axis in range(3) if cosines[axis, axis_order[axis]] < 0)
        x, y, z = shape = [grid.shape[axis] for axis in axis_order]
        affine = grid.affine[:, [*axis_order, 3]]
        for axis in flipped_axes:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return cls(axis_order, flipped_axes, Grid((x, y, z), affine))

    def reorient_array(self, array: Array) -> Array:
        return np.flip(np.moveaxis(array, self.axis_order, (0, 1, 2)), self.flipped_axes)

    def restore_orientation(self, array: Array) -> Array:
        return np.moveaxis(np.flip(array, self.flipped_axes), (0, 1, 2), self.axis_order)
