"""Damaged and oversized inputs raise `PetliftError` and no other exception."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from petlift import PetliftError, SinogramFile, load_ct_model, load_model, read_image, to_suv
from petlift.datasets.cohorts import read_cohort
from petlift.io.dicom import files
from tests.dicom_series import create_pet_slices, save_series
from tests.faults.mutations import (
    corrupt_bytes,
    corrupt_ecat_header,
    corrupt_json_value,
    corrupt_text,
    truncate_content,
)
from tests.faults.samples import STORED_DIRECTORY
from tests.image_files import write_ecat, write_minc, write_siemens_image, write_stir_image


@pytest.mark.slow
def test_fuzzing_causes_no_traceback_timeout_or_partial_output():
    command, thread_environment = [sys.executable, "-m", "tests.faults.fuzz", "1200", "0"], {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | thread_environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    outcome_counts = json.loads(result.stdout.splitlines()[-1])
    assert (set(outcome_counts), outcome_counts.get("rejected", 0) > 600) == ({"accepted", "rejected"}, True), (
        result.stdout
    )


@pytest.mark.parametrize(
    ("shape", "voxel_mm", "message"),
    [
        ((1000, 1000, 1000), 2, "truncated"),
        ((2, 2, 2, 5000), 2, "4,096 frames"),
        ((9000, 2, 2), 2, "along one side"),
        ((2, 2, 2), 0.002, "0.01 and 200 mm"),
    ],
)
def test_read_image_names_the_limit_that_a_header_exceeds(tmp_path, shape, voxel_mm, message):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    header.set_sform(np.diag([voxel_mm] * 3 + [1]), 1)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(PetliftError, match=message):
        read_image(tmp_path / "a.nii.gz")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("directory", "name", "mutation", "reader"),
    [
        ("", "sinogram.hs", corrupt_text, lambda path: SinogramFile.open(path).read()),
        ("cohort", "manifest.csv", corrupt_text, read_cohort),
        ("cohort", "0-low_dose.json", corrupt_json_value, lambda path: to_suv(read_image(path.with_suffix(".nii.gz")))),
        ("model", "card.json", corrupt_json_value, load_model),
        ("ct-model", "card.json", corrupt_json_value, load_ct_model),
    ],
)
def test_parsers_raise_only_petlift_error_for_a_mutated_file(tmp_path, directory, name, mutation, reader):
    path = shutil.copytree(STORED_DIRECTORY / directory, tmp_path / "copy") / name
    valid_content, rejected_count, rng = path.read_bytes(), 0, np.random.default_rng(0)
    for _ in range(300):
        path.write_bytes(mutation(valid_content, rng) if rng.random() < 0.8 else corrupt_bytes(valid_content, rng))
        try:
            reader(path)
        except PetliftError:
            rejected_count += 1
    assert 20 < rejected_count < 300


@pytest.mark.parametrize(
    ("name", "writer", "mutation"),
    [
        ("a.v", write_ecat, corrupt_ecat_header),
        ("a.hv", write_stir_image, corrupt_text),
        ("a.v.hdr", write_siemens_image, corrupt_text),
        ("a.mnc", write_minc, corrupt_bytes),
    ],
)
def test_read_image_raises_only_petlift_error_for_a_damaged_header(tmp_path, name, writer, mutation):
    path = writer(tmp_path / name, np.ones((4, 5, 6), np.float32))
    valid_content, rejected_count, rng = path.read_bytes(), 0, np.random.default_rng(0)
    for _ in range(200):
        path.write_bytes(mutation(valid_content, rng) if rng.random() < 0.8 else truncate_content(valid_content, rng))
        try:
            with np.errstate(all="ignore"):
                read_image(path)
        except PetliftError:
            rejected_count += 1
    assert 20 < rejected_count < 200


def write_zip_export(directory, name_template):
    with zipfile.ZipFile(directory / "a.zip", "w") as archive:
        for path in save_series(create_pet_slices(), directory / "in").iterdir():
            archive.writestr(name_template.format(path.name), path.read_bytes())
    return directory / "a.zip"


def test_read_image_extracts_no_file_from_a_zip_with_parent_paths(tmp_path, monkeypatch):
    (directory := tmp_path / "deep" / "deeper").mkdir(parents=True)
    monkeypatch.chdir(directory)
    path, initial_paths = write_zip_export(directory, "../../{}"), set(tmp_path.rglob("*"))
    assert read_image(path).array.mean() == 1000
    assert set(tmp_path.rglob("*")) == initial_paths


@pytest.mark.parametrize(
    ("limit_name", "source", "message"),
    [
        ("MAX_FILE_COUNT", "in", "2 files"),
        ("MAX_FILE_COUNT", "a.zip", "2 files"),
        ("MAX_UNZIPPED_BYTES", "a.zip", "unzips past"),
    ],
)
def test_read_image_rejects_an_export_over_a_limit(tmp_path, monkeypatch, limit_name, source, message):
    write_zip_export(tmp_path, "{}")
    monkeypatch.setattr(files, limit_name, 2)
    with pytest.raises(PetliftError, match=message):
        read_image(tmp_path / source)


def test_read_cohort_rejects_an_oversized_manifest(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(PetliftError, match="64 MiB"):
        read_cohort(tmp_path / "a.csv")
