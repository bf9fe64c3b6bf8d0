"""The three comparison methods of Wang et al. 2018, and the paper's 2D and six-layer generators."""

import pytest
import torch

from petlift import Modality, Volume, bias, denoise, nmse, train
from petlift.networks.cgan import Generator
from tests.scenes import add_noise, create_folded_sphere

GROUND_TRUTH = create_folded_sphere(77)
SCAN, BRAIN_MASK = add_noise(GROUND_TRUTH, 0.3, 77), GROUND_TRUTH.array > 2000
T1 = Volume(1000 - GROUND_TRUTH.array / 40, GROUND_TRUTH.affine, modality=Modality.MR)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("m-sr", {"width": 4, "epochs": 0.1, "stages": 1}),
        ("t-dl", {"width": 8, "epochs": 0.3}),
        ("auto-context", {"width": 8, "epochs": 2, "batch": 8, "learning_rate": 1e-2}),
    ],
)
def test_comparison_method_reduces_nmse_on_unseen_subject(cohort, tmp_path, recipe, settings):
    train(recipe, cohort, tmp_path, settings=settings)
    estimate = denoise(SCAN, model=tmp_path, mr=T1, force=True)
    assert nmse(estimate, GROUND_TRUTH, BRAIN_MASK) < 0.25 * nmse(SCAN, GROUND_TRUTH, BRAIN_MASK)
    assert abs(bias(estimate, GROUND_TRUTH, BRAIN_MASK)) < 0.05


@pytest.mark.integration
def test_train_t_dl_uses_cases_without_full_dose(cohort, tmp_path):
    rows = ["subject,low_dose,full_dose,t1,split"]
    for index in range(6):
        full_dose_path, split = f"{cohort}/{index}-full.nii" if index < 3 else "", "val" if index == 0 else ""
        rows.append(f"s{index},{cohort}/{index}-low.nii,{full_dose_path},{cohort}/{index}-t1.nii,{split}")
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    model = train("t-dl", tmp_path / "cases.csv", tmp_path / "model", settings={"width": 8, "epochs": 0.3})
    assert model.card.training_data["targets"] == {"full_dose": 2, "none": 3}
    assert model.card.figures["stage_1"]["nmse"] < 0.25 * model.card.figures["input"]["nmse"]


@pytest.mark.parametrize("axis", range(3))
def test_2d_generator_output_depends_on_one_slice(axis):
    x = torch.rand(1, 1, 16, 16, 16, requires_grad=True)
    Generator(1, 2, 16, slice_axis=axis).eval()(x).select(2 + axis, 5).sum().backward()
    assert x.grad.abs().movedim(2 + axis, 0).flatten(1).sum(1).nonzero().flatten().tolist() == [5]


@pytest.mark.parametrize("axis", range(3))
def test_2d_generator_gives_same_output_for_single_slice_and_stack(axis):
    x, generator = torch.rand(2, 1, 16, 16, 16), Generator(1, 2, 16, slice_axis=axis).eval()
    torch.testing.assert_close(
        generator(x.narrow(2 + axis, 5, 1)), generator(x).narrow(2 + axis, 5, 1), rtol=1e-3, atol=1e-9
    )


def test_generator_without_skip_connections_has_six_layers():
    channel_counts = [
        (module.in_channels, module.out_channels)
        for module in Generator(skip_connections=False).modules()
        if isinstance(module, torch.nn.Conv3d | torch.nn.ConvTranspose3d)
    ]
    assert channel_counts == [(1, 64), (64, 128), (128, 256), (256, 128), (128, 64), (64, 1)]
