"""Table 1 and the Z-scores of Kläser et al. 2019, for every recipe, on simulated heads.

`python -m benchmarks.pseudo_ct BRAINWEB_DIRECTORY WORK_DIRECTORY [train|score]`. Run it again to resume. Every training
has the same time budget, so it needs a dedicated core.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

import petlift
from benchmarks.timing import print_table
from petlift.datasets.case import Case
from petlift.datasets.cohorts import read_cohort
from petlift.evaluation.attenuation import MULTI_ATLAS_METHOD, WATER_METHOD, GroundTruth
from petlift.metrics.statistics import compute_paired_p_value
from petlift.pseudoct.baselines import CtAtlas, create_water_only_ct, fuse_atlases, warp_atlas
from petlift.pseudoct.samples import read_prepared_images
from petlift.reports.plots import plot_comparison
from petlift.simulation.labels import BRAIN_LABELS, LABEL_NAMES
from petlift.transforms.resampling import resample_volume

BUDGET_S = 240
ATLAS_COUNT = 9
COHORT_OPTIONS = {
    "train": {"anatomy": (4, 5, 6, 18, 20, 38, 41, 42, 43), "subjects": 72, "seed": 21},
    "val": {"anatomy": (44, 45, 46), "subjects": 9, "seed": 22},
    "test": {"anatomy": (47, 48, 49, 50), "subjects": 8, "seed": 23},
    "amyloid": {"anatomy": (47, 48, 49, 50), "subjects": 8, "seed": 23, "tracers": ["amyloid"]},
}
RECIPES_BY_LOSS = {
    "L2": ("highresnet", {}),
    "physics": ("physics", {}),
    "dropout": ("highresnet", {"dropout": 0.2}),
    "multi-hypothesis": ("multi-hypothesis", {}),
    "imitation": ("imitation", {}),
}
RECIPES_BY_METHOD = {
    f"{backbone} {loss_name}": (recipe, settings | {"backbone": backbone, "t2": True})
    for backbone in ("unet", "highresnet")
    for loss_name, (recipe, settings) in RECIPES_BY_LOSS.items()
}
TABLE_HEADER = (
    "Method",
    "CT MAE, HU",
    "PET MAE, Bq/mL",
    "PET error, %",
    "Against L2",
    "p",
    "Within 5%",
    "Worst region, %",
    "Bone Dice",
)


def train_models(brainweb_directory, work_directory):
    for cohort_name, options in COHORT_OPTIONS.items():
        if not (work_directory / cohort_name).exists():
            anatomy_paths = [brainweb_directory / f"subject{number:02d}_labels.nii.gz" for number in options["anatomy"]]
            petlift.simulate(
                work_directory / cohort_name,
                **options | {"anatomy": anatomy_paths},
                lesions=0,
                protocol=petlift.Protocol(pet=False),
            )
    for method, (recipe, settings) in RECIPES_BY_METHOD.items():
        if not (work_directory / method / "card.json").exists():
            petlift.train(
                recipe,
                work_directory / "train",
                work_directory / method,
                validation=work_directory / "val",
                settings=settings,
                budget_s=BUDGET_S,
            )


def compute_baseline_cts(t1, truth: GroundTruth, work_directory):
    atlas_cases = read_cohort(work_directory / "train")[:ATLAS_COUNT]
    atlases = (CtAtlas(case.read_image("t1"), case.read_image("ct")) for case in atlas_cases)
    warped_atlases = [warp_atlas(atlas, t1, truth.working_grid) for atlas in atlases]
    return {
        WATER_METHOD: create_water_only_ct(truth.working_grid),
        MULTI_ATLAS_METHOD: fuse_atlases(warped_atlases, truth.working_grid),
    }


def score_case(case: Case, work_directory, methods, *, is_extended):
    """Return metrics by method. `is_extended` adds the baselines and, for each anatomy's first subject, Z-scores."""
    images = read_prepared_images(case, ("t1", "t2"))
    truth = GroundTruth(images)
    label_array = resample_volume(case.read_image("labels"), truth.working_grid.grid).array
    region_masks = {LABEL_NAMES[label]: truth.brain_mask & (label_array == label) for label in BRAIN_LABELS}

    def score_estimate(hu):
        pet = truth.reconstruct_pet(hu)
        regional_bias_percent = truth.compute_regional_bias_percent(pet, region_masks)
        return truth.compute_metrics(hu, pet) | {"regions_percent": regional_bias_percent}

    metrics_by_method, z_score_maps = {}, {}
    for method in methods:
        model = petlift.load_ct_model(work_directory / method)
        estimates = model.estimate([images["t1"], images["t2"]], truth.working_grid, torch.device("cpu"))
        metrics_by_method[method] = score_estimate(estimates.ct_hu)
        if is_extended and case.subject <= "sim-004" and len(estimates.hypotheses_hu) > 1 and "imitation" not in method:
            z_score_maps[method] = np.abs(truth.compute_z_scores(estimates.hypotheses_hu))
            z_scores = z_score_maps[method][truth.brain_mask]
            metrics_by_method[method] |= {"z": float(np.median(z_scores)), "covered": float(np.mean(z_scores < 2))}
    if is_extended:
        for method, hu in compute_baseline_cts(images["t1"], truth, work_directory).items():
            metrics_by_method[method] = score_estimate(hu)
    if z_score_maps:
        plot_comparison(
            {method: petlift.Volume(z_score_map, truth.ct.affine) for method, z_score_map in z_score_maps.items()},
            work_directory / f"z-{case.subject}.png",
            title="Absolute Z-scores, simulated",
            voxel_index=np.argwhere(truth.brain_mask).mean(axis=0).astype(int).tolist(),
            display_ranges=[(0, 10)] * len(z_score_maps),
        )
    return metrics_by_method


def score_cohort(work_directory, cohort_name, methods, *, is_extended):
    """Return the result of `score_case` for each case. Results are cached in `work_directory`."""
    case_results = []
    for case in read_cohort(work_directory / cohort_name):
        cache_path = work_directory / f"{cohort_name}-{case.subject}.json"
        if not cache_path.exists():
            cache_path.write_text(json.dumps(score_case(case, work_directory, methods, is_extended=is_extended)))
        case_results.append(json.loads(cache_path.read_text()))
    return case_results


def print_results(case_results, sources):
    """Print the tables. `sources` gives each case's anatomy, by which the t-tests are paired."""

    def list_values(method, metric_name):
        return [result[method][metric_name] for result in case_results if metric_name in result[method]]

    def format_row(method):
        pet_errors = list_values(method, "pet_error_percent")
        l2_method = f"{method.split()[0]} L2"
        change_text = p_value_text = ""
        if l2_method in case_results[0] and l2_method != method:
            l2_errors = list_values(l2_method, "pet_error_percent")
            change_text = f"{np.mean(pet_errors) / np.mean(l2_errors) - 1:+.0%}"
            p_value_text = f"{compute_paired_p_value(pet_errors, l2_errors, sources):.3f}"
        mae_values = (list_values(method, metric_name) for metric_name in ("mae_hu", "pet_mae"))
        regional_biases = [
            [bias_by_region[region_name] for region_name in sorted(bias_by_region)]
            for bias_by_region in list_values(method, "regions_percent")
        ]
        return (
            method,
            *(f"{np.mean(values):.0f} ± {np.std(values, ddof=1):.0f}" for values in mae_values),
            f"{np.mean(pet_errors):.2f}",
            change_text,
            p_value_text,
            f"{np.mean(list_values(method, 'within_5_percent')):.1%}",
            f"{np.abs(np.mean(regional_biases, axis=0)).max():.1f} / {np.abs(regional_biases).max():.1f}",
            f"{np.mean(list_values(method, 'bone_dice')):.2f}",
        )

    print_table(TABLE_HEADER, map(format_row, case_results[0]))
    z_score_rows = [
        (method, *(f"{np.mean(list_values(method, metric_name)):.2f}" for metric_name in ("z", "covered")))
        for method, metrics in case_results[0].items()
        if "z" in metrics
    ]
    if z_score_rows:
        print_table(("Samples", "Median absolute Z", "Fraction under 2"), z_score_rows)


def main(brainweb_directory, work_directory, step=""):
    work_directory = Path(work_directory)
    if step != "score":
        train_models(Path(brainweb_directory), work_directory)
    if step == "train":
        return
    sources = [case.source for case in read_cohort(work_directory / "test")]
    print_results(score_cohort(work_directory, "test", RECIPES_BY_METHOD, is_extended=True), sources)
    amyloid_methods = [method for method in RECIPES_BY_METHOD if method.endswith(("L2", "physics"))]
    print_results(score_cohort(work_directory, "amyloid", amyloid_methods, is_extended=False), sources)
    for method in RECIPES_BY_METHOD:
        if "imitation" in method:
            explained_fraction = petlift.load_ct_model(work_directory / method).card.figures["residual_explained"]
            print(f"{method} explains {explained_fraction:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
