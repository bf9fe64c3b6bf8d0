"""The experiments of Wang et al., NeuroImage 174, 2018, section 4."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from petlift.core.arrays import Mask, compute_bounding_box
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.denoising.baselines import fit_gaussian_filter
from petlift.denoising.denoiser import Denoiser
from petlift.evaluation.case_metrics import FULL_DOSE_METHOD, GAUSSIAN_METHOD
from petlift.evaluation.study_results import Claim
from petlift.metrics.image import bias, nmse, psnr_db
from petlift.reports.formatting import MetricFormat
from petlift.reports.study_report import TableSpec
from petlift.simulation.protocol import Protocol
from petlift.studies.design import BASELINE_EXPERIMENT, CaseResult, Experiment, StudyDesign, TrainingSpec
from petlift.studies.hippocampal_uptake import compute_hippocampal_errors, read_hippocampus_masks
from petlift.studies.skull_stripping import read_pet_scans, write_skull_stripped_cases
from petlift.transforms.missing_voxels import fill_missing_voxels

LOW_DOSE_METHOD = "low dose"
COMPACT_METHOD = "compact"
CGAN_METHOD = "3D c-GANs"
CGAN_1_STAGE = f"{CGAN_METHOD}, 1 stage"
CGAN_2_STAGES = f"{CGAN_METHOD}, 2 stages"
CGAN_3_STAGES = f"{CGAN_METHOD}, 3 stages"

_NO_DISCRIMINATOR_METHOD = "no discriminator"
_NO_SKIPS_METHOD = "six layers, no skips"
_L2_LOSS_METHOD = "L2 for L1"
_PRETRAINED_METHOD = "pre-trained on the other group"
_FINE_TUNED_METHOD = "fine-tuned"
_STAGE_METHODS = (CGAN_1_STAGE, CGAN_2_STAGES, CGAN_3_STAGES)
_2D_METHODS_BY_VIEW = {view: f"2D {view} c-GANs" for view in ("axial", "coronal", "sagittal")}
_ABLATION_SETTINGS: dict[str, dict[str, Any]] = {
    **{method: {"view": view, "batch": 16} for view, method in _2D_METHODS_BY_VIEW.items()},
    _NO_DISCRIMINATOR_METHOD: {"adversarial": False},
    _NO_SKIPS_METHOD: {"skips": False},
    _L2_LOSS_METHOD: {"loss": "l2"},
}
_EARLIER_METHOD_RECIPES = {"m-SR": "m-sr", "t-DL": "t-dl", "auto-context CNN": "auto-context"}
_SUBJECT_GROUPS = ("normal", "mci")


def _create_experiments(cases: Sequence[Case]) -> list[Experiment]:
    guide_settings = {} if all("t1" in case.images for case in cases) else {"guides": ()}
    # For a fair comparison, `compact` has the same targets as the other methods, and may also learn the uptake drift.
    compact_settings = {"noise_free_target": False, "drift_tolerance": 0.15}
    trainings = [
        TrainingSpec(CGAN_METHOD, "cgan", {"stages": 3}),
        *(TrainingSpec(method, "cgan", {"stages": 1, **settings}) for method, settings in _ABLATION_SETTINGS.items()),
        *(TrainingSpec(method, recipe, guide_settings) for method, recipe in _EARLIER_METHOD_RECIPES.items()),
        TrainingSpec(COMPACT_METHOD, "compact", compact_settings, is_width_scaled=False),
    ]
    experiments = [BASELINE_EXPERIMENT, *map(Experiment.from_training, trainings)]
    if {case.group for case in cases}.issuperset(_SUBJECT_GROUPS):
        experiments += [_create_adaptation_experiment(*groups) for groups in (_SUBJECT_GROUPS, _SUBJECT_GROUPS[::-1])]
    return experiments


def _create_adaptation_experiment(source_group: str, target_group: str) -> Experiment:
    pretraining = TrainingSpec(_PRETRAINED_METHOD, "cgan", {"stages": 1}, group=source_group)
    fine_tuning = TrainingSpec(_FINE_TUNED_METHOD, "cgan", group=target_group, parent=_PRETRAINED_METHOD)
    return Experiment(f"{source_group} to {target_group}", (pretraining, fine_tuning), test_group=target_group)


def _evaluate_case(case: Case, models: Mapping[str, Denoiser], device: torch.device) -> CaseResult:
    scans = read_pet_scans(case)
    full_dose, noise_free = scans["full_dose"], scans.get("noise_free")
    low_dose = scans["low_dose"].to_unit(full_dose.unit)
    brain_mask = case.read_image("brain_mask").array > 0
    if CGAN_METHOD in models:
        models = _split_by_stage_count(models[CGAN_METHOD])
    estimates, inference_times_s = {}, {}
    for method, model in models.items():
        guides = [case.read_image(column) for column in model.recipe.guides]
        start_time = time.perf_counter()
        estimates[method] = model.estimate(low_dose, guides, device)
        inference_times_s[method] = time.perf_counter() - start_time
    if not models:
        estimates = {LOW_DOSE_METHOD: low_dose, GAUSSIAN_METHOD: _apply_best_gaussian(low_dose, full_dose, brain_mask)}

    result = CaseResult()
    hippocampus_masks = read_hippocampus_masks(case)
    for method, estimate in estimates.items():
        metrics = result.metrics[method] = {
            "psnr_db": psnr_db(estimate, full_dose, brain_mask, joint_range=True),
            "fixed_psnr_db": psnr_db(estimate, full_dose, brain_mask),
            "nmse": nmse(estimate, full_dose, brain_mask),
        }
        if noise_free:
            metrics["true_nmse"] = nmse(estimate, noise_free, brain_mask)
        metrics |= compute_hippocampal_errors(estimate, full_dose, hippocampus_masks)
        if method in inference_times_s:
            metrics["seconds"] = inference_times_s[method]
    bounding_box = compute_bounding_box(brain_mask, margin_voxels=4)
    display_range = (0.0, float(np.percentile(full_dose.array[brain_mask], 99.9)))
    for caption, image in (estimates | {FULL_DOSE_METHOD: full_dose}).items():
        result.images[caption] = replace(image, array=image.array[bounding_box]), display_range
    return result


def _split_by_stage_count(model: Denoiser) -> dict[str, Denoiser]:
    """Return the first one, two and three stages of `model` as separate methods."""
    return {
        method: replace(model, stages=model.stages[:stage_count])
        for stage_count, method in enumerate(_STAGE_METHODS, 1)
    }


def _apply_best_gaussian(low_dose: Volume, full_dose: Volume, brain_mask: Mask) -> Volume:
    """Match the brain mean to that of `full_dose`, and apply the Gaussian filter that is fitted to it."""
    scaled_scan = low_dose.with_array(low_dose.array / (1 + bias(low_dose, full_dose, brain_mask)))
    scaled_scan = scaled_scan.with_array(fill_missing_voxels(scaled_scan.array))
    return fit_gaussian_filter(scaled_scan, full_dose, brain_mask)(scaled_scan)


_IMAGE_METRICS = {
    "psnr_db": MetricFormat("PSNR, paper's formula, dB", ".2f"),
    "fixed_psnr_db": MetricFormat("PSNR, reference range, dB", ".2f"),
    "nmse": MetricFormat("NMSE", ".4f"),
    "true_nmse": MetricFormat("NMSE against noise-free", ".4f"),
}
_HIPPOCAMPAL_METRICS = {
    "left_suv": MetricFormat("Left, SUV", ".3f"),
    "right_suv": MetricFormat("Right, SUV", ".3f"),
    "hippocampi_percent": MetricFormat("Both, %", ".1f"),
}
_COMPARISON_METHODS = (LOW_DOSE_METHOD, *_EARLIER_METHOD_RECIPES, CGAN_2_STAGES, GAUSSIAN_METHOD, COMPACT_METHOD)
_2D_COMPARISON_METHODS = (LOW_DOSE_METHOD, *_2D_METHODS_BY_VIEW.values(), CGAN_1_STAGE)
_GENERATOR_METHODS = (_NO_SKIPS_METHOD, _L2_LOSS_METHOD, CGAN_1_STAGE)

_TABLES = (
    TableSpec("3D against 2D (figure 5)", _2D_COMPARISON_METHODS, _IMAGE_METRICS),
    TableSpec("Adversarial training (figure 6)", (_NO_DISCRIMINATOR_METHOD, CGAN_1_STAGE), _IMAGE_METRICS),
    TableSpec("Number of stages (figure 7)", _STAGE_METHODS, _IMAGE_METRICS),
    TableSpec("Absolute error of hippocampal uptake (table 2)", _COMPARISON_METHODS, _HIPPOCAMPAL_METRICS),
    TableSpec("Earlier methods, reimplemented, and two of petlift's (figure 10)", _COMPARISON_METHODS, _IMAGE_METRICS),
    TableSpec("Generator and loss (figure 11)", _GENERATOR_METHODS, _IMAGE_METRICS),
    TableSpec(
        "Domain adaptation, by test group (figure 12)",
        (LOW_DOSE_METHOD, _PRETRAINED_METHOD, _FINE_TUNED_METHOD, CGAN_1_STAGE),
        _IMAGE_METRICS,
    ),
    TableSpec(
        "Inference time",
        (*_STAGE_METHODS, *_ABLATION_SETTINGS, *_EARLIER_METHOD_RECIPES, COMPACT_METHOD),
        {"seconds": MetricFormat("Time per scan, s", ".2f")},
    ),
)

_CLAIMS = (
    Claim("c-GANs beat the low-dose scan", CGAN_1_STAGE, LOW_DOSE_METHOD, "nmse"),
    *(Claim(f"3D beats 2D {view}", CGAN_1_STAGE, method, "nmse") for view, method in _2D_METHODS_BY_VIEW.items()),
    Claim("The discriminator helps", CGAN_1_STAGE, _NO_DISCRIMINATOR_METHOD, "nmse"),
    Claim("A second stage helps", CGAN_2_STAGES, CGAN_1_STAGE, "nmse"),
    *(
        Claim(f"c-GANs have a lower hippocampal SUV error than {method}", CGAN_2_STAGES, method, "hippocampi_percent")
        for method in (LOW_DOSE_METHOD, *_EARLIER_METHOD_RECIPES)
    ),
    *(Claim(f"c-GANs beat {method}", CGAN_2_STAGES, method, "nmse") for method in _EARLIER_METHOD_RECIPES),
    Claim("Skip connections help", CGAN_1_STAGE, _NO_SKIPS_METHOD, "nmse"),
    Claim("L1 beats L2", CGAN_1_STAGE, _L2_LOSS_METHOD, "nmse"),
    Claim("A model of the other group beats the low-dose scan", _PRETRAINED_METHOD, LOW_DOSE_METHOD, "nmse"),
    Claim("Fine-tuning helps", _FINE_TUNED_METHOD, _PRETRAINED_METHOD, "nmse"),
    *(Claim(f"c-GANs are faster than {method}", CGAN_2_STAGES, method, "seconds") for method in ("m-SR", "t-DL")),
    Claim("Not claimed by the paper: a third stage helps", CGAN_3_STAGES, CGAN_2_STAGES, "nmse"),
    Claim("Not in the paper: c-GANs beat the best Gaussian filter", CGAN_2_STAGES, GAUSSIAN_METHOD, "nmse"),
    Claim("Not in the paper: compact beats c-GANs", COMPACT_METHOD, CGAN_2_STAGES, "nmse"),
)

STUDY = StudyDesign(
    title="Wang et al. 2018: 3D conditional GANs for low-dose PET",
    simulation_options={"subjects": 16, "lesions": 0},
    protocol=Protocol(uptake_drift=0.05, skull_strip=True),
    create_cases=write_skull_stripped_cases,
    create_experiments=_create_experiments,
    leave_one_out=True,
    evaluate_case=_evaluate_case,
    convergence_metric="validation_nmse",
    tables=_TABLES,
    figure_captions={
        "3D against 2D (figure 4)": (*_2D_COMPARISON_METHODS, FULL_DOSE_METHOD),
        "Earlier methods (figure 9)": (LOW_DOSE_METHOD, *_EARLIER_METHOD_RECIPES, CGAN_2_STAGES, FULL_DOSE_METHOD),
        "Generator and loss (figure 11), and two of petlift's methods": (
            *_GENERATOR_METHODS,
            GAUSSIAN_METHOD,
            COMPACT_METHOD,
        ),
    },
    baseline=(LOW_DOSE_METHOD, "nmse"),
    claims=_CLAIMS,
)
