"""The pseudo-CT networks, their training phases, and `train` with the pseudo-CT recipes."""

import json

import numpy as np
import pytest
import torch

from petlift import PetliftError, pseudo_ct, train, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.denoising.denoiser import BUNDLED_DENOISERS
from petlift.networks.synthesis import HighResNet, SpaceToDepthUNet
from petlift.pseudoct.batches import sample_ct_batch
from petlift.pseudoct.model import create_synthesis_network
from petlift.pseudoct.recipes import CT_RECIPES, create_ct_recipe
from petlift.pseudoct.samples import prepare_ct_sample
from petlift.pseudoct.training import ImitationPhaseTask, SynthesisPhaseTask, create_imitation_network
from petlift.training import loop

CPU = torch.device("cpu")
TINY_SETTINGS = {"backbone": "unet", "width": 4, "batch": 2, "steps": 6}


@pytest.fixture(name="samples", scope="module")
def create_samples(heads, tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    return [prepare_ct_sample(case, ("t1", "t2"), directory / f"{case.subject}.npy") for case in read_cohort(heads)]


def test_highresnet_has_published_parameter_count_and_receptive_field():
    network = HighResNet(1, 1, dims=3, width=16)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(0.81e6, rel=0.02)
    x = torch.randn(1, 1, 128, 8, 1, requires_grad=True)
    HighResNet(1, 1, dims=2, width=16).eval()(x, torch.zeros(1, 2, 3))[0, 0, 64].sum().backward()
    assert np.ptp(np.flatnonzero(x.grad[0, 0].abs().sum((1, 2)))) + 1 == 87


def test_2d_unet_output_depends_only_on_context_slices():
    network = SpaceToDepthUNet(1, 3, dims=2, width=4, context=1).eval()
    x = torch.randn(2, 1, 16, 16, 9, requires_grad=True)
    network(x, torch.zeros(2, 2, 3))[1, ..., 3].sum().backward()
    assert (x.grad.abs().sum((1, 2, 3)) > 0).nonzero().tolist() == [[1, 3], [1, 4], [1, 5]]


@pytest.mark.parametrize("patch_size", [8, 16, 24])
def test_unet_bfloat16_gradients_match_float32_on_small_patches(patch_size):
    torch.manual_seed(0)
    network, x = SpaceToDepthUNet(1, 1, dims=3, width=4), torch.randn(2, 1, *[patch_size] * 3)

    def compute_gradients(is_bfloat16):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
            loss = network(x, torch.zeros(2, 2, 3)).square().mean()
        return torch.autograd.grad(loss, list(network.parameters()))

    for float32_gradient, bfloat16_gradient in zip(compute_gradients(False), compute_gradients(True), strict=True):
        assert (bfloat16_gradient - float32_gradient).norm() < 0.3 * float32_gradient.norm()


@pytest.mark.integration
@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("backbone", ["highresnet", "unet"])
@pytest.mark.parametrize("recipe_name", CT_RECIPES)
def test_run_step_reduces_ct_loss(samples, recipe_name, backbone, dims):
    settings = {"backbone": backbone, "dims": dims, "t2": True, "width": 4, "batch": 2, "learning_rate": 1e-3}
    recipe = create_ct_recipe(recipe_name, settings | {"patch": (16, 16, 8) if dims == 3 else (32, 32, 1)})
    torch.manual_seed(0)
    imitator = create_imitation_network(recipe).eval() if recipe_name == "imitation" else None
    task = SynthesisPhaseTask(create_synthesis_network(recipe), recipe, (samples, samples), CPU, imitator)
    losses = [task.run_step(0, np.random.default_rng(1)) for _ in range(4)]
    assert losses[-1]["ct_loss"] < losses[0]["ct_loss"]
    assert ("pet_loss" in losses[0]) == (recipe_name in ("imitation", "physics"))


@pytest.mark.integration
def test_imitation_phase_learns_residuals_with_synthesis_network_frozen(samples):
    recipe = create_ct_recipe("imitation", TINY_SETTINGS | {"t2": True, "width": 8})
    torch.manual_seed(0)
    network = create_synthesis_network(recipe).eval()
    initial_parameters = [parameter.clone() for parameter in network.parameters()]
    task = ImitationPhaseTask(network, recipe, (samples[:1], samples[1:]), CPU, create_imitation_network(recipe))
    for step_index in range(60):
        task.run_step(step_index, np.random.default_rng(step_index))
    assert task.compute_validation_metrics()["validation_explained"] > 0.3
    assert all(map(torch.equal, initial_parameters, network.parameters()))


@pytest.mark.integration
def test_compute_objective_has_zero_gradient_where_ct_is_missing(heads, tmp_path):
    case = read_cohort(heads)[0]
    ct = case.read_image("ct")
    write_image(ct.with_array(np.where(ct.grid.mesh_mm()[1] > 0, np.nan, ct.array)), tmp_path / "ct.nii")
    case.images["ct"] = tmp_path / "ct.nii"
    sample = prepare_ct_sample(case, ("t1",), tmp_path / "sample.npy")
    recipe = create_ct_recipe("physics", TINY_SETTINGS)
    batch = sample_ct_batch([sample], recipe, np.random.default_rng(3), CPU)
    task = SynthesisPhaseTask(create_synthesis_network(recipe), recipe, ([], []), CPU)
    outputs = []
    task.network.register_forward_hook(lambda module, inputs, output: outputs.append(output) or output.retain_grad())
    task.compute_objective(batch)[0].backward()
    assert 0.3 < batch.valid_mask.float().mean() < 0.7
    assert (outputs[0].grad * ~batch.valid_mask).abs().max() == 0 < outputs[0].grad.abs().max()


@pytest.mark.integration
def test_train_imitation_resumed_after_interrupt_equals_uninterrupted_run(heads, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_MIN_CHECKPOINT_INTERVAL_S", -1)
    monkeypatch.setattr(loop, "_VALIDATION_COUNT", 1)
    settings = TINY_SETTINGS | {"steps": 10}
    expected_card = train("imitation", heads, tmp_path / "uninterrupted", settings=settings).card

    def interrupt_phase_3(task_name, completed_fraction, message):
        if "phase 3" in task_name:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("imitation", heads, tmp_path / "resumed", settings=settings, progress=interrupt_phase_3)
    resumed_card = train("imitation", heads, tmp_path / "resumed", settings=settings).card
    assert resumed_card.weights_sha256 == expected_card.weights_sha256
    assert "residual_explained" in expected_card.figures
    assert "120 kVp" in expected_card.training_data["attenuation_curve"]


@pytest.mark.integration
def test_train_command_fine_tunes_bundled_model(petlift_command, heads, tmp_path):
    exit_code, output = petlift_command("train", "physics", heads, "-o", tmp_path, "--from", "simulated", "--steps", 2)
    card = json.loads((tmp_path / "card.json").read_text())
    assert exit_code == 0
    assert "pseudo-ct --t1 T1" in output
    assert "sim-00" not in json.dumps(card)
    assert card["figures"]["pet_error_percent"] < 3
    assert (tmp_path / "curves.png").exists()


@pytest.mark.integration
def test_pseudo_ct_dropout_uncertainty_is_positive_and_reproducible(heads, head, tmp_path):
    model = train("highresnet", heads, tmp_path, settings=TINY_SETTINGS | {"dropout": 0.3, "steps": 2, "t2": True})
    uncertainty, repeated_uncertainty = (
        pseudo_ct(head["t1"], t2=head["t2"], model=model).uncertainty.array for _ in range(2)
    )
    assert uncertainty.max() > 0
    np.testing.assert_array_equal(uncertainty, repeated_uncertainty)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("recipe", "options", "expected_message"),
    [
        ("physics", {"settings": {"stages": 2}}, "no setting `stages`"),
        ("compact", {"settings": {"hypotheses": 2}}, "no setting `hypotheses`"),
        ("physics", {"settings": {"dropout": 0.2}}, "not both"),
        ("physics", {"settings": {"patch": 30}}, "multiples of 8"),
        ("physics", {"from_model": "simulated", "settings": {"t2": True}}, "cannot change the model's `t2`"),
        ("physics", {"from_model": BUNDLED_DENOISERS["default"]}, "not a pseudo-CT model"),
    ],
)
def test_train_rejects_incompatible_settings(heads, tmp_path, recipe, options, expected_message):
    with pytest.raises(PetliftError, match=expected_message):
        train(recipe, heads, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.integration
def test_train_rejects_unprepared_pairs(heads, tmp_path):
    rows = [f"s{number},{heads}/sim-00{number}/t1.nii.gz,{heads}/sim-00{number}/ct.nii.gz" for number in (1, 2)]
    (tmp_path / "site.csv").write_text("\n".join(["subject,t1,ct", *rows]))
    with pytest.raises(PetliftError, match="petlift prepare"):
        train("physics", tmp_path / "site.csv", tmp_path / "model")
