"""The experiments of Kläser et al., SASHIMI 2019, section 3, with the recipe `physics` as a further method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.evaluation.attenuation import WATER_METHOD, GroundTruth
from petlift.evaluation.study_results import Claim
from petlift.pseudoct.baselines import create_water_only_ct
from petlift.pseudoct.model import CtModel
from petlift.pseudoct.samples import read_prepared_images
from petlift.reports.formatting import METRIC_FORMATS, MetricFormat
from petlift.reports.plots import CT_DISPLAY_RANGE_HU
from petlift.reports.study_report import TableSpec
from petlift.simulation.protocol import Protocol
from petlift.studies.design import BASELINE_EXPERIMENT, CaseResult, DisplayRange, Experiment, StudyDesign, TrainingSpec

L2_METHOD = "HighResNet"
MULTI_HYPOTHESIS_METHOD = "multi-hypothesis"
DROPOUT_METHOD = "dropout"
IMITATION_METHOD = "imitation"
PHYSICS_METHOD = "physics"
PHYSICS_UNET_METHOD = "physics, U-net"

_Z_SCORE_METHODS = (DROPOUT_METHOD, MULTI_HYPOTHESIS_METHOD, PHYSICS_METHOD)
_SLICE_COUNT = 20


def _create_experiments(cases: Sequence[Case]) -> list[Experiment]:
    common_settings = {"slices": _SLICE_COUNT, "t2": all("t2" in case.images for case in cases)}
    trainings = (
        TrainingSpec(L2_METHOD, "highresnet", common_settings),
        TrainingSpec(MULTI_HYPOTHESIS_METHOD, "multi-hypothesis", common_settings),
        TrainingSpec(IMITATION_METHOD, "imitation", common_settings),
        TrainingSpec(DROPOUT_METHOD, "highresnet", common_settings | {"dropout": 0.2}),
        TrainingSpec(PHYSICS_METHOD, "physics", common_settings | {"backbone": "highresnet"}),
        TrainingSpec(PHYSICS_UNET_METHOD, "physics", common_settings, is_width_scaled=False),
    )
    return [BASELINE_EXPERIMENT, *map(Experiment.from_training, trainings)]


def _evaluate_case(case: Case, models: Mapping[str, CtModel], device: torch.device) -> CaseResult:
    mr_columns = ("t1", "t2") if any(model.recipe.t2 for model in models.values()) else ("t1",)
    images = read_prepared_images(case, mr_columns)
    truth = GroundTruth(images, slice_count=_SLICE_COUNT)
    slice_range = truth.working_grid.get_central_slices(_SLICE_COUNT)
    unitless_template = Volume(truth.ct.array, truth.ct.affine)
    result = CaseResult()

    def add_image(
        caption: str, array: Array, display_range: DisplayRange, template: Volume = unitless_template
    ) -> None:
        central_slices = array[..., slice_range.start : slice_range.stop]
        result.images[caption] = replace(template, array=central_slices), display_range

    estimates = {
        method: model.estimate([images[column] for column in model.recipe.input_columns], truth.working_grid, device)
        for method, model in models.items()
    }
    hu_by_method = {method: estimate.ct_hu for method, estimate in estimates.items()}
    if not models:
        hu_by_method[WATER_METHOD] = create_water_only_ct(truth.working_grid)
    for method, hu in hu_by_method.items():
        pet = truth.reconstruct_pet(hu)
        result.metrics[method] = truth.compute_metrics(hu, pet)
        add_image(f"{method}: pseudo-CT", hu, CT_DISPLAY_RANGE_HU, truth.ct)
        add_image(f"{method}: CT residual, HU", hu - truth.ct.array, (-800, 800))
        add_image(f"{method}: PET residual, %", truth.compute_percent_error(pet), (-15, 15))
    for method in estimates.keys() & _Z_SCORE_METHODS:
        z_scores = truth.compute_z_scores(estimates[method].hypotheses_hu)
        absolute_z_scores = np.abs(z_scores[truth.brain_mask])
        result.metrics[method]["median_z"] = float(np.median(absolute_z_scores))
        result.metrics[method]["covered"] = float(np.mean(absolute_z_scores < 2))
        add_image(f"{method}: Z-score", z_scores, (-10, 10))
    add_image("CT", truth.ct.array, CT_DISPLAY_RANGE_HU, truth.ct)
    add_image("PET", truth.pet.array, (0, float(np.percentile(truth.pet.array[truth.brain_mask], 99.9))), truth.pet)
    return result


STUDY = StudyDesign(
    title="Kläser et al. 2019: imitation learning for pseudo-CT",
    simulation_options={"subjects": 20, "lesions": 0},
    protocol=Protocol(pet=False),
    create_experiments=_create_experiments,
    leave_one_out=False,
    evaluate_case=_evaluate_case,
    convergence_metric="validation_pet_percent",
    tables=(
        TableSpec(
            f"Errors in the {_SLICE_COUNT} central slices (table 1)",
            (
                L2_METHOD,
                MULTI_HYPOTHESIS_METHOD,
                IMITATION_METHOD,
                DROPOUT_METHOD,
                PHYSICS_METHOD,
                PHYSICS_UNET_METHOD,
                WATER_METHOD,
            ),
            {name: METRIC_FORMATS[name] for name in ("mae_hu", "pet_mae", "pet_error_percent", "bone_dice")},
        ),
        TableSpec(
            "Coverage of the reference PET by three samples (figure 4)",
            _Z_SCORE_METHODS,
            {"median_z": METRIC_FORMATS["median_z"], "covered": MetricFormat("Voxels with |Z| < 2", ".0%")},
        ),
    ),
    figure_captions={
        "CT and its residuals (figure 3)": (
            "CT",
            *(
                f"{method}: {image_name}"
                for method in (L2_METHOD, IMITATION_METHOD)
                for image_name in ("pseudo-CT", "CT residual, HU")
            ),
        ),
        "PET and its residuals (figure 3)": (
            "PET",
            *(
                f"{method}: PET residual, %"
                for method in (L2_METHOD, IMITATION_METHOD, PHYSICS_METHOD, PHYSICS_UNET_METHOD)
            ),
        ),
        "Z-scores (figure 4)": ("PET", *(f"{method}: Z-score" for method in _Z_SCORE_METHODS)),
    },
    baseline=(WATER_METHOD, "pet_mae"),
    claims=(
        Claim("Imitation gives better PET than L2", IMITATION_METHOD, L2_METHOD, "pet_mae"),
        Claim("L2 gives a better CT than imitation", L2_METHOD, IMITATION_METHOD, "mae_hu"),
        Claim("Imitation gives better PET than hypotheses alone", IMITATION_METHOD, MULTI_HYPOTHESIS_METHOD, "pet_mae"),
        Claim("Imitation gives a better CT than hypotheses alone", IMITATION_METHOD, MULTI_HYPOTHESIS_METHOD, "mae_hu"),
        Claim("Hypotheses cover the true PET better than dropout", MULTI_HYPOTHESIS_METHOD, DROPOUT_METHOD, "median_z"),
        Claim("Not in the paper: physics gives better PET than L2", PHYSICS_METHOD, L2_METHOD, "pet_mae"),
        Claim("Not in the paper: physics gives better PET than imitation", PHYSICS_METHOD, IMITATION_METHOD, "pet_mae"),
    ),
)
