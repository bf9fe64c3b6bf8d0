"""The recipe `cgan` against Wang et al., NeuroImage 174, 2018."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from petlift.denoising import training
from petlift.denoising.batches import PatchBatch, create_patch_item
from petlift.denoising.recipes import create_denoiser_recipe
from petlift.networks.cgan import Discriminator, Generator
from petlift.training.loop import TrainingSchedule
from petlift.training.patches import compute_patch_corners

CPU = torch.device("cpu")


def trace_convolutions(network, *inputs):
    """Return (in_channels, out_channels, output size, kernel size, stride) of each convolution, in execution order."""
    layer_specs = []

    def record_layer(layer, _, output):
        layer_specs.append(
            (layer.in_channels, layer.out_channels, output.shape[-1], layer.kernel_size[0], layer.stride[0])
        )

    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.register_forward_hook(record_layer)
    with torch.no_grad():
        network.eval()(*inputs)
    return layer_specs


def create_stage_task(recipe):
    """Return a task that trains on one fixed random batch, and that batch's patches."""
    torch.manual_seed(0)
    patches = np.random.default_rng(0).random((recipe.batch, 2, *[recipe.patch] * 3), np.float32)
    batch = PatchBatch.from_items(create_patch_item(patch, (2, 2, 2)) for patch in patches)
    sampler = SimpleNamespace(sample_batch=lambda step_index, rng: batch)
    return training.DenoiserStageTask(Generator(1, recipe.width, recipe.patch), recipe, sampler, batch, CPU), patches


def test_generator_matches_figure_2():
    generator = Generator()
    encoder_specs = [(1, 64, 32), (64, 128, 16), (128, 256, 8), (256, 512, 4), (512, 512, 2), (512, 512, 1)]
    decoder_specs = [(512, 512, 2), (1024, 512, 4), (1024, 256, 8), (512, 128, 16), (256, 64, 32), (128, 1, 64)]
    expected_specs = [(*spec, 4, 2) for spec in encoder_specs] + [(*spec, 2, 2) for spec in decoder_specs]
    assert trace_convolutions(generator, torch.rand(1, 1, 64, 64, 64)) == expected_specs
    assert [block[2].negative_slope for block in generator.down] == [0.2] * 6
    assert [getattr(block[2], "p", 0) for block in generator.up] == [0, 0.5, 0, 0, 0]
    weights = generator.down[3][0].weight
    assert (weights.mean().item(), weights.std().item()) == pytest.approx((0, 0.02), abs=1e-4)


def test_discriminator_matches_section_2_2_2():
    encoder_specs = [(2, 64, 32, 4, 2), (64, 128, 16, 4, 2), (128, 256, 8, 4, 2), (256, 512, 4, 4, 2)]
    assert trace_convolutions(Discriminator(), *torch.rand(2, 1, 1, 64, 64, 64)) == [*encoder_specs, (512, 1, 1, 4, 1)]


def test_cgan_recipe_defaults_match_paper():
    recipe = create_denoiser_recipe("cgan", {})
    assert (recipe.batch, recipe.epochs, recipe.stages, recipe.optimizer) == (4, 200, 2, "adam")
    assert len(compute_patch_corners((128, 128, 128), recipe.patch, recipe.stride)) == 125
    schedule = TrainingSchedule(step_count=200, warmup_fraction=recipe.warm_up, decay_start_fraction=recipe.hold)
    learning_rates = [
        recipe.learning_rate * schedule.compute_learning_rate_factor(epoch / 200) for epoch in (0, 100, 150, 200)
    ]
    assert learning_rates == pytest.approx([2e-4, 2e-4, 1e-4, 0])


def test_run_step_follows_gradients_of_equation_4(monkeypatch):
    monkeypatch.setattr(training, "create_autocast_context", lambda device: torch.autocast("cpu", enabled=False))
    task, patches = create_stage_task(create_denoiser_recipe("cgan", {"width": 4, "patch": 16}))
    generator, discriminator = deepcopy(task.generator), deepcopy(task.discriminator)
    # With SGD at a learning rate of 1, each weight update equals the negative gradient.
    task._generator_optimizers[:] = [torch.optim.SGD(task.generator.parameters(), 1.0)]
    task._discriminator_optimizers[:] = [torch.optim.SGD(task.discriminator.parameters(), 1.0)]
    torch.manual_seed(1)
    task.run_step(0, None)

    torch.manual_seed(1)
    x, y = torch.from_numpy(patches).split(1, dim=1)
    estimate = generator(x)

    def compute_objective():
        real_probability, fake_probability = (discriminator(x, image).double().sigmoid() for image in (y, estimate))
        return real_probability.log().mean() + (1 - fake_probability).log().mean() + 300 * (y - estimate).abs().mean()

    for network, trained_network, sign in ((discriminator, task.discriminator, 1), (generator, task.generator, -1)):
        gradients = torch.autograd.grad(compute_objective(), list(network.parameters()), retain_graph=True)
        for expected_parameter, trained_parameter, gradient in zip(
            network.parameters(), trained_network.parameters(), gradients, strict=True
        ):
            expected_parameter.data += sign * gradient
            torch.testing.assert_close(trained_parameter, expected_parameter, rtol=2e-3, atol=2e-3)


@pytest.mark.slow
def test_run_step_reduces_loss_of_full_size_network_on_cpu():
    task, _ = create_stage_task(create_denoiser_recipe("cgan", {}))
    assert sum(parameter.numel() for parameter in task.generator.parameters()) == pytest.approx(53.6e6, rel=0.01)
    losses = [task.run_step(step_index, None) for step_index in range(3)]
    assert all(np.isfinite(list(record.values())).all() for record in losses)
    assert losses[-1]["l1"] < losses[0]["l1"]
