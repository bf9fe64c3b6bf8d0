"""Forward and back projection between an image grid and a scanner's lines of response (LORs)."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from petlift.core.array_backend import Device, as_tensor, get_device, is_triton_enabled, move_to_device, to_numpy
from petlift.core.arrays import Array, DeviceArray, Float32Array
from petlift.core.grid import Grid
from petlift.core.sinogram_layout import SinogramLayout
from petlift.operators import joseph_cpu
from petlift.operators.linear import LinearOperator
from petlift.operators.ray_tables import build_ray_table, build_segment_table
from petlift.runtime.errors import ArgumentError
from petlift.runtime.threads import get_thread_count, map_in_threads, split_range
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

if TYPE_CHECKING:
    import torch

    from petlift.operators.joseph_triton import TritonProjector

_FORWARD_CHUNK_ROWS, _BACK_CHUNK_ROWS = 32, 1024
"""The rows of the temporary dense sinogram that a layout with a plane stride of 2 needs."""


class Projector(LinearOperator):
    """The line integrals `p = A x` in the image's unit x mm, by Joseph's method (IEEE TMI 1(3), 1982).

    A projection has one row per transaxial LOR and one column per sinogram plane. Each plane is modelled as one line,
    at its segment's mean polar angle. `scanner.direct_planes()` gives a stack of 2D projections.

    Args:
        scanner: The geometry and the sinogram layout.
        grid: A RAS-aligned grid in scanner coordinates. Projection is fastest with the scanner's own slices.
        lines: The transaxial LOR indices, `view * radial_bins + radial_bin`. The default is all of them.
        radius_mm: Steps farther than this from the axis are skipped, for an image that is zero there.
        resolution_mm: The FWHM of a Gaussian PSF that is applied to the image before projection; 0 for none.
    """

    def __init__(
        self,
        scanner: SinogramLayout,
        grid: Grid,
        *,
        lines: Array | None = None,
        radius_mm: float = np.inf,
        resolution_mm: float = 0.0,
    ) -> None:
        if not resolution_mm >= 0:
            raise ArgumentError(f"`resolution_mm` must be >= 0, got {resolution_mm:g}.")
        self.scanner, self.grid = scanner, grid
        self.lines = np.arange(len(scanner.crystal_pairs)) if lines is None else np.asarray(lines)
        self._rays = build_ray_table(scanner.lor_endpoints_mm[self.lines], grid, radius_mm)
        self._kernel_grid = _create_kernel_grid(scanner, grid)
        self._triton_projectors: dict[Device, TritonProjector] = {}
        self._set_psf(resolution_mm)
        # The CPU kernels compute a plane on every slice. Segments with a stride of 2 use every second one.
        self._dense_segments = build_segment_table(scanner, is_dense=True)
        self._dense_plane_count = int(self._dense_segments["plane_count"].sum())
        plane_indices = [
            row["first_plane"] + segment.stride * np.arange(segment.plane_count)
            for row, segment in zip(self._dense_segments, scanner.segments, strict=True)
        ]
        is_dense = self._dense_plane_count == scanner.plane_count
        self._dense_plane_indices = None if is_dense else np.concatenate(plane_indices)

    @property
    def projection_shape(self) -> tuple[int, int]:
        """The numbers of LORs and of planes."""
        return len(self.lines), self.scanner.plane_count

    def select_lors(self, row_indices: Array) -> "Projector":
        """Restrict the projector to some of its LORs.

        Args:
            row_indices: Indices into `lines`.

        Returns:
            A projector whose projections have only those rows.
        """
        projector = copy(self)
        projector.lines, projector._rays = self.lines[row_indices], self._rays[row_indices]
        projector._triton_projectors = {}
        return projector

    def without_psf(self) -> "Projector":
        """Remove the PSF, as the projection of an attenuation map requires.

        Returns:
            The same projector with `resolution_mm` of 0.
        """
        projector = copy(self)
        projector._set_psf(0)
        return projector

    def forward(self, image: DeviceArray) -> DeviceArray:
        """Project an image.

        Args:
            image: A NumPy array, or a float32 tensor on any device, with the shape of `grid`.

        Returns:
            The line integrals, with the shape `projection_shape`, on the device of `image`.
        """
        if is_triton_enabled(device := get_device(image)):
            tensor = as_tensor(self._image_operator(image))
            return self._get_triton_projector(tensor.device).forward_project(tensor)
        kernel_image, projection = self._image_operator(to_numpy(image)), np.zeros(self.projection_shape, np.float32)

        def project_rows(rows: slice) -> None:
            rays, segments = self._rays[rows], self._dense_segments
            if self._dense_plane_indices is None:
                return joseph_cpu.forward_project_rays(kernel_image, rays, segments, projection[rows])
            dense_rows = np.zeros((len(rays), self._dense_plane_count), np.float32)
            joseph_cpu.forward_project_rays(kernel_image, rays, segments, dense_rows)
            dense_rows.take(self._dense_plane_indices, axis=1, out=projection[rows], mode="clip")

        chunk_size = None if self._dense_plane_indices is None else _FORWARD_CHUNK_ROWS
        map_in_threads(project_rows, split_range(len(projection), chunk_size))
        return move_to_device(device, projection)

    def back(self, projection: DeviceArray) -> DeviceArray:
        """Back-project, which is the exact adjoint of `forward`.

        Args:
            projection: A NumPy array, or a float32 tensor on any device, with the shape `projection_shape`.

        Returns:
            An image with the shape of `grid`, on the device of `projection`.
        """
        if tuple(projection.shape) != self.projection_shape:
            raise ValueError(f"Expected a projection of shape {self.projection_shape}, got {tuple(projection.shape)}.")
        if is_triton_enabled(device := get_device(projection)):
            tensor = as_tensor(projection)
            return self._image_adjoint(self._get_triton_projector(tensor.device).back_project(tensor))
        values = np.ascontiguousarray(to_numpy(projection), np.float32)
        kernel_image = np.zeros(self._kernel_grid.shape, np.float32)
        if self._dense_plane_indices is None:
            self._add_back_projection(values, self._rays, kernel_image)
        else:
            buffer = np.zeros((min(len(values), _BACK_CHUNK_ROWS), self._dense_plane_count), np.float32)
            for rows in split_range(len(values), _BACK_CHUNK_ROWS):
                dense_rows = buffer[: rows.stop - rows.start]
                copy_rows = partial(_copy_to_dense_planes, values[rows], self._dense_plane_indices, dense_rows)
                map_in_threads(copy_rows, split_range(len(dense_rows)))
                self._add_back_projection(dense_rows, self._rays[rows], kernel_image)
        return move_to_device(device, self._image_adjoint(kernel_image))

    def _add_back_projection(self, values: Float32Array, rays: Array, image: Float32Array) -> None:
        def add_image_rows(axis: int, rows: slice) -> None:
            joseph_cpu.back_project_rays(values, rays, self._dense_segments, axis, rows.start, rows.stop, image)

        thread_count = get_thread_count()
        for axis, size in enumerate(image.shape[:2]):
            chunk_count = -(-size // (joseph_cpu.STEPS_PER_BATCH * thread_count)) * thread_count
            map_in_threads(partial(add_image_rows, axis), split_range(size, -(-size // chunk_count)))

    def _set_psf(self, fwhm_mm: float) -> None:
        """Fuse the PSF and the rebinning to the scanner's slices into one pass over the image."""
        psf = create_gaussian_operator(self.grid, fwhm_mm)
        self._image_operator = create_rebinning_operator(self.grid, self._kernel_grid).compose_operator(psf)
        self._image_adjoint = self._image_operator.create_transpose()

    def _get_triton_projector(self, device: "torch.device") -> "TritonProjector":
        from petlift.operators.joseph_triton import TritonProjector

        if device not in self._triton_projectors:
            segments = build_segment_table(self.scanner, is_dense=False)
            self._triton_projectors[device] = TritonProjector.from_tables(
                self._rays, segments, self._kernel_grid.shape, device
            )
        return self._triton_projectors[device]


def _copy_to_dense_planes(values: Float32Array, plane_indices: Array, dense_values: Float32Array, rows: slice) -> None:
    joseph_cpu.copy_planes_to_indices(values[rows], plane_indices, dense_values[rows])


def _create_kernel_grid(layout: SinogramLayout, grid: Grid) -> Grid:
    """Return the grid with the transaxial sampling of `grid` and the scanner's slices."""
    affine = grid.affine.copy()
    affine[2] = layout.grid().affine[2]
    return Grid((*grid.shape[:2], layout.slice_count), affine)
