import csv
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from petlift import Acquisition, Grid, PetliftError, Unit, Volume, regions, simulate, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.metrics.image import compute_dice_coefficient
from petlift.registration import label_alignment
from petlift.registration.label_fusion import compute_weighted_vote
from petlift.segmentation import label_transfer
from petlift.transforms.resampling import resample_volume
from tests.scenes import (
    apply_motion,
    build_small_head,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
    select_regions,
)

GRID = Grid.create_centered((40, 30, 24), (2, 2, 2))
LEFT_MASK, RIGHT_MASK = create_sphere_mask(GRID, 14, (-19, 1, 1)), create_sphere_mask(GRID, 14, (19, 1, 1))
LABELS = Volume(np.uint16(3) * LEFT_MASK + np.uint16(1007) * RIGHT_MASK, GRID.affine, Unit.LABEL)
ACQUISITION = Acquisition(weight_kg=70, injected_bq=140e6, decay_correction="ADMIN")


def create_scan(left_bq_per_ml=4000.0, right_bq_per_ml=2000.0):
    activity = 500 + (left_bq_per_ml - 500) * LEFT_MASK + (right_bq_per_ml - 500) * RIGHT_MASK
    return replace(create_pet_volume(activity, GRID), acquisition=ACQUISITION)


def get_column(table, name):
    return [row[name] for row in table.rows]


def compute_label_dice(actual_labels, expected_labels, label_value):
    return compute_dice_coefficient(actual_labels.array == label_value, expected_labels.array == label_value)


def test_regions_reports_each_statistic_in_each_unit():
    image = create_scan()
    image.array[10, 15, 12] += 125_000  # A voxel of 0.008 mL adds 1,000 Bq/mL to the peak's 1 mL sphere.
    left_row, right_row = regions(image, labels=LABELS, suvr_region=[1007]).rows
    assert (left_row["label"], left_row["volume_ml"]) == (3, pytest.approx(11.5, rel=0.02))
    assert left_row["mean_bq_per_ml"] == pytest.approx(4000 + 125_000 / LEFT_MASK.sum())
    assert (left_row["max_bq_per_ml"], left_row["peak_bq_per_ml"]) == pytest.approx((129_000, 5000), rel=2e-3)
    assert (left_row["peak_suv"], left_row["peak_suvr"]) == pytest.approx((2.5, 2.5), rel=2e-3)
    assert (right_row["mean_suv"], right_row["max_suv"], right_row["mean_suvr"]) == pytest.approx((1, 1, 1))


def test_regions_preserves_laterality_for_any_label_axis_order_and_voxel_size():
    fine_labels = resample_volume(LABELS, Grid.create_centered((80, 60, 48), (1, 1, 1)))
    for labels in list(generate_axis_orientations(fine_labels))[::5]:
        assert get_column(regions(create_scan(), labels=labels), "mean_bq_per_ml") == [4000, 2000]


def test_regions_computes_reference_differences_with_suv_factor_of_each_scan():
    reference = replace(
        create_scan(4000, 2500).to_unit(Unit.KBQ_PER_ML), acquisition=replace(ACQUISITION, injected_bq=280e6)
    )
    table = regions(create_scan(), labels=LABELS, reference=reference)
    assert get_column(table, "mean_bq_per_ml_difference") == pytest.approx([0, -500], abs=0.01)
    assert get_column(table, "mean_suv_difference_percent") == pytest.approx([100, 60])


def test_regions_has_row_per_frame_and_excludes_nan():
    frames = np.stack([create_scan().array, create_scan(8000).array], 3)
    frames[:8] = np.nan
    table = regions(create_scan().with_array(frames), labels=LABELS)
    assert (get_column(table, "frame"), get_column(table, "mean_suv")) == ([1, 2, 1, 2], pytest.approx([2, 4, 1, 1]))
    assert table.rows[0]["voxels"] == LEFT_MASK[8:].sum()


def test_regions_command_uses_label_names_and_facts_and_explains_absent_column(petlift_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(replace(create_scan(), acquisition=replace(ACQUISITION, weight_kg=None)), "pet.nii")
    write_image(LABELS, "labels.nii.gz")
    (tmp_path / "labels.tsv").write_text("index\tname\n3\t=Left\n1007\tRight cerebellum\n")
    command = ("regions", "pet.nii", "--labels", "labels.nii.gz", "--suvr-region", "CEREBEL", "-o")
    exit_code, output_text = petlift_command(*command, "a.csv")
    assert (exit_code, "weight is missing" in output_text, "mean_suv," in (tmp_path / "a.csv").read_text()) == (
        0,
        True,
        False,
    )
    assert petlift_command(*command, "b.csv", "--weight", "70,0 kg")[0] == 0
    with (tmp_path / "b.csv").open() as file:
        assert [(row["name"], row["mean_suv"], row["mean_suvr"]) for row in csv.DictReader(file)] == [
            ("'=Left", "2", "2"),
            ("Right cerebellum", "1", "1"),
        ]


def test_regions_rejects_non_integer_or_displaced_labels():
    image, _, labels = build_small_head()
    with pytest.raises(PetliftError, match="whole numbers"):
        regions(image, labels=Volume(labels.array * 0.9, labels.affine))
    with pytest.raises(PetliftError, match="labels are out of alignment with the scan"):
        regions(image, labels=apply_motion(select_regions(labels), translation_mm=(0, 40, 30)))


def test_regions_accepts_whole_head_labels_that_enclose_activity():
    image, _, labels = build_small_head()
    assert (
        compute_label_dice(regions(image, labels=apply_motion(labels, translation_mm=(0.5, 0, 0))).labels, labels, 20)
        == 1
    )
    with pytest.raises(PetliftError, match="labels are out of alignment with the scan"):
        regions(image, labels=apply_motion(labels, translation_mm=(30, 0, 0)))


@pytest.mark.integration
@pytest.mark.parametrize(("affine", "scale_factor"), [(False, 1), (True, 1.05)])
def test_regions_transforms_labels_with_t1(affine, scale_factor):
    image, t1, labels = build_small_head()
    brain_labels = select_regions(labels)
    t1, displaced_labels = (
        apply_motion(volume, (9, -4, 7), (30, -120, 300), scale_factor) for volume in (t1, brain_labels)
    )
    actual_labels = regions(image, labels=displaced_labels, t1=t1, affine=affine).labels
    assert min(compute_label_dice(actual_labels, labels, label_value) for label_value in (20, 21)) > (
        0.7 if affine else 0.85
    )


@pytest.mark.integration
def test_regions_segments_hippocampi_despite_one_left_right_swapped_atlas():
    image, t1, labels = build_small_head()
    brain_labels = select_regions(labels)
    swapped_labels = brain_labels.with_array(np.where(brain_labels.array > 0, brain_labels.array ^ 1, 0))
    poses = (((8, 0, 5), (20, 0, -30), 1.1), ((-6, 4, 0), (0, 50, 0), 0.93), ((0, 0, 0), (0, 0, 0), 1))
    atlases = [
        (apply_motion(t1, *pose), apply_motion(atlas_labels, *pose))
        for atlas_labels, pose in zip((swapped_labels, brain_labels, brain_labels), poses, strict=True)
    ]
    actual_labels = regions(image, t1=t1, atlases=atlases).labels
    assert min(compute_label_dice(actual_labels, labels, label_value) for label_value in (20, 21)) > 0.8
    assert set(np.unique(actual_labels.array)) == set(np.unique(brain_labels.array))
    with pytest.raises(PetliftError, match="Atlas 1 does not fit"):
        regions(image, t1=Volume(image.array, image.affine), atlases=atlases[:1])


def test_compute_weighted_vote_selects_label_with_largest_weight():
    votes = [
        (np.array(labels), np.array(weights))
        for labels, weights in (([2, 2], [1, 1]), ([2, 2], [1, 1]), ([8, 8], [3, 1]))
    ]
    assert compute_weighted_vote(votes).tolist() == [8, 2]


@pytest.mark.slow
def test_regions_does_not_match_pet_brain_with_t1_scalp(tmp_path):
    case = read_cohort(simulate(tmp_path / "head", subjects=1, lesions=0))[0]
    image, t1, labels = map(case.read_image, ("full_dose", "t1", "labels"))
    for motion in ((), ((9, -3, 5), (26, -14, 49))):
        actual_labels = regions(image, labels=apply_motion(labels, *motion), t1=apply_motion(t1, *motion)).labels
        assert compute_label_dice(actual_labels, labels, 20) > 0.9


def test_regions_limits_nan_frame_to_its_own_rows():
    frames = np.stack([create_scan().array, np.full(GRID.shape, np.nan), create_scan(8000).array], 3)
    frames[:8, ..., 2] = np.nan
    table = regions(create_scan().with_array(frames), labels=LABELS, suvr_region=[1007])
    np.testing.assert_allclose(get_column(table, "mean_suvr"), [2, np.nan, 4, 1, np.nan, 1])
    assert get_column(table, "voxels")[:3] == [LEFT_MASK.sum(), 0, LEFT_MASK[8:].sum()]


def test_regions_does_not_overwrite_labels_or_label_table(petlift_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(create_scan(), "pet.nii")
    write_image(LABELS, "labels.nii")
    (tmp_path / "labels.csv").write_text("index,name\n3,Left\n1007,Right\n")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = ("regions", "pet.nii", "--labels", "labels.nii", "--overwrite", "-o")
    for output_arguments in (
        ["labels.csv"],
        ["a.csv", "--labels-out", "labels.nii"],
        ["a.csv", "--labels-out", "pet.nii.gz"],
    ):
        exit_code, output_text = petlift_command(*command, *output_arguments)
        assert (exit_code, "input" in output_text) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_regions_classifies_label_extent_once(monkeypatch):
    image, _, labels = build_small_head()
    spy = Mock(wraps=label_alignment.is_whole_brain)
    for module in (label_alignment, label_transfer):
        monkeypatch.setattr(module, "is_whole_brain", spy)
    regions(image, labels=labels)
    assert spy.call_count == 1


def test_regions_rejects_small_rois_outside_head():
    image, _, labels = build_small_head()
    hippocampal_labels = labels.with_array(labels.array * np.isin(labels.array, (20, 21)))
    with pytest.raises(PetliftError, match="labels do not overlap the head"):
        regions(image, labels=apply_motion(hippocampal_labels, translation_mm=(150, 0, 0)))
