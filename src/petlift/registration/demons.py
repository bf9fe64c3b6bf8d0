"""Deformable registration of two images of similar contrast, by demons (Thirion, Med Image Anal 2(3), 1998)."""

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.runtime.jit import compile_kernel
from petlift.runtime.threads import map_in_threads, split_range
from petlift.transforms.separable import (
    create_gaussian_operator,
    create_interpolation_operator,
    create_rebinning_operator,
)

_FLUID_FWHM_VOXELS = 5.0
"""The smoothing of each update field."""
_ELASTIC_FWHM_VOXELS = 1.4
"""The smoothing of the total displacement field after each update."""
_RESOLUTION_LEVELS = ((4, 40), (2, 40), (1, 15))
"""The binning factor and the iteration count of each level."""


@compile_kernel
def _warp_planes(
    images: Float32Array, displacement_field: Float32Array, start: int, stop: int, output: Float32Array
) -> None:
    _, size_x, size_y, size_z = images.shape
    for i in range(start, stop):
        for j in range(size_y):
            for k in range(size_z):
                x = min(max(i + displacement_field[0, i, j, k], 0), size_x - 1.001)
                y = min(max(j + displacement_field[1, i, j, k], 0), size_y - 1.001)
                z = min(max(k + displacement_field[2, i, j, k], 0), size_z - 1.001)
                floor_x, floor_y, floor_z = int(x), int(y), int(z)
                x, y, z = x - floor_x, y - floor_y, z - floor_z
                for image_index in range(len(images)):
                    weighted_sum = 0.0
                    for offset_x, weight_x in ((0, 1 - x), (1, x)):
                        for offset_y, weight_y in ((0, 1 - y), (1, y)):
                            lower_value = images[image_index, floor_x + offset_x, floor_y + offset_y, floor_z]
                            upper_value = images[image_index, floor_x + offset_x, floor_y + offset_y, floor_z + 1]
                            weighted_sum += weight_x * weight_y * ((1 - z) * lower_value + z * upper_value)
                    output[image_index, i, j, k] = weighted_sum


def warp_images(images: Array, displacement_field: Float32Array) -> Float32Array:
    """Return `images`, (image, x, y, z), interpolated linearly at each voxel's index plus `displacement_field`."""
    images, output = np.ascontiguousarray(images, np.float32), np.empty(images.shape, np.float32)
    map_in_threads(
        lambda planes: _warp_planes(images, displacement_field, planes.start, planes.stop, output),
        split_range(images.shape[1]),
    )
    return output


def refine_displacement_field(
    displacement_field: Float32Array, fixed_image: Array, moving_image: Array, iteration_count: int
) -> Float32Array:
    """Return `displacement_field`, (3, x, y, z) in voxels, refined to warp `moving_image` onto `fixed_image`."""
    size_x, size_y, size_z = fixed_image.shape
    fluid_filter, elastic_filter = (
        create_gaussian_operator(Grid((size_x, size_y, size_z), np.eye(4)), fwhm_voxels)
        for fwhm_voxels in (_FLUID_FWHM_VOXELS, _ELASTIC_FWHM_VOXELS)
    )
    for _ in range(iteration_count):
        warped_image = warp_images(moving_image[None], displacement_field)[0]
        difference, gradients = fixed_image - warped_image, np.gradient(0.5 * (fixed_image + warped_image))
        # The denominator limits each update to one voxel, and a composition of such smooth updates does not fold.
        force = difference / (sum(gradient**2 for gradient in gradients) + 0.25 * difference**2 + 1e-3)
        update_field = np.stack([fluid_filter(force * gradient) for gradient in gradients])
        composed_field = update_field + warp_images(displacement_field, update_field)
        displacement_field = np.stack([elastic_filter(component) for component in composed_field])
    return displacement_field


def resample_displacement_field(displacement_field: Float32Array, source_grid: Grid, target_grid: Grid) -> Float32Array:
    """Interpolate each component of `displacement_field` onto `target_grid`, without rescaling its values."""
    interpolation = create_interpolation_operator(source_grid, target_grid)
    return np.stack([interpolation(component) for component in displacement_field])


def run_multiresolution_demons(fixed_image: Array, moving_image: Array, grid: Grid) -> Float32Array:
    """Return the displacement field, (3, x, y, z) in voxels, that warps `moving_image` onto `fixed_image`.

    Both images must be on the RAS-aligned `grid`, with values from about 0 to 1.
    """
    previous_factor = _RESOLUTION_LEVELS[0][0]
    previous_grid = grid.bin_voxels(previous_factor)
    displacement_field = np.zeros((3, *previous_grid.shape), np.float32)
    for binning_factor, iteration_count in _RESOLUTION_LEVELS:
        level_grid = grid.bin_voxels(binning_factor)
        initial_field = resample_displacement_field(displacement_field, previous_grid, level_grid)
        rebinning = create_rebinning_operator(grid, level_grid)
        displacement_field = refine_displacement_field(
            initial_field * np.float32(previous_factor / binning_factor),
            3 * rebinning(fixed_image),
            3 * rebinning(moving_image),
            iteration_count,
        )
        previous_grid, previous_factor = level_grid, binning_factor
    return displacement_field
