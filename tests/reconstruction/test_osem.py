from dataclasses import replace

import numpy as np
import pytest

from petlift import BIOGRAPH_MMR, Grid, Osem, PetliftError, Unit, Volume, draw_counts, expected_counts, mu_map
from petlift.simulation.fbp_noise import compute_fbp_noise
from tests.scenes import (
    SHORT_MMR,
    compute_center_of_mass_mm,
    compute_cylinder_fractions,
    create_pet_volume,
    create_sphere_mask,
)


def simulate_water_cylinder(scanner, *, mu=0.096, **options):
    grid = scanner.grid(128, 1.6)
    cylinder_fractions = compute_cylinder_fractions(grid, 80)
    return expected_counts(
        create_pet_volume(10_000 * cylinder_fractions, grid),
        scanner,
        mu=Volume(mu * cylinder_fractions, grid.affine, Unit.PER_CM),
        **options,
    )


def get_interior_values(image):
    x, y, z = image.grid.mesh_mm()
    return image.array[(np.hypot(x, y) < 60) & (np.abs(z) < 0.8 * z.max())]


@pytest.fixture(name="cylinder_counts", scope="module")
def create_cylinder_counts():
    return simulate_water_cylinder(BIOGRAPH_MMR, duration_s=720)


@pytest.mark.integration
@pytest.mark.parametrize("grid", [BIOGRAPH_MMR.grid(100), BIOGRAPH_MMR.grid(52, 4.0, 4.0)], ids=["2mm", "4mm"])
def test_osem_recovers_a_cylinders_concentration_at_any_dose(cylinder_counts, grid):
    osem, noise = Osem(cylinder_counts.multiplicative, cylinder_counts.additive, grid), []
    for dose in (1, 0.1):
        image = osem.reconstruct(draw_counts(cylinder_counts.prompts, np.random.default_rng(0), scale=dose), scale=dose)
        assert image.unit == Unit.BQ_PER_ML
        assert get_interior_values(image).mean() == pytest.approx(10_000, rel=0.01)
        noise.append(get_interior_values(image).std())
    assert noise[1] / noise[0] == pytest.approx(np.sqrt(10), rel=0.15)


def test_osem_corrects_a_late_short_frame_for_decay():
    early_counts, late_counts = (
        simulate_water_cylinder(SHORT_MMR, duration_s=60, start_s=start_s, half_life_s=1222) for start_s in (0, 2444)
    )
    assert late_counts.prompts.values.sum() / early_counts.prompts.values.sum() == pytest.approx(0.25, rel=1e-4)
    image = Osem(late_counts.multiplicative, late_counts.additive, SHORT_MMR.grid(100)).reconstruct(late_counts.prompts)
    assert get_interior_values(image).mean() == pytest.approx(10_000, rel=0.01)


def test_expected_counts_of_the_nema_line_source_match_the_sensitivity():
    grid = BIOGRAPH_MMR.grid(32)
    rod = compute_cylinder_fractions(grid, 12)
    bq_per_mm = 1e6 / 700
    activity = rod * bq_per_mm / (rod[..., 0].sum() * grid.voxel_mm[0] ** 2 / 1000)
    counts = expected_counts(create_pet_volume(activity, grid), BIOGRAPH_MMR, duration_s=1)
    trues = counts.prompts.values.sum(dtype=float) - counts.additive.values.sum(dtype=float)
    assert trues == pytest.approx(13_300, rel=0.03)


def test_expected_counts_have_the_specified_scatter_and_randoms_fractions():
    def compute_background_fraction(**options):
        counts = simulate_water_cylinder(duration_s=60, **options)
        return counts.additive.values.sum() / counts.prompts.values.sum()

    assert compute_background_fraction(scanner=SHORT_MMR, randoms_fraction=0) == pytest.approx(0.37, rel=1e-3)
    assert compute_background_fraction(scanner=replace(SHORT_MMR, scatter_fraction=0)) == pytest.approx(0.2, rel=1e-3)


def test_attenuation_factors_through_16_cm_of_water_follow_the_exponential_law():
    water_factors, air_factors = (
        simulate_water_cylinder(SHORT_MMR, duration_s=1, mu=mu).multiplicative for mu in (0.096, 0)
    )
    central_lor_mask = np.isin(water_factors.lines, SHORT_MMR.lines_within(1))
    middle_plane = SHORT_MMR.plane_count // 2
    np.testing.assert_allclose(
        (water_factors.values / air_factors.values)[central_lor_mask, middle_plane], np.exp(-0.096 * 16), rtol=0.005
    )


@pytest.mark.integration
def test_osem_preserves_a_markers_position_and_psf_modelling_raises_its_peak():
    grid, marker_mm = SHORT_MMR.grid(80), (-40, 22, 9)
    counts = expected_counts(
        create_pet_volume(1000 + 4000.0 * create_sphere_mask(grid, 4, marker_mm), grid), SHORT_MMR, duration_s=600
    )
    image_without_psf, image_with_psf = (
        Osem(counts.multiplicative, counts.additive, grid, resolution_mm=fwhm_mm).reconstruct(
            counts.prompts, iterations=8
        )
        for fwhm_mm in (0, 4)
    )
    np.testing.assert_allclose(compute_center_of_mass_mm(image_without_psf), marker_mm, atol=0.6)
    assert image_with_psf.array.max() > 1.1 * image_without_psf.array.max()


@pytest.mark.integration
def test_fbp_noise_has_zero_mean_and_scales_with_the_square_root_of_the_counts():
    counts, grid, rng = (
        simulate_water_cylinder(SHORT_MMR, duration_s=600),
        SHORT_MMR.grid(100),
        np.random.default_rng(0),
    )
    low_dose_noise, full_dose_noise = (
        get_interior_values(
            create_pet_volume(
                compute_fbp_noise(draw_counts(counts.prompts, rng, scale=dose), counts, grid, scale=dose), grid
            )
        )
        for dose in (0.25, 1)
    )
    assert abs(low_dose_noise.mean()) < 0.02 * low_dose_noise.std()
    assert low_dose_noise.std() / full_dose_noise.std() == pytest.approx(2, rel=0.05)


def test_mu_map_follows_carneys_bilinear_curve():
    ct = Volume(np.reshape([-3024, -1000, 0, 1000], (4, 1, 1)), np.eye(4), Unit.HU)
    np.testing.assert_allclose(mu_map(ct).array.ravel(), [0, 0, 0.096, 0.1491], atol=1e-6)
    assert mu_map(ct, kvp=80).array.max() == pytest.approx(0.1354)
    with pytest.raises(PetliftError, match="unit"):
        mu_map(replace(ct, unit=Unit.UNKNOWN))


@pytest.mark.parametrize("mu", [0.0096, 960])
def test_expected_counts_rejects_a_mu_map_on_another_scale(mu):
    with pytest.raises(PetliftError, match="1/cm"):
        simulate_water_cylinder(SHORT_MMR, duration_s=1, mu=mu)


def test_expected_counts_rejects_activity_without_a_unit():
    grid = Grid.create_centered((8, 8, 8), (4, 4, 4))
    with pytest.raises(PetliftError, match="Bq/mL"):
        expected_counts(create_pet_volume(np.ones(grid.shape), grid, Unit.UNKNOWN), SHORT_MMR, duration_s=1)
