"""Faults of the environment: full disks, read-only and locked directories, memory exhaustion and unusual names."""

import csv
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import petlift
from petlift.io.atomic import lock_directory, stage_output_directory
from tests.dicom_series import create_pet_slices, save_series
from tests.faults.samples import STORED_DIRECTORY, write_samples

SHORT_TRAINING_COMMAND = f"train compact {STORED_DIRECTORY / 'cohort'} -o out --width 2 --patch 16 --epochs 0.1"


@pytest.fixture(name="sample_directory", scope="module")
def create_sample_directory(tmp_path_factory):
    write_samples(directory := tmp_path_factory.mktemp("samples"))
    return directory


@pytest.fixture(name="working_directory")
def create_working_directory(sample_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sample_directory, tmp_path / "Étude cérébrale 脳 (2)"))
    return Path.cwd()


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@contextmanager
def limit_file_size(byte_count):
    """Make a write beyond `byte_count` fail, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize(
    "command",
    [
        "convert classic -o z.nii.gz --overwrite",
        "convert classic -o out --format dicom",
        "denoise a.nii -o out.nii --force",
        "project a.nii -o sinogram.hs --scanner scanner.json --overwrite",
        SHORT_TRAINING_COMMAND,
    ],
)
def test_full_disk_is_reported_and_changes_no_file(petlift_command, working_directory, command):
    initial_tree = read_tree(working_directory)
    with limit_file_size(1000):
        exit_code, output = petlift_command(*command.split())
    assert (exit_code, "free space" in output, read_tree(working_directory) == initial_tree) == (2, True, True)


@pytest.mark.parametrize("name", ["a.nii", "z.nii.gz", "a.mgz", "one.mnc", "two.mnc", "a.mhd", "a.nrrd", "a.zip"])
def test_convert_reads_every_format_from_a_non_ascii_path(working_directory, name):
    image, expected_image = (
        petlift.convert(working_directory / name, working_directory / "résultat 1.nii.gz").reorient_to_ras(),
        petlift.read_image("classic").reorient_to_ras(),
    )
    assert image.grid.has_same_geometry(expected_image.grid)
    assert (image.array == expected_image.array).all()


def test_reconstruct_reads_a_sinogram_with_a_non_ascii_name(working_directory):
    petlift.project("a.nii", working_directory / "é 1.hs", scanner="scanner.json")
    assert petlift.reconstruct(working_directory / "é 1.hs", subsets=1).unit == petlift.Unit.BQ_PER_ML


@pytest.mark.integration
def test_batch_escapes_subject_names_in_csv_and_html(petlift_command, working_directory):
    names = ["=HYPERLINK(1)", "<img src=x>", "[bold]a", os.fsdecode(b"M\xfcller")]
    for name in names:
        save_series(create_pet_slices(), working_directory / "day" / name)
    assert petlift_command("denoise", "day", "-o", "out", "--batch", "--force", "--report")[0] == 0
    with Path("out/petlift-summary.csv").open(encoding="utf-8") as file:
        assert {row["subject"] for row in csv.DictReader(file)} == {"'=HYPERLINK(1)", *names[1:3], r"M\udcfcller"}
    assert not any("src=x" in report_path.read_text(encoding="utf-8") for report_path in Path("out").glob("*.html"))


def test_batch_rejects_a_locked_output_directory(petlift_command, working_directory):
    with lock_directory(working_directory / "out"):
        exit_code, output = petlift_command("denoise", "list.csv", "-o", "out", "--force")
    assert (exit_code, "Another run" in output, (working_directory / "out").exists()) == (2, True, False)


def test_stage_output_directory_keeps_the_first_of_two_concurrent_results(tmp_path):
    def run_concurrent_writers():
        with (
            stage_output_directory(tmp_path / "out", overwrite=False) as slow_stage,
            stage_output_directory(tmp_path / "out", overwrite=False) as fast_stage,
        ):
            (slow_stage / "result").write_text("slow")
            (fast_stage / "result").write_text("quick")

    with pytest.raises(petlift.PetliftError, match="not empty"):
        run_concurrent_writers()
    assert read_tree(tmp_path) == {tmp_path / "out": False, tmp_path / "out" / "result": b"quick"}


def test_interrupted_write_leaves_no_old_image_with_a_new_sidecar(working_directory, monkeypatch):
    original_replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(
            Path,
            "replace",
            lambda file, target: original_replace(file, target) if file.suffix == ".json" else sys.exit(),
        )
        with pytest.raises(SystemExit):
            petlift.convert("classic", "a.nii", units="suv", overwrite=True)
    assert not Path("a.nii").exists()
    assert petlift.convert("classic", "a.nii", units="suv").unit == petlift.Unit.SUV


def test_allocation_failure_is_reported_as_out_of_memory(petlift_command, monkeypatch):
    import torch

    monkeypatch.setitem(vars(petlift), "info", lambda *_, **__: torch.empty(2**46))
    exit_code, output = petlift_command("info", "a.nii")
    assert (exit_code, "not enough memory" in output) == (2, True)


@pytest.mark.peer
def test_kernels_compile_with_read_only_package_and_home(working_directory):
    """As root, drop CAP_DAC_OVERRIDE so that the read-only permissions apply."""
    package_directory = shutil.copytree(
        Path(petlift.__file__).parent, working_directory / "site" / "petlift", ignore=lambda *_: ["__pycache__"]
    )
    for directory in (package_directory.parent, *package_directory.parent.rglob("*/")):
        directory.chmod(0o555)
    environment = {
        "PYTHONPATH": str(package_directory.parent),
        "HOME": str(package_directory),
        "PATH": os.environ["PATH"],
    }
    launcher = [*["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0), sys.executable, "-m", "petlift"]
    for output, expected_exit_code, message in (("out.hs", 0, "Wrote"), ("site/out.hs", 2, "read-only")):
        command = [*launcher, "project", "a.nii", "--scanner", "scanner.json", "-o", output]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, message in result.stdout + result.stderr) == (expected_exit_code, True), (
            result.stderr
        )
    assert not list(package_directory.rglob("__pycache__"))
