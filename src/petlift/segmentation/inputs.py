"""The grids and the intensity normalisation of the segmentation networks, for both training and inference."""

from itertools import product

import numpy as np

from petlift.core.arrays import Array, BoxSlices, Float32Array, Mask, make_contiguous
from petlift.core.grid import Grid
from petlift.core.volume import Volume
from petlift.networks.segmentation import BLOCK_SIZE
from petlift.transforms.axis_weights import apply_axis_weights, compute_gaussian_weights
from petlift.transforms.resampling import resample_volume

STANDARD_CENTER_MM = np.array([0.0, -18.0, 6.0])
"""The centre of both grids in standard (MNI) space."""
LOCATOR_GRID = Grid.create_centered((40, 40, 40), (6.0, 6.0, 6.0)).translate_origin(STANDARD_CENTER_MM)
LOCATOR_BLOCK_GRID = LOCATOR_GRID.bin_voxels(BLOCK_SIZE)
LOCATOR_BLOCK_CENTERS_MM = LOCATOR_BLOCK_GRID.to_mm(np.argwhere(np.ones(LOCATOR_BLOCK_GRID.shape)))
SEGMENTER_GRID = Grid.create_centered((96, 120, 104), (1.6, 1.6, 1.6)).translate_origin(STANDARD_CENTER_MM)
CLASSIFIER_Z_RANGE_MM = (-10, 45)
"""The axial slices in this range show cortex, white matter and ventricles."""

_LOCAL_SCALE_FWHM_MM = 90
_MIN_LOCAL_SCALE_FRACTION = 0.03
_CEREBRUM_CENTER_MM, _CEREBRUM_SEMI_AXES_MM = (0, -18, 20), (60, 78, 45)


def compute_bounds_mm(grid: Grid) -> Float32Array:
    """Return the lower and the upper outer corner of an RAS-aligned `grid`, with shape (2, 3)."""
    return grid.to_mm(np.array([np.zeros(3), grid.shape]) - 0.5).astype(np.float32)


def find_overlapping_box(image_grid: Grid, standard_to_image: Array, grid: Grid) -> BoxSlices:
    """Return the voxels of `image_grid` that cover `grid`, which is in standard space. The box is never empty."""
    lower_mm, upper_mm = compute_bounds_mm(grid)
    # The margin covers the moving average with which an oblique grid is resampled.
    corners_mm = np.array(list(product(*zip(lower_mm - grid.voxel_mm, upper_mm + grid.voxel_mm, strict=True))))
    standard_to_index = np.linalg.inv(image_grid.affine) @ standard_to_image
    indices = corners_mm @ standard_to_index[:3, :3].T + standard_to_index[:3, 3]
    starts = np.clip(np.floor(indices.min(axis=0)), 0, np.subtract(image_grid.shape, 1)).astype(int)
    stops = np.clip(np.ceil(indices.max(axis=0)) + 1, starts + 1, image_grid.shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def resample_to_standard_space(image: Volume, standard_to_image: Array, grid: Grid) -> Float32Array:
    """Return a finite 3D `image` on `grid`, which is in standard space."""
    cropped_image = image.crop_box(find_overlapping_box(image.grid, standard_to_image, grid))
    standard_image = Volume(cropped_image.array, np.linalg.inv(standard_to_image) @ cropped_image.affine)
    return make_contiguous(resample_volume(standard_image, grid).array)


def compute_cerebrum_mask(grid: Grid) -> Mask:
    """Return an ellipsoid inside the cerebrum, on a `grid` in standard space. Its mean is the segmenter's unit."""
    x, y, z = (
        ((axis_mm - center_mm) / semi_axis_mm) ** 2
        for axis_mm, center_mm, semi_axis_mm in zip(
            grid.mesh_mm(), _CEREBRUM_CENTER_MM, _CEREBRUM_SEMI_AXES_MM, strict=True
        )
    )
    return x + y + z < 1


def compute_standard_input(image: Volume, standard_to_image: Array) -> Float32Array:
    """Return the input of the segmenter and of the classifier, on `SEGMENTER_GRID`."""
    array = resample_to_standard_space(image, standard_to_image, SEGMENTER_GRID)
    cerebrum_values = array[compute_cerebrum_mask(SEGMENTER_GRID)]
    # Zeros are outside the FOV.
    intensity_scale = abs(cerebrum_values.sum(dtype=float)) / max(np.count_nonzero(cerebrum_values), 1) or 1
    return compress_dynamic_range(array / np.float32(intensity_scale))


def normalize_locally(array: Array, grid: Grid) -> Float32Array:
    """Return the locator's input: `array` relative to its local typical intensity, not to distant hot organs."""
    array = array / max(float(np.abs(array).max()), np.finfo(np.float32).tiny)
    magnitudes, weights = np.abs(array), compute_gaussian_weights(grid, _LOCAL_SCALE_FWHM_MM)
    local_scale = apply_axis_weights(magnitudes**2, weights) / (apply_axis_weights(magnitudes, weights) + 1e-9)
    global_scale = np.sum(magnitudes**2) / (np.sum(magnitudes) + 1e-9)
    return compress_dynamic_range(array / (local_scale + _MIN_LOCAL_SCALE_FRACTION * global_scale + 1e-9))


def compress_dynamic_range(relative_intensities: Array) -> Float32Array:
    """Map intensities with a typical value of 1 to network inputs, logarithmically above that value."""
    return (2 * np.arcsinh(1.5 * relative_intensities) - 1.5).astype(np.float32)
