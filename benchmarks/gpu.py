"""The GPU code paths: `python -m benchmarks.gpu [DEVICE]`. With `cpu` it only shows that the benchmark runs.

Targets: OSEM in 60 ms on an H100, and a `cgan` step at least twice as fast as baseline float32 PyTorch.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

import petlift
from benchmarks.timing import measure_median_time_s, print_table
from petlift.denoising import training
from petlift.denoising.batches import PatchBatch
from petlift.denoising.denoiser import create_denoiser_network
from petlift.denoising.recipes import create_denoiser_recipe
from petlift.runtime.devices import select_device
from tests.peers.stir import create_insert_phantom

# Float32, PyTorch's default memory format and unfused Adam. The keys are names in `petlift.denoising.training`.
BASELINE_REPLACEMENTS = {
    "create_autocast_context": lambda device: torch.autocast(device.type, enabled=False),
    "move_network_to_device": lambda network, device: network.to(device),
    "to_batch_tensor": lambda array, device: torch.tensor(array, device=device),
    "create_optimizers": lambda network, _, *adam_arguments: [torch.optim.Adam(network.parameters(), *adam_arguments)],
}


def generate_osem_rows(device):
    """Time 3 iterations of 21 subsets on a full mMR span-11 sinogram, with a transaxial matrix of 129.

    Copying the image to the host synchronises the device.
    """
    grid, images = petlift.BIOGRAPH_MMR.grid(129), []
    phantom = create_insert_phantom(grid)
    for osem_device in (None, device):
        counts = petlift.expected_counts(phantom, petlift.BIOGRAPH_MMR, duration_s=720, device=osem_device)
        osem = petlift.Osem(counts.multiplicative, counts.additive, grid)
        images.append(osem.reconstruct(counts.prompts).array)
        duration_ms = 1000 * measure_median_time_s(lambda osem=osem, counts=counts: osem.reconstruct(counts.prompts))
        relative_error = np.linalg.norm(images[-1] - images[0]) / np.linalg.norm(images[0])
        yield f"OSEM on {osem_device or 'NumPy'}", f"{duration_ms:.0f}", f"differs from NumPy's by {relative_error:.0e}"


def measure_step_ms(device, *, is_baseline=False, is_captured=False):
    """Return the median duration of a full-size `cgan` step. Reading the losses synchronises the device."""
    recipe = create_denoiser_recipe("cgan", {"capture": is_captured})
    channels = np.random.default_rng(0).random((recipe.batch, 2, *recipe.patch_shape), np.float32)
    batch = PatchBatch(channels, np.full((recipe.batch, 3), 2), 0 * channels)
    sampler = SimpleNamespace(sample_batch=lambda *_: batch)
    with patch.multiple(training, **BASELINE_REPLACEMENTS) if is_baseline else nullcontext():
        task = training.DenoiserStageTask(create_denoiser_network(recipe), recipe, sampler, batch, device)
        for _ in range(3):
            task.run_step(0, None)
        return 1000 * measure_median_time_s(lambda: task.run_step(0, None), 20 if device.type == "cuda" else 3)


def generate_rows(device):
    yield from generate_osem_rows(device)
    baseline_ms = measure_step_ms(device, is_baseline=True)
    yield "`cgan` step, plain float32", f"{baseline_ms:.0f}", ""
    for is_captured in (False, True) if device.type == "cuda" else (False,):
        duration_ms = measure_step_ms(device, is_captured=is_captured)
        label = "`cgan` step with `--capture`" if is_captured else "`cgan` step"
        yield label, f"{duration_ms:.0f}", f"{baseline_ms / duration_ms:.1f}x faster"


if __name__ == "__main__":
    print_table(("Work", "ms", ""), generate_rows(select_device(*sys.argv[1:] or ["cuda"])))
