import numpy as np
import pytest

from petlift import Grid, PetliftError, Unit, Volume, evaluate, prepare, write_image
from petlift.datasets.cohorts import read_cohort
from petlift.denoising.pairs import prepare_pair
from petlift.denoising.recipes import create_denoiser_recipe
from petlift.io.tables import write_table
from petlift.metrics.image import compute_dice_coefficient
from petlift.transforms.acquired_region import find_imaged_region
from petlift.transforms.resampling import resample_volume
from tests.scenes import (
    add_noise,
    apply_motion,
    build_coarse_head,
    create_folded_sphere,
    create_sphere_mask,
    select_regions,
)


def write_case(directory, **images):
    for column, image in images.items():
        write_image(image, directory / f"{column}.nii")
    write_table([{"subject": "a"} | {column: f"{column}.nii" for column in images}], directory / "manifest.csv")
    return directory


def build_pair():
    activity = build_coarse_head()[0]
    return {"low_dose": add_noise(activity, 0.2), "full_dose": add_noise(activity, 0.04, 1)}


def prepare_case(tmp_path, images, **options):
    prepare(write_case(tmp_path / "site", **images), tmp_path / "out", **options)
    (case,) = read_cohort(tmp_path / "out")
    return {column: case.read_image(column) for column in case.images}


def compute_dice(actual, expected):
    return compute_dice_coefficient(resample_volume(actual, expected.grid).array > 0, expected.array > 0)


def create_lesion_labels(grid):
    return Volume(create_sphere_mask(grid, 12, (30, 20, 10)).astype(np.uint8), grid.affine, Unit.LABEL)


@pytest.mark.integration
def test_prepare_transforms_only_images_in_t1_space(tmp_path):
    activity, t1, labels, mu_map = build_coarse_head()
    t1_space_images = {"t1": t1, "labels": select_regions(labels), "lesions": create_lesion_labels(t1.grid)}
    pet_space_images = {"mask": create_lesion_labels(activity.grid), "mu_map": mu_map}
    prepared_images = prepare_case(
        tmp_path,
        build_pair()
        | pet_space_images
        | {column: apply_motion(image, translation_mm=(0, 0, 12)) for column, image in t1_space_images.items()},
    )
    assert min(compute_dice(prepared_images[column], t1_space_images[column]) for column in ("labels", "lesions")) > 0.9
    assert all(prepared_images[column].grid.has_same_geometry(activity.grid) for column in pet_space_images)


@pytest.mark.slow
@pytest.mark.parametrize("label_shift_mm", [0, 12])
def test_prepare_measures_label_space_if_all_grids_match(tmp_path, label_shift_mm):
    activity, t1, labels, _ = build_coarse_head()
    shifted_images = {
        "t1": apply_motion(t1, translation_mm=(0, 12, 0)),
        "labels": apply_motion(select_regions(labels), translation_mm=(0, label_shift_mm, 0)),
    }
    resampled_images = {column: resample_volume(image, activity.grid) for column, image in shifted_images.items()}
    prepared_images = prepare_case(tmp_path, build_pair() | resampled_images)
    assert compute_dice(prepared_images["labels"], resample_volume(select_regions(labels), activity.grid)) > 0.9


@pytest.mark.slow
def test_prepare_rejects_roi_of_ambiguous_space_and_misaligned_labels(tmp_path):
    activity, t1, labels, _ = build_coarse_head()
    images = build_pair() | {"t1": resample_volume(apply_motion(t1, translation_mm=(0, 12, 0)), activity.grid)}
    with pytest.raises(PetliftError, match="lesions could have been drawn on low_dose or on t1"):
        prepare_case(tmp_path / "a", images | {"lesions": create_lesion_labels(activity.grid)})
    with pytest.raises(PetliftError, match="labels is aligned with none of"):
        prepare_case(tmp_path / "b", images | {"labels": apply_motion(labels, translation_mm=(15, 0, 0))})


@pytest.mark.integration
def test_prepare_keeps_missing_voxels_and_detects_no_motion(tmp_path):
    pair = build_pair()
    missing_mask = np.broadcast_to(pair["full_dose"].grid.mesh_mm()[2] < -30, pair["full_dose"].grid.shape)
    pair["full_dose"].array[missing_mask] = np.nan
    np.testing.assert_array_equal(prepare_case(tmp_path, pair)["full_dose"].array, pair["full_dose"].array)


@pytest.mark.slow
def test_prepare_is_invariant_to_zero_padding_of_t1(head, tmp_path):
    t1 = head["t1"]
    cropped_t1 = Volume(t1.array[..., 25:], t1.grid.translate_origin(np.array([0, 0, 25 * t1.grid.voxel_mm[2]])).affine)
    padded_t1 = t1.with_array(t1.array * (np.arange(t1.grid.shape[2]) >= 25))
    expected, actual = (
        prepare_case(tmp_path / name, {"t1": image, "ct": head["ct"]})
        for name, image in (("a", cropped_t1), ("b", padded_t1))
    )
    for column in ("ct", "mask", "brain_mask"):
        assert actual[column].grid.has_same_geometry(expected[column].grid)
        np.testing.assert_allclose(actual[column].array, expected[column].array, atol=0.01)


def test_find_imaged_region_detects_oblique_padding_and_ignores_masked_background():
    grid = Grid.create_centered((40, 40, 40), (4, 4, 4))
    _, y, z = grid.mesh_mm()
    fov_mask, head_mask = np.broadcast_to(z > 0.3 * y - 30, grid.shape), create_sphere_mask(grid, 60)
    noise = np.random.default_rng(0).integers(0, 8, grid.shape)
    assert (
        compute_dice_coefficient(
            find_imaged_region(Volume((500 * head_mask + noise) * fov_mask, grid.affine)).array > 0, fov_mask
        )
        > 0.99
    )
    assert find_imaged_region(Volume(500 * head_mask, grid.affine)).array.all()


@pytest.mark.integration
def test_evaluate_rejects_misaligned_pair_or_labels(tmp_path):
    pair, labels = build_pair(), build_coarse_head()[2]
    shifted_scan = resample_volume(apply_motion(pair["low_dose"], translation_mm=(9, 0, 0)), pair["low_dose"].grid)
    with pytest.raises(PetliftError, match="low_dose is out of alignment with full_dose by 9 mm"):
        evaluate("default", write_case(tmp_path / "a", **pair | {"low_dose": shifted_scan}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(PetliftError, match="labels are out of alignment with full_dose"):
        evaluate(
            "default",
            write_case(tmp_path / "b", **pair, labels=apply_motion(labels, translation_mm=(9, 0, 0))),
            tmp_path / "out",
        )


@pytest.mark.slow
def test_evaluate_excludes_missing_voxels_from_scores(tmp_path):
    complete_pair, incomplete_pair = build_pair(), build_pair()
    incomplete_pair["low_dose"].array[..., :22] = np.nan
    expected, actual = (
        evaluate("default", write_case(tmp_path / name, **pair), tmp_path / f"{name}-report").cases[1].scores
        for name, pair in (("a", complete_pair), ("b", incomplete_pair))
    )
    for method in ("input", "model"):
        assert actual[method]["nmse"] == pytest.approx(expected[method]["nmse"], rel=0.1)


@pytest.mark.parametrize("column", ["low_dose", "t1"])
def test_prepare_pair_rejects_misaligned_scan_or_guide(tmp_path, column):
    images = build_pair() | {"t1": build_coarse_head()[1]}
    images[column] = resample_volume(apply_motion(images[column], translation_mm=(0, 0, 9)), images[column].grid)
    (case,) = read_cohort(write_case(tmp_path, **images))
    with pytest.raises(PetliftError, match=f"{column} is out of alignment with full_dose by 9 mm"):
        prepare_pair(case, create_denoiser_recipe("compact", {"guides": ("t1",)}), tmp_path / "pair.npy")


@pytest.mark.integration
def test_evaluate_records_force_in_report(tmp_path):
    ground_truth = create_folded_sphere(shape=(24, 24, 24), voxel_mm=4)
    cohort_directory = write_case(
        tmp_path / "site", low_dose=add_noise(ground_truth), full_dose=add_noise(ground_truth, 0.03, 1)
    )
    assert evaluate("default", cohort_directory, tmp_path / "out", force=True).forced
    assert "force=True" in (tmp_path / "out" / "report.html").read_text()
