"""libparallelproj 1.10.2 on the same lines of response as a petlift projector."""

import ctypes
import os
from pathlib import Path

import numpy as np


class Parallelproj:
    """The C library's Joseph projector, from the conda environment that `PETLIFT_PEERS` names."""

    def __init__(self, projector):
        self.library = ctypes.CDLL(str(Path(os.environ["PETLIFT_PEERS"]) / "lib" / "libparallelproj_c.so"))
        scanner, self.grid, self.shape = projector.scanner, projector.grid, projector.projection_shape
        slices_mm = scanner.grid().compute_axis_coordinates_mm(2)
        midpoints_mm = np.concatenate(
            [slices_mm[segment.first_slice :: segment.stride][: segment.plane_count] for segment in scanner.segments]
        )
        axial_extents_mm = np.concatenate(
            [
                [segment.mean_ring_difference * scanner.ring_pitch_mm] * segment.plane_count
                for segment in scanner.segments
            ]
        )
        self.endpoints_mm = np.empty((2, *self.shape, 3), np.float32)
        self.endpoints_mm[..., :2] = scanner.lor_endpoints_mm[projector.lines].transpose(1, 0, 2)[:, :, None]
        self.endpoints_mm[..., 2] = np.stack(
            [midpoints_mm - axial_extents_mm / 2, midpoints_mm + axial_extents_mm / 2]
        )[:, None]

    def _call_library(self, function, image, projection):
        arrays = [
            *self.endpoints_mm,
            image,
            np.float32(self.grid.affine[:3, 3]),
            np.float32(self.grid.voxel_mm),
            projection,
        ]
        shape = np.int32(self.grid.shape)
        function(*(array.ctypes for array in arrays), ctypes.c_longlong(projection.size), shape.ctypes)

    def forward(self, image):
        projection = np.zeros(self.shape, np.float32)
        self._call_library(self.library.joseph3d_fwd, image, projection)
        return projection

    def back(self, projection):
        image = np.zeros(self.grid.shape, np.float32)
        self._call_library(self.library.joseph3d_back, image, projection)
        return image
