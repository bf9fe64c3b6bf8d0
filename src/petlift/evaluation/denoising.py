"""Evaluation of a denoiser on one case, against its input and two filters that are tuned on the reference."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from petlift.core.arrays import Mask
from petlift.core.volume import Volume
from petlift.denoising.baselines import VolumeFilter, fit_gaussian_filter, fit_wiener_filter
from petlift.evaluation.case_images import DenoisingImages
from petlift.evaluation.case_metrics import (
    FULL_DOSE_METHOD,
    GAUSSIAN_METHOD,
    INPUT_METHOD,
    MODEL_METHOD,
    CaseMetrics,
    build_region_masks,
)
from petlift.evaluation.lesion_recovery import measure_lesion_recovery
from petlift.metrics.image import bias, nmse, psnr_db, ssim
from petlift.metrics.lesions import count_false_lesions
from petlift.runtime.errors import DataError
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.missing_voxels import fill_missing_voxels
from petlift.transforms.resampling import resample_volume

_MIN_MEAN_RATIO = 0.8
_MIN_COMPONENT_FRACTION = 0.05
_MAX_REDUCED_DOSE_FRACTION = 0.99


def evaluate_denoiser(
    denoise: VolumeFilter, images: Mapping[str, Volume], label_names: Mapping[int, str]
) -> tuple[CaseMetrics, DenoisingImages]:
    """Score `denoise` and its baselines on one case.

    `images` holds the case's images by manifest column, with all PET scans on one grid. The reference is `noise_free`
    if present, and otherwise `full_dose`.
    """
    reference_column = "noise_free" if "noise_free" in images else "full_dose"
    scan_columns = {"low_dose", "full_dose", reference_column} & images.keys()
    raw_scans = {column: images[column].to_unit(images["low_dose"].unit) for column in scan_columns}
    # The filters need finite input. The filled voxels are excluded from `brain_mask`, and so from every score.
    scans = {column: scan.with_array(fill_missing_voxels(scan.array)) for column, scan in raw_scans.items()}
    low_dose, reference = scans["low_dose"], scans[reference_column]

    brain_mask = _remove_small_components(compute_foreground_mask(raw_scans[reference_column]))
    brain_mask &= np.all([np.isfinite(scan.array) for scan in raw_scans.values()], axis=0)
    if "brain_mask" in images:
        brain_mask &= resample_volume(images["brain_mask"], low_dose.grid).array > 0.5
    _check_mean_ratio(low_dose, reference, brain_mask, reference_column)

    methods: dict[str, VolumeFilter] = {
        INPUT_METHOD: lambda scan: scan,
        GAUSSIAN_METHOD: fit_gaussian_filter(low_dose, reference, brain_mask),
        "best Wiener": fit_wiener_filter(low_dose, reference, brain_mask),
        MODEL_METHOD: denoise,
    }
    estimates = {method: apply_method(low_dose) for method, apply_method in methods.items()}
    lesion_recovery = measure_lesion_recovery(methods, estimates, low_dose, reference, brain_mask)
    if "full_dose" in scans and reference_column != "full_dose":
        estimates[FULL_DOSE_METHOD] = scans["full_dose"]

    region_masks = build_region_masks(brain_mask, low_dose.grid, images.get("labels"), label_names)
    case_metrics = CaseMetrics(
        scores={method: _compute_metrics(estimate, reference, brain_mask) for method, estimate in estimates.items()},
        regions_percent={
            method: {region_name: 100 * bias(estimate, reference, mask) for region_name, mask in region_masks.items()}
            for method, estimate in estimates.items()
        },
        lesions_kept=lesion_recovery,
        reference=f"the {reference_column.replace('_', '-')} image",
        dose=_compute_dose_fraction(low_dose, scans["full_dose"]) if "full_dose" in scans else None,
        simulated=low_dose.acquisition.is_simulated,
    )
    case_images = DenoisingImages(
        low_dose=low_dose,
        gaussian_estimate=estimates[GAUSSIAN_METHOD],
        model_estimate=estimates[MODEL_METHOD],
        reference=reference,
        brain_mask=brain_mask,
    )
    return case_metrics, case_images


def _check_mean_ratio(low_dose: Volume, reference: Volume, brain_mask: Mask, reference_column: str) -> None:
    hint = "Check the cohort with `petlift prepare`."
    if not brain_mask.any():
        raise DataError(f"{reference_column} has no uptake in voxels that are finite and inside any brain_mask. {hint}")
    mean_ratio = 1 + bias(low_dose, reference, brain_mask)
    if not _MIN_MEAN_RATIO < mean_ratio < 1 / _MIN_MEAN_RATIO:
        raise DataError(
            f"The ratio of the brain means of low_dose and {reference_column} must be between {_MIN_MEAN_RATIO:g} "
            f"and {1 / _MIN_MEAN_RATIO:g}, got {mean_ratio:.3g}. {hint}"
        )


def _compute_metrics(estimate: Volume, reference: Volume, brain_mask: Mask) -> dict[str, float]:
    return {
        "nmse": nmse(estimate, reference, brain_mask),
        "psnr_db": psnr_db(estimate, reference, brain_mask),
        "ssim": ssim(estimate, reference, brain_mask),
        "false_lesions": count_false_lesions(estimate, reference, brain_mask),
    }


def _remove_small_components(mask: Mask) -> Mask:
    """Remove the connected components below `_MIN_COMPONENT_FRACTION` of the largest one.

    At the ends of the axial FOV the reference's noise exceeds the foreground threshold, and each such component would
    count as a false lesion.
    """
    component_labels, _ = ndimage.label(mask)
    voxel_counts = np.bincount(component_labels[mask], minlength=1)
    return (voxel_counts > _MIN_COMPONENT_FRACTION * voxel_counts.max())[component_labels]


def _compute_dose_fraction(low_dose: Volume, full_dose: Volume) -> float | None:
    """Return the ratio of injected activity times scan duration, or None if the headers show no reduction.

    Thinning of counts changes neither header field.
    """
    dose_fraction = 1.0
    for low_dose_value, full_dose_value in (
        (low_dose.acquisition.injected_bq, full_dose.acquisition.injected_bq),
        (sum(low_dose.acquisition.frame_durations_s or ()), sum(full_dose.acquisition.frame_durations_s or ())),
    ):
        if low_dose_value and full_dose_value:
            dose_fraction *= low_dose_value / full_dose_value
    return dose_fraction if dose_fraction < _MAX_REDUCED_DOSE_FRACTION else None
