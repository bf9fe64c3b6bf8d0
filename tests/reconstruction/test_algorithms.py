from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    AcquisitionModel,
    ArgumentError,
    DataError,
    ExpectationMaximization,
    OrderedSubsets,
    Osem,
    PoissonObjective,
    Prior,
    Projector,
    ReconstructionAlgorithm,
    Sinogram,
    draw_counts,
    expected_counts,
)
from petlift.operators.field_of_view import compute_fov_mask
from tests.scenes import SMALL_SCANNER, create_pet_volume, create_sphere_mask

GRID = SMALL_SCANNER.grid(20)
ACTIVITY = create_pet_volume(1000.0 * create_sphere_mask(GRID, 25), GRID)


class TikhonovPrior(Prior):
    def __init__(self, weight, center=0):
        self.weight, self.center = weight, center

    def compute_value(self, image):
        return self.weight / 2 * np.sum((image - self.center) ** 2, dtype=float)

    def compute_gradient(self, image):
        return self.weight * (image - self.center)


@pytest.fixture(name="mean", scope="module")
def create_mean_counts():
    return expected_counts(ACTIVITY, SMALL_SCANNER, duration_s=600)


@pytest.fixture(name="model", scope="module")
def create_model(mean):
    return AcquisitionModel.from_sinograms(mean.multiplicative, mean.additive, GRID)


@pytest.fixture(name="prompts", scope="module")
def draw_quarter_dose_prompts(mean):
    return draw_counts(mean.prompts, np.random.default_rng(0), scale=0.25)


def create_random_image(seed):
    return (200 + 800 * np.random.default_rng(seed).random(GRID.shape, np.float32)) * compute_fov_mask(GRID)


def test_compute_value_differences_equal_those_of_the_poisson_log_likelihood(model, prompts):
    def compute_negative_log_likelihood(image):
        mean_prompts = 0.25 * model.compute_mean_prompts(image).astype(float)
        return np.sum(mean_prompts - prompts.values * np.log(mean_prompts))

    objective = PoissonObjective(OrderedSubsets(model, 4), prompts, scale=0.25)
    images = create_random_image(0), ACTIVITY.array
    expected = np.diff([compute_negative_log_likelihood(image) for image in images])
    assert np.diff([objective.compute_value(image) for image in images]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("prior", [None, TikhonovPrior(1e-4)])
def test_subset_gradients_sum_to_the_finite_difference_of_the_value(model, prompts, prior):
    objective = PoissonObjective(OrderedSubsets(model, 4), prompts, prior=prior, scale=0.25)
    image, step = create_random_image(0), 0.01 * create_random_image(1)
    gradient = sum(objective.compute_gradient(image, subset_index) for subset_index in range(4))
    expected = (objective.compute_value(image + step) - objective.compute_value(image - step)) / 2
    assert np.sum(gradient * step, dtype=float) == pytest.approx(expected, rel=2e-3)


def test_mlem_decreases_the_objective_in_every_iteration(model, prompts):
    objective, values = PoissonObjective(OrderedSubsets(model, 1), prompts, scale=0.25), {}
    ExpectationMaximization().reconstruct(
        objective,
        iterations=6,
        callback=lambda count, image: values.update({count: objective.compute_value(image.array)}),
    )
    assert list(values) == [1, 2, 3, 4, 5, 6]
    assert (np.diff(list(values.values())) < 0).all()


def test_osem_continues_from_an_initial_image_and_leaves_it_unchanged(mean, prompts):
    osem, images = Osem(mean.multiplicative, mean.additive, GRID, subsets=4), []
    expected = osem.reconstruct(prompts, iterations=3, scale=0.25, callback=lambda _, image: images.append(image))
    initial_array = images[0].array.copy()
    actual = osem.reconstruct(prompts, iterations=2, scale=0.25, initial_image=images[0])
    np.testing.assert_array_equal(actual.array, expected.array)
    np.testing.assert_array_equal(images[0].array, initial_array)


@pytest.mark.parametrize(
    ("initial_image", "message"),
    [
        (replace(ACTIVITY, affine=GRID.translate_origin(np.ones(3)).affine), "on the model's grid"),
        (ACTIVITY.with_array(ACTIVITY.array - 1), "from -1 to 999"),
        (ACTIVITY.with_array(0 * ACTIVITY.array), "not all zero"),
    ],
)
def test_reconstruct_rejects_an_unusable_initial_image(mean, initial_image, message):
    with pytest.raises(ArgumentError, match=message):
        Osem(mean.multiplicative, mean.additive, GRID, subsets=4).reconstruct(mean.prompts, initial_image=initial_image)


@pytest.mark.integration
def test_one_step_late_converges_to_a_stationary_point_and_rejects_a_prior_that_is_too_strong(model, prompts):
    subsets = OrderedSubsets(model, 1)
    objective = PoissonObjective(subsets, prompts, prior=TikhonovPrior(2e-5), scale=0.25)
    image = ExpectationMaximization().reconstruct(objective, iterations=300).array
    prior_term = np.abs(image * objective.prior.compute_gradient(image)).sum()
    assert np.abs(image * objective.compute_gradient(image, 0)).sum() < 0.02 * prior_term
    with pytest.raises(ArgumentError, match="prior is too strong"):
        ExpectationMaximization().reconstruct(PoissonObjective(subsets, prompts, prior=TikhonovPrior(1, center=1e4)))


def test_reconstruct_reports_a_diverging_algorithm(model, prompts):
    class DivergingAlgorithm(ReconstructionAlgorithm):
        def update_image(self, objective, image, iteration_index, subset_index):
            return image + np.inf

    with pytest.raises(DataError, match=r"DivergingAlgorithm diverged.*iteration 1"):
        DivergingAlgorithm().reconstruct(PoissonObjective(OrderedSubsets(model, 2), prompts))


def test_a_model_with_no_corrections_inverts_line_integrals():
    projector = Projector(SMALL_SCANNER, GRID)
    line_integrals = Sinogram(SMALL_SCANNER, projector.lines, projector.forward(ACTIVITY.array))
    objective = PoissonObjective(OrderedSubsets(AcquisitionModel(projector), 8), line_integrals)
    image = ExpectationMaximization().reconstruct(objective, iterations=5)
    assert image.array[create_sphere_mask(GRID, 15)].mean() == pytest.approx(1000, rel=0.01)
