"""Reading a cohort from a directory of subjects, a BIDS data set or a manifest."""

import pytest

from petlift import DataError, FileReadError, PetliftError
from petlift.datasets.cohorts import is_cohort, read_cohort
from petlift.datasets.manifest import read_manifest
from petlift.io.tables import write_table
from tests.dicom_series import create_pet_slices, save_series


def create_and_read_cohort(root, *names):
    """Create empty files, and return the subject and the image names of each case that they form."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [(case.subject, {column: path.name for column, path in case.images.items()}) for case in read_cohort(root)]


def test_read_cohort_reads_the_synthrad_layout(tmp_path):
    paths = ("1BA001/mr.nii.gz", "1BA001/ct.nii.gz", "1BA001/mask.nii.gz", "overview/1BA001.png", "overview/list.xlsx")
    assert create_and_read_cohort(tmp_path, *paths) == [
        ("1BA001", {"t1": "mr.nii.gz", "ct": "ct.nii.gz", "mask": "mask.nii.gz"})
    ]


@pytest.mark.parametrize(
    ("full_dose_name", "low_dose_names"),
    [
        ("Full_dose", ["1-10 dose", "1-100 dose"]),
        ("2.886 x 600 WB NORMAL", ["2.886 x 600 WB D10", "2.886 x 600 WB D4"]),
    ],
)
def test_read_cohort_reads_the_ultra_low_dose_challenge_layouts(tmp_path, full_dose_name, low_dose_names):
    cases = create_and_read_cohort(tmp_path, *(f"s1/{name}/1.IMA" for name in (full_dose_name, *low_dose_names)))
    assert cases == [
        ("s1", {"low_dose": low_dose_name, "full_dose": full_dose_name}) for low_dose_name in low_dose_names
    ]
    assert is_cohort(tmp_path)


def test_read_cohort_makes_a_case_of_each_scan(tmp_path):
    cases = create_and_read_cohort(
        tmp_path, "a.zip", "b.nii.gz", "b.json", "c/DICOM/1", "d/scan.nii", "e/PET CTAC/1", "e/CT/1"
    )
    assert [(subject, images["low_dose"]) for subject, images in cases] == [
        ("a", "a.zip"), ("b", "b.nii.gz"), ("c", "c"), ("d", "scan.nii"), ("e", "PET CTAC"),
    ]  # fmt: skip


def test_read_cohort_counts_a_header_and_its_data_file_once(tmp_path):
    cases = create_and_read_cohort(tmp_path, "a.hdr", "a.img", "b/pet.hdr", "b/pet.img", "b/t1.hdr", "b/t1.img")
    assert cases == [("a", {"low_dose": "a.hdr"}), ("b", {"low_dose": "pet.hdr", "t1": "t1.hdr"})]


def test_read_image_rejects_an_ambiguous_column(tmp_path):
    create_and_read_cohort(tmp_path, "s/low.nii", "s/t1.nii", "s/mprage.nii")
    with pytest.raises(PetliftError, match="several t1 images"):
        read_cohort(tmp_path)[0].read_image("t1")


def test_is_cohort_requires_dicom_of_two_patients(tmp_path):
    save_series(create_pet_slices(), tmp_path / "SE1")
    save_series(create_pet_slices(modality="CT"), tmp_path / "SE2")
    assert not is_cohort(tmp_path)
    save_series(create_pet_slices(PatientID="other"), tmp_path / "SE3")
    assert is_cohort(tmp_path)


def test_read_cohort_pairs_bids_scans_by_session_and_tracer(tmp_path):
    def format_pet_path(session, entities):
        return f"sub-01/ses-{session}/pet/sub-01_ses-{session}_{entities}_pet.nii.gz"

    scan_paths = [
        format_pet_path(session, f"trc-{tracer}_rec-{dose}")
        for session, tracer in (("a", "FDG"), ("a", "PIB"), ("b", "FDG"))
        for dose in ("low", "full")
    ]
    other_paths = (
        "dataset_description.json",
        "sub-01/ses-a/anat/sub-01_ses-a_T1w.nii",
        "derivatives/x/sub-01/pet/sub-01_pet.nii",
    )
    cases = create_and_read_cohort(tmp_path, *scan_paths, *other_paths)
    assert len(cases) == 3
    for subject, images in cases:
        assert (subject, images["t1"]) == ("sub-01", "sub-01_ses-a_T1w.nii")
        assert images["full_dose"] == images["low_dose"].replace("low", "full")


def test_manifest_selects_a_series_of_an_export(tmp_path):
    for series_number in (4, 5):
        save_series(
            create_pet_slices(SeriesNumber=series_number, PatientWeight=series_number),
            tmp_path / "export",
            str(series_number),
        )
    (tmp_path / "list.csv").write_text("Subject ID;PET;PET series\na;export;5,00\n")
    assert read_cohort(tmp_path / "list.csv")[0].read_image("low_dose").acquisition.weight_kg == 5


@pytest.mark.parametrize("subject", ["=1+1", "@SUM(A1)", "-x", "'=quoted", 'a,"b"'])
def test_write_table_escapes_formulas_reversibly(tmp_path, subject):
    write_table([{"subject": subject, "low_dose": "a.nii", "value": -1.5}], tmp_path / "manifest.csv")
    row = (tmp_path / "manifest.csv").read_text().splitlines()[1]
    assert (row[0] in "'\"", row.endswith(",-1.5")) == (True, True)
    assert read_manifest(tmp_path)[0].subject == subject


def test_case_errors_keep_their_class(tmp_path):
    create_and_read_cohort(tmp_path, "s/low.nii")
    (case,) = read_cohort(tmp_path)
    with pytest.raises(FileReadError, match="low_dose: Cannot read"):
        case.read_image("low_dose")
    with pytest.raises(DataError, match="has no t1 image"), case.prefix_errors():
        case.get_path("t1")
