from dataclasses import replace

import numpy as np
import pytest

from petlift import PetliftError, Unit, Volume, prepare, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.metrics.image import compute_dice_coefficient
from petlift.pseudoct.samples import prepare_ct_sample
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.registration.known_motion import add_couch, measure_ct_registration_errors, measure_visible_human_errors_mm
from tests.scenes import apply_motion


def write_site_cohort(directory, **images):
    for name, image in images.items():
        write_image(image, directory / "site" / "subject-1" / f"{name}.nii")
    return directory / "site"


@pytest.mark.integration
def test_register_ct_to_mr_recovers_rigid_motion_and_neck_flexion(head):
    errors = measure_ct_registration_errors(head["t1"], head["ct"], seed=0)
    assert errors.mean_skull_mm < 1
    assert errors.mean_spine_mm < errors.rigid_mean_spine_mm / 2


@pytest.mark.integration
def test_register_ct_to_mr_aligns_real_ct_with_t1(data):
    mean_error_mm, _ = measure_visible_human_errors_mm(data / "visible-human")
    assert mean_error_mm < 2


@pytest.mark.integration
def test_prepare_removes_couch_and_writes_trainable_case(petlift_command, head, tmp_path):
    ct = add_couch(head["ct"])
    truncated_ct = Volume(np.where(ct.array > -1000, ct.array, -3024)[..., :100], ct.affine)
    t2 = apply_motion(head["t2"], (3, 0, 0), (0, 8, 0))
    cohort_directory = write_site_cohort(
        tmp_path, t1=head["t1"], t2=t2, ct=apply_motion(truncated_ct, (8, -3, 5), (20, -150, 900))
    )
    exit_code, output_text = petlift_command("prepare", cohort_directory, "-o", tmp_path / "out")
    assert (exit_code, "train physics" in output_text) == (0, True)
    (case,) = read_cohort(tmp_path / "out")
    actual_images = {column: case.read_image(column) for column in case.images}
    expected_arrays = {
        column: resample_volume(image, actual_images["t1"].grid, fill_value=-1000 * (column == "ct")).array
        for column, image in head.items()
    }
    hu_values, valid_mask = actual_images["ct"].array, np.isfinite(actual_images["ct"].array)
    hardware_mask = resample_volume(ct.with_array(ct.array - head["ct"].array), actual_images["t1"].grid).array > 1000
    assert actual_images["ct"].unit == Unit.HU
    assert hardware_mask.sum() > 1000
    assert np.mean(hu_values[hardware_mask & valid_mask] > -500) < 0.05
    assert compute_dice_coefficient(hu_values > 300, valid_mask & (expected_arrays["ct"] > 300)) > 0.88
    assert not valid_mask[(actual_images["t1"].grid.mesh_mm()[2] > 84) & (expected_arrays["ct"] > 0)].any()
    assert compute_dice_coefficient(actual_images["brain_mask"].array > 0, expected_arrays["brain_mask"] > 0) > 0.95
    assert np.corrcoef(actual_images["t2"].array.flat, expected_arrays["t2"].flat)[0, 1] > 0.98
    assert (
        np.corrcoef(smooth_volume(actual_images["activity"], 6).array.flat, expected_arrays["activity"].flat)[0, 1]
        > 0.85
    )
    assert (tmp_path / "out" / "subject-1" / "overlay.png").stat().st_size > 100_000
    assert prepare_ct_sample(case, ("t1", "t2"), tmp_path / "sample.npy").load_channels().shape[0] == 3


@pytest.mark.slow
def test_prepare_resamples_all_images_to_pet_grid(head, tmp_path):
    scan = apply_motion(
        resample_volume(
            smooth_volume(head["activity"], 5), head["t1"].grid.create_centered((90, 90, 80), (2.8, 2.8, 3))
        ),
        translation_mm=(0, 0, 50),
    )
    site_mask = Volume((scan.array > 9000).astype(np.uint8), scan.affine, Unit.LABEL)
    prepare(write_site_cohort(tmp_path, mr=head["t1"], ct=head["ct"], pet=scan, mask=site_mask), tmp_path / "out")
    (case,) = read_cohort(tmp_path / "out")
    np.testing.assert_array_equal(case.read_image("mask").array, site_mask.array)
    assert all(case.read_image(column).grid.has_same_geometry(scan.grid) for column in case.images)
    np.testing.assert_array_equal(case.read_image("activity").array, scan.array)
    assert (
        compute_dice_coefficient(
            case.read_image("ct").array > 300,
            resample_volume(apply_motion(head["ct"], translation_mm=(0, 0, 50)), scan.grid).array > 300,
        )
        > 0.85
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    ("create_invalid_images", "expected_message"),
    [
        (
            lambda images: {"t1": images["t1"].with_array(images["t1"].array * images["brain_mask"].array)},
            "skull-stripped",
        ),
        (lambda images: {"ct": apply_motion(images["ct"], scale_factor=0.8)}, "same head"),
        (lambda images: {"ct": images["ct"].with_array(images["ct"].array + 1000)}, "not in HU"),
        (lambda images: {"ct": replace(images["ct"], array=images["ct"].array[..., 70:90])}, "too little|registered"),
    ],
)
def test_prepare_rejects_invalid_mr_ct_pair(head, tmp_path, create_invalid_images, expected_message):
    with pytest.raises(PetliftError, match=expected_message):
        prepare(
            write_site_cohort(tmp_path, **{"t1": head["t1"], "ct": head["ct"]} | create_invalid_images(head)),
            tmp_path / "out",
        )
