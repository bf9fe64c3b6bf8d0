from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlift import Unit, Volume, read_image
from petlift.runtime.errors import DataError
from petlift.simulation.heads import STANDARD_GRID, build_head_from_labels, build_head_from_pet, load_builtin_head
from petlift.simulation.labels import BRAIN_LABELS, UPTAKE_BQ_PER_ML, Label, Tracer
from petlift.simulation.subjects import draw_subject
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.scenes import compute_center_of_mass_mm, create_folded_sphere, create_pet_volume, create_sphere_mask

HIPPOCAMPUS_LABELS = (Label.LEFT_HIPPOCAMPUS, Label.RIGHT_HIPPOCAMPUS)


def create_subject(seed=0, anatomy=None, **options):
    return draw_subject(anatomy or load_builtin_head(), np.random.default_rng(seed), **options)


def compute_mean_uptake(subject, labels):
    return subject.activity.array[np.isin(subject.labels.array, labels)].mean()


def compute_uptake_ratio(subject, target_labels, reference_labels):
    return compute_mean_uptake(subject, target_labels) / compute_mean_uptake(subject, reference_labels)


def compute_volume_ml(subject, labels):
    return np.isin(subject.labels.array, labels).sum() / 1000


def create_brainweb_labels():
    """Return the built-in head with its regions merged into grey matter."""
    labels = load_builtin_head().labels
    return np.where(labels > Label.MARROW, Label.GREY, labels)


def assert_hippocampus_size_and_position(anatomy):
    for label, side_sign in zip(HIPPOCAMPUS_LABELS, (-1, 1), strict=True):
        voxel_indices = np.argwhere(anatomy.labels == label)
        assert 2000 < len(voxel_indices) < 6000
        np.testing.assert_allclose(STANDARD_GRID.to_mm(voxel_indices).mean(axis=0), (27 * side_sign, -22, -14), atol=4)


def test_load_builtin_head_has_hippocampi_and_no_air_adjacent_to_brain():
    anatomy = load_builtin_head()
    assert_hippocampus_size_and_position(anatomy)
    dilated_brain_mask = ndimage.binary_dilation(np.isin(anatomy.labels, BRAIN_LABELS))
    assert np.mean(anatomy.labels[dilated_brain_mask] == Label.AIR) < 1e-3


@pytest.mark.integration
def test_draw_subject_varies_shape_and_regional_uptake():
    subjects = create_subject(1), create_subject(2)
    assert 0.02 < np.mean((subjects[0].labels.array > 0) != (subjects[1].labels.array > 0)) < 0.2
    uptake_ratios = [compute_uptake_ratio(subject, Label.LEFT_FRONTAL, Label.LEFT_CEREBELLUM) for subject in subjects]
    assert 0.01 < abs(uptake_ratios[0] / uptake_ratios[1] - 1) < 0.4
    for subject in subjects:
        left_x, right_x = (np.argwhere(subject.labels.array == label)[:, 0].mean() for label in HIPPOCAMPUS_LABELS)
        assert left_x < right_x
        assert 2.5 < compute_uptake_ratio(subject, Label.GREY, Label.WHITE) < 6


@pytest.mark.integration
def test_draw_subject_with_mci_has_atrophy_and_lower_hippocampal_and_temporoparietal_uptake():
    normal_subject, mci_subject = create_subject(3), create_subject(3, has_mci=True)
    normal_volume_ml = compute_volume_ml(normal_subject, HIPPOCAMPUS_LABELS)
    assert compute_volume_ml(mci_subject, HIPPOCAMPUS_LABELS) < 0.9 * normal_volume_ml
    assert compute_volume_ml(mci_subject, Label.CSF) > compute_volume_ml(normal_subject, Label.CSF)
    for region_labels in (HIPPOCAMPUS_LABELS, (Label.LEFT_TEMPOROPARIETAL, Label.RIGHT_TEMPOROPARIETAL)):
        normal_ratio = compute_uptake_ratio(normal_subject, region_labels, BRAIN_LABELS)
        assert compute_uptake_ratio(mci_subject, region_labels, BRAIN_LABELS) < 0.92 * normal_ratio


@pytest.mark.integration
def test_draw_subject_lesions_have_recorded_contrast_and_leave_labels_and_ct_unchanged():
    baseline_subject, lesion_subject = create_subject(4), create_subject(4, lesion_count=4)
    assert [lesion.contrast > 1 for lesion in lesion_subject.lesions] == [True, False, True, False]
    for lesion in lesion_subject.lesions:
        lesion_mask = lesion.compute_mask(baseline_subject.activity.grid)
        baseline_mean = baseline_subject.activity.array[lesion_mask].mean()
        measured_contrast = lesion_subject.activity.array[lesion_mask].mean() / baseline_mean
        assert measured_contrast == pytest.approx(lesion.contrast, rel=1e-4)
    np.testing.assert_array_equal(baseline_subject.labels.array, lesion_subject.labels.array)
    np.testing.assert_array_equal(baseline_subject.ct.array, lesion_subject.ct.array)


def test_build_head_from_labels_translates_to_standard_space():
    affine = STANDARD_GRID.affine.copy()
    affine[:3, 3] += (90, 120, -60)
    assert_hippocampus_size_and_position(build_head_from_labels(Volume(create_brainweb_labels(), affine)))


def test_build_head_from_labels_adds_hippocampi_to_brainweb_head(data):
    label_volume = read_image(data / "brainweb" / "subject04_labels.nii.gz")
    assert_hippocampus_size_and_position(build_head_from_labels(label_volume))


def test_build_head_from_labels_rejects_swapped_labels_and_pet_image():
    swapped_labels = np.array([0, 1, 3, 2, *range(4, 12)])[create_brainweb_labels()]
    with pytest.raises(DataError, match="white matter"):
        build_head_from_labels(Volume(swapped_labels, STANDARD_GRID.affine))
    with pytest.raises(DataError, match="`from_pet`"):
        build_head_from_labels(create_folded_sphere())


@pytest.mark.integration
def test_build_head_from_pet_preserves_total_activity_and_lesion_position():
    activity = UPTAKE_BQ_PER_ML[Tracer.FDG][load_builtin_head().labels] / 1000
    activity[create_sphere_mask(STANDARD_GRID, 8, (-35, 0, 25))] = 100
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("xz", (12, -8), degrees=True).as_matrix(), (30, -200, 500)
    pet = resample_volume(
        smooth_volume(create_pet_volume(activity, STANDARD_GRID, Unit.KBQ_PER_ML), 6),
        STANDARD_GRID.create_centered((90,) * 3, (2.7,) * 3),
    )
    anatomy = build_head_from_pet(replace(pet, affine=pose @ pet.affine))
    np.testing.assert_allclose(
        compute_center_of_mass_mm(create_pet_volume(anatomy.pet_bq_per_ml, STANDARD_GRID)), (-35, 0, 25), atol=2
    )
    assert anatomy.pet_bq_per_ml.sum() == pytest.approx(1000 * activity.sum(), rel=0.05)
    assert create_subject(anatomy=anatomy).is_psf_blurred
