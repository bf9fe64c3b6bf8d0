"""The examples in docs/jobs, run verbatim with a built wheel, outside the checkout and without network access.

If `PETLIFT_INSTALLED` is the `bin` directory of another installation, that installation is tested instead.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import petlift
from petlift.datasets.cohorts import read_cohort
from petlift.io.label_names import load_names_for_label_image
from petlift.simulation.labels import Label
from tests.dicom_series import PATIENT_ID, create_pet_slices, create_slices, save_series
from tests.scenes import apply_motion

pytestmark = pytest.mark.peer

REPOSITORY_ROOT = Path(__file__).parents[2]
SUV_PER_BQ_PER_ML = 72_000 / (2e8 * 0.5 ** (3600 / 6586.2))

_NETWORK_BLOCKER_SOURCE = """
import sys
def reject_network_access(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("petlift accessed the network.")
sys.addaudithook(reject_network_access)
"""


def run_pip(subcommand, *arguments):
    """Run pip without dependencies, so that the package uses the libraries of the test environment."""
    subprocess.run([sys.executable, "-m", "pip", subcommand, "--quiet", "--no-deps", *arguments], check=True)


def install_package(source, target_directory):
    run_pip("install", "--target", target_directory, source)
    return target_directory


@pytest.fixture(name="wheel_installation", scope="module")
def install_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_pip("wheel", "-w", directory, REPOSITORY_ROOT)
    return install_package(next(directory.glob("*.whl")), directory / "site")


@pytest.fixture(name="run_page")
def create_page_runner(request, tmp_path, tmp_path_factory):
    """Return a function that runs a page's code blocks, with a shorter training budget, and returns their output."""
    hook_directory = tmp_path_factory.mktemp("hooks")
    (hook_directory / "sitecustomize.py").write_text(_NETWORK_BLOCKER_SOURCE)
    if bin_directory := os.environ.get("PETLIFT_INSTALLED"):
        interpreter, import_paths = Path(bin_directory) / "python", [hook_directory]
    else:
        installation = request.getfixturevalue("wheel_installation")
        interpreter, bin_directory, import_paths = sys.executable, installation / "bin", [hook_directory, installation]
    environment = os.environ | {
        "PATH": f"{bin_directory}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(map(str, import_paths)),
    }

    def run_page(page_name):
        markdown, output = (REPOSITORY_ROOT / "docs" / "jobs" / f"{page_name}.md").read_text(), ""
        for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", markdown):
            if language == "csv":
                (tmp_path / re.search(r"`(\w+\.csv)`", markdown)[1]).write_text(code)
                continue
            command = [*(["bash", "-ec"] if language == "sh" else [interpreter, "-c"]), code.replace("10m", "5s")]
            process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            output += process.stdout + process.stderr
            assert process.returncode == 0, output
        assert not re.search(f"Traceback|Warning|Zzyzx|{PATIENT_ID}", output), output
        return output

    return run_page


@pytest.fixture(name="subjects", scope="module")
def simulate_subjects(tmp_path_factory):
    """Return three simulated subjects, each with its images by column and its `label_names`."""
    cohort = petlift.simulate(tmp_path_factory.mktemp("subjects"), subjects=3, lesions=0)
    return [
        {column: case.read_image(column) for column in case.images}
        | {"label_names": load_names_for_label_image(case.images["labels"])}
        for case in read_cohort(cohort)
    ]


def to_dicom(volume, modality="PT", **tags):
    """Return one dataset per slice, with the position and orientation of `volume`."""
    lps_affine, (column_mm, row_mm, _) = np.diag([-1, -1, 1, 1]) @ volume.affine, volume.grid.voxel_mm
    intercept = -1024 if modality == "CT" else 0
    slope = (volume.array.max() - intercept) / 30_000
    pixel_values = np.rint((volume.array.T - intercept).clip(0) / slope).astype(np.uint16)
    tags |= {
        "slopes": [slope] * len(pixel_values),
        "RescaleIntercept": intercept,
        "PixelSpacing": [round(row_mm, 6), round(column_mm, 6)],
        "orientation": (*lps_affine[:3, 0] / column_mm, *lps_affine[:3, 1] / row_mm),
    }
    if modality == "PT":
        datasets = create_pet_slices(pixel_values, **tags)
    else:
        datasets = create_slices(pixel_values, modality=modality, **tags)
    for index, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = (lps_affine @ (0, 0, index, 1))[:3].round(5).tolist()
    return datasets


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def list_package_files(installation):
    return {path.relative_to(installation) for path in (installation / "petlift").rglob("*.*")}


def test_git_url_installs_same_files_as_wheel(wheel_installation, tmp_path):
    installed_files = list_package_files(install_package(f"git+file://{REPOSITORY_ROOT}", tmp_path))
    assert installed_files == list_package_files(wheel_installation)
    assert sum(path.suffix == ".safetensors" for path in installed_files) == 3


def test_suv_tables_page_computes_suv_and_suvr_from_mixed_export(run_page, subjects, tmp_path):
    subject, export_directory = subjects[0], tmp_path / "export"
    motion = {"rotation_degrees": (4, -3, 5), "translation_mm": (6, -4, 9)}
    pet, labels = subject["full_dose"], apply_motion(subject["labels"], **motion)
    save_series(to_dicom(pet, SeriesDescription="Brain AC", PatientWeight=None), export_directory / "A" / "1")
    nac_series = to_dicom(pet, SeriesDescription="Brain NAC", SeriesNumber=4, CorrectedImage=["DECY"])
    save_series(nac_series, export_directory / "A" / "1", "n")
    save_series(to_dicom(apply_motion(subject["t1"], **motion), "MR", SeriesNumber=5), export_directory / "B")
    (export_directory / "Thumbs.db").write_bytes(bytes(500))
    shutil.make_archive(export_directory, "zip", export_directory)
    nib.save(nib.MGHImage(labels.array.astype(np.int32), labels.affine), tmp_path / "aseg.mgz")
    lookup_table = "".join(
        f"{label}  {name.replace(' ', '-')}  10 20 30 0\n" for label, name in subject["label_names"].items()
    )
    (tmp_path / "FreeSurferColorLUT.txt").write_text(f"#No. Label Name: R G B A\n\n{lookup_table}")

    assert "--weight" in run_page("suv-tables")
    rows_by_name = {row["name"].lower(): row for row in read_rows(tmp_path / "table.csv")}
    white_matter_row = next(row for name, row in rows_by_name.items() if "white" in name)
    expected_suv = pet.array[subject["labels"].array == int(white_matter_row["label"])].mean() * SUV_PER_BQ_PER_ML
    assert float(white_matter_row["mean_suv"]) == pytest.approx(expected_suv, rel=0.03)
    thalamus_suv = pet.array[subject["labels"].array == Label.LEFT_THALAMUS].mean() * SUV_PER_BQ_PER_ML
    (thalamus_row,) = (row for row in read_rows(tmp_path / "from-pet.csv") if row["name"] == "Left-Thalamus")
    assert float(thalamus_row["mean_suv"]) == pytest.approx(thalamus_suv, rel=0.1)
    cerebellum_rows = [row for name, row in rows_by_name.items() if "cerebellum" in name]
    suvrs, voxel_counts = ([float(row[column]) for row in cerebellum_rows] for column in ("mean_suvr", "voxels"))
    assert np.average(suvrs, weights=voxel_counts) == pytest.approx(1, abs=1e-5)


def test_cutting_the_dose_page_fine_tunes_model_and_reports_each_dose(run_page, subjects, tmp_path):
    for subject_number, subject in enumerate(subjects, 1):
        low_dose, noise_free_array = subject["low_dose"], subject["noise_free"].array
        tenth_dose = low_dose.with_array(noise_free_array + 2.5**0.5 * (low_dose.array - noise_free_array))
        for dose_percent, scan in {100: subject["full_dose"], 25: low_dose, 10: tenth_dose}.items():
            series = to_dicom(scan, PatientID=f"{PATIENT_ID}{subject_number}")
            save_series(series, tmp_path / f"s0{subject_number}" / str(dose_percent))
    run_page("cutting-the-dose")
    nmse = {(row["case"], row["method"]): float(row["nmse"]) for row in read_rows(tmp_path / "tuned" / "scores.csv")}
    assert nmse["3", "model"] < nmse["4", "model"] < 0.5 * nmse["4", "input"]
    assert re.search("<th>25%</th>.*<th>10%</th>", (tmp_path / "tuned" / "report.html").read_text())


def test_a_days_scans_page_continues_after_truncated_file(run_page, subjects, tmp_path):
    for name, subject in zip("abc", subjects, strict=True):
        save_series(to_dicom(subject["low_dose"], PatientID=PATIENT_ID + name), tmp_path / "today" / name)
    os.truncate(tmp_path / "today" / "b" / "IM7", 9000)
    assert "Exit 1" in run_page("a-days-scans")
    statuses = [row["status"] for row in read_rows(tmp_path / "results" / "petlift-summary.csv")]
    assert statuses == ["done", "failed", "done"]
    estimate = petlift.read_image(tmp_path / "results" / "c").reorient_to_ras()
    ground_truth, brain_mask = subjects[2]["noise_free"], subjects[2]["brain_mask"].array > 0
    input_nmse = petlift.nmse(subjects[2]["low_dose"], ground_truth, brain_mask)
    assert petlift.nmse(estimate, ground_truth, brain_mask) < 0.25 * input_nmse


def test_mr_attenuation_page_trains_and_validates_model_from_unregistered_pairs(run_page, subjects, tmp_path):
    for subject_number, subject in enumerate(subjects, 1):
        ct = replace(subject["ct"], array=subject["ct"].array.copy())
        ct = apply_motion(ct, (8, -4, 3 * subject_number), (20, -35, 300))
        ct.array[20:-20, 1:3] = 300  # The scanner's couch
        for column, image, modality in (("t1", subject["t1"], "MR"), ("ct", ct, "CT")):
            series = to_dicom(image, modality, PatientID=f"{PATIENT_ID}{subject_number}")
            save_series(series, tmp_path / f"s0{subject_number}" / column)
    run_page("mr-attenuation")
    scores = json.loads((tmp_path / "report" / "report.json").read_text())["scores"]
    assert scores["model"]["pet_error_percent"]["mean"] < 0.5 * scores["water"]["pet_error_percent"]["mean"]
    assert petlift.read_image(tmp_path / "pseudo-ct").unit == petlift.Unit.HU


def test_lesion_study_page_shows_negative_bias_without_bone_and_less_with_pseudo_ct(run_page, tmp_path):
    run_page("lesion-study")
    pseudo_ct_bias, no_bone_bias = (
        np.array([float(row["mean_bq_per_ml_difference_percent"]) for row in read_rows(tmp_path / f"{name}.csv")])
        for name in ("from-mr", "no-bone")
    )
    assert len(no_bone_bias) == 6
    assert no_bone_bias.max() < -2
    assert np.abs(pseudo_ct_bias).mean() < 0.5 * np.abs(no_bone_bias).mean()
