from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import AcquisitionModel, ArgumentError, LinearOperator, Projector, Unit, Volume, expected_counts
from tests.scenes import SMALL_SCANNER, create_pet_volume, create_sphere_mask

GRID = SMALL_SCANNER.grid(20)
PROJECTOR = Projector(SMALL_SCANNER, GRID, lines=SMALL_SCANNER.lines_within(40)[::7], resolution_mm=6)


class TofBinning(LinearOperator):
    """Splits each bin in fixed proportions along a new last axis, as TOF bins would."""

    FRACTIONS = np.float32([0.2, 0.5, 0.3])

    def forward(self, values):
        return values[..., None] * self.FRACTIONS

    def back(self, values):
        return values @ self.FRACTIONS


@given(st.booleans(), st.booleans(), st.booleans())
def test_back_is_the_adjoint_of_forward_and_neither_modifies_its_input(has_attenuation, has_efficiency, has_tof_bins):
    rng, trailing_axes = np.random.default_rng(0), (1,) * has_tof_bins
    model = AcquisitionModel(
        TofBinning() @ PROJECTOR if has_tof_bins else PROJECTOR,
        attenuation=rng.random(PROJECTOR.projection_shape + trailing_axes, np.float32) if has_attenuation else None,
        efficiency=rng.random((SMALL_SCANNER.plane_count, *trailing_axes), np.float32) if has_efficiency else None,
    )
    x, y = rng.random(GRID.shape, np.float32), rng.random(PROJECTOR.projection_shape + (3,) * has_tof_bins, np.float32)
    input_sums = x.sum(), y.sum()
    assert np.sum(model.forward(x) * y, dtype=float) == pytest.approx(np.sum(x * model.back(y), dtype=float), rel=1e-5)
    assert (x.sum(), y.sum()) == input_sums


def test_compute_mean_prompts_applies_both_factors_and_adds_the_background():
    image = np.random.default_rng(0).random(GRID.shape, np.float32)
    model = AcquisitionModel(
        PROJECTOR, attenuation=np.float32([0.5]), efficiency=np.float32([6]), background=np.float32([7])
    )
    np.testing.assert_allclose(model.compute_mean_prompts(image), 3 * PROJECTOR.forward(image) + 7, rtol=1e-6)


def test_from_sinograms_reproduces_the_simulated_prompts_whatever_the_scanners_performance():
    sphere_mask = create_sphere_mask(GRID, 25)
    activity, mu = create_pet_volume(1000.0 * sphere_mask, GRID), Volume(0.096 * sphere_mask, GRID.affine, Unit.PER_CM)
    mean = expected_counts(activity, SMALL_SCANNER, duration_s=60, mu=mu)
    additive = replace(mean.additive, scanner=replace(SMALL_SCANNER, scatter_fraction=0.1))
    model = AcquisitionModel.from_sinograms(
        mean.multiplicative, additive, GRID, resolution_mm=SMALL_SCANNER.resolution_mm
    )
    np.testing.assert_allclose(model.compute_mean_prompts(activity.array), mean.prompts.values, rtol=1e-5)
    with pytest.raises(ArgumentError, match="same scanner and the same LORs"):
        AcquisitionModel.from_sinograms(mean.multiplicative, replace(additive, lines=additive.lines[::-1]), GRID)
