"""Training pairs: validated, normalised, and stored on disk so that memory use is independent of the cohort size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array, Vector3
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.denoising.inputs import check_pet, compute_guide_channels, compute_intensity_scale
from petlift.denoising.recipes import Recipe
from petlift.denoising.repeats import check_independent_counts, extract_last_two_frames
from petlift.registration.image_alignment import check_case_alignment
from petlift.runtime.errors import DataError
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.missing_voxels import fill_missing_voxels
from petlift.transforms.resampling import resample_volume, smooth_volume

NO_TARGET = "none"
"""The `target_column` of a case without a target. Only `t-dl` can train on such a case."""

_PATCH_CENTER_COUNT = 2000
_PATTERN_FWHM_MM = 7.5


@dataclass(frozen=True, kw_only=True)
class TrainingPair:
    """One preprocessed case. Its channels are the network's inputs, the target, and then any extra channels.

    The target is NaN where it or the low-dose scan is missing. All other channels are finite.

    Attributes:
        path: The .npy file that holds the channels.
        shape: The spatial shape, in RAS order.
        voxel_mm: The voxel size, in RAS order.
        patch_centers: A random sample of the voxel indices inside the head.
        target_column: The manifest column of the target, or `NO_TARGET`.
        extra_channel_names: "full_dose" if that is not the target, and "pattern", the true activity's local contrast.
        low_to_target_ratio: The mean of the low-dose scan divided by that of the target, before rescaling.
        is_simulated: Whether the low-dose scan is simulated.
        fingerprint: A digest of the target's voxels, or of the low-dose scan's if there is no target.
    """

    path: Path
    shape: tuple[int, ...]
    voxel_mm: Vector3
    patch_centers: Array
    target_column: str
    extra_channel_names: tuple[str, ...]
    low_to_target_ratio: float
    is_simulated: bool
    fingerprint: str

    def load_channels(self, *, is_writable: bool = False) -> Array:
        """Return the channels as a memory map of shape (channel, x, y, z)."""
        return np.load(self.path, mmap_mode="r+" if is_writable else "r")


def select_pairs_with_target(pairs: Sequence[TrainingPair], subset_name: str) -> list[TrainingPair]:
    """Return the `pairs` that have a target, or raise `DataError`, naming `subset_name`, if none has."""
    if not (selected_pairs := [pair for pair in pairs if pair.target_column != NO_TARGET]):
        raise DataError(
            f"None of the {len(pairs)} {subset_name} case(s) has a full_dose image. The training cases and the "
            "validation cases each need at least one."
        )
    return selected_pairs


def _read_training_scans(case: Case, recipe: Recipe) -> dict[str, Volume]:
    """Return, by column: the low-dose scan, the target if any, and a full-dose scan if it is an alternative input."""
    available_columns = {*case.images, *case.ambiguous_columns}
    if recipe.noise_free_target and "noise_free" in available_columns:
        columns = ["noise_free", *(["full_dose"] if recipe.augment and "full_dose" in available_columns else [])]
    elif "full_dose" in available_columns:
        columns = ["full_dose"]
    elif recipe.network == "t-dl":
        columns = []
    elif recipe.loss == "l1":  # Noise2Noise with L1 would learn the median, which is biased for skewed noise.
        raise DataError(f"{case.location} has no full_dose image. Add one, or use the recipe compact.")
    elif "repeat" in available_columns:
        columns = ["repeat"]
    else:
        scan = case.read_image("low_dose")
        if not scan.is_dynamic:
            raise DataError(
                f"{case.location} has no full_dose image. Add one, or a second low-dose frame in the column repeat, "
                "or give a dynamic scan as low_dose."
            )
        frames = (_to_static_ras_pet(frame, f"{case.location}: low_dose") for frame in extract_last_two_frames(scan))
        return dict(zip(("low_dose", "repeat"), frames, strict=True))
    return read_static_scans(case, ("low_dose", *columns))


def prepare_pair(case: Case, recipe: Recipe, path: Path) -> TrainingPair:
    """Read, validate and normalise the images of `case`, and write its channels to `path`."""
    raw_scans = _read_training_scans(case, recipe)
    target_column = [*raw_scans, NO_TARGET][1]
    has_target = target_column != NO_TARGET
    reference_column = target_column if has_target else "low_dose"
    filled_scans = {column: scan.with_array(fill_missing_voxels(scan.array)) for column, scan in raw_scans.items()}
    raw_low_dose, raw_reference = raw_scans["low_dose"], raw_scans[reference_column]
    low_dose, reference = filled_scans["low_dose"], filled_scans[reference_column]
    valid_mask = np.isfinite(raw_low_dose.array) & np.isfinite(raw_reference.array)
    head_mask = compute_foreground_mask(raw_reference) & valid_mask
    if not (head_mask.any() and low_dose.array[head_mask].mean() > 0):
        raise DataError(f"{case.location}: an image is empty, or low_dose does not overlap its target.")
    if has_target and np.array_equal(low_dose.array, reference.array):
        raise DataError(f"{case.location}: low_dose and {target_column} are the same image.")

    def compute_low_dose_ratio(scan: Volume) -> float:
        return float(low_dose.array[head_mask].mean(dtype=np.float64) / scan.array[head_mask].mean(dtype=np.float64))

    def match_low_dose_mean(scan: Volume) -> Array:
        ratio = compute_low_dose_ratio(scan)
        return scan.array * np.float32(ratio if abs(ratio - 1) > recipe.drift_tolerance else 1)

    mr_images = {column: case.read_image(column) for column in recipe.guides}
    with case.prefix_errors():
        if target_column == "repeat":
            check_independent_counts(low_dose, reference, head_mask)
        guide_channels = compute_guide_channels(list(mr_images.values()), raw_low_dose)
        check_case_alignment(raw_scans | mr_images, reference_column)
    intensity_scale = np.float32(compute_intensity_scale(raw_low_dose.array))
    low_to_target_ratio = compute_low_dose_ratio(reference)
    extra_channels = {}
    if target_column == "noise_free" and "full_dose" in filled_scans:
        extra_channels["full_dose"] = match_low_dose_mean(filled_scans["full_dose"])
    if recipe.augment and recipe.contrast_weight and target_column == "noise_free" and "activity" in case.images:
        activity_pattern = _compute_activity_pattern(case.read_image("activity"), reference)
        extra_channels["pattern"] = activity_pattern * valid_mask * np.float32(low_to_target_ratio)
    target = np.where(valid_mask & has_target, match_low_dose_mean(reference), np.float32(np.nan))
    trailing_channels = (channel / intensity_scale for channel in (target, *extra_channels.values()))
    np.save(path, np.stack([low_dose.array / intensity_scale, *guide_channels, *trailing_channels]))
    head_indices = np.argwhere(head_mask)
    center_rows = np.random.default_rng(0).integers(len(head_indices), size=_PATCH_CENTER_COUNT)
    return TrainingPair(
        path=path,
        shape=low_dose.grid.shape,
        voxel_mm=low_dose.grid.voxel_mm,
        patch_centers=head_indices[center_rows].astype(np.int16),
        target_column=target_column,
        extra_channel_names=tuple(extra_channels),
        low_to_target_ratio=low_to_target_ratio,
        is_simulated=low_dose.acquisition.is_simulated,
        fingerprint=raw_reference.compute_mean_frame().compute_voxel_digest(),
    )


def _compute_activity_pattern(activity: Volume, reference: Volume) -> Array:
    """Return the deviation of `activity` from its local mean, on the grid and in the unit of `reference`."""
    activity = resample_volume(
        activity.with_array(fill_missing_voxels(activity.array)).to_unit(reference.unit), reference.grid
    )
    local_mean = smooth_volume(activity, _PATTERN_FWHM_MM).array
    # Without clipping, CSF and hot lesions would outweigh the cortex.
    local_contrast = np.clip(activity.array / np.maximum(local_mean, np.finfo(np.float32).tiny), 0.2, 2)
    # The exponent gives white matter, whose mean is low, more weight than a plain difference would.
    return local_mean * (local_contrast**0.7 - 1) / 0.7 * (reference.array != 0)


def read_static_scans(case: Case, columns: Sequence[str]) -> dict[str, Volume]:
    """Return the scans by column, in RAS order and on the grid of the first. Missing voxels stay NaN."""
    scans = {column: _to_static_ras_pet(case.read_image(column), f"{case.location}: {column}") for column in columns}
    reference = scans[columns[0]]
    for column, scan in scans.items():
        if not scan.grid.has_same_geometry(reference.grid, tolerance_mm=0.1):
            raise DataError(
                f"{case.location}: {columns[0]} and {column} are on different grids. Resample the cohort with "
                "`petlift prepare`."
            )
    return {column: replace(scan, affine=reference.affine) for column, scan in scans.items()}


def _to_static_ras_pet(volume: Volume, image_name: str) -> Volume:
    """Return `volume` contiguous and in RAS order, or raise `DataError` if it is not a static PET image."""
    volume = volume.reorient_to_ras()
    check_pet(volume, image_name)
    if volume.is_dynamic:
        raise DataError(f"{image_name} is dynamic, with {volume.frame_count} frames. Use one frame, or their mean.")
    return replace(volume, array=np.ascontiguousarray(volume.array))
