"""A pseudo-CT model on the Visible Human, a real MR-CT pair: `python -m benchmarks.real_head DATA [MODEL [PNG]]`.

The pair is for testing only, so a model's card states how often it was scored. The reference is `ct_on_t1` without its
head holder. `prepare_head` supplies the brain mask, the activity, and the region that the CT does not cover.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import petlift
from benchmarks.timing import print_table
from petlift.core.hu_conversion import BONE_THRESHOLD_HU
from petlift.evaluation.attenuation import evaluate_pseudo_ct
from petlift.evaluation.case_images import PseudoCtImages
from petlift.evaluation.case_metrics import MODEL_METHOD, WHOLE_BRAIN_REGION, CaseMetrics
from petlift.metrics.image import compute_dice_coefficient
from petlift.pseudoct.head_preparation import prepare_head
from petlift.pseudoct.inputs import resample_to_array
from petlift.pseudoct.samples import resample_reference_ct
from petlift.registration.ct_to_mr import remove_couch_and_holder
from petlift.reports.case_figures import plot_case_images
from petlift.simulation.labels import LABEL_NAMES


def evaluate_visible_human(data_directory, model_name) -> tuple[CaseMetrics, PseudoCtImages, float]:
    """Return the metrics, the images for a figure, and the bone Dice coefficient on the T1's grid."""
    model = petlift.load_ct_model(model_name)
    t1, registered_ct, unregistered_ct = (
        petlift.read_image(Path(data_directory) / "visible-human" / f"{stem}.nii.gz")
        for stem in ("t1", "ct_on_t1", "ct_unregistered")
    )
    images = prepare_head(t1, unregistered_ct, None, None).images
    prepared_ct = images["ct"]
    reference_ct = remove_couch_and_holder(replace(registered_ct, unit=petlift.Unit.HU))
    missing_mask = np.isnan(prepared_ct.array)
    reference_hu = np.where(missing_mask, np.nan, resample_reference_ct(reference_ct, prepared_ct.grid))
    images |= {"t1": t1, "ct": prepared_ct.with_array(reference_hu)}
    metrics, case_images = evaluate_pseudo_ct(model, images, LABEL_NAMES, (), torch.device("cpu"))
    valid_mask = resample_to_array(prepared_ct.with_array(missing_mask), t1.grid) < 0.02
    pseudo_ct = petlift.pseudo_ct(t1, model=model).ct
    bone_masks = (valid_mask & (ct.array > BONE_THRESHOLD_HU) for ct in (pseudo_ct, reference_ct))
    return metrics, case_images, compute_dice_coefficient(*bone_masks)


def main(data_directory, model_name="simulated", figure_path=None):
    metrics, case_images, bone_dice = evaluate_visible_human(data_directory, model_name)
    metric_names = list(metrics.scores[MODEL_METHOD])
    rows = []
    for method, bias_by_region in metrics.regions_percent.items():
        worst_region, worst_bias_percent = max(bias_by_region.items(), key=lambda item: abs(item[1]))
        rows.append(
            (
                method,
                *(f"{metrics.scores[method].get(metric_name, np.nan):.3g}" for metric_name in metric_names),
                f"{bias_by_region[WHOLE_BRAIN_REGION]:+.1f}",
                f"{worst_region} {worst_bias_percent:+.1f}",
            )
        )
    print_table(("Mu-map", *metric_names, "Brain mean, %", "Worst region, %"), rows)
    print(f"Bone Dice on the T1's grid: {bone_dice:.3f}")
    if figure_path:
        plot_case_images(case_images, Path(figure_path), title="Visible Human, real")


if __name__ == "__main__":
    main(*sys.argv[1:])
