"""The synthetic samples of the segmentation networks, and their training steps."""

import numpy as np
import pytest
import torch

from petlift.segmentation.classes import CORTEX_INDEX
from petlift.segmentation.inputs import LOCATOR_GRID
from petlift.segmentation.model import SegmentationNetworks
from petlift.segmentation.samples import SampleGenerator
from petlift.segmentation.training import ClassifierTask, LocatorTask, SegmenterTask
from petlift.simulation.labels import Label, find_labels
from petlift.simulation.segmented_heads import SEGMENTED_HEAD_GRID

pytestmark = pytest.mark.integration

TASK_CLASSES = {"locator": LocatorTask, "classifier": ClassifierTask, "segmenter": SegmenterTask}


@pytest.fixture(name="samples", scope="module")
def create_sample_generator():
    """Return a generator for one ellipsoidal head of white matter, precuneus and scalp."""
    x, y, z = SEGMENTED_HEAD_GRID.mesh_mm()
    radii = np.sqrt((x / 68) ** 2 + ((y + 18) / 86) ** 2 + ((z - 8) / 70) ** 2)
    white_matter, cortex = (np.where(x < 0, *find_labels(name)[-2:]) for name in ("cerebral_white_matter", "precuneus"))
    labels = np.select([radii < 0.8, radii < 1, radii < 1.15], [white_matter, cortex, Label.SKIN]).astype(np.uint8)
    return SampleGenerator([[labels] * 3])


@pytest.mark.parametrize("seed", range(6))
def test_segmenter_sample_has_the_side_of_its_coordinates_even_if_mirrored(samples, seed):
    sample = samples.draw_segmenter_sample(48, np.random.default_rng(seed))
    is_lateral = np.abs(sample.points_mm[:, 0]) > 20
    np.testing.assert_array_equal(sample.side_indices[is_lateral], sample.points_mm[is_lateral, 0] > 0)
    lower_mm, upper_mm = sample.bounds_mm
    indices = ((sample.points_mm - lower_mm) / (upper_mm - lower_mm) * sample.fine_tissue_indices.shape).astype(int)
    np.testing.assert_array_equal(
        sample.fine_tissue_indices[tuple(indices.T)] == CORTEX_INDEX, sample.parcel_indices >= 0
    )
    assert np.isfinite(sample.image).all()


def test_locator_samples_have_right_handed_coordinates_inside_the_standard_brain(samples):
    drawn_samples = [samples.draw_locator_sample(np.random.default_rng(seed)) for seed in range(20)]
    assert 0 < sum(sample.brain_fractions.any() for sample in drawn_samples) < len(drawn_samples)
    for sample in drawn_samples:
        points_mm = sample.standard_points_mm
        assert np.linalg.det([points_mm[index] - points_mm[0, 0, 0] for index in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]) > 0
        assert (
            np.linalg.norm((points_mm[sample.brain_fractions > 0.9] - (0, -18, 8)) / (68, 86, 70), axis=1) < 1.1
        ).all()
        assert sample.image.shape == LOCATOR_GRID.shape
        assert np.isfinite(sample.image).all()


@pytest.mark.parametrize(("name", "task_class"), TASK_CLASSES.items())
def test_training_steps_depend_only_on_their_index_and_change_every_parameter(samples, name, task_class):
    def create_task():
        torch.manual_seed(0)
        network = getattr(SegmentationNetworks(dict.fromkeys(TASK_CLASSES, (16, 16))), name)
        return task_class(network, samples, samples, step_count=10, batch_size=2, learning_rate=1e-3, seed=0)

    task, resumed_task = create_task(), create_task()
    initial_weights = {key: tensor.clone() for key, tensor in task.networks.state_dict().items()}
    task.run_step(0, None)
    resumed_task.networks.load_state_dict(task.networks.state_dict())
    assert task.run_step(1, None) == resumed_task.run_step(1, None)
    assert [key for key, tensor in task.networks.state_dict().items() if tensor.equal(initial_weights[key])] == []
