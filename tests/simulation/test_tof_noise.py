import numpy as np
import pytest

from petlift import Grid
from petlift.simulation.tof_noise import compute_tof_noise_ratio
from tests.scenes import compute_cylinder_fractions

GRID = Grid.create_centered((128, 128, 2), (2, 2, 2))


@pytest.mark.parametrize("timing_ps", [200, 400])
def test_tof_gain_at_a_cylinders_center_matches_tomitanis_formula(timing_ps):
    sigma_mm = 0.15 * timing_ps / 2.355
    gain = compute_tof_noise_ratio(compute_cylinder_fractions(GRID, 100), GRID, timing_ps)[64, 64, 0] ** -2
    assert gain == pytest.approx(200 / (2 * np.sqrt(np.pi) * sigma_mm), rel=0.05)


def test_tof_gain_is_higher_in_cold_regions():
    noise_ratio = compute_tof_noise_ratio(compute_cylinder_fractions(GRID, 30), GRID, 300)[:, 64, 0]
    assert noise_ratio[110] < 0.6 * noise_ratio[64]
