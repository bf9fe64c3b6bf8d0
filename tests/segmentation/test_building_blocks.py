"""The parts of segmentation that need no trained weights."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petlift import Grid, Volume
from petlift.networks.segmentation import (
    BrainSegmenter,
    fit_affine_transform,
    merge_blocks,
    sample_points,
    split_into_blocks,
)
from petlift.segmentation.classes import (
    CORTEX_INDEX,
    PARCEL_NUMBERS,
    SEGMENTATION_LABEL_NAMES,
    TISSUE_NUMBERS,
    convert_numbers_to_classes,
)
from petlift.segmentation.inputs import (
    LOCATOR_GRID,
    SEGMENTER_GRID,
    compute_bounds_mm,
    normalize_locally,
    resample_to_standard_space,
)
from petlift.segmentation.model import BUNDLED_SEGMENTATION_MODEL
from petlift.transforms.resampling import resample_volume


def test_bundled_model_is_under_6_mb():
    assert sum(path.stat().st_size for path in BUNDLED_SEGMENTATION_MODEL.iterdir()) < 6e6


def test_label_names_are_those_of_freesurfer():
    expected_names = {16: "Brain-Stem", 17: "Left-Hippocampus", 47: "Right-Cerebellum-Cortex", 54: "Right-Amygdala"}
    expected_names |= {1006: "ctx-lh-entorhinal", 1025: "ctx-lh-precuneus", 2035: "ctx-rh-insula"}
    assert expected_names.items() <= SEGMENTATION_LABEL_NAMES.items()


def test_convert_numbers_to_classes_inverts_the_number_tables():
    numbers = np.array(list(SEGMENTATION_LABEL_NAMES))
    tissues, sides, parcels = convert_numbers_to_classes(numbers)
    restored_numbers = np.where(tissues == CORTEX_INDEX, PARCEL_NUMBERS[parcels, sides], TISSUE_NUMBERS[tissues, sides])
    np.testing.assert_array_equal(restored_numbers, numbers)
    is_left = [name.startswith(("Left", "ctx-lh")) for name in SEGMENTATION_LABEL_NAMES.values()]
    np.testing.assert_array_equal(sides == 0, is_left)


@pytest.mark.parametrize("grid", [LOCATOR_GRID, SEGMENTER_GRID])
def test_network_grid_is_symmetric_about_the_midline(grid):
    lower_mm, upper_mm = compute_bounds_mm(grid)
    assert lower_mm[0] == pytest.approx(-upper_mm[0])


def test_split_into_blocks_groups_adjacent_voxels_and_merge_blocks_inverts_it():
    images = torch.arange(2 * 4 * 6 * 8 * 3).reshape(2, 4, 6, 8, 3)
    blocks = split_into_blocks(images)
    assert torch.equal(blocks[1, 1, 2, 3], images[1, 2:4, 4:6, 6:8].reshape(8, 3))
    assert torch.equal(merge_blocks(blocks), images)


def test_sample_points_reproduces_the_coordinates_of_a_grid():
    grid = Grid.create_centered((6, 8, 10), (1, 2, 3)).translate_origin(np.array([5, -7, 9]))
    coordinates_mm = torch.tensor(grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1)))[None]
    points_mm = torch.tensor([[[4.2, -3.0, 14.5], [6.9, -12.5, 0.25]]])
    samples = sample_points(coordinates_mm, torch.from_numpy(compute_bounds_mm(grid))[None], points_mm)
    np.testing.assert_allclose(samples, points_mm, atol=1e-4)


@given(st.integers(0, 2**32))
def test_fit_affine_transform_recovers_the_map_and_ignores_points_without_weight(seed):
    rng = np.random.default_rng(seed)
    matrix, source_mm = rng.normal(size=(3, 4)), rng.uniform(-80, 80, (60, 3))
    weights = rng.uniform(0.2, 1, 60) * (np.arange(60) < 40)
    target_mm = np.where(weights[:, None] > 0, source_mm @ matrix[:, :3].T + matrix[:, 3], 1000)
    np.testing.assert_allclose(
        fit_affine_transform(*map(torch.tensor, (source_mm, target_mm, weights))), matrix, atol=1e-3
    )


def test_classify_points_keeps_the_side_of_lateral_points_for_any_features():
    segmenter = BrainSegmenter((4, 4), 3, 3, 2).requires_grad_(False)
    segmenter.displacement_head.weight.normal_(0, 100)
    points_mm = torch.tensor([[-12.5, 0, 0], [12.5, 0, 0]]).repeat(50, 1)
    side_logits, _ = segmenter.classify_points(torch.randn(100, 4), points_mm)
    assert torch.equal(side_logits > 0, points_mm[:, 0] > 0)


@given(st.floats(-25, 25))
def test_normalize_locally_ignores_the_intensity_scale(log_factor):
    grid = Grid.create_centered((8, 8, 8), (6, 6, 6))
    array = np.random.default_rng(0).random(grid.shape, np.float32)
    scaled_array = array * np.float32(10**log_factor)
    np.testing.assert_allclose(normalize_locally(scaled_array, grid), normalize_locally(array, grid), atol=1e-4)


@given(st.integers(0, 2**32))
def test_resample_to_standard_space_equals_resampling_without_a_crop(seed):
    rng = np.random.default_rng(seed)
    image = Volume(rng.random((40, 36, 30)), Grid.create_centered((40, 36, 30), (2, 2, 3)).affine)
    grid, standard_to_image = Grid.create_centered((6, 8, 6), (4, 4, 4)), np.eye(4)
    standard_to_image[:3] = np.column_stack(
        [Rotation.from_rotvec(rng.normal(0, 1, 3)).as_matrix(), rng.normal(0, 30, 3)]
    )
    expected_image = resample_volume(Volume(image.array, np.linalg.inv(standard_to_image) @ image.affine), grid)
    np.testing.assert_allclose(
        resample_to_standard_space(image, standard_to_image, grid), expected_image.array, atol=1e-4
    )
