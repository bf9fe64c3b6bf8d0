"""Checks of a site's images and scan pairs, for defects that a model would otherwise learn."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from petlift.core.units import BQ_PER_ML_FACTORS, Modality
from petlift.core.volume import Volume
from petlift.denoising.inputs import check_pet
from petlift.denoising.repeats import check_independent_counts
from petlift.registration.offset import MOTION_THRESHOLD_MM
from petlift.registration.rigid import RegistrationResult, register_volumes
from petlift.runtime.errors import AlignmentError, DataError
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.missing_voxels import fill_missing_voxels
from petlift.transforms.resampling import resample_volume, smooth_volume

logger = logging.getLogger(__name__)

_MIN_MEAN_RATIO, _MAX_MEAN_RATIO = 0.8, 1.25
"""The limits of `PairMetrics.mean_ratio`. Uptake can change by that much between two scans."""
_MIN_NOISE_RATIO = 0.95
_MIN_PAIR_CORRELATION = 0.5
_MAX_AIR_HU = -500


def check_column_image(image: Volume, column: str, modality: Modality) -> None:
    """Raise `DataError` unless `image`, from the manifest's `column`, is a usable static image of `modality`."""
    if modality == Modality.PET:
        check_pet(image, column)
        if image.acquisition.attenuation_corrected is False:
            raise DataError(f"{column} is not attenuation-corrected. Use a corrected reconstruction.")
    if image.modality not in (modality, Modality.UNKNOWN):
        raise DataError(f"{column} is not {modality} but {image.modality}.")
    if image.is_dynamic:
        raise DataError(f"{column} is dynamic, with {image.frame_count} frames. Use one frame, or their mean.")
    if not np.ptp(image.compute_mean_frame().array) > 0:
        raise DataError(f"{column} is empty: all its voxels have the same value.")
    if modality == Modality.PET and not compute_foreground_mask(image).any():
        raise DataError(f"{column} has no activity.")
    if modality == Modality.CT and not (min_value := np.nanmin(image.array)) < _MAX_AIR_HU:
        raise DataError(f"ct is not in HU: its minimum is {min_value:g}, and air is below {_MAX_AIR_HU}. Rescale it.")


@dataclass(frozen=True)
class PairMetrics:
    """The differences between a low-dose scan and its target, which is a full-dose or a repeat scan."""

    motion: RegistrationResult
    """The registration of the target to the low-dose scan."""
    motion_mm: float
    """The largest displacement in the brain."""
    mean_ratio: float
    """The low-dose scan's mean in the brain, divided by the target's."""
    noise_ratio: float
    """The low-dose scan's relative noise, divided by the target's."""

    @property
    def has_motion(self) -> bool:
        return self.motion_mm > MOTION_THRESHOLD_MM

    @property
    def has_scale_mismatch(self) -> bool:
        return not _MIN_MEAN_RATIO <= self.mean_ratio <= _MAX_MEAN_RATIO


def has_convertible_units(low_dose: Volume, target: Volume) -> bool:
    """Return whether the units of the two scans differ by at most a constant factor."""
    return low_dose.unit == target.unit or {low_dose.unit, target.unit} <= BQ_PER_ML_FACTORS.keys()


def measure_pair(low_dose: Volume, target: Volume) -> PairMetrics:
    """Compare two static scans, in the unit of `low_dose` if that of `target` can be converted to it."""
    if has_convertible_units(low_dose, target):
        target = target.to_unit(low_dose.unit)
    filled_scans = (scan.with_array(fill_missing_voxels(scan.array, mirror=False)) for scan in (target, low_dose))
    motion = register_volumes(*filled_scans, affine=False, has_same_contrast=True, voxel_mm=3)
    if not motion.similarity >= _MIN_PAIR_CORRELATION:
        raise AlignmentError(
            f"The two scans correlate at only {motion.similarity:.2f} after registration, and the minimum is "
            f"{_MIN_PAIR_CORRELATION}. Check that they are a pair."
        )
    target_values = resample_volume(motion.transform_volume(target), low_dose.grid, fill_value=np.nan).array
    brain_mask = compute_foreground_mask(low_dose) & np.isfinite(low_dose.array) & np.isfinite(target_values)
    if not brain_mask.any():
        raise DataError("The two scans have no activity in common: one is NaN wherever the other has activity.")
    metrics = PairMetrics(
        motion,
        motion.compute_max_displacement_mm(brain_mask, low_dose.grid),
        float(low_dose.array[brain_mask].mean(dtype=float) / target_values[brain_mask].mean(dtype=float)),
        _compute_relative_noise(low_dose) / _compute_relative_noise(target),
    )
    logger.info(
        "Scan pair: motion %.1f mm, mean ratio %.3g, noise ratio %.3g",
        metrics.motion_mm,
        metrics.mean_ratio,
        metrics.noise_ratio,
    )
    return metrics


def find_pair_problems(
    low_dose: Volume, target: Volume, target_column: str, metrics: PairMetrics, *, realign: bool, rescale: bool
) -> Iterator[str]:
    """Yield a message for each defect of a pair that `realign` and `rescale` do not correct.

    Raises:
        DataError: `target_column` is "repeat", and the two scans share counts.
    """
    is_convertible = has_convertible_units(low_dose, target)
    if metrics.has_motion and not realign:
        yield (
            f"The head moved by up to {metrics.motion_mm:.1f} mm between the scans, and the limit is "
            f"{MOTION_THRESHOLD_MM:g} mm. Pass `realign=True` to correct that."
        )
    if metrics.has_scale_mismatch and is_convertible and not rescale:
        yield (
            f"The mean of low_dose is {metrics.mean_ratio:.3g} times that of {target_column}, outside the range from "
            f"{_MIN_MEAN_RATIO} to {_MAX_MEAN_RATIO}. Check their units and decay correction. If low_dose is scaled "
            "by its dose fraction, pass `rescale=True`."
        )
    if target_column == "repeat":
        _check_repeat_independence(low_dose, target.to_unit(low_dose.unit) if is_convertible else target)
    elif metrics.noise_ratio < _MIN_NOISE_RATIO and low_dose.grid.has_same_geometry(target.grid, tolerance_mm=10):
        yield (
            f"low_dose is smoother than full_dose: their noise ratio is {metrics.noise_ratio:.2f}, and the minimum is "
            f"{_MIN_NOISE_RATIO}. Check that they are not swapped, and have the same reconstruction settings."
        )


def _check_repeat_independence(low_dose: Volume, repeat: Volume) -> None:
    repeat = resample_volume(repeat, low_dose.grid, fill_value=np.nan)
    head_mask = compute_foreground_mask(low_dose) & np.isfinite(low_dose.array) & np.isfinite(repeat.array)
    filled_low_dose, filled_repeat = (scan.with_array(fill_missing_voxels(scan.array)) for scan in (low_dose, repeat))
    check_independent_counts(filled_low_dose, filled_repeat, head_mask)


def _compute_relative_noise(scan: Volume) -> float:
    """Return the standard deviation of the high-pass filtered brain over its mean, or infinity in place of 0."""
    brain_mask = compute_foreground_mask(scan) & np.isfinite(scan.array)
    scan = scan.with_array(fill_missing_voxels(scan.array))
    high_pass_values = (scan.array - smooth_volume(scan, 5).array)[brain_mask]
    return float(np.std(high_pass_values) / scan.array[brain_mask].mean()) or np.inf
