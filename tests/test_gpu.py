"""The networks on a CUDA GPU, against the CPU. The projector's GPU tests are in `test_back_ends.py`."""

import numpy as np
import pytest
import torch

from petlift import bias, denoise, load_model, nmse, pseudo_ct, train
from petlift.training import loop
from tests.scenes import add_noise, create_folded_sphere

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU")

GROUND_TRUTH = create_folded_sphere(77)
SCAN, BRAIN_MASK = add_noise(GROUND_TRUTH, 0.3, 77), GROUND_TRUTH.array > 2000


def test_denoise_on_gpu_matches_cpu():
    gpu_estimate, cpu_estimate = (denoise(SCAN, device=device) for device in ("cuda", "cpu"))
    assert abs(bias(gpu_estimate, cpu_estimate, BRAIN_MASK)) < 1e-4
    np.testing.assert_allclose(gpu_estimate.array, cpu_estimate.array, atol=1e-3 * cpu_estimate.array.max())


@pytest.mark.integration
def test_pseudo_ct_on_gpu_matches_cpu(head):
    gpu_hu, cpu_hu = (pseudo_ct(head["t1"], model="simulated", device=device).ct.array for device in ("cuda", "cpu"))
    assert np.abs(gpu_hu - cpu_hu).mean() < 0.1
    assert np.mean(np.abs(gpu_hu - cpu_hu) > 10) < 1e-4


@pytest.mark.parametrize(("start_device", "resume_device"), [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("cgan", {"width": 8, "patch": 16, "stride": 8, "epochs": 6, "learning_rate": 2e-3, "stages": 1}),
        ("compact", {"width": 4, "patch": 16, "epochs": 0.25, "batch": 4}),
    ],
)
def test_train_resumes_across_devices_and_model_runs_on_both(
    cohort, tmp_path, monkeypatch, recipe, settings, start_device, resume_device
):
    def interrupt_training(task_name, completed_fraction, message):
        if task_name == "Training" and completed_fraction > 0.5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patcher:
        patcher.setattr(loop, "_MIN_CHECKPOINT_INTERVAL_S", 0)
        patcher.setattr(loop, "_CHECKPOINT_INTERVAL_FACTOR", 3)
        with pytest.raises(KeyboardInterrupt):
            train(recipe, cohort, tmp_path, settings=settings, device=start_device, progress=interrupt_training)
    assert any(tmp_path.glob("*/stage-1.safetensors"))
    train(recipe, cohort, tmp_path, settings=settings, device=resume_device)
    gpu_estimate, cpu_estimate = (
        denoise(SCAN, model=load_model(tmp_path), device=device) for device in ("cuda", "cpu")
    )
    assert nmse(gpu_estimate, GROUND_TRUTH, BRAIN_MASK) < 0.5 * nmse(SCAN, GROUND_TRUTH, BRAIN_MASK)
    assert nmse(gpu_estimate, cpu_estimate, BRAIN_MASK) < 1e-4
