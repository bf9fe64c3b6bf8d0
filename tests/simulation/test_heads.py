from dataclasses import replace

import numpy as np
import pytest

from petlift import BIOGRAPH_MMR, Unit, mu_map
from petlift.simulation.heads import load_builtin_head
from petlift.simulation.labels import BRAIN_LABELS, Label
from petlift.simulation.mr import build_default_sequence, simulate_mr_image
from petlift.simulation.subjects import draw_subject


@pytest.fixture(name="subjects", scope="module")
def create_subjects():
    return [draw_subject(load_builtin_head(), np.random.default_rng(seed)) for seed in (5, 6)]


def simulate_t1(subject, grid=None, **sequence_overrides):
    """Return a T1 array without a bias field, by default on the subject's 1 mm grid."""
    sequence = replace(build_default_sequence("t1"), bias_field_sd=0, **sequence_overrides)
    rng = np.random.default_rng(0)
    return simulate_mr_image(subject.labels, subject.ct, sequence, grid or subject.ct.grid, rng).array


@pytest.mark.integration
def test_draw_subject_vault_has_two_dense_tables_and_variable_diploe(subjects):
    for subject in subjects:
        hu_profiles = subject.ct.array[90:120:3, 110:140:3, 150:].reshape(100, -1)
        table_counts = [np.count_nonzero(np.diff((profile > 1150).astype(int)) == 1) for profile in hu_profiles]
        assert np.median(table_counts) == 2
        assert 4 <= np.median((hu_profiles > 300).sum(axis=1)) <= 12
    mean_diploe_hu = [subject.ct.array[subject.labels.array == Label.MARROW].mean() for subject in subjects]
    assert abs(mean_diploe_hu[0] - mean_diploe_hu[1]) > 30


@pytest.mark.integration
def test_draw_subject_includes_neck_and_air_cavities(subjects):
    ct = subjects[0].ct
    neck_slice = ct.array[..., np.searchsorted(ct.grid.compute_axis_coordinates_mm(2), -115)]
    neck_area_cm2 = (neck_slice > -500).sum() / 100
    assert 80 < neck_area_cm2 < 220
    assert (neck_slice > 300).any()
    air_volume_ml = (ct.array[70:140, 100:195, 50:100] < -900).sum() / 1000
    assert 15 < air_volume_ml < 150


@pytest.mark.integration
def test_simulate_mr_image_has_low_signal_in_air_and_cortical_bone(subjects):
    t1, labels = simulate_t1(subjects[0], fat_shift_mm=(0, 0, 0), blur_mm=0), subjects[0].labels.array
    air_signal, bone_signal, gray_signal, white_signal = (
        np.median(t1[labels == label]) for label in (Label.AIR, Label.SKULL, Label.GREY, Label.WHITE)
    )
    assert max(air_signal, bone_signal) < 0.1 * white_signal < gray_signal < white_signal


@pytest.mark.integration
def test_simulate_mr_image_has_rayleigh_noise_in_air(subjects):
    air_values = simulate_t1(subjects[0], BIOGRAPH_MMR.grid(), noise_sd=0.05)[:10, :10]
    expected_mean, expected_sd = 50 * (np.pi / 2) ** 0.5, 50 * (2 - np.pi / 2) ** 0.5
    assert (air_values.mean(), air_values.std()) == pytest.approx((expected_mean, expected_sd), rel=0.03)


@pytest.mark.integration
def test_simulate_mr_image_shifts_fat_but_not_brain(subjects):
    grid = BIOGRAPH_MMR.grid()
    water_image, unshifted_image, shifted_image = (
        simulate_t1(subjects[0], grid, noise_sd=0, **overrides)
        for overrides in ({"fat_signal": 0}, {"fat_shift_mm": (0, 0, 0)}, {"fat_shift_mm": (0, 2, 0)})
    )
    fat_centroids_mm = [
        np.average(grid.compute_axis_coordinates_mm(1), weights=(t1 - water_image).sum(axis=(0, 2)))
        for t1 in (unshifted_image, shifted_image)
    ]
    assert fat_centroids_mm[1] - fat_centroids_mm[0] == pytest.approx(2, abs=0.5)
    np.testing.assert_array_equal(unshifted_image[54:74, 54:74, 60:80], shifted_image[54:74, 54:74, 60:80])


@pytest.mark.integration
def test_simulate_writes_consistent_mr_ct_mu_map_and_labels(head):
    csf_mask, brain_mask = head["labels"].array == Label.CSF, np.isin(head["labels"].array, BRAIN_LABELS)
    assert head["t1"].array[csf_mask].mean() < head["t1"].array[brain_mask].mean()
    assert head["t2"].array[csf_mask].mean() > head["t2"].array[brain_mask].mean()
    assert head["ct"].unit == Unit.HU
    assert mu_map(head["ct"]).array.sum() == pytest.approx(head["mu_map"].array.sum(), rel=0.01)
    assert head["brain_mask"].array[brain_mask].mean() > 0.99
