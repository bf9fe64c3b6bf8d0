"""Sinograms to and from STIR, which reads and writes the NIfTI images itself and so decides which side is left."""

from dataclasses import replace

import numpy as np
import pytest

from petlift import (
    BIOGRAPH_MMR,
    SCANNERS,
    SinogramFile,
    Unit,
    Volume,
    project,
    read_image,
    reconstruct,
    write_image,
    write_sinogram,
)
from tests.image_files import write_stir_image
from tests.peers.stir import (
    INSERTS,
    NIFTI_PARAMETERS,
    compute_insert_contrasts,
    create_insert_phantom,
    create_offset_sphere_mask,
    run_forward_project,
    run_osmaposl,
    run_stir,
)
from tests.scenes import compute_center_of_mass_mm
from tests.sinogram_files import write_siemens_sinogram

pytestmark = pytest.mark.peer

# The real ring geometries, with a ring count and a sampling that STIR reconstructs in seconds.
SHORT_LAYOUT = {"rings": 20, "max_ring_difference": 16, "radial_bins": 120}
CASES = {
    "mmr": (replace(BIOGRAPH_MMR, **SHORT_LAYOUT), 21),
    "span 1": (replace(BIOGRAPH_MMR, **SHORT_LAYOUT | {"crystals_per_ring": 252, "radial_bins": 61, "span": 1}), 21),
    "signa": (replace(SCANNERS["signa"], **SHORT_LAYOUT | {"max_ring_difference": 9, "radial_bins": 111}), 14),
}


def compute_center_mm(image):
    return tuple(image.grid.corners_mm.mean(axis=0).tolist())


def assert_images_agree(petlift_image, stir_image):
    for image in (petlift_image, stir_image):
        np.testing.assert_allclose(
            compute_center_of_mass_mm(image) - compute_center_mm(image), next(iter(INSERTS)), atol=1
        )
    np.testing.assert_allclose(compute_insert_contrasts(petlift_image), compute_insert_contrasts(stir_image), rtol=0.02)
    np.testing.assert_allclose(compute_insert_contrasts(petlift_image), list(INSERTS.values()), rtol=0.12)


@pytest.mark.parametrize("name", CASES)
def test_each_program_reconstructs_the_others_projection(tmp_path, name):
    scanner, subsets = CASES[name]
    size = 2 * round(100 / scanner.bin_mm) + 1
    options = {"size": size, "subsets": subsets}
    project(create_insert_phantom(scanner.grid(size)), tmp_path / "petlift.hs", scanner=scanner, isocentre_mm=(0, 0, 0))
    stir_image = run_osmaposl(tmp_path, "petlift.hs", rays=3, **options)
    assert_images_agree(reconstruct(tmp_path / "petlift.hs", fwhm_mm=0, **options), stir_image)

    write_image(create_insert_phantom(stir_image.grid), tmp_path / "phantom.nii")
    run_forward_project(tmp_path, "phantom.nii", "petlift.hs", "stir.hs", rays=3)
    petlift_values, stir_values = (
        SinogramFile.open(tmp_path / f"{name}.hs").read().values for name in ("petlift", "stir")
    )
    assert np.linalg.norm(
        petlift_values - stir_values * petlift_values.sum() / stir_values.sum()
    ) < 0.025 * np.linalg.norm(petlift_values)
    petlift_image = reconstruct(tmp_path / "stir.hs", fwhm_mm=0, isocentre_mm=compute_center_mm(stir_image), **options)
    assert petlift_image.grid.has_same_geometry(stir_image.reorient_to_ras().grid, tolerance_mm=0.05)
    assert petlift_image.unit == Unit.PROPORTIONAL_COUNTS
    assert_images_agree(petlift_image, run_osmaposl(tmp_path, "stir.hs", rays=3, **options))


def test_normalization_and_additive_term_have_stirs_definitions(tmp_path):
    (scanner, subsets), rng = CASES["mmr"], np.random.default_rng(0)
    trues = project(create_insert_phantom(scanner.grid(97)), scanner=scanner, isocentre_mm=(0, 0, 0))
    trues = SinogramFile.open(write_sinogram_file(trues, tmp_path / "trues.hs")).read()
    normalization_factors, additive = (
        rng.uniform(1, 4, trues.values.shape).astype(np.float32),
        np.full_like(trues.values, 30_000),
    )
    for name, values in (
        ("norm", normalization_factors),
        ("additive", additive),
        ("prompts", (trues.values + additive) / normalization_factors),
    ):
        write_sinogram_file(trues.with_values(values), tmp_path / f"{name}.hs")
    extra_lines = """additive sinogram := additive.hs
Bin Normalisation type := From ProjData
Bin Normalisation From ProjData :=
normalisation projdata filename := norm.hs
End Bin Normalisation From ProjData :="""
    stir_image = run_osmaposl(tmp_path, "prompts.hs", size=97, subsets=subsets, rays=3, extra_lines=extra_lines)
    corrections = {
        "normalisation": tmp_path / "norm.hs",
        "additive": tmp_path / "additive.hs",
        "additive_corrected": True,
    }
    assert_images_agree(reconstruct(tmp_path / "prompts.hs", size=97, fwhm_mm=0, **corrections), stir_image)


def write_sinogram_file(sinogram, path):
    write_sinogram(sinogram, path)
    return path


def test_stir_reads_siemens_dialect_in_the_same_order(tmp_path):
    grid = BIOGRAPH_MMR.grid(65, 4, 4)
    image = Volume(create_offset_sphere_mask(grid, (-42, 18, 30), 20), grid.affine)
    counts = project(image, max_ring_difference=16, counts=3e6, isocentre_mm=(0, 0, 0))
    write_siemens_sinogram(counts, tmp_path / "siemens.s.hdr")
    run_stir(tmp_path, "stir_math", "-s", "copy.hs", "siemens.s.hdr")
    np.testing.assert_array_equal(SinogramFile.open(tmp_path / "copy.hs").read(counts.lines).values, counts.values)


@pytest.mark.parametrize("orientation", ["head_in", "feet_in"])
@pytest.mark.parametrize("rotation", ["supine", "prone"])
@pytest.mark.parametrize(
    "offsets", ["", "".join(f"first pixel offset (mm) [{axis}] := {7 * axis}\n" for axis in (1, 2, 3))]
)
def test_an_interfile_image_has_the_coordinates_that_stir_gives_it(tmp_path, orientation, rotation, offsets):
    extra_lines = (
        f"{offsets}patient orientation := {orientation}\npatient rotation := {rotation}\nimage scaling factor[1] := 3"
    )
    write_stir_image(tmp_path / "a.hv", np.random.default_rng(0).random((5, 6, 7)), extra_lines=extra_lines)
    (tmp_path / "nifti.par").write_text(f"output file format parameters :=\n{NIFTI_PARAMETERS}\nEnd :=\n")
    run_stir(tmp_path, "stir_math", "--output-format", "nifti.par", "stir.nii", "a.hv")
    run_stir(tmp_path, "stir_math", "copy.hv", "a.hv")
    expected = read_image(tmp_path / "stir.nii").reorient_to_ras()
    for name in ("a.hv", "copy.hv"):
        actual = read_image(tmp_path / name)
        assert actual.grid.has_same_geometry(expected.grid)
        np.testing.assert_allclose(actual.array, expected.array, rtol=1e-6)
