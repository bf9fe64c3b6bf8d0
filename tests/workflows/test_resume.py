"""Resumption of batches: a case is skipped only if its output has the current images, metadata and options.

Legacy outputs are those of release 0.4.0, which are stored under `STORED_DIRECTORY`.
"""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from petlift import PetliftError, denoise_cohort, load_model, pseudo_ct_cohort, read_image, write_image
from petlift.io.file_cache import read_with_cache
from petlift.reports import scan_report
from petlift.workflows import batch_summary
from petlift.workflows.batch import run_batch
from tests.dicom_series import create_pet_slices, create_stored_values, save_series
from tests.scenes import write_bids_dataset

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"


@pytest.fixture(name="model", scope="module")
def load_stored_model():
    return load_model(STORED_DIRECTORY / "model")


@pytest.fixture(name="run_denoise")
def create_denoise_runner(model, tmp_path, monkeypatch):
    """Return a function that denoises `in` to `out` and returns the statuses. Slow report figures are disabled."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scan_report, "plot_comparison", lambda *_, **__: None)
    return lambda **options: [outcome.status for outcome in denoise_cohort("in", "out", model=model, **options)]


def write_input_series(**tags):
    shutil.rmtree("in/a", ignore_errors=True)
    save_series(create_pet_slices(create_stored_values((4, 8, 8)), **{"PixelSpacing": [2.5, 2.5]} | tags), Path("in/a"))


def update_json_file(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | fields))


def read_summary():
    with Path("out/petlift-summary.csv").open() as file:
        return list(csv.DictReader(file))


def copy_legacy_batch():
    shutil.copytree(STORED_DIRECTORY / "cohort", "in")
    shutil.copytree(STORED_DIRECTORY / "batch", "out")


@pytest.mark.parametrize(
    "tags", [{"PatientID": "SECOND"}, {"PatientWeight": 55}, {"StudyInstanceUID": "1.2.3"}, {"AccessionNumber": "7"}]
)
def test_denoise_cohort_recomputes_dicom_output_after_header_change(run_denoise, tags):
    write_input_series()
    assert run_denoise(format="dicom", force=True) + run_denoise(format="dicom", force=True) == ["done", "skipped"]
    for path in Path("in/a").iterdir():
        header = pydicom.dcmread(path)
        header.update(tags)
        header.save_as(path)
    assert run_denoise(format="dicom", force=True) + run_denoise(format="dicom", force=True) == ["done", "skipped"]
    assert all(pydicom.dcmread(path).get(key) == tags[key] for path in Path("out/a").iterdir() for key in tags)


def test_denoise_cohort_recomputes_incomplete_dicom_output(run_denoise):
    write_input_series()
    run_denoise(format="dicom", force=True)
    Path("out/a/petlift-00002.dcm").unlink()
    assert run_denoise(format="dicom", force=True) == ["done"]
    assert read_image("out/a").array.shape == (8, 8, 4)


def test_sidecar_and_report_are_independent_of_patient_identity(run_denoise, petlift_command):
    output_texts = []
    for patient_id in ("FIRST", "SECOND"):
        write_input_series(PatientID=patient_id)
        assert run_denoise(format="dicom", force=True, report=True) == ["done"]
        assert petlift_command("convert", "out/a", "-o", "a.nii", "--overwrite")[0] == 0
        output_texts.append(Path("a.json").read_text() + Path("out/a.html").read_text())
    assert output_texts[0] == output_texts[1]


@pytest.mark.parametrize("fields", [{"BodyWeight": 55}, {"Units": "kBq/mL"}, {"ImageDecayCorrectionTime": -3600}])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_denoise_cohort_recomputes_nifti_output_after_sidecar_change(run_denoise, fields, is_legacy):
    copy_legacy_batch()
    assert run_denoise(overwrite=not is_legacy) == ["skipped" if is_legacy else "done"] * 2
    update_json_file("in/0-low_dose.json", **fields)
    update_json_file("out/s0.json", Rating="good")
    assert run_denoise() + run_denoise() == ["done", "skipped", "skipped", "skipped"]
    assert json.loads(Path("out/s0.json").read_text()).items() >= (fields | {"Rating": "good"}).items()


def test_denoise_cohort_recomputes_output_and_report_after_force_changes(run_denoise):
    copy_legacy_batch()
    Path("out/s1.html").write_text("the user's notes")
    assert run_denoise(report=True) == ["skipped", "failed"]
    assert "--force" not in Path("out/s0.html").read_text()
    assert run_denoise(force=True) + run_denoise(force=True) == ["done", "done", "skipped", "skipped"]
    assert all("--force" in Path(f"out/s0.{suffix}").read_text() for suffix in ("json", "html"))
    assert Path("out/s1.html").read_text() == "the user's notes"


@pytest.mark.parametrize("fields", [{"ImageDecayCorrectionTime": 900.0}, {"ReconMethodName": "OSEM JaneDoe"}])
def test_denoise_cohort_recomputes_legacy_output_with_wrong_metadata_or_free_text(run_denoise, fields):
    copy_legacy_batch()
    update_json_file("out/s0.json", **fields)
    update_json_file("out/s1.json", PetliftRules={"injection_s": "other wording"})
    assert run_denoise() == ["done", "skipped"]
    assert not json.loads(Path("out/s0.json").read_text()).items() >= fields.items()


@pytest.mark.parametrize(("scale_factor", "expected_status"), [(1.0001, "done"), (1.5, "failed")])
def test_denoise_cohort_replaces_legacy_output_only_if_input_differs_by_rounding(
    run_denoise, scale_factor, expected_status
):
    copy_legacy_batch()
    scan = read_image("in/0-low_dose.nii.gz")
    write_image(scan.with_array(scan.array * scale_factor), "in/0-low_dose.nii.gz", overwrite=True)
    assert run_denoise() == [expected_status, "skipped"]


def test_denoise_cohort_recomputes_legacy_dicom_output_once(run_denoise):
    write_input_series(PatientID="SECOND")
    shutil.copytree(STORED_DIRECTORY / "dicom-batch", "out")
    assert run_denoise(format="dicom", force=True) + run_denoise(format="dicom", force=True) == ["done", "skipped"]
    assert pydicom.dcmread("out/a/petlift-00001.dcm").PatientID == "SECOND"


def test_denoise_cohort_recomputes_legacy_output_with_zeros_for_nan(run_denoise):
    scan = read_image(STORED_DIRECTORY / "cohort" / "0-low_dose.nii.gz")
    scan.array[..., :6] = np.nan
    write_image(scan, "in/a.nii")
    shutil.copytree(STORED_DIRECTORY / "nan-batch", "out")
    assert run_denoise() == ["done"]
    np.testing.assert_array_equal(np.isnan(read_image("out/a.nii.gz").array), np.isnan(scan.array))


def test_denoise_cohort_does_not_replace_edited_output(run_denoise):
    copy_legacy_batch()
    image = read_image("out/s0.nii.gz")
    image.array[3:5, 3:5, 3:5] = 0
    write_image(image, "edited.nii.gz")
    shutil.copy("edited.nii.gz", "out/s0.nii.gz")
    update_json_file("in/0-low_dose.json", BodyWeight=55)
    assert run_denoise() == ["failed", "skipped"]
    assert Path("out/s0.nii.gz").read_bytes() == Path("edited.nii.gz").read_bytes()


def test_denoise_cohort_rejects_output_that_is_input_of_another_case(run_denoise):
    shutil.copytree(STORED_DIRECTORY / "cohort", "out")
    Path("in").mkdir()
    Path("in/manifest.csv").write_text("subject,pet\n1-low_dose,../out/0-low_dose.nii.gz\nb,../out/1-low_dose.nii.gz")
    with pytest.raises(PetliftError, match="is the input"):
        run_denoise(overwrite=True)
    assert {path.name for path in Path("out").iterdir()} == {
        path.name for path in (STORED_DIRECTORY / "cohort").iterdir()
    }


def test_denoise_cohort_preserves_edited_bids_metadata_files(run_denoise):
    write_bids_dataset(Path("in"))
    run_denoise(force=True)
    edited_files = {"dataset_description.json": '{"Name": "Mine", "Authors": ["A"]}', ".bidsignore": "notes/\n"}
    for name, text in edited_files.items():
        Path("out", name).write_text(text)
    assert run_denoise(force=True) + run_denoise(force=True, overwrite=True) == ["skipped", "done"]
    assert {name: Path("out", name).read_text() for name in edited_files} == edited_files


def test_denoise_command_processes_or_excludes_every_bids_reconstruction(run_denoise, petlift_command):
    scan_path = next(write_bids_dataset(Path("in")).rglob("*_pet.nii"))
    for label in ("standard", "psf2.5mm"):
        shutil.copy(scan_path, str(scan_path).replace("_pet", f"_rec-{label}_pet"))
    exit_code, output = petlift_command("denoise", "in", "-o", "out", "--model", STORED_DIRECTORY / "model", "--force")
    assert exit_code == 0
    assert "Excluded 1 scan" in output
    assert "2 done" in output
    *_, processed_row, excluded_row = read_summary()
    assert processed_row["output"].endswith("rec-psf2.5mm_desc-denoised_pet.nii.gz")
    assert excluded_row["status"] == "excluded"
    assert "(rec-standard)" in excluded_row["problem"]


def test_pseudo_ct_cohort_processes_every_bids_t1_and_recomputes_legacy_output(run_denoise):
    write_bids_dataset(Path("in"))
    shutil.rmtree("in/sub-02")
    t1 = read_image(STORED_DIRECTORY / "ct-cohort" / "0-t1.nii.gz")
    for label in ("a", "b"):
        write_image(t1, f"in/sub-01/ses-a/anat/sub-01_ses-a_rec-{label}_T1w.nii")
    anat_directory = Path("out/sub-01/ses-a/anat")
    anat_directory.mkdir(parents=True)
    for suffix in ("nii.gz", "json"):
        shutil.copy(
            STORED_DIRECTORY / f"pseudo-ct.{suffix}", anat_directory / f"sub-01_ses-a_rec-a_desc-pseudo_ct.{suffix}"
        )
    for expected_status in ("done", "skipped"):
        outcomes = pseudo_ct_cohort("in", "out", model=STORED_DIRECTORY / "ct-model", force=True)
        assert [outcome.status for outcome in outcomes] == [expected_status] * 2


def test_run_batch_appends_to_summary_after_each_case_and_rewrites_it_once(run_denoise, monkeypatch):
    Path("list.csv").write_text("subject,pet\n" + "=same,a.nii\n" * 300)
    rewrite_calls, write_table = [], batch_summary.write_table
    monkeypatch.setattr(batch_summary, "write_table", lambda *arguments: rewrite_calls.append(write_table(*arguments)))

    def interrupt_case_200(case, output_path):
        if case.location.startswith("Line 202 "):
            raise KeyboardInterrupt
        return True

    options = {"column": "low_dose", "bids_label": "denoised", "format": "nifti", "progress": lambda *_: None}
    with pytest.raises(KeyboardInterrupt):
        run_batch(interrupt_case_200, Path("list.csv"), Path("out"), **options)
    assert [(row["subject"], row["status"]) for row in read_summary()] == [("'=same", "done")] * 200
    run_batch(lambda *_: True, Path("list.csv"), Path("out"), **options)
    assert len({row["output"] for row in read_summary()}) == 300
    assert len(rewrite_calls) == 1


def test_read_with_cache_rereads_only_after_modification(tmp_path):
    read_directories = []

    def list_filenames(directory):
        read_directories.append(directory)
        return [path.name for path in directory.iterdir()]

    os.utime(tmp_path, (0, 0))
    assert [read_with_cache(list_filenames, tmp_path) for _ in range(3)] == [[]] * 3
    assert len(read_directories) == 1
    (tmp_path / "pet.json").touch()
    assert read_with_cache(list_filenames, tmp_path) == ["pet.json"]
