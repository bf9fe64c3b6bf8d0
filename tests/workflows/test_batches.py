"""`denoise_cohort`: failure isolation, output names, the summary table and reports."""

import csv
import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from petlift import OutputError, Volume, denoise, denoise_cohort, read_image, to_suv, write_image
from petlift.denoising import denoiser
from petlift.runtime.messages import use_option_names
from petlift.runtime.progress import ignore_progress
from petlift.workflows.batch import run_batch
from tests.dicom_series import PATIENT_ID, create_pet_slices, save_series
from tests.scenes import add_noise, create_folded_sphere, write_bids_dataset


def create_scan(seed):
    return add_noise(create_folded_sphere(seed, shape=(20, 20, 16)), seed=seed)


def create_series(seed, **tags):
    return create_pet_slices(np.abs(create_scan(seed).array).astype(np.uint16), **tags)


def get_statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def read_summary_column(output_directory, column):
    with (output_directory / "petlift-summary.csv").open() as file:
        return [row[column] for row in csv.DictReader(file)]


@pytest.mark.integration
def test_denoise_command_continues_after_damaged_series_and_resumes(petlift_command, tmp_path):
    input_directory, output_directory = tmp_path / "day", tmp_path / "day" / "results"
    all_series = [create_series(index, PatientID=f"{PATIENT_ID}{index}") for index in range(3)]
    incomplete_series = all_series[1][:4] + all_series[1][5:]
    for subject, series in zip("abc", (all_series[0], incomplete_series, all_series[2]), strict=True):
        save_series(series, input_directory / subject)
    command = ("denoise", input_directory, "-o", output_directory, "--format", "dicom", "--report")
    exit_code, output = petlift_command(*command)
    assert exit_code == 1
    assert "2 done, 0 already finished, 1 failed" in output
    assert "missing slice" in output
    output_names = sorted(path.name for path in output_directory.iterdir())
    assert output_names == ["a", "a.html", "c", "c.html", "petlift-summary.csv"]
    assert "estimate" in pydicom.dcmread(next((output_directory / "c").iterdir())).SeriesDescription
    actual_suv, expected_suv = to_suv(read_image(output_directory / "c")), to_suv(denoise(input_directory / "c"))
    np.testing.assert_allclose(actual_suv.array, expected_suv.array, atol=1e-3)
    all_text = output + "".join(path.read_text() for path in output_directory.glob("*.*"))
    assert not any(identifier in all_text for identifier in ("Zzyzx", "Quentin", PATIENT_ID, "20240102", "2024-01-02"))

    save_series(all_series[1], input_directory / "b", "again")
    exit_code, output = petlift_command(*command)
    assert exit_code == 0
    assert "1 done, 2 already finished, 0 failed" in output
    assert read_summary_column(output_directory, "status") == ["skipped", "done", "skipped"]


def test_denoise_cohort_loads_model_once(tmp_path, monkeypatch):
    loaded_names, load_model = [], denoiser.load_model
    monkeypatch.setattr(denoiser, "load_model", lambda name: loaded_names.append(name) or load_model(name))
    for index in range(3):
        write_image(create_scan(index), tmp_path / "in" / f"{index}.nii")
    assert get_statuses(denoise_cohort(tmp_path / "in", tmp_path / "out")) == ["done"] * 3
    assert len(loaded_names) == 1


def test_denoise_cohort_neither_skips_nor_replaces_output_of_different_input(tmp_path):
    write_image(create_scan(0), tmp_path / "in" / "a.nii")
    (initial_outcome,) = denoise_cohort(tmp_path / "in", tmp_path / "out")
    initial_bytes = initial_outcome.output.read_bytes()
    write_image(create_scan(1), tmp_path / "in" / "a.nii", overwrite=True)
    (rerun_outcome,) = denoise_cohort(tmp_path / "in", tmp_path / "out")
    assert rerun_outcome.status == "failed"
    assert "`overwrite=True`" in rerun_outcome.problem
    assert initial_outcome.output.read_bytes() == initial_bytes
    assert get_statuses(denoise_cohort(tmp_path / "in", tmp_path / "out", overwrite=True)) == ["done"]


def test_run_batch_translates_parameter_names_of_worker_in_main_process(tmp_path):
    (tmp_path / "list.csv").write_text("subject,pet\na,a.nii\n")

    def raise_output_error(case, output_path):
        with use_option_names({}):  # As in a worker
            raise OutputError("Pass `overwrite=True`.")

    with use_option_names({"overwrite": "--overwrite"}):
        (outcome,) = run_batch(
            raise_output_error,
            tmp_path / "list.csv",
            tmp_path / "out",
            column="low_dose",
            bids_label="denoised",
            format="nifti",
            progress=ignore_progress,
        )
    assert outcome.problem.endswith("Pass --overwrite.")
    assert read_summary_column(tmp_path / "out", "problem") == [outcome.problem]


def test_denoise_cohort_gives_any_subject_name_a_unique_file_in_output_directory(tmp_path):
    write_image(create_scan(0), tmp_path / "a.nii")
    (tmp_path / "list.csv").write_text("subject,pet\n../../x,a.nii\nX,a.nii\nx,a.nii\n=<b>,a.nii\n")
    outcomes = denoise_cohort(tmp_path / "list.csv", tmp_path / "out")
    assert {outcome.output.parent for outcome in outcomes} == {tmp_path / "out"}
    assert len({outcome.output.name.lower() for outcome in outcomes}) == 4


def test_denoise_cohort_writes_bids_derivatives_for_bids_input(tmp_path):
    output_directory = write_bids_dataset(tmp_path) / "derivatives" / "petlift"
    (outcome,) = denoise_cohort(tmp_path, output_directory)
    assert outcome.output == output_directory / "sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_desc-denoised_pet.nii.gz"
    assert json.loads((output_directory / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    np.testing.assert_equal(read_image(outcome.output).acquisition.bids["ModeOfAdministration"], "bolus")


@pytest.mark.integration
@pytest.mark.parametrize("array", [create_scan(0).array, np.zeros((5, 5, 5)), np.stack([create_scan(0).array] * 2, 3)])
def test_denoise_report_is_self_contained_and_escapes_html(tmp_path, array):
    source = read_image(save_series(create_series(0), tmp_path / "in"))
    acquisition = replace(source.acquisition, scanner_model="<script>x</script>")
    denoise(Volume(array, source.affine, source.unit, source.modality, acquisition), tmp_path / "a.nii.gz", report=True)
    html = (tmp_path / "a.html").read_text()
    assert html.count('src="data:image/png') == 2
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
