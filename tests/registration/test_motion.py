"""Motion estimation and correction between the frames of dynamic scans."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petlift import DataError, Grid, Volume, read_image
from petlift.registration.motion import correct_motion, estimate_motion
from petlift.registration.optimizer import transform_points
from petlift.registration.rigid_parameters import RigidParameters
from petlift.transforms.cubic_resampling import resample_cubic
from petlift.transforms.resampling import resample_volume, smooth_volume
from tests import real_scans, scenes
from tests.registration import dynamic_scans
from tests.registration.dynamic_scans import COARSE_GRID, MOVEMENT, create_transform, simulate_late_frames


def simulate_scan(tracer, dose, pattern):
    tissues, transforms = dynamic_scans.build_builtin_tissues(), dynamic_scans.draw_motion(pattern, 3)
    return dynamic_scans.simulate_dynamic_scan(tissues, transforms, tracer=tracer, dose=dose, grid=COARSE_GRID)


def compute_error_mm(actual_transform, expected_transform, center_mm=(0, 0, 0)):
    points_mm = np.random.default_rng(0).normal(center_mm, 35, (200, 3))
    return np.linalg.norm(transform_points(actual_transform - expected_transform, points_mm), axis=1).mean()


def stack_moved_frames(image, transform):
    """Return three noisy frames of a static `image`, the last of which is moved by `transform`."""
    moved_image = resample_volume(replace(image, affine=transform @ image.affine), image.grid)
    frames = [frame.with_array(np.maximum(frame.array, 0)) for frame in (image, image, moved_image)]
    arrays = [scenes.add_noise(frame, 0.05, seed).array for seed, frame in enumerate(frames)]
    return Volume(np.stack(arrays, axis=3), image.affine)


@pytest.mark.slow
@pytest.mark.parametrize(("tracer", "dose", "pattern"), [("fdg", 1, "walk"), ("reversible", 0.25, "steps")])
def test_estimate_motion_leaves_median_residual_below_half_mm(tracer, dose, pattern):
    simulation = simulate_scan(tracer, dose, pattern)
    motion = estimate_motion(simulation.scan)
    residuals_mm = simulation.compute_residuals_mm(
        np.where(motion.is_moved[:, None, None], motion.transforms, np.eye(4))
    )
    assert np.median(simulation.compute_residuals_mm(np.eye(4))) > 2
    assert np.median(residuals_mm) < 0.5
    assert residuals_mm[3:].max() < 2.5
    # The first frame ends before the bolus arrives.
    assert np.isnan(motion.displacements_mm[0])
    assert not motion.is_moved[0]


@pytest.mark.integration
@pytest.mark.parametrize(("tracer", "dose"), [("fdg", 100), ("reversible", 0.25)])
def test_correct_motion_returns_still_scan_despite_contrast_change(tracer, dose):
    scan = simulate_scan(tracer, dose, "still").scan
    motion = estimate_motion(scan)
    assert np.isfinite(motion.displacements_mm[3:]).all()
    assert correct_motion(scan, motion) is scan


@pytest.mark.integration
def test_correct_motion_resamples_only_moved_frame():
    scan = simulate_late_frames().scan
    motion = estimate_motion(scan)
    corrected_scan = correct_motion(scan, motion)
    assert compute_error_mm(motion.transforms[1], MOVEMENT) < 0.3
    np.testing.assert_array_equal(corrected_scan.array[..., [0, 2, 3]], scan.array[..., [0, 2, 3]])
    assert np.nansum(corrected_scan.array[..., 1]) == pytest.approx(scan.array[..., 1].sum(), rel=0.02)
    assert corrected_scan.acquisition.rules["motion"].startswith("1 of 4 frames were realigned")
    second_motion = estimate_motion(corrected_scan)
    assert second_motion.displacements_mm.max() < 0.3
    assert not second_motion.is_significant


@pytest.mark.integration
def test_estimate_motion_selects_position_with_most_counts():
    scan = simulate_late_frames().scan
    for durations_s, expected in (((300, 400, 300, 300), [1]), ((10, 900, 10, 10), [0, 2, 3])):
        motion = estimate_motion(replace(scan, acquisition=replace(scan.acquisition, frame_durations_s=durations_s)))
        assert np.flatnonzero(motion.is_moved).tolist() == expected


@pytest.mark.integration
def test_estimate_motion_is_independent_of_axis_order_and_scale():
    scan = simulate_late_frames().scan
    affine = scan.affine[:, [2, 0, 1, 3]] @ np.diag([1, -1, 1, 1])
    affine[:3, 3] = scan.grid.to_mm(np.array([scan.grid.shape[0] - 1, 0, 0]))
    reoriented_scan = replace(scan, array=scan.array.transpose(2, 0, 1, 3)[:, ::-1] * 1e-12, affine=affine)
    motion = estimate_motion(reoriented_scan)
    assert compute_error_mm(motion.transforms[1], MOVEMENT) < 0.3
    np.testing.assert_allclose(
        correct_motion(reoriented_scan, motion).reorient_to_ras().array * 1e12,
        correct_motion(scan, motion).array,
        atol=1,
    )


@pytest.mark.integration
@pytest.mark.parametrize("padding_plane_count", [0, 6])
def test_correct_motion_marks_brain_outside_fov_as_nan(padding_plane_count):
    scan = simulate_late_frames().scan.crop_box((slice(None), slice(None), slice(8, 42)))
    scan = replace(scan, array=np.pad(scan.array, [(0, 0), (0, 0), (0, padding_plane_count), (0, 0)]))
    motion = estimate_motion(scan)
    assert compute_error_mm(motion.transforms[1], MOVEMENT) < 0.4
    frame, brain_mask = correct_motion(scan, motion).array[..., 1], scan.array[..., 3] > 8000
    assert np.isnan(frame[..., 33][brain_mask[..., 33]]).mean() > 0.9
    assert not (frame[brain_mask] == 0).any()
    assert np.isfinite(frame[..., :28][brain_mask[..., :28]]).all()
    assert np.isfinite(frame[:3, :3]).all()


@pytest.mark.integration
def test_correct_motion_marks_last_planes_of_fine_grid_as_nan():
    grid = Grid.create_centered((40, 40, 43), (3, 3, 1))
    scan = Volume(np.ones((*grid.shape, 2)), grid.affine)
    transforms = np.array([np.eye(4), create_transform(translation_mm=(0, 0, 5))])
    motion = replace(estimate_motion(scan), transforms=transforms, is_moved=np.array([False, True]))
    frame = correct_motion(scan, motion).array[..., 1]
    assert np.isnan(frame[5:-5, 5:-5, -5:]).all()
    np.testing.assert_allclose(frame[..., :-5], 1, rtol=1e-6)


@pytest.mark.integration
@pytest.mark.parametrize("content", ["zero", "nan", "noise", "few_counts"])
def test_estimate_motion_reports_frame_without_signal_as_unmeasurable(content):
    scan, rng = simulate_late_frames().scan, np.random.default_rng(0)
    array = scan.array.copy()
    expected_counts = np.maximum(array[..., 0], 0) * (20 / array[..., 0].sum())
    array[..., 0] = {
        "zero": 0,
        "nan": np.nan,
        "noise": rng.exponential(500, COARSE_GRID.shape),
        "few_counts": 1e4 * rng.poisson(expected_counts),
    }[content]
    motion = estimate_motion(scan.with_array(array))
    assert np.isnan(motion.displacements_mm).tolist() == [True, False, False, False]
    assert motion.is_moved.tolist() == [False, True, False, False]
    np.testing.assert_array_equal(correct_motion(scan.with_array(array), motion).array[..., 0], array[..., 0])


def create_non_head_image(name):
    grid = Grid.create_centered((90, 70, 110 if name == "whole_body" else 40), (4.5, 4.5, 4.5))
    x, y, z = grid.mesh_mm()
    torso_mask = np.broadcast_to(np.hypot(x / 175, y / 115) < 1, grid.shape)
    array = {
        "torso": torso_mask,
        "hot_liver": torso_mask + 25 * scenes.create_sphere_mask(grid, 65, (80, 0, 0)),
        "whole_body": scenes.compute_cylinder_fractions(grid, 100),
        "cylinder": scenes.compute_cylinder_fractions(grid, 100),
        "sphere": np.clip((70 - np.sqrt(x**2 + y**2 + z**2)) / 9, 0, 1),
        "small_source": scenes.create_sphere_mask(grid, 15),
        "empty": np.zeros(grid.shape),
    }[name]
    return smooth_volume(Volume(1000.0 * array, grid.affine), 6)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("torso", "mm wide"),
        ("hot_liver", "too far from its centre"),
        ("whole_body", "mm long"),
        ("cylinder", "too symmetric"),
        ("sphere", "too symmetric"),
        ("small_source", "active volume"),
        ("empty", "no activity"),
    ],
)
def test_estimate_motion_skips_scan_that_is_not_head(name, expected_reason):
    scan = stack_moved_frames(create_non_head_image(name), create_transform(translation_mm=(4, 0, 0)))
    motion = estimate_motion(scan)
    assert expected_reason in motion.skip_reason
    assert np.isnan(motion.displacements_mm).all()
    assert correct_motion(scan, motion) is scan


@pytest.mark.slow
def test_estimate_motion_measures_real_brain_and_skips_real_torso(data):
    brain = real_scans.read_real_scan(data, real_scans.BRAINS["Human brain"])
    motion = estimate_motion(stack_moved_frames(brain, MOVEMENT))
    assert compute_error_mm(motion.transforms[2], MOVEMENT, motion.center_mm) < 0.2
    torso = read_image(data / "body-pet/torso.zip", series="1").crop_box((slice(None), slice(None), slice(45)))
    assert "mm wide" in estimate_motion(stack_moved_frames(torso, MOVEMENT)).skip_reason


def test_correct_motion_rejects_motion_of_other_scan():
    image = scenes.create_folded_sphere()
    motion = estimate_motion(image)
    assert correct_motion(image, motion) is image
    with pytest.raises(DataError, match="motion has 1 frames and the scan has 2"):
        correct_motion(image.with_array(np.stack([image.array] * 2, axis=3)), motion)


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6).map(np.array))
def test_rigid_parameters_have_norm_of_rms_displacement(values):
    points_mm = np.random.default_rng(0).normal((10, -20, 5), (30, 40, 25), (500, 3))
    parameters = RigidParameters(points_mm)
    transform = parameters.to_transform(values)
    displacements_mm = np.linalg.norm(transform_points(transform, points_mm) - points_mm, axis=1)
    assert np.sqrt(np.mean(displacements_mm**2)) == pytest.approx(np.linalg.norm(values), rel=0.01, abs=1e-9)
    np.testing.assert_allclose(parameters.from_transform(transform), values, atol=1e-9)


@pytest.mark.integration
@given(st.tuples(*[st.floats(-6, 6)] * 3), st.tuples(*[st.floats(-1, 1)] * 3))
def test_resample_cubic_is_exact_for_quadratic(rotation_degrees, translation_voxels):
    def evaluate_quadratic(points):
        return (points[..., 0] - 5) ** 2 + points[..., 1] * points[..., 2]

    indices = np.moveaxis(np.indices((16, 17, 18)), 0, 3)
    transform = create_transform(rotation_degrees, translation_voxels)
    actual = resample_cubic(evaluate_quadratic(indices), transform)
    expected = evaluate_quadratic(transform_points(transform, indices))
    np.testing.assert_allclose(actual[5:-5, 5:-5, 5:-5], expected[5:-5, 5:-5, 5:-5], rtol=1e-5)


@pytest.mark.integration
def test_resample_cubic_preserves_peak_and_does_not_spread_nan():
    array = np.zeros((15, 15, 15))
    array[7, 7, 7] = 1
    array = ndimage.gaussian_filter(array, 1.2)
    shift = create_transform(translation_mm=(0.5, 0.5, 0.5))
    assert resample_cubic(resample_cubic(array, shift), np.linalg.inv(shift))[7, 7, 7] > 0.85 * array.max()
    array[3, 3, 3] = np.nan
    shifted_array = resample_cubic(array, create_transform(translation_mm=(1.2, 0, 0)))
    assert np.isnan(shifted_array[-1]).all()
    assert np.argwhere(np.isnan(shifted_array[:-1])).tolist() == [[2, 3, 3]]
