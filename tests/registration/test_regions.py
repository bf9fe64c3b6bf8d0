import csv
from dataclasses import replace

import numpy as np
import pytest

from petlift import Grid, PetliftError, Unit, Volume, read_image, regions, write_image
from petlift.io.labels import read_labels
from petlift.registration.rigid import register_volumes
from petlift.transforms.resampling import resample_volume
from tests.registration.colin27 import TEMPLATE_DIRECTORY
from tests.scenes import (
    add_noise,
    apply_motion,
    build_coarse_head,
    compute_cylinder_fractions,
    create_pet_volume,
    create_sphere_mask,
    select_regions,
)


def compute_suvrs(scan, **options):
    return np.array([row["mean_suvr"] for row in regions(scan, suvr_region=[34, 35], **options).rows])


@pytest.mark.integration
def test_regions_rejects_shifted_labels_and_register_restores_suvrs(petlift_command, tmp_path):
    scan, _, labels, _ = build_coarse_head()
    write_image(scan, tmp_path / "pet.nii")
    write_image(apply_motion(select_regions(labels), translation_mm=(0, 0, 12)), tmp_path / "labels.nii")
    command = ["regions", tmp_path / "pet.nii", "--labels", tmp_path / "labels.nii", "--suvr-region", "34,35", "-o"]
    exit_code, output_text = petlift_command(*command, tmp_path / "a.csv")
    assert (exit_code, "with the scan by 12 mm" in output_text, "--register" in output_text) == (2, True, True)
    assert not (tmp_path / "a.csv").exists()

    assert petlift_command(*command, tmp_path / "a.csv", "--register")[0] == 0
    assert petlift_command(*command, tmp_path / "forced.csv", "--force")[0] == 0
    registered_rows, forced_rows = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("a.csv", "forced.csv")
    )
    expected = compute_suvrs(scan, labels=select_regions(labels))
    np.testing.assert_allclose([float(row["mean_suvr"]) for row in registered_rows], expected, rtol=0.03)
    assert ("alignment" in registered_rows[0], forced_rows[0]["alignment"]) == (False, "not checked (--force)")


def test_regions_checks_labels_on_scan_grid():
    scan, _, labels, _ = build_coarse_head("amyloid")
    with pytest.raises(PetliftError, match=r"out of alignment with the scan by [89] mm"):
        regions(scan, labels=resample_volume(apply_motion(labels, translation_mm=(8.5, 0, 0)), scan.grid))


def test_regions_accepts_small_rois_but_cannot_register_them():
    scan, _, labels, _ = build_coarse_head()
    hippocampal_labels = apply_motion(
        labels.with_array(labels.array * np.isin(labels.array, (20, 21))), translation_mm=(0, 0, 12)
    )
    assert len(regions(scan, labels=hippocampal_labels).rows) == 2
    with pytest.raises(PetliftError, match="`register=True` needs labels that span a brain"):
        regions(scan, labels=hippocampal_labels, register=True)


def test_regions_rejects_labels_misaligned_with_t1():
    scan, t1, labels, _ = build_coarse_head()
    with pytest.raises(PetliftError, match="out of alignment with the T1 by 12 mm"):
        regions(scan, labels=apply_motion(select_regions(labels), translation_mm=(12, 0, 0)), t1=t1)


def test_regions_rejects_or_corrects_head_motion_in_reference():
    scan, _, labels, _ = build_coarse_head()
    striatal_labels = labels.with_array(labels.array * np.isin(labels.array, (30, 31)))
    motion = (0, 0, 3), (0, 9, 0)
    reference = resample_volume(apply_motion(add_noise(scan, 0.05), *motion), scan.grid)
    with pytest.raises(PetliftError, match=r"out of alignment with the reference by (9|10) mm"):
        regions(scan, labels=striatal_labels, reference=reference)
    actual_rows = regions(scan, labels=striatal_labels, reference=reference, register=True).rows
    expected_rows = regions(reference, labels=apply_motion(striatal_labels, *motion)).rows
    for row, expected_row in zip(actual_rows, expected_rows, strict=True):
        assert row["mean_bq_per_ml_reference"] == pytest.approx(expected_row["mean_bq_per_ml"], rel=0.02)


@pytest.mark.integration
def test_regions_rejects_registration_to_scan_without_head():
    _, t1, labels, _ = build_coarse_head()
    grid = Grid.create_centered((60, 60, 50), (4, 4, 4))
    phantom = add_noise(
        create_pet_volume(1000 * compute_cylinder_fractions(grid, 95) * (np.abs(grid.mesh_mm()[2]) < 85), grid)
    )
    with pytest.raises(PetliftError, match="does not fit the PET"):
        regions(phantom, labels=select_regions(labels), t1=t1)
    with pytest.raises(PetliftError, match="do not fit the scan at any position"):
        regions(phantom, labels=select_regions(labels), register=True)


@pytest.mark.integration
def test_regions_requires_affine_for_labels_of_different_size():
    scan, _, labels, _ = build_coarse_head()
    template_labels = apply_motion(select_regions(labels), translation_mm=(5, 0, 0), scale_factor=1.12)
    with pytest.raises(PetliftError, match=r"size or shape.*affine=True"):
        regions(scan, labels=template_labels, register=True)
    actual = compute_suvrs(scan, labels=template_labels, register=True, affine=True)
    np.testing.assert_allclose(actual, compute_suvrs(scan, labels=select_regions(labels)), rtol=0.04)


def test_register_volumes_prints_no_itk_warning_for_few_valid_points(capfd):
    grid = Grid.create_centered((30, 30, 30), (4, 4, 4))
    fixed_image = create_pet_volume(1000 * create_sphere_mask(grid, 55), grid)
    small_image = replace(fixed_image, array=add_noise(fixed_image).array[10:18, 10:18, 10:18])
    try:
        register_volumes(small_image, fixed_image, affine=True, has_same_contrast=True)
    except PetliftError as error:
        assert "cannot be registered" in str(error)  # noqa: PT017
    assert capfd.readouterr() == ("", "")


@pytest.mark.peer
@pytest.mark.parametrize("name", ["subject", "fdg-template"])
def test_regions_accepts_aligned_real_brains_and_rejects_8_mm_shift(data, name):
    scan = read_image(data / "brain-pet" / f"{name}.nii.gz")
    for atlas_path in (data / "atlas" / "desikan.nii.gz", TEMPLATE_DIRECTORY / "aal.nii.gz"):
        aligned_labels = regions(scan, labels=atlas_path, register=True, affine=True).labels
        regions(scan, labels=aligned_labels)
        for shift_mm in 8 * np.eye(3):
            with pytest.raises(PetliftError, match="out of alignment with the scan by"):
                regions(scan, labels=apply_motion(aligned_labels, translation_mm=shift_mm))
    t1_based_labels = regions(
        scan, labels=TEMPLATE_DIRECTORY / "aal.nii.gz", t1=TEMPLATE_DIRECTORY / "ch2.nii.gz", affine=True
    ).labels
    assert np.mean((t1_based_labels.array == aligned_labels.array)[aligned_labels.array > 0]) > 0.6


@pytest.mark.peer
@pytest.mark.parametrize("affine", [False, True])
def test_regions_rejects_registration_of_template_to_real_torso(data, affine):
    torso, options = read_image(data / "body-pet" / "torso.zip", series="1"), {"affine": affine}
    with pytest.raises(PetliftError, match="does not fit the PET"):
        regions(torso, labels=TEMPLATE_DIRECTORY / "aal.nii.gz", t1=TEMPLATE_DIRECTORY / "ch2.nii.gz", **options)
    with pytest.raises(PetliftError, match="do not fit the scan"):
        regions(torso, labels=TEMPLATE_DIRECTORY / "aal.nii.gz", register=True, **options)


@pytest.mark.slow
def test_regions_accepts_real_tumor_masks(data):
    mask_paths = sorted((data / "body-pet" / "lesions").glob("*_mask.nii.gz"))
    for mask_path in mask_paths:
        scan, labels = read_image(mask_path.with_name(mask_path.name.replace("mask", "pet"))), read_labels(mask_path)
        (row,) = regions(Volume(scan.array, scan.affine, Unit.SUV), labels=labels).rows
        assert row["mean_suv"] == pytest.approx(scan.array[labels.array > 0].mean(), rel=1e-4)
    assert len(mask_paths) == 20
