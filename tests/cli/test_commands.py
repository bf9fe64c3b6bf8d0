"""End-to-end tests of the subcommands."""

import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from petlift import Unit, denoise, read_image, write_image
from petlift.datasets.manifest import read_manifest
from tests.dicom_series import (
    PATIENT_ID,
    PATIENT_NAME,
    create_pet_slices,
    create_slices,
    create_stored_values,
    save_series,
)
from tests.scenes import add_noise, create_folded_sphere


@pytest.mark.slow
def test_demo_estimates_have_lower_error_than_baselines(petlift_command, tmp_path):
    exit_code, text = petlift_command("demo", "-o", tmp_path)
    rows = [line.split() for line in text.splitlines() if line and not line.startswith(("Demo", "Wrote"))]
    psnr_db = {tuple(row[:2]): float(row[2]) for row in rows if "_" in row[1] and row[2:]}
    pet_error_percent = {row[0]: float(row[2].removesuffix("%")) for row in rows if row[-1].endswith("%")}
    assert exit_code == 0
    assert (
        psnr_db["estimate", "noise_free"] > psnr_db["full_dose", "noise_free"] > psnr_db["low_dose", "noise_free"] + 5
    )
    assert imread(tmp_path / "demo.png").std() > 0.1
    assert pet_error_percent["model"] < 3 < 6 < pet_error_percent["water"]
    assert imread(tmp_path / "pseudo-ct.png").std() > 0.1


def test_denoise_reads_dicom_without_options_and_writes_no_patient_identity(petlift_command, tmp_path):
    stored_values = np.abs(add_noise(create_folded_sphere()).array).astype(np.uint16)
    export_directory = save_series(
        create_slices(stored_values, slopes=np.full(len(stored_values), 0.5)), tmp_path / "export"
    )
    exit_code, text = petlift_command(
        "denoise", export_directory, "-o", output := tmp_path / "new dïrectory" / "out.nii"
    )
    assert exit_code == 0
    estimate_volume = read_image(output)
    np.testing.assert_array_equal(estimate_volume.array, denoise(export_directory).array)
    assert (estimate_volume.unit, estimate_volume.grid.has_same_geometry(read_image(export_directory).grid)) == (
        Unit.BQ_PER_ML,
        True,
    )
    assert "estimate" in json.loads(output.with_suffix(".json").read_text())["Description"]
    output_bytes = text.encode() + b"".join(path.read_bytes() for path in output.parent.iterdir())
    assert not any(word.encode() in output_bytes for word in (*PATIENT_NAME.split("^"), PATIENT_ID))


@pytest.mark.parametrize(
    ("input_name", "options", "cause"),
    [
        ("absent.nii", [], "does not exist"),
        ("cut.nii.gz", [], "truncated"),
        ("empty", [], "no PET, MR or CT"),
        ("ct", [], "not PET but CT"),
        ("mr", [], "not PET but MR"),
        ("notes.txt", [], "not an image"),
        ("pet.nii.gz", ["--model", "nowhere"], "not a model"),
        ("pet.nii.gz", ["--device", "cuda:99"], "no device"),
        ("pet.nii.gz", ["--mr", "mr"], "takes no MR"),
    ],
)
def test_denoise_exits_2_on_invalid_input_with_cause_and_no_output(
    petlift_command, tmp_path, monkeypatch, input_name, options, cause
):
    monkeypatch.chdir(tmp_path)
    write_image(create_folded_sphere(), "pet.nii.gz")
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "pet.nii.gz").read_bytes()[:5000])
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "empty").mkdir()
    for modality in ("CT", "MR"):
        save_series(create_slices(create_stored_values(), modality=modality), tmp_path / modality.lower())
    initial_paths = set(tmp_path.rglob("*"))
    exit_code, text = petlift_command("denoise", input_name, "-o", "out/estimate.nii.gz", *options)
    assert (exit_code, text.count("\n"), set(tmp_path.rglob("*"))) == (2, 1, initial_paths)
    assert cause in text


@pytest.mark.parametrize(("name", "modality"), [("t1", "MR"), ("ct_on_t1", "CT"), ("ct_unregistered", "CT")])
def test_denoise_rejects_real_mr_and_ct_without_sidecar(petlift_command, data, tmp_path, name, modality):
    exit_code, text = petlift_command("denoise", data / "visible-human" / f"{name}.nii.gz", "-o", tmp_path / "out.nii")
    assert (exit_code, f"looks like {modality}" in text, any(tmp_path.iterdir())) == (2, True, False)


@pytest.mark.slow
def test_simulate_train_and_denoise_accept_previous_command_output(petlift_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert petlift_command("simulate", "-o", "cohort", "-n", 2, "--voxel", 4, "--dose", "5%")[0] == 0
    exit_code, text = petlift_command(
        "train", "compact", "cohort", "-o", "model", "--from", "default", "--budget", "1s"
    )
    assert (exit_code, "1 simulated scans, held out by subject" in text) == (0, True)
    scan = read_manifest("cohort")[0].images["low_dose"]
    assert petlift_command("denoise", scan, "-o", "out.nii", "--model", "model")[0] == 0
    assert petlift_command("denoise", scan, "-o", "out.nii")[0] == 2


@pytest.mark.integration
@pytest.mark.parametrize(
    "arguments", [["--dose", "25"], ["--voxel", "0.2"], ["--duration", "12"], ["--subsets", "999"]]
)
def test_simulate_exits_2_on_invalid_protocol_and_writes_nothing(petlift_command, tmp_path, arguments):
    exit_code, text = petlift_command("simulate", "-o", tmp_path / "cohort", *arguments)
    assert (exit_code, arguments[0][2:] in text, any(tmp_path.iterdir())) == (2, True, False)


def test_command_group_builds_without_heavy_imports():
    script = (
        "import sys, petlift.cli.main; petlift.cli.main.build_command_group();"
        "print(*{'numpy', 'torch', 'numba', 'pydantic'} & set(sys.modules))"
    )
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip()


def test_info_and_convert_report_suv_rule_and_accept_missing_facts(petlift_command, tmp_path):
    export_directory = save_series(create_pet_slices(PatientWeight=None), tmp_path / "export")
    exit_code, text = petlift_command("info", export_directory)
    assert exit_code == 0
    assert all(phrase in text for phrase in ("Bq/mL", "200 MBq", "60.0 min after injection", "Give --weight"))
    command = ("convert", export_directory, "-o", tmp_path / "suv.nii", "--units", "SUV")
    assert (petlift_command(*command)[0], (tmp_path / "suv.nii").exists()) == (2, False)
    exit_code, convert_text = petlift_command(
        *command, "--weight", "154.3lb", "--dose", "5 mCi", "--injection-time", "9:30"
    )
    assert (exit_code, "decayed by 30.00 min" in convert_text) == (0, True)
    assert read_image(tmp_path / "suv.nii").array.max() == pytest.approx(1000 * 69_989 / (185e6 * 0.8274), rel=1e-3)
    json_text = petlift_command("info", export_directory, "--json")[1]
    assert json.loads(json_text)[0]["acquisition"]["injected_bq"] == 2e8
    all_output = text + convert_text + json_text + (tmp_path / "suv.json").read_text()
    assert not any(word in all_output for word in (*PATIENT_NAME.split("^"), PATIENT_ID, "2024"))


@pytest.mark.parametrize(
    "option",
    [("--dose", "185"), ("--weight", "70,000"), ("--weight", "0"), ("--height", "1.75"), ("--injection-time", "2pm")],
)
def test_info_rejects_ambiguous_or_invalid_fact_option(petlift_command, tmp_path, option):
    exit_code, text = petlift_command("info", save_series(create_pet_slices(), tmp_path), *option)
    assert (exit_code, option[0][2:] in text) == (2, True)
