"""One suite for tensors on every back end.

CPU tensors use the Numba kernels, or the Triton kernels with `TRITON_INTERPRET=1`. GPU tensors use the Triton kernels.
"""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from petlift import Grid, Osem, PetOperator, Projector, Unit, Volume, draw_counts, expected_counts
from petlift.core.array_backend import is_triton_enabled
from petlift.simulation.fbp_noise import compute_fbp_noise
from tests.scenes import SMALL_SCANNER, create_pet_volume, create_sphere_mask

# Small enough for the interpreter.
SCANNER = replace(
    SMALL_SCANNER, rings=4, crystals_per_ring=16, radial_bins=7, max_ring_difference=3, ring_pitch_mm=30, gap_period=0
)
GRID = Grid.create_centered((6, 6, 7), (18, 18, 15))
REQUIRES_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=REQUIRES_GPU)], name="device")
def create_device(request):
    torch.manual_seed(0)
    return torch.device(request.param)


def create_operator(**options):
    return PetOperator(Projector(SCANNER, GRID, lines=np.array([3, 9, 18, 24, 31, 46]), **options))


def assert_close(tensor, array):
    np.testing.assert_allclose(tensor.numpy(force=True), array, rtol=1e-4, atol=2e-5 * np.abs(array).max())


@pytest.mark.parametrize(
    ("span", "grid", "options"),
    [
        (3, GRID, {}),
        (1, Grid.create_centered((11, 5, 7), (9, 20, 15)), {}),
        (2, Grid.create_centered((4, 10, 3), (25, 11, 40)), {"resolution_mm": 30, "radius_mm": 45}),
    ],
)
def test_projector_gives_the_same_result_for_tensors_and_arrays(device, span, grid, options):
    projector = Projector(replace(SCANNER, span=span), grid, lines=np.arange(0, 56, 3), **options)
    image, values = torch.rand(grid.shape, device=device), torch.rand(projector.projection_shape, device=device)
    projection, back_projection = projector.forward(image), projector.back(values)
    assert projection.device == back_projection.device == image.device
    assert_close(projection, projector.forward(image.numpy(force=True)))
    assert_close(back_projection, projector.back(values.numpy(force=True)))
    assert (projection * values).sum().item() == pytest.approx((image * back_projection).sum().item(), rel=1e-5)


def test_gradients_of_activity_and_attenuation_agree_with_finite_differences(device):
    model = create_operator(resolution_mm=25)
    activity, mu = (scale * torch.rand(GRID.shape, device=device, dtype=torch.float64) for scale in (0.02, 0.1))
    values = 0.02 * torch.rand(model.projector.projection_shape, device=device, dtype=torch.float64)
    for function, first_input in ((model.forward, activity), (model.adjoint, values)):
        inputs = first_input.requires_grad_(), mu.requires_grad_()
        options = {  # The tolerances are for float32.
            "eps": 1e-3,
            "atol": 1e-4,
            "rtol": 2e-3,
            "fast_mode": True,
            "nondet_tol": 1e-5,
        }
        assert torch.autograd.gradcheck(lambda *x, function=function: function(*x).double(), inputs, **options)


def test_pet_operator_maps_over_a_batch_in_float32_under_autocast(device):
    model, activity, mu = (
        create_operator(resolution_mm=25),
        torch.rand(2, 1, *GRID.shape, device=device),
        torch.full(GRID.shape, 0.05, device=device),
    )
    with torch.autocast(device.type, torch.bfloat16):
        batch = model(activity, mu)
    attenuation_factors = np.exp(-0.1 * create_operator().projector.forward(mu.numpy(force=True)))
    assert batch.shape == (2, 1, *model.projector.projection_shape)
    assert_close(batch[1, 0], model.projector.forward(activity[1, 0].numpy(force=True)) * attenuation_factors)


def test_simulation_and_osem_stay_on_the_device_and_agree_with_numpy(device):
    sphere_mask = create_sphere_mask(GRID, 45)
    activity, mu = (
        create_pet_volume(1000.0 * sphere_mask * (1 + create_sphere_mask(GRID, 20, (9, 9, 0))), GRID),
        Volume(0.096 * sphere_mask, GRID.affine, Unit.PER_CM),
    )
    device_counts, numpy_counts = (
        expected_counts(activity, SCANNER, duration_s=600, mu=mu, device=target_device)
        for target_device in (device, None)
    )
    assert device_counts.prompts.values.device.type == device_counts.additive.values.device.type == device.type
    assert_close(device_counts.prompts.values, numpy_counts.prompts.values)
    images = [
        Osem(mean_counts.multiplicative, mean_counts.additive, GRID, subsets=2).reconstruct(
            mean_counts.prompts, iterations=1, fwhm_mm=20
        )
        for mean_counts in (device_counts, numpy_counts)
    ]
    np.testing.assert_allclose(images[0].array, images[1].array, rtol=1e-3, atol=0.01)

    counts, repeated_counts = (
        draw_counts(device_counts.prompts, np.random.default_rng(0), scale=0.5) for _ in range(2)
    )
    assert torch.equal(counts.values, repeated_counts.values)
    assert (
        (counts.values - device_counts.prompts.values / 2) ** 2 / (device_counts.prompts.values / 2)
    ).mean().item() == pytest.approx(1, abs=0.2)
    noise = compute_fbp_noise(counts.with_values(counts.values.numpy(force=True)), numpy_counts, GRID, scale=0.5)
    np.testing.assert_allclose(
        compute_fbp_noise(counts, device_counts, GRID, scale=0.5), noise, atol=0.01 * noise.std()
    )


def test_tensors_use_the_cpu_kernels_where_triton_is_not_installed(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert not is_triton_enabled(torch.device("cuda"))
    projector, image = create_operator().projector, torch.rand(GRID.shape, device=device)
    projection = projector.forward(image)
    assert projection.device == projector.back(projection).device == image.device
    assert_close(projection, projector.forward(image.numpy(force=True)))
