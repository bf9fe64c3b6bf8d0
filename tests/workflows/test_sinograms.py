import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    BIOGRAPH_MMR,
    Grid,
    PetliftError,
    Position,
    SinogramFile,
    Unit,
    Volume,
    draw_counts,
    expected_counts,
    project,
    read_image,
    reconstruct,
    write_image,
    write_sinogram,
)
from tests.scenes import (
    SHORT_MMR,
    apply_motion,
    compute_center_of_mass_mm,
    create_pet_volume,
    create_sphere_mask,
    generate_axis_orientations,
)
from tests.sinogram_files import write_siemens_sinogram

SCANNER = replace(SHORT_MMR, crystals_per_ring=252, radial_bins=60)
GRID, HOT_SPOT_MM = Grid.create_centered((44, 44, 20), (3.5, 3.5, 3)), (-28, 14, 9)
BODY_MASK = create_sphere_mask(GRID, 65)
IMAGE, MU = (
    create_pet_volume(1000.0 * BODY_MASK + 4000 * create_sphere_mask(GRID, 9, HOT_SPOT_MM), GRID),
    Volume(0.096 * BODY_MASK, GRID.affine, Unit.PER_CM),
)
OPTIONS = {"subsets": 9, "iterations": 4, "fwhm_mm": 0}


def get_background_values(image, offset_mm=(0, 0, 0)):
    return image.array[create_sphere_mask(image.grid, 18, np.add(offset_mm, (20, -15, 0)))]


def write_feet_first_sinogram(sinogram, path):
    write_sinogram(sinogram, path, position=Position("FFS"))
    return path


@pytest.mark.parametrize("posture", ["HFS", "HFP", "FFS", "FFP"])
def test_project_and_reconstruct_preserve_position_and_unit_in_any_posture(tmp_path, posture):
    shifted_image = apply_motion(IMAGE, (0, 0, 0), (15, -200, 800))
    project(list(generate_axis_orientations(shifted_image))[29], tmp_path / "a.hs", scanner=SCANNER, posture=posture)
    image = reconstruct(tmp_path / "a.hs", **OPTIONS)
    np.testing.assert_allclose(compute_center_of_mass_mm(image), np.add(HOT_SPOT_MM, (15, -200, 800)), atol=0.7)
    assert (image.unit, get_background_values(image, (15, -200, 800)).mean()) == (
        Unit.BQ_PER_ML,
        pytest.approx(1000, rel=0.01),
    )


def test_feet_first_posture_inverts_x_and_z_relative_to_head_first(tmp_path):
    project(IMAGE, tmp_path / "a.hs", scanner=SCANNER)
    np.testing.assert_allclose(
        compute_center_of_mass_mm(reconstruct(tmp_path / "a.hs", posture="ffs", **OPTIONS)), (28, 14, -9), atol=0.7
    )


def test_an_oblique_image_keeps_its_position_on_another_voxel_size(tmp_path):
    project(
        rotated_image := apply_motion(IMAGE, (0, 0, 30)),
        tmp_path / "a.hs",
        scanner=SCANNER,
        span=1,
        isocentre_mm=(0, 0, 0),
    )
    image = reconstruct(tmp_path / "a.hs", size=40, voxel_mm=4.5, slice_mm=3, resolution_mm=3, **OPTIONS)
    assert image.grid.voxel_mm == (4.5, 4.5, 3)
    np.testing.assert_allclose(compute_center_of_mass_mm(image), compute_center_of_mass_mm(rotated_image), atol=1)


@pytest.mark.integration
def test_corrections_and_calibration_give_bq_per_ml_with_and_without_thinning(tmp_path):
    counts, unattenuated_counts = (expected_counts(IMAGE, SCANNER, duration_s=3000, mu=mu) for mu in (MU, None))
    prompts = write_feet_first_sinogram(draw_counts(counts.prompts, np.random.default_rng(0)), tmp_path / "prompts.hs")
    efficiency, additive = (
        write_feet_first_sinogram(unattenuated_counts.multiplicative, tmp_path / "m.hs"),
        write_feet_first_sinogram(counts.additive, tmp_path / "b.hs"),
    )
    options = OPTIONS | {"size": 36, "mu_map": MU, "multiplicative": efficiency, "additive": additive}
    uncalibrated_image = reconstruct(prompts, **options)
    assert (uncalibrated_image.unit, "not in Bq/mL" in uncalibrated_image.acquisition.rules["unit"]) == (
        Unit.PROPORTIONAL_COUNTS,
        True,
    )
    full_image, quarter_image = (reconstruct(prompts, calibration=1, keep=keep, **options) for keep in (1, 0.25))
    assert (full_image.unit, get_background_values(full_image).mean(), get_background_values(quarter_image).mean()) == (
        Unit.BQ_PER_ML,
        *[pytest.approx(1000, rel=0.025)] * 2,
    )
    assert get_background_values(quarter_image).std() / get_background_values(full_image).std() == pytest.approx(
        2, rel=0.15
    )

    ct = Volume(np.where(BODY_MASK, 0, -1000), GRID.affine, Unit.HU)
    np.testing.assert_allclose(
        reconstruct(prompts, **options | {"mu_map": ct}).array, uncalibrated_image.array, rtol=1e-3, atol=0.1
    )
    stir_additive = write_feet_first_sinogram(
        counts.additive.with_values(counts.additive.values / counts.multiplicative.values), tmp_path / "a.hs"
    )
    corrected_image = reconstruct(prompts, **options | {"additive": stir_additive, "additive_corrected": True})
    np.testing.assert_allclose(corrected_image.array, uncalibrated_image.array, rtol=1e-3, atol=0.1)
    with pytest.raises(PetliftError, match="`additive_corrected=True`"):
        reconstruct(prompts, **options | {"additive": stir_additive})


@pytest.mark.integration
@pytest.mark.parametrize(
    ("mu", "message"),
    [
        (apply_motion(MU, translation_mm=(0, 40, 0)), "`isocentre_mm`"),
        (MU.with_array(MU.array / 10), "1/cm"),
        (Volume(MU.array * 1e4, MU.affine), "1/cm"),
    ],
)
def test_reconstruct_rejects_a_misaligned_or_wrongly_scaled_mu_map(tmp_path, mu, message):
    project(IMAGE, tmp_path / "a.hs", scanner=SCANNER, mu_map=MU)
    assert get_background_values(reconstruct(tmp_path / "a.hs", mu_map=MU, **OPTIONS)).mean() == pytest.approx(
        1000, rel=0.01
    )
    assert reconstruct(tmp_path / "a.hs", **OPTIONS).unit != Unit.BQ_PER_ML
    with pytest.raises(PetliftError, match=message):
        reconstruct(tmp_path / "a.hs", tmp_path / "out.nii", mu_map=mu, **OPTIONS)
    assert not (tmp_path / "out.nii").exists()


@pytest.mark.integration
@pytest.mark.parametrize("dialect", ["siemens", "stir"])
def test_raw_counts_without_normalization_reconstruct_without_gap_artifacts(tmp_path, dialect):
    scanner, rng = (
        replace(BIOGRAPH_MMR, max_ring_difference=5, radial_bins=80, scatter_fraction=0),
        np.random.default_rng(0),
    )
    counts = expected_counts(IMAGE, scanner, duration_s=2e5, randoms_fraction=0.4 * (dialect == "siemens"))
    prompts, randoms = draw_counts(counts.prompts, rng), draw_counts(counts.additive, rng)
    path = (
        write_siemens_sinogram(prompts, tmp_path / "a.s.hdr", randoms=randoms, position="FFS")
        if dialect == "siemens"
        else write_feet_first_sinogram(prompts, tmp_path / "a.hs")
    )
    image = reconstruct(path, size=73, fwhm_mm=0)
    np.testing.assert_allclose(compute_center_of_mass_mm(image), HOT_SPOT_MM, atol=0.7)
    true_corrections = {"multiplicative": write_feet_first_sinogram(counts.multiplicative, tmp_path / "m.hs")}
    true_corrections |= (
        {"additive": write_feet_first_sinogram(counts.additive, tmp_path / "b.hs")} if dialect == "siemens" else {}
    )
    ratio = get_background_values(image) / get_background_values(
        reconstruct(path, size=73, fwhm_mm=0, **true_corrections)
    )
    assert ratio.std() / ratio.mean() < 0.005
    assert image.array[create_sphere_mask(image.grid, 4, HOT_SPOT_MM)].mean() / get_background_values(
        image
    ).mean() == pytest.approx(5, rel=0.06)


@pytest.mark.integration
def test_project_and_reconstruct_commands_chain_without_importing_torch(petlift_command, tmp_path):
    write_image(IMAGE, tmp_path / "a.nii")
    project(IMAGE, template := tmp_path / "template.hs", scanner=SCANNER)
    assert (
        petlift_command(
            "project", tmp_path / "a.nii", "-o", tmp_path / "a.hs", "--scanner", template, "--counts", "2e7"
        )[0]
        == 0
    )
    assert SinogramFile.open(tmp_path / "a.hs").read().values.sum() == pytest.approx(2e7, rel=2e-3)
    arguments = ["reconstruct", "a.hs", "-o", "b.nii", "--subsets", "9", "--keep", "50%"]
    script = f"import sys\nfrom petlift.cli.main import main\ntry: main({arguments})\n"
    script += "finally: assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert get_background_values(read_image(tmp_path / "b.nii")).mean() == pytest.approx(1000, rel=0.02)
    exit_code, text = petlift_command("reconstruct", template, "-o", tmp_path / "c.nii", "--keep", "0.5")
    assert (exit_code, "whole counts" in text) == (2, True)
