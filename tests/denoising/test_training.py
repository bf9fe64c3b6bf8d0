"""Training, resuming and fine-tuning of denoisers."""

import json
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from petlift import (
    ArgumentError,
    FileReadError,
    Modality,
    OutputError,
    TrainingError,
    Volume,
    bias,
    denoise,
    load_model,
    nmse,
    train,
)
from petlift.training import loop
from tests.scenes import add_noise, apply_motion, create_folded_sphere, write_cohort

TINY_SETTINGS = {"width": 4, "patch": 16, "epochs": 0.25, "batch": 4}
GROUND_TRUTH = create_folded_sphere(77)
SCAN, BRAIN_MASK = add_noise(GROUND_TRUTH, 0.3, 77), GROUND_TRUTH.array > 2000


def assert_equal_weights(expected_directory, actual_directory):
    expected_weights, actual_weights = (
        load_file(directory / "weights.safetensors") for directory in (expected_directory, actual_directory)
    )
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)


def compute_nmse_ratio(model):
    """Return the NMSE of the estimate from `SCAN`, relative to the NMSE of `SCAN`."""
    return nmse(denoise(SCAN, model=model), GROUND_TRUTH, BRAIN_MASK) / nmse(SCAN, GROUND_TRUTH, BRAIN_MASK)


@pytest.fixture(name="model_directory", scope="module")
def create_model_directory(cohort, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train("compact", cohort, directory, settings=TINY_SETTINGS)
    return directory


@pytest.mark.integration
def test_train_compact_reduces_nmse_on_unseen_subject(model_directory):
    assert compute_nmse_ratio(model_directory) < 0.35


@pytest.mark.integration
def test_train_writes_card_and_curves_without_identifiers(model_directory, cohort):
    expected_file_names = {"card.json", "weights.safetensors", "plan.json", "history.csv", "curves.png"}
    assert {path.name for path in model_directory.iterdir()} == expected_file_names
    card = json.loads((model_directory / "card.json").read_text())
    assert (card["format_version"], card["recipe"], card["valid_range"]["voxel_mm"]) == (1, "compact", [2.17, 2.88])
    assert (card["training_data"]["training_scans"], card["training_data"]["validation_scans"]) == (5, 1)
    for path in model_directory.iterdir():
        assert b"Rossi" not in path.read_bytes()
        assert cohort.name.encode() not in path.read_bytes()


@pytest.mark.slow
def test_train_cgan_reduces_nmse_in_both_stages(cohort, tmp_path):
    settings = {"width": 8, "patch": 16, "stride": 8, "epochs": 6, "learning_rate": 2e-3}
    model = train("cgan", cohort, tmp_path, settings=settings)
    input_nmse, *stage_nmse_values = (model.card.figures[key]["nmse"] for key in ("input", "stage_1", "stage_2"))
    assert max(stage_nmse_values) < 0.5 * input_nmse
    assert compute_nmse_ratio(model) < 0.5


@pytest.mark.parametrize(("recipe", "epochs"), [("compact", 0.1), ("cgan", 0.05)])
@pytest.mark.slow
def test_train_resumed_after_interrupt_equals_uninterrupted_run(cohort, tmp_path, monkeypatch, recipe, epochs):
    settings = TINY_SETTINGS | {"epochs": epochs, "stages": 2, "adversarial": True, "stride": 12}
    train(recipe, cohort, tmp_path / "uninterrupted", settings=settings)
    monkeypatch.setattr(loop, "_MIN_CHECKPOINT_INTERVAL_S", 0)
    for stage_number in (1, 2):

        def interrupt_stage(task_name, completed_fraction, message, stage_number=stage_number):
            if task_name.startswith(f"Training stage {stage_number}") and completed_fraction > 0.5:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(recipe, cohort, tmp_path / "resumed", settings=settings, progress=interrupt_stage)
    with pytest.raises(FileReadError, match="run the same `petlift train` again"):
        load_model(tmp_path / "resumed")
    events = []
    train(recipe, cohort, tmp_path / "resumed", settings=settings, progress=lambda *event: events.append(event))
    assert [fraction for task_name, fraction, _ in events if task_name == "Training stage 1 of 2"] == [1]
    assert_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.integration
def test_train_resumes_from_checkpoint_of_killed_process(cohort, model_directory, tmp_path):
    script = (
        "import petlift, petlift.training.loop, sys; petlift.training.loop._MIN_CHECKPOINT_INTERVAL_S = 0; "
        f"petlift.train('compact', *sys.argv[1:], settings={TINY_SETTINGS})"
    )
    with subprocess.Popen([sys.executable, "-c", script, cohort, tmp_path]) as process:
        while process.poll() is None and not any(tmp_path.glob("*/stage-1.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert any(tmp_path.glob("*/stage-1.safetensors"))
    assert not (tmp_path / "card.json").exists()
    train("compact", cohort, tmp_path, settings=TINY_SETTINGS)
    assert_equal_weights(model_directory, tmp_path)


@pytest.mark.integration
def test_train_does_not_overwrite_finished_model(cohort, model_directory):
    original_weights = (model_directory / "weights.safetensors").read_bytes()
    with pytest.raises(OutputError, match=r"different width.*`overwrite=True`"):
        train("compact", cohort, model_directory, settings=TINY_SETTINGS | {"width": 8})
    train("compact", cohort, model_directory, settings=TINY_SETTINGS)
    assert (model_directory / "weights.safetensors").read_bytes() == original_weights


@pytest.mark.integration
def test_fine_tuning_starts_from_parent_weights(cohort, model_directory, tmp_path):
    model = train("compact", cohort, tmp_path, from_model=model_directory, settings={"epochs": 0.01})
    parent_card = load_model(model_directory).card
    assert (model.card.fine_tuned_from, model.recipe.width) == (parent_card.weights_sha256, 4)
    assert model.card.figures["stage_1"]["nmse"] == pytest.approx(parent_card.figures["stage_1"]["nmse"], rel=0.1)


@pytest.mark.integration
def test_fine_tuning_inherits_parent_fingerprints(model_directory, tmp_path):
    small_cohort = write_cohort(tmp_path, subject_count=2)
    model = train("compact", small_cohort, tmp_path / "model", from_model=model_directory, settings={"epochs": 0.01})
    assert len(model.card.training_data["fingerprints"].split()) == 6


@pytest.mark.integration
def test_fine_tuning_without_true_activity_freezes_restorer(cohort, tmp_path):
    model = train("compact", cohort, tmp_path, from_model="default", settings={"epochs": 0.01, "batch": 2})
    parent_network, network = load_model().stages[0], model.stages[0]
    torch.testing.assert_close(network.restorer.state_dict(), parent_network.restorer.state_dict(), rtol=0, atol=0)
    assert not torch.equal(network.head.weight, parent_network.head.weight)


@pytest.mark.integration
def test_fine_tuning_adds_guide_to_unguided_model(cohort, model_directory, tmp_path):
    model = train("compact", cohort, tmp_path, from_model=model_directory, settings={"epochs": 0.01, "guides": ("t1",)})
    assert model.card.figures["stage_1"]["nmse"] < 1.2 * load_model(model_directory).card.figures["stage_1"]["nmse"]


@pytest.mark.integration
def test_train_stops_at_time_budget(cohort, tmp_path):
    train("compact", cohort, tmp_path, settings=TINY_SETTINGS | {"epochs": 1e6}, budget_s=0.3)
    step_count = int((tmp_path / "history.csv").read_text().splitlines()[-1].split(",")[1])
    assert step_count < 1e4


@pytest.mark.integration
def test_train_learns_no_gain_from_scaled_low_dose(tmp_path):
    model = train("compact", write_cohort(tmp_path, low_dose_gain=0.1), tmp_path / "model", settings=TINY_SETTINGS)
    assert model.card.training_data["low_to_full_ratio"] == pytest.approx([0.1, 0.1], abs=0.002)
    assert abs(bias(denoise(SCAN, model=model), SCAN, BRAIN_MASK)) < 0.03


@pytest.mark.integration
@pytest.mark.parametrize("recipe", ["compact", "cgan"])
def test_denoise_registers_and_requires_mr_of_guided_model(cohort, tmp_path, recipe):
    model = train(recipe, cohort, tmp_path, settings=TINY_SETTINGS | {"guides": ("t1",), "stages": 1})
    aligned_mr = Volume(1000 - GROUND_TRUTH.array / 40, GROUND_TRUTH.affine, modality=Modality.MR)
    shifted_mr = apply_motion(aligned_mr, translation_mm=(6, -5, 0))
    expected_estimate, registered_estimate = (denoise(SCAN, model=model, mr=mr) for mr in (aligned_mr, shifted_mr))
    unregistered_estimate = denoise(SCAN, model=model, mr=shifted_mr, force=True)
    unregistered_nmse = nmse(unregistered_estimate, expected_estimate, BRAIN_MASK)
    assert nmse(registered_estimate, expected_estimate, BRAIN_MASK) < 0.2 * unregistered_nmse
    with pytest.raises(ArgumentError, match="`mr` must give T1"):
        denoise(SCAN, model=model)


def test_train_saves_no_model_after_divergence(cohort, tmp_path):
    with pytest.raises(TrainingError, match="diverged"):
        train("compact", cohort, tmp_path, settings=TINY_SETTINGS | {"learning_rate": 1e12})
    assert not (tmp_path / "weights.safetensors").exists()


@pytest.mark.integration
def test_load_model_rejects_truncated_weights(model_directory, tmp_path):
    for file_name in ("card.json", "weights.safetensors"):
        (tmp_path / file_name).write_bytes((model_directory / file_name).read_bytes()[:-1])
    with pytest.raises(FileReadError, match="damaged"):
        load_model(tmp_path)
