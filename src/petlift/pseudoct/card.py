"""The model-card entries that are specific to pseudo-CT models."""

from collections.abc import Sequence

import numpy as np
import torch

from petlift.core.hu_conversion import AIR_HU
from petlift.networks.synthesis import SynthesisNetwork
from petlift.pseudoct.batches import create_whole_head_batch
from petlift.pseudoct.inputs import HU_PER_UNIT
from petlift.pseudoct.losses import sum_absolute_errors
from petlift.pseudoct.model import synthesize_ct
from petlift.pseudoct.samples import CtSample
from petlift.runtime.progress import ProgressCallback
from petlift.training.checkpoint import MetricRecord
from petlift.training.model_file import ValidRange

MR_VALID_RANGE = ValidRange(voxel_mm=(0.0, 3.0), slice_mm=(0.0, 7.0))
"""MR of any voxel size is resampled to 2 mm, so the only limits are those at which the skull is still resolved."""
ATTENUATION_CURVE = "Carney et al. 2006, 120 kVp"


def compute_ct_validation_metrics(
    network: SynthesisNetwork, samples: Sequence[CtSample], history: list[MetricRecord], progress: ProgressCallback
) -> dict[str, str | float]:
    """Return the card's validation entry: the mean CT and PET errors of `network` over the whole heads in `samples`.

    If `history` has an imitation phase, the entry includes the last fraction of the residual energy that it explained.
    """
    sample_errors = []
    for sample_index, sample in enumerate(samples):
        progress("Scoring", sample_index / len(samples), "")
        ct_hu = synthesize_ct(network, np.array(sample.load_channels()[:-1], np.float32), sample.working_grid).ct_hu
        estimate = torch.from_numpy((ct_hu - AIR_HU) / HU_PER_UNIT)[None, None]
        error_sums, voxel_counts = sum_absolute_errors(estimate, create_whole_head_batch(sample, torch.device("cpu")))
        sample_errors.append((error_sums / voxel_counts).tolist())
    progress("Scoring", 1, "")
    mae_hu, pet_error_percent = np.mean(sample_errors, axis=0).round(3).tolist()
    metrics: dict[str, str | float] = {
        "method": "Mean absolute errors in the validation scans: of HU in the head, and of linearised PET in the brain",
        "mae_hu": mae_hu,
        "pet_error_percent": pet_error_percent,
    }
    if imitation_records := [record for record in history if "validation_explained" in record]:
        metrics["residual_explained"] = round(imitation_records[-1]["validation_explained"], 3)
    return metrics
