import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petlift import Grid, Unit, Volume
from petlift.registration.image_alignment import measure_image_offset
from petlift.registration.label_alignment import measure_label_offset
from petlift.registration.mu_map_alignment import measure_mu_map_offset
from petlift.registration.optimizer import interpolate_with_gradient, sample_image
from petlift.registration.sampling import ImageDownsampler
from petlift.transforms.resampling import resample_volume
from tests.scenes import (
    add_noise,
    apply_motion,
    build_coarse_head,
    compute_cylinder_fractions,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
    select_regions,
)

GRID = Grid.create_centered((64, 64, 44), (4, 4, 4))


def test_interpolate_with_gradient_matches_scipy_and_finite_differences():
    rng = np.random.default_rng(0)
    image = apply_motion(Volume(rng.random((6, 7, 5)), np.diag([2.0, 3, 4, 1])), (20, -10, 35), (4, 0, -3))
    points_mm = image.grid.to_mm(rng.integers(-2, 8, (200, 3)) + rng.uniform(0.1, 0.9, (200, 3)))
    values, gradients = interpolate_with_gradient(image, points_mm)
    np.testing.assert_allclose(values, sample_image(image, points_mm), atol=1e-5)
    for axis, step_mm in enumerate(0.01 * np.eye(3)):
        difference = sample_image(image, points_mm + step_mm) - sample_image(image, points_mm - step_mm)
        np.testing.assert_allclose(gradients[:, axis], difference / 0.02, atol=1e-3)


@pytest.mark.integration
@pytest.mark.parametrize("tracer", ["fdg", "amyloid", "striatal"])
def test_label_and_mu_map_offsets_are_measured_for_any_tracer(tracer):
    activity, _, labels, mu_map = build_coarse_head(tracer)
    scan, shift_mm = add_noise(activity, 0.3), np.array([4.0, -5, 5])
    for measure_offset, image in ((measure_label_offset, select_regions(labels)), (measure_mu_map_offset, mu_map)):
        assert not measure_offset(image, scan).is_significant
        offset = measure_offset(apply_motion(image, translation_mm=shift_mm), scan)
        assert offset.is_significant
        np.testing.assert_allclose(offset.translation_mm, -shift_mm, atol=1.5)


@pytest.mark.integration
@settings(max_examples=6)
@given(st.tuples(*[st.integers(-10, 10)] * 3), st.tuples(*[st.integers(-60, 60)] * 3), st.integers(0, 47))
def test_measure_label_offset_recovers_any_rigid_motion_in_any_axis_order(
    rotation_degrees, shift_mm, orientation_index
):
    activity, _, labels, _ = build_coarse_head()
    region_labels = list(generate_axis_orientations(select_regions(labels)))[orientation_index]
    displaced_labels = apply_motion(region_labels, rotation_degrees, shift_mm)
    assert (
        measure_label_offset(displaced_labels, activity)
        .transform_volume(displaced_labels)
        .grid.has_same_geometry(region_labels.grid, tolerance_mm=3)
    )


@pytest.mark.integration
def test_offsets_ignore_nan_and_zero_filled_slices():
    activity, _, labels, mu_map = build_coarse_head()
    for fill_value in (np.nan, 0):
        scan = activity.with_array(np.where(activity.grid.mesh_mm()[2] < -25, fill_value, activity.array))
        assert measure_label_offset(select_regions(labels), scan).distance_mm < 2
        assert measure_mu_map_offset(mu_map, scan).distance_mm < 2


def test_measure_label_offset_returns_none_in_uniform_phantom():
    scan = add_noise(create_pet_volume(1000 * compute_cylinder_fractions(GRID, 100), GRID))
    roi_mask = np.roll(compute_cylinder_fractions(GRID, 65) > 0.5, 5, axis=0) & (np.abs(GRID.mesh_mm()[2]) < 70)
    assert measure_label_offset(Volume(roi_mask * np.arange(44), GRID.affine, Unit.LABEL), scan) is None


def test_measure_mu_map_offset_returns_none_for_source_in_cold_water():
    mu_map = Volume(0.096 * compute_cylinder_fractions(GRID, 100), GRID.affine, Unit.PER_CM)
    assert (
        measure_mu_map_offset(mu_map, create_pet_volume(1000 * create_sphere_mask(GRID, 25, (50, 10, 0)), GRID)) is None
    )


@pytest.mark.integration
def test_measure_mu_map_offset_ignores_symmetries_of_cylinder():
    scan, mu_map = (
        add_noise(create_pet_volume(1000 * compute_cylinder_fractions(GRID, 100), GRID)),
        Volume(0.096 * compute_cylinder_fractions(GRID, 100), GRID.affine),
    )
    assert not measure_mu_map_offset(apply_motion(mu_map, (0, 0, 30), (0, 0, 12)), scan).is_significant
    assert measure_mu_map_offset(apply_motion(mu_map, translation_mm=(8, 0, 0)), scan).is_significant


@pytest.mark.integration
def test_offsets_from_pure_noise_are_not_significant():
    activity, _, labels, _ = build_coarse_head()
    noise_image = activity.with_array(np.random.default_rng(0).exponential(1000, activity.grid.shape))
    offset = measure_label_offset(select_regions(labels), noise_image)
    assert offset is None or not offset.is_significant
    assert not measure_image_offset(activity, noise_image).is_significant


def test_measure_label_offset_detects_shift_in_whole_body_scan():
    activity, _, labels, _ = build_coarse_head("amyloid")
    grid = Grid.create_centered((180, 180, 200), (4, 4, 4)).translate_origin(np.array([0, 0, -280]))
    scan = resample_volume(activity, grid)
    scan.array[...] += 5000 * create_sphere_mask(grid, 150, (0, 0, -330)) + 3e5 * create_sphere_mask(
        grid, 40, (0, 0, -600)
    )
    assert measure_label_offset(select_regions(labels), scan).distance_mm < 2.5
    assert measure_label_offset(apply_motion(select_regions(labels), translation_mm=(0, 8, 0)), scan).is_significant


def test_image_downsampler_reuses_result_for_same_crop_box():
    head_points_mm, pelvis_points_mm = np.array([[0.0, 0, 0]]), np.array([[0.0, 0, -400]])
    head_downsampler = ImageDownsampler(build_coarse_head()[0])
    assert head_downsampler.downsample_image(head_points_mm) is head_downsampler.downsample_image(head_points_mm + 30)

    grid = Grid.create_centered((20, 20, 120), (8, 8, 8))
    body_downsampler = ImageDownsampler(create_pet_volume(1000 * compute_cylinder_fractions(grid, 60), grid))
    for focus_points_mm in (head_points_mm, pelvis_points_mm):
        z_mm = body_downsampler.downsample_image(focus_points_mm).block_means.grid.compute_axis_coordinates_mm(2)
        assert z_mm.mean() == pytest.approx(focus_points_mm[0, 2], abs=12)
