"""Training samples: validated, resampled to the working grid, and memory-mapped so that any cohort fits in memory."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.core.grid import Grid
from petlift.core.hu_conversion import AIR_HU, convert_mu_to_hu_at_120_kvp, mu_map
from petlift.core.units import Unit
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.pseudoct.inputs import (
    HU_PER_UNIT,
    WORKING_VOXEL_MM,
    WorkingGrid,
    compute_mr_channels,
    find_working_grid,
    resample_to_array,
)
from petlift.pseudoct.missing import clean_mr
from petlift.reconstruction.attenuation_residual import RESIDUAL_MATRIX_SIZE
from petlift.registration.image_alignment import check_case_alignment
from petlift.runtime.errors import DataError, MetadataError
from petlift.transforms.missing_voxels import fill_missing_voxels
from petlift.transforms.separable import create_gaussian_operator, create_rebinning_operator

MIN_RELATIVE_UPTAKE = 0.2
"""Relative to the mean brain activity. At lower uptake, as in a ventricle, the relative PET error is unstable."""

_PATCH_CENTER_COUNT = 2000
_MAX_MISSING_FRACTION = 0.02
"""A resampled voxel is missing if a larger fraction of it comes from missing voxels."""
_ACTIVITY_FWHM_MM = 5
_FOV_FILE_SUFFIX = ".field.npy"
_PREPARE_HINT = "Preprocess the cohort with `petlift prepare`."


@dataclass(frozen=True, kw_only=True)
class CtSample:
    """One training case, whose arrays are on disk."""

    path: Path
    working_grid: WorkingGrid
    """Its `head_mask` is empty, because the masks of a large cohort would exhaust the memory."""
    patch_centers: Array
    """Indices of randomly drawn head voxels, of shape (center, 3)."""
    fov_corner: Array
    """The working-grid index of the first voxel of the FOV grid."""
    is_simulated: bool
    fingerprint: str
    """The voxel digest of the CT."""

    def load_channels(self) -> Array:
        """Return the MR channels followed by the CT in network units, which is NaN where it is missing."""
        return np.load(self.path, mmap_mode="r")

    def load_fov_channels(self) -> Array:
        """Return the activity, the residual weights and the CT on the FOV grid, with shape (3, x, y, z).

        The weights convert a PET residual to percent in the brain, and are zero elsewhere.
        """
        return np.load(self.path.with_suffix(_FOV_FILE_SUFFIX), mmap_mode="r")


def compute_fov_grid(working_grid: WorkingGrid) -> tuple[Grid, Array]:
    """Return the grid of `compute_pet_residual`, centred on the head, and the working-grid index of its corner."""
    center_index = (working_grid.center_mm - working_grid.grid.affine[:3, 3]) / WORKING_VOXEL_MM
    corner_index = np.append(2 * np.rint(center_index[:2] / 2).astype(int) - RESIDUAL_MATRIX_SIZE, 0)
    fov_to_working = np.diag([2.0, 2, 1, 1])
    fov_to_working[:3, 3] = corner_index + np.array([0.5, 0.5, 0])
    shape = RESIDUAL_MATRIX_SIZE, RESIDUAL_MATRIX_SIZE, working_grid.grid.shape[2]
    return Grid(shape, working_grid.grid.affine @ fov_to_working), corner_index


def resample_reference_ct(ct: Volume, grid: Grid) -> Float32Array:
    """Return `ct` on `grid` in HU at 120 kVp. Missing voxels are NaN, and voxels outside its FOV are air."""
    hu = ct.array if ct.acquisition.kvp in (None, 120) else convert_mu_to_hu_at_120_kvp(mu_map(ct).array)
    hu_above_air = resample_to_array(ct.with_array(np.maximum(hu - AIR_HU, 0)), grid)
    if np.isnan(hu).any():
        hu_above_air[resample_to_array(ct.with_array(np.isnan(hu)), grid) > _MAX_MISSING_FRACTION] = np.nan
    return hu_above_air + np.float32(AIR_HU)


def read_prepared_images(case: Case, mr_columns: tuple[str, ...]) -> dict[str, Volume]:
    """Return the MR, CT, activity and brain mask of `case` by column, after checking their grids and alignment."""
    for column in (*mr_columns, "ct"):
        case.get_path(column)  # Raises an error that names the missing or ambiguous column.
    if not {"activity", "brain_mask"} <= case.images.keys():
        raise DataError(f"{case.location} has no activity or brain_mask image. {_PREPARE_HINT}")
    images = {column: case.read_image(column) for column in (*mr_columns, "ct", "activity", "brain_mask")}
    for column, image in images.items():
        if not image.grid.has_same_geometry(images["t1"].grid, tolerance_mm=0.1):
            raise DataError(f"{case.location}: {column} and t1 are on different grids. {_PREPARE_HINT}")
    if images["ct"].unit != Unit.HU:
        raise MetadataError(f"{case.location}: the unit of ct must be HU, got {images['ct'].unit}. {_PREPARE_HINT}")
    with case.prefix_errors():
        check_case_alignment({"ct": mu_map(images["ct"])} | {column: images[column] for column in mr_columns}, "t1")
    return images


def prepare_ct_sample(case: Case, mr_columns: tuple[str, ...], path: Path) -> CtSample:
    """Write the training arrays of `case` to the `.npy` file `path` and to a second file beside it."""
    images = read_prepared_images(case, mr_columns)
    with case.prefix_errors():
        mr_images, missing_masks = zip(*(clean_mr(images[column]) for column in mr_columns), strict=True)
        working_grid = find_working_grid(mr_images[0])
        mr_channels = compute_mr_channels(mr_images, working_grid)
    ct = (resample_reference_ct(images["ct"], working_grid.grid) - AIR_HU) / HU_PER_UNIT
    if (missing_mask := np.any(missing_masks, axis=0)).any():
        ct[resample_to_array(images["t1"].with_array(missing_mask), working_grid.grid) > _MAX_MISSING_FRACTION] = np.nan
    # In Fortran order, each axial slice is contiguous in the file.
    np.save(path, np.asfortranarray(np.concatenate([mr_channels, ct[None]]), np.float16))

    fov_grid, fov_corner = compute_fov_grid(working_grid)
    activity, weights = _compute_activity_and_weights(images["activity"], images["brain_mask"], fov_grid, case.location)
    fov_ct = create_rebinning_operator(working_grid.grid, fov_grid)(np.nan_to_num(ct, nan=1))
    np.save(path.with_suffix(_FOV_FILE_SUFFIX), np.asfortranarray([activity, weights, fov_ct], np.float32))

    head_indices = np.argwhere(working_grid.head_mask)
    patch_centers = head_indices[np.random.default_rng(0).integers(len(head_indices), size=_PATCH_CENTER_COUNT)]
    return CtSample(
        path=path,
        working_grid=replace(working_grid, head_mask=np.zeros((0, 0, 0), bool)),
        patch_centers=patch_centers.astype(np.int16),
        fov_corner=fov_corner,
        is_simulated=images["t1"].acquisition.is_simulated,
        fingerprint=images["ct"].compute_voxel_digest(),
    )


def _compute_activity_and_weights(
    pet: Volume, brain_mask: Volume, fov_grid: Grid, case_location: str
) -> tuple[Array, Array]:
    """Return the smoothed activity relative to its brain mean, and the weights that convert a residual to percent."""
    mask_array = brain_mask.compute_mean_frame().array
    if not (valid_mask := np.isfinite(pet.array)).all():  # Missing activity in the brain is filled, with zero weight.
        pet = pet.with_array(np.where(mask_array > 0, fill_missing_voxels(pet.array), pet.array))
    activity, brain_fraction = (
        np.maximum(resample_to_array(image, fov_grid), 0)
        for image in (pet, brain_mask.with_array(mask_array * valid_mask))
    )
    if not (activity * brain_fraction).any():
        raise DataError(f"{case_location}: there is no activity in the brain mask. Check activity and brain_mask.")
    brain_mean = np.average(activity, weights=brain_fraction)
    activity = create_gaussian_operator(fov_grid, _ACTIVITY_FWHM_MM)(activity) / brain_mean
    weights = 100 * brain_fraction * (activity > MIN_RELATIVE_UPTAKE) / np.maximum(activity, MIN_RELATIVE_UPTAKE)
    return activity, weights
