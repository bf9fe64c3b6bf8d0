"""The PET loss and its components, compared with analytic results and with a full reconstruction."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from petlift import Grid, Unit, Volume
from petlift.core.hu_conversion import convert_hu_to_mu_per_cm, convert_mu_to_hu_at_120_kvp
from petlift.datasets.cohorts import read_cohort
from petlift.evaluation.attenuation import GroundTruth
from petlift.metrics.statistics import compute_paired_p_value, compute_z_scores
from petlift.pseudoct.batches import create_whole_head_batch, sample_ct_batch
from petlift.pseudoct.losses import compute_pet_residuals, compute_winner_takes_all_loss, sum_absolute_errors
from petlift.pseudoct.recipes import create_ct_recipe
from petlift.pseudoct.samples import prepare_ct_sample
from petlift.reconstruction.attenuation_residual import RESIDUAL_MATRIX_SIZE, RESIDUAL_VOXEL_MM, compute_pet_residual
from petlift.reconstruction.noiseless_scan import NoiselessScan
from tests.scenes import SHORT_MMR, compute_cylinder_fractions, create_pet_volume

CPU_DEVICE = torch.device("cpu")


@pytest.fixture(name="sample", scope="module")
def create_sample(heads, tmp_path_factory):
    return prepare_ct_sample(read_cohort(heads)[0], ("t1",), tmp_path_factory.mktemp("sample") / "head.npy")


@pytest.fixture(name="ground_truth", scope="module")
def create_ground_truth(head):
    return GroundTruth(head)


def test_pet_residual_of_omitted_bone_shell_matches_analytic_bias():
    grid = Grid.create_centered((RESIDUAL_MATRIX_SIZE, RESIDUAL_MATRIX_SIZE, 15), (RESIDUAL_VOXEL_MM,) * 3)
    activity = compute_cylinder_fractions(grid, 30)
    shell_fraction = compute_cylinder_fractions(grid, 100) - compute_cylinder_fractions(grid, 92)
    expected_log_bias = -2 * 0.8 * 0.05  # Each LOR crosses 0.8 cm of shell twice, with an error of 0.05/cm.
    tensors = (torch.tensor(array, dtype=torch.float32) for array in (activity, -0.05 * shell_fraction[..., None]))
    assert float(compute_pet_residual(*tensors)[29:35, 29:35].mean()) == pytest.approx(expected_log_bias, rel=0.04)

    water_mu_map, true_mu_map = (
        Volume(0.096 * compute_cylinder_fractions(grid, 100) + bone_mu, grid.affine, Unit.PER_CM)
        for bone_mu in (0, 0.05 * shell_fraction)
    )
    scanner = replace(SHORT_MMR, max_ring_difference=5)
    scan = NoiselessScan(create_pet_volume(activity, grid), true_mu_map, np.zeros(3), scanner)
    true_mean, biased_mean = (
        scan.reconstruct_with_mu_map(mu_map).array[29:35, 29:35, 7].mean() for mu_map in (true_mu_map, water_mu_map)
    )
    assert (true_mean, np.log(biased_mean / true_mean)) == pytest.approx((1, expected_log_bias), rel=0.04)


@pytest.mark.integration
@pytest.mark.parametrize("dims", [2, 3])
def test_pet_residuals_gradient_matches_finite_differences(sample, dims):
    rng = np.random.default_rng(dims)
    batch = sample_ct_batch([sample], create_ct_recipe("physics", {"dims": dims}), rng, CPU_DEVICE)
    noise, direction = torch.tensor(rng.standard_normal((2, len(batch.ct), 2, *batch.ct.shape[2:]), np.float32))
    estimates = (1.1 * batch.ct + 0.02 * noise + 0.1).requires_grad_()
    direction = direction.abs() * ((estimates - 1.047).abs() > 0.02)  # The bilinear curve has its breakpoint at 47 HU.

    def compute_loss(values):
        return compute_pet_residuals(values, batch).double().square().mean()

    (gradient,) = torch.autograd.grad(compute_loss(estimates), estimates)
    with torch.no_grad():
        slope = (compute_loss(estimates + 0.003 * direction) - compute_loss(estimates - 0.003 * direction)) / 0.006
    assert float(slope) > 1
    assert float((gradient * direction).sum()) == pytest.approx(float(slope), rel=1e-3)


@pytest.mark.integration
def test_sample_ct_batch_fov_offsets_locate_flipped_and_unflipped_patches(sample):
    recipe, rng = create_ct_recipe("physics", {"dims": 3, "batch": 8}), np.random.default_rng(0)
    batch = sample_ct_batch([sample], recipe, rng, CPU_DEVICE)
    for patch_ct, fov_ct, (x, y) in zip(batch.ct[:, 0], batch.fov_channels[:, 2], batch.fov_offsets, strict=True):
        binned_ct = patch_ct.reshape(24, 2, 24, 2, 48).mean((1, 3))
        difference = binned_ct - fov_ct[x : x + 24, y : y + 24]
        assert difference[binned_ct > 0].abs().median() < 1e-3
        assert difference[binned_ct > 1.3].abs().median() < 1e-2


@pytest.mark.integration
def test_sum_absolute_errors_agrees_with_full_reconstruction(sample, ground_truth):
    true_hu = ground_truth.ct.array
    estimated_hu = np.where(true_hu > 100, 0.7 * true_hu, true_hu)
    pet = ground_truth.reconstruct_pet(estimated_hu)
    metrics = ground_truth.compute_metrics(estimated_hu, pet)
    error_sums, voxel_counts = sum_absolute_errors(
        torch.tensor(estimated_hu / 1000 + 1)[None, None], create_whole_head_batch(sample, CPU_DEVICE)
    )
    expected_errors = [metrics["mae_hu"], metrics["pet_error_percent"]]
    assert (error_sums / voxel_counts).tolist() == pytest.approx(expected_errors, rel=0.15)
    assert -8 < ground_truth.compute_regional_bias_percent(pet, {"brain": ground_truth.brain_mask})["brain"] < -1


def test_winner_takes_all_loss_gives_most_gradient_to_best_hypothesis():
    losses = torch.tensor([[3.0, 1, 2], [1, 5, 4]], requires_grad=True)
    compute_winner_takes_all_loss(losses).backward()
    assert losses.grad.argmax(1).tolist() == [1, 0]
    assert 0 < losses.grad.min() < losses.grad.max() / 50


@given(st.floats(-1000, 3000), st.sampled_from([80, 100, 120, 140]))
def test_convert_mu_to_hu_at_120_kvp_preserves_attenuation(hu, kvp):
    mu_per_cm = convert_hu_to_mu_per_cm(np.array([hu], np.float32), kvp=kvp)
    assert convert_hu_to_mu_per_cm(convert_mu_to_hu_at_120_kvp(mu_per_cm)) == pytest.approx(mu_per_cm, abs=3e-5)
    assert convert_hu_to_mu_per_cm(torch.tensor([hu]), kvp=kvp).numpy() == pytest.approx(mu_per_cm, abs=1e-6)


def test_paired_p_value_is_unchanged_by_repeated_scans_of_a_subject():
    scores, baseline_scores, subjects = [1.0, 2.0, 4.0], [0.0, 0.0, 1.0], ["a", "b", "c"]
    assert compute_paired_p_value(scores, baseline_scores, subjects) == pytest.approx(0.0742, abs=1e-4)
    assert compute_paired_p_value(scores * 5, baseline_scores * 5, subjects * 5) == pytest.approx(0.0742, abs=1e-4)


def test_z_scores_use_sample_standard_deviation():
    assert compute_z_scores(np.array([6.0]), np.array([[0.0], [2.0], [4.0]])) == pytest.approx([2])
