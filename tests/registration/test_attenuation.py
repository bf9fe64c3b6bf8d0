from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    BIOGRAPH_MMR,
    Grid,
    Osem,
    PetliftError,
    SinogramFile,
    Unit,
    Volume,
    convert,
    draw_counts,
    expected_counts,
    project,
    read_image,
    reconstruct,
    write_image,
    write_sinogram,
)
from petlift.registration.mu_map_alignment import align_mu_map, measure_mu_map_offset
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests.dicom_series import create_slices, save_series
from tests.scenes import apply_motion, build_coarse_head, create_pet_volume, create_sphere_mask

SCANNER = replace(
    BIOGRAPH_MMR, rings=20, ring_pitch_mm=10, crystals_per_ring=168, radial_bins=70, span=1, max_ring_difference=1
)
RECONSTRUCTION_OPTIONS = {"voxel_mm": 5, "size": 49, "subsets": 7, "iterations": 2, "fwhm_mm": 6}


@pytest.fixture(name="sinogram_path", scope="module")
def create_sinogram_path(tmp_path_factory):
    activity, _, _, mu_map = build_coarse_head()
    project(activity, path := tmp_path_factory.mktemp("scan") / "head.hs", scanner=SCANNER, mu_map=mu_map, counts=5e7)
    return path


def compute_max_relative_error(image, expected):
    return np.abs(image.array - expected.array).max() / expected.array.max()


@pytest.mark.integration
@pytest.mark.parametrize("shift_mm", [(8, 0, 0), (0, 0, -8), (0, 150, 0)])
def test_reconstruct_rejects_shifted_mu_map_and_register_restores_image(sinogram_path, shift_mm):
    mu_map = build_coarse_head()[3]
    with pytest.raises(PetliftError, match=f"by {np.linalg.norm(shift_mm):.0f} mm.*register=True"):
        reconstruct(sinogram_path, mu_map=apply_motion(mu_map, translation_mm=shift_mm), **RECONSTRUCTION_OPTIONS)
    registered_image = reconstruct(
        sinogram_path, mu_map=apply_motion(mu_map, translation_mm=shift_mm), register=True, **RECONSTRUCTION_OPTIONS
    )
    assert (
        compute_max_relative_error(
            registered_image, reconstruct(sinogram_path, mu_map=mu_map, **RECONSTRUCTION_OPTIONS)
        )
        < 0.03
    )


@pytest.mark.integration
def test_reconstruct_checks_alignment_of_mu_map_without_bone(sinogram_path):
    mu_map = build_coarse_head()[3]
    dixon_map = mu_map.with_array(mu_map.array.clip(max=0.1))
    assert reconstruct(sinogram_path, mu_map=dixon_map, **RECONSTRUCTION_OPTIONS).acquisition.attenuation_corrected
    with pytest.raises(PetliftError, match="out of alignment"):
        reconstruct(sinogram_path, mu_map=apply_motion(dixon_map, translation_mm=(0, 8, 0)), **RECONSTRUCTION_OPTIONS)


def test_reconstruct_rejects_mu_map_that_covers_part_of_head(sinogram_path):
    mu_map = build_coarse_head()[3]
    with pytest.raises(PetliftError, match="of the activity lies outside the attenuation map"):
        reconstruct(sinogram_path, mu_map=replace(mu_map, array=mu_map.array[..., :40]), **RECONSTRUCTION_OPTIONS)


@pytest.mark.integration
def test_force_accepts_shifted_mu_map_and_is_recorded(petlift_command, sinogram_path, tmp_path):
    write_image(apply_motion(build_coarse_head()[3], translation_mm=(15, 0, 0)), tmp_path / "mu.nii")
    command = [
        "reconstruct",
        sinogram_path,
        "--mu-map",
        tmp_path / "mu.nii",
        "--subsets",
        7,
        "-o",
        tmp_path / "out.nii",
    ]
    assert (petlift_command(*command)[0], petlift_command(*command, "--force")[0]) == (2, 0)
    assert "--force" in (tmp_path / "out.json").read_text()
    project(build_coarse_head()[0], tmp_path / "a.hs", scanner=SCANNER, mu_map=tmp_path / "mu.nii", force=True)
    assert (
        SinogramFile.open(tmp_path / "a.hs").calibration.forced,
        SinogramFile.open(sinogram_path).calibration.forced,
    ) == (
        True,
        False,
    )


@pytest.mark.integration
@pytest.mark.parametrize("shift_mm", [(0, 9, 0), (150, 0, 0)])
def test_project_rejects_shifted_mu_map_and_register_restores_sinogram(shift_mm):
    activity, _, _, mu_map = build_coarse_head()
    with pytest.raises(PetliftError, match="out of alignment"):
        project(activity, scanner=SCANNER, mu_map=apply_motion(mu_map, translation_mm=shift_mm))
    actual = project(
        activity, scanner=SCANNER, mu_map=apply_motion(mu_map, translation_mm=shift_mm), register=True
    ).values
    expected = project(activity, scanner=SCANNER, mu_map=mu_map).values
    assert np.abs(actual - expected).max() < 0.03 * expected.max()


def test_project_accepts_nan_background_and_rejects_nan_in_head():
    activity = build_coarse_head()[0]
    nan_background_image = activity.with_array(np.where(activity.array > 0, activity.array, np.nan))
    np.testing.assert_array_equal(
        *(project(image, scanner=SCANNER).values for image in (activity, nan_background_image))
    )
    with pytest.raises(PetliftError, match="NaN beside"):
        project(
            activity.with_array(np.where(create_sphere_mask(activity.grid, 20), np.nan, activity.array)),
            scanner=SCANNER,
        )


@pytest.mark.integration
def test_align_mu_map_checks_coverage_on_request():
    activity, _, _, mu_map = build_coarse_head()
    truncated_map = replace(mu_map, array=mu_map.array[..., :40])
    for register in (False, True):
        align_mu_map(mu_map, activity, register=register, hint="", check_coverage=True)
        with pytest.raises(PetliftError, match="outside the attenuation map"):
            align_mu_map(truncated_map, activity, register=register, hint="", check_coverage=True)


@pytest.mark.integration
@pytest.mark.parametrize("size", [21, 35])
def test_reconstruct_on_grid_smaller_than_head_equals_crop_of_full_image(sinogram_path, size):
    options = RECONSTRUCTION_OPTIONS | {"mu_map": build_coarse_head()[3]}
    cropped_image, full_image = (
        reconstruct(sinogram_path, **options | {"size": size}),
        reconstruct(sinogram_path, **options),
    )
    assert cropped_image.grid.shape[:2] == (size, size)
    assert compute_max_relative_error(cropped_image, resample_volume(full_image, cropped_image.grid)) < 0.02


def test_reconstruct_detects_weak_source_outside_grid_and_ignores_scatter(tmp_path):
    grid = SCANNER.grid(71, 5)
    for source_bq_per_ml, is_cropped in ((0, False), (2000, True)):
        activity = create_pet_volume(
            1000 * create_sphere_mask(grid, 60) + source_bq_per_ml * create_sphere_mask(grid, 12, (150, 0, 0)), grid
        )
        counts = expected_counts(activity, SCANNER, duration_s=600)
        prompts = draw_counts(counts.prompts, np.random.default_rng(0))
        for name, values in (("prompts", prompts), ("additive", counts.additive)):
            write_sinogram(values, tmp_path / f"{name}.hs", overwrite=True)
        image = reconstruct(
            tmp_path / "prompts.hs", additive=tmp_path / "additive.hs", **RECONSTRUCTION_OPTIONS | {"size": 33}
        )
        assert ("grid" in image.acquisition.rules) == is_cropped


def test_osem_rejects_grid_smaller_than_activity():
    grid = SCANNER.grid(49, 5)
    counts = expected_counts(create_pet_volume(1000 * create_sphere_mask(grid, 70), grid), SCANNER, duration_s=600)
    large_grid_osem, small_grid_osem = (
        Osem(counts.multiplicative, counts.additive, SCANNER.grid(size, 5), subsets=7) for size in (35, 21)
    )
    assert large_grid_osem.reconstruct(counts.prompts).array[17, 17, 19] == pytest.approx(1000, rel=0.03)
    with pytest.raises(PetliftError, match="contains all the activity"):
        small_grid_osem.reconstruct(counts.prompts)


@pytest.mark.integration
def test_measure_mu_map_offset_detects_8_mm_shift_of_real_transmission_scan(data):
    export_path = data / "phantom-scans" / "GeneralElectricAdvance-NIMH.zip"
    scan, mu_map = read_image(export_path, series="2d_unif"), read_image(export_path, series="long_trans")
    assert not measure_mu_map_offset(mu_map, scan).is_significant
    assert measure_mu_map_offset(apply_motion(mu_map, translation_mm=(0, 8, 0)), scan).is_significant


@pytest.mark.integration
def test_convert_checks_mu_map_alignment_with_vendor_template(tmp_path):
    mu_map = build_coarse_head()[3]
    pixel_values = np.rint(10_000 * mu_map.array.T.clip(max=0.1)).astype(np.uint16)
    template_directory = save_series(
        create_slices(pixel_values, modality="MR", slice_step_mm=(0, 0, 3), PixelSpacing=[3, 3]), tmp_path / "template"
    )
    aligned_map = replace(mu_map, affine=read_image(template_directory).affine)
    shifted_map, options = (
        apply_motion(aligned_map, translation_mm=(0, 9, 0)),
        {"format": "dicom", "like": template_directory},
    )
    with pytest.raises(PetliftError, match="out of alignment with the scanner's own by 9 mm"):
        convert(shifted_map, tmp_path / "refused", **options)
    convert(aligned_map, tmp_path / "expected", **options)
    convert(shifted_map, tmp_path / "actual", register=True, **options)
    actual, expected = (read_image(tmp_path / name).array for name in ("actual", "expected"))
    assert np.corrcoef(actual.flat, expected.flat)[0, 1] > 0.99


@pytest.mark.integration
def test_reconstruct_rejects_mu_map_whose_skull_matches_another_layer(tmp_path):
    grid = Grid.create_centered((64, 80, 56), (3, 3, 3))
    x, y, z = grid.mesh_mm()
    normalized_radius = np.sqrt((x / 68) ** 2 + (y / 85) ** 2 + (z / 60) ** 2)
    activity = smooth_volume(
        create_pet_volume(np.select([normalized_radius < 0.8, normalized_radius < 1], [5000, 17000]), grid), 5.6
    )
    mu_map = Volume(
        np.select([np.abs(normalized_radius - 1.06) < 0.04, normalized_radius < 1.15], [0.146, 0.096]),
        grid.affine,
        Unit.PER_CM,
    )
    project(activity, tmp_path / "a.hs", scanner=SCANNER, mu_map=mu_map)
    assert reconstruct(tmp_path / "a.hs", mu_map=mu_map, **RECONSTRUCTION_OPTIONS).unit == Unit.BQ_PER_ML
    with pytest.raises(PetliftError, match="out of alignment"):
        reconstruct(tmp_path / "a.hs", mu_map=apply_motion(mu_map, translation_mm=(15, 0, 0)), **RECONSTRUCTION_OPTIONS)
