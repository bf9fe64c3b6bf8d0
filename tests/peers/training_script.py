"""Run `petlift.train` in float32, alone or under `torchrun`, and log a digest of the weights after each update.

Usage: training_script.py RECIPE COHORT OUTPUT SETTINGS_JSON STOP_FRACTION. Each rank appends to OUTPUT-rankN.txt.
"""

import hashlib
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import petlift
from petlift.denoising import training as denoiser_training
from petlift.pseudoct import training as pseudo_ct_training
from petlift.training import loop


def create_float32_context(device):
    return torch.autocast(device.type, enabled=False)


def main(recipe, cohort, output_directory, settings_json, stop_fraction):
    digest_path = Path(f"{output_directory}-rank{os.environ.get('RANK', '0')}.txt")

    # The hook runs before the loop broadcasts the weights of rank 0, which would hide unsynchronised gradients.
    def log_weight_digest(optimizer, *_):
        parameters = [parameter.flatten() for group in optimizer.param_groups for parameter in group["params"]]
        with digest_path.open("a") as file:
            print(hashlib.sha256(torch.cat(parameters).numpy(force=True)).hexdigest(), file=file)

    def stop_training(task_name, completed_fraction, message):
        if task_name == "Training" and completed_fraction > float(stop_fraction):
            raise SystemExit

    register_optimizer_step_post_hook(log_weight_digest)
    with (
        patch.object(denoiser_training, "create_autocast_context", create_float32_context),
        patch.object(pseudo_ct_training, "create_autocast_context", create_float32_context),
        patch.object(loop, "_MIN_CHECKPOINT_INTERVAL_S", 0),
        patch.object(loop, "_VALIDATION_COUNT", 2),
    ):
        settings = json.loads(settings_json)
        petlift.train(recipe, cohort, output_directory, settings=settings, device="cpu", progress=stop_training)


if __name__ == "__main__":
    main(*sys.argv[1:])
