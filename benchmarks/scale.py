"""Training memory against cohort size, and c-GAN inference time against MONAI: `python -m benchmarks.scale`.

Targets: the same peak memory for 20 and 200 subjects; inference twice as fast as MONAI's float32 sliding window over
the same 125 patches, with a PSNR within 0.05 dB.
"""

import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

import petlift
from benchmarks.timing import measure_process, print_table
from petlift.denoising.denoiser import create_denoiser_network, run_stage
from petlift.denoising.recipes import create_denoiser_recipe
from petlift.training.device import move_network_to_device
from tests.scenes import add_noise, create_folded_sphere

SUBJECT_COUNTS = (20, 200)
PATCH_SIZE = 64
INTENSITY_SCALE = 15_000


def measure_training_memory(directory):
    """Yield the peak memory of a short training for each of `SUBJECT_COUNTS`."""
    truth = create_folded_sphere(shape=(96, 96, 96), voxel_mm=2)
    manifest_rows = ["subject,low_dose,full_dose"]
    for index in range(max(SUBJECT_COUNTS)):
        for dose_name, noise_level, seed in (("low", 0.3, 2 * index + 1), ("full", 0.1, 2 * index)):
            petlift.write_image(add_noise(truth, noise_level, seed), directory / f"{index}-{dose_name}.nii")
        manifest_rows.append(f"s{index},{index}-low.nii,{index}-full.nii")
    for subject_count in SUBJECT_COUNTS:
        manifest_name = f"{subject_count}.csv"
        (directory / manifest_name).write_text("\n".join(manifest_rows[: subject_count + 1]))
        arguments = "train", "compact", manifest_name, "-o", subject_count, "--budget", "5s"
        _, peak_memory_gb = measure_process((sys.executable, "-m", "petlift", *arguments), directory)
        yield subject_count, f"{peak_memory_gb:.2f} GB"


def train_generator(recipe, scan, target):
    """Train for 30 steps, so that the output depends on the input enough for PSNR to detect a loss of precision."""
    torch.manual_seed(0)
    network = create_denoiser_network(recipe)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for corners in np.random.default_rng(0).integers(PATCH_SIZE, size=(30, 2, 3)):
        input_batch, target_batch = (
            torch.cat([tensor[..., *map(slice, corner, corner + PATCH_SIZE)] for corner in corners])
            for tensor in (scan, target)
        )
        (network(input_batch) - target_batch).abs().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return network.eval()


def measure_inference():
    """Yield the time and the PSNR of MONAI's and of petlift's tiled inference with the same weights."""
    from monai.inferers import sliding_window_inference

    recipe = create_denoiser_recipe("cgan", {})
    truth = create_folded_sphere(shape=(128, 128, 128), voxel_mm=2)
    scan, target = (torch.from_numpy(image.array / INTENSITY_SCALE)[None, None] for image in (add_noise(truth), truth))
    network = train_generator(recipe, scan, target)
    optimized_network = move_network_to_device(deepcopy(network), torch.device("cpu"))

    def infer_with_monai():
        return sliding_window_inference(scan, [PATCH_SIZE] * 3, recipe.batch, network, 0.75)[0, 0].numpy()

    def infer_with_petlift():
        return run_stage(optimized_network, recipe, scan[0].numpy(), truth.grid.voxel_mm)

    for method, run_inference in (("MONAI, float32", infer_with_monai), ("petlift", infer_with_petlift)):
        start_time = time.perf_counter()
        with torch.no_grad():
            estimate = truth.with_array(run_inference() * INTENSITY_SCALE)
        elapsed_s = time.perf_counter() - start_time
        yield method, f"{elapsed_s:.1f} s", f"{petlift.psnr_db(estimate, truth, truth.array > 2000):.3f}"


if __name__ == "__main__":
    print_table(("125 patches of 64^3", "Time", "PSNR, dB"), measure_inference())
    with tempfile.TemporaryDirectory() as work_directory:
        print_table(("Subjects", "Peak memory of training"), measure_training_memory(Path(work_directory)))
