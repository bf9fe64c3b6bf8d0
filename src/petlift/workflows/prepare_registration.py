"""The sequence of checks and registrations that maps one case's images to the coordinates of its low-dose scan."""

from typing import TYPE_CHECKING

import numpy as np

from petlift.core.volume import Volume
from petlift.denoising.pair_correction import resample_to_low_dose_grid, rescale_low_dose
from petlift.evaluation.cohort_checks import find_pair_problems, has_convertible_units, measure_pair
from petlift.pseudoct.background import remove_background_noise
from petlift.registration.coordinate_spaces import CoordinateSpaces
from petlift.registration.rigid import register_to_pet
from petlift.runtime.errors import DataError
from petlift.transforms.acquired_region import trim_padding
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import resample_volume
from petlift.workflows.prepare_case import MR_COLUMNS, PET_COLUMNS, CheckedCase

if TYPE_CHECKING:
    from petlift.pseudoct.head_preparation import PreparedHead

_DEPENDENT_COLUMNS = ("labels", "brain_mask", "mask", "lesions", "activity", "mu_map")
"""The columns whose images are drawn on, or derived from, another image of the case."""
_REGENERATED_COLUMNS = ("brain_mask", "activity")
"""The dependent columns that `prepare_head` replaces."""


def register_case_images(
    checked_case: CheckedCase, images: dict[str, Volume], *, realign: bool, rescale: bool
) -> tuple[dict[str, Volume], "PreparedHead | None"]:
    """Return `images` in one coordinate space, and the result of `prepare_head` if the case has an unprepared CT.

    The metrics and the problems are added to `checked_case`. If it has a problem, the result is incomplete.
    """
    spaces, head = CoordinateSpaces(), None
    has_raw_ct = {"t1", "ct"} <= images.keys() and not {*_REGENERATED_COLUMNS} <= images.keys()
    dependent_columns = [*_DEPENDENT_COLUMNS, *(() if has_raw_ct or "t1" not in images else ("ct",))]
    dependent_images = {column: images[column] for column in dependent_columns if column in images}
    images = _register_pet_images(checked_case, images, spaces, realign=realign, rescale=rescale)
    images = _register_mr_images(checked_case, images, spaces)
    if checked_case.problems:
        return images, None
    pet = _get_reference_pet(images)
    target = pet or images.get("t1")
    if has_raw_ct:
        from petlift.pseudoct.head_preparation import prepare_head  # It loads PyTorch.

        head = prepare_head(images["t1"], images["ct"], images.get("t2"), pet)
        spaces.add_space("ct", images["ct"].grid, head.ct_transform)
        images = images | head.images
        checked_case.metrics |= head.metrics
        dependent_images = {
            column: image for column, image in dependent_images.items() if column not in _REGENERATED_COLUMNS
        }
    if target:
        images = _resample_to_pet_grid(images | spaces.transform_dependents(dependent_images, target))
    return images, head


def _get_reference_pet(images: dict[str, Volume]) -> Volume | None:
    return images.get("full_dose") or images.get("low_dose")


def _register_pet_images(
    checked_case: CheckedCase, images: dict[str, Volume], spaces: CoordinateSpaces, *, realign: bool, rescale: bool
) -> dict[str, Volume]:
    """Return `images` with the PET scans on the grid of low_dose, or no images if a pair's case has a problem."""
    if "low_dose" not in images:
        if "full_dose" in images:
            spaces.add_space("full_dose", images["full_dose"].grid)
        return images
    spaces.add_space("low_dose", images["low_dose"].grid)
    target_column = "full_dose" if "full_dose" in images else "repeat"
    if target_column not in images:
        return images

    low_dose, target = images["low_dose"], images[target_column]
    if low_dose.compute_voxel_digest() == target.compute_voxel_digest():
        raise DataError(f"low_dose and {target_column} are the same image.")
    if not has_convertible_units(low_dose, target):
        checked_case.add_problem(
            f"The unit of low_dose is {low_dose.unit}, and that of {target_column} is {target.unit}. Convert one with "
            "`petlift convert`."
        )
    pair = measure_pair(low_dose, target)
    checked_case.metrics |= {"motion_mm": pair.motion_mm, "ratio": pair.mean_ratio, "noise_ratio": pair.noise_ratio}
    for problem in find_pair_problems(low_dose, target, target_column, pair, realign=realign, rescale=rescale):
        checked_case.add_problem(problem)
    if checked_case.problems:
        return {}

    if pair.has_scale_mismatch:
        low_dose = rescale_low_dose(low_dose, pair.mean_ratio)
    aligned_images = images | {"low_dose": low_dose}
    for column in filter(images.__contains__, PET_COLUMNS[1:]):
        scan = images[column].to_unit(low_dose.unit)
        spaces.add_space(column, scan.grid, np.linalg.inv(pair.motion.fixed_to_moving) if pair.has_motion else None)
        aligned_scan = pair.motion.transform_volume(scan) if pair.has_motion else scan
        aligned_images[column] = resample_to_low_dose_grid(aligned_scan, low_dose)
    return aligned_images


def _register_mr_images(
    checked_case: CheckedCase, images: dict[str, Volume], spaces: CoordinateSpaces
) -> dict[str, Volume]:
    """Return `images` with the MR images cleaned, and registered to the PET if there is one."""
    pet = _get_reference_pet(images)
    for column in filter(images.__contains__, MR_COLUMNS):
        mr, transform = trim_padding(remove_background_noise(images[column])), None
        if pet and not checked_case.problems:
            registration = register_to_pet(mr, pet)
            mr, transform = registration.transform_volume(mr), np.linalg.inv(registration.fixed_to_moving)
            shift_mm = registration.compute_max_displacement_mm(compute_foreground_mask(pet), pet.grid)
            checked_case.metrics[f"{column}_shift_mm"] = shift_mm
        if pet or column == "t1":
            spaces.add_space(column, images[column].grid, transform)
        images = images | {column: mr}
    return images


def _resample_to_pet_grid(images: dict[str, Volume]) -> dict[str, Volume]:
    """Resample the MR images, and with a CT also the images that pseudo-CT training needs on the T1's grid."""
    if not (pet := _get_reference_pet(images)):
        return images
    fill_values = {column: 0.0 for column in MR_COLUMNS if column in images}
    if {"t1", "ct", *_REGENERATED_COLUMNS} <= images.keys():
        fill_values |= {"ct": np.nan} | dict.fromkeys(_REGENERATED_COLUMNS, 0.0)
    return images | {
        column: resample_volume(images[column], pet.grid, fill_value=fill_value)
        for column, fill_value in fill_values.items()
    }
