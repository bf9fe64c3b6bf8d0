"""`regions` on a cohort."""

import subprocess
import sys
from dataclasses import replace

import pytest

from petlift import ArgumentError, Facts, OutputError, Unit, regions, regions_cohort, write_image
from petlift.io.images import read_image
from petlift.io.tables import write_table
from petlift.metrics.image import compute_dice_coefficient
from tests.scenes import apply_motion, build_small_head, select_regions
from tests.workflows.region_scenes import (
    ACQUISITION,
    FREESURFER_NAMES,
    create_box_labels,
    create_box_scan,
    read_rows,
    write_freesurfer_names,
)

WEIGHTS_KG = {"a": 70, "b": 35, "c": 140}


def create_weighted_scan(weight_kg):
    acquisition = replace(ACQUISITION, weight_kg=weight_kg, frame_starts_s=(0,), frame_durations_s=(600,))
    return create_box_scan(acquisition=acquisition)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(name="subjects")
def write_subject_directories(tmp_path):
    for subject, weight_kg in WEIGHTS_KG.items():
        write_image(create_weighted_scan(weight_kg), tmp_path / "subjects" / subject / "pet.nii")
        write_image(create_box_labels(), tmp_path / "subjects" / subject / "labels.nii")
        write_freesurfer_names(tmp_path / "subjects" / subject / "labels.csv")
    return tmp_path / "subjects"


def test_regions_cohort_has_rows_of_each_case_with_its_own_weight(subjects):
    options = {"suvr_region": ["cerebellar_cortex"], "composites": ["bilateral"]}
    table = regions_cohort(subjects, **options)
    assert [row["mean_suv"] for row in table.rows if row["label"] == 8] == pytest.approx([1, 0.5, 2])
    expected_rows = regions(subjects / "b" / "pet.nii", labels=subjects / "b" / "labels.nii", **options).rows
    case_columns = {"case": "b", "subject": "b", "group": "", "scan": "low_dose"}
    assert [row for row in table.rows if row["case"] == "b"] == [case_columns | row for row in expected_rows]
    assert table.notes == []


def test_regions_command_continues_after_failed_cases_and_exits_1(petlift_command, subjects, tmp_path):
    assert petlift_command("regions", subjects, "-o", tmp_path / "all.csv")[0] == 0
    (subjects / "a" / "pet.nii").write_bytes(bytes(400))
    (subjects / "c" / "labels.nii").unlink()
    exit_code, text = petlift_command("regions", subjects, "-o", tmp_path / "table.csv")
    assert (exit_code, "1 done" in text, "has no labels image" in text) == (1, True, True)
    assert {row["case"] for row in read_rows(tmp_path / "table.csv")} == {"b"}
    summary = read_rows(tmp_path / "table-summary.csv")
    assert [(row["status"], bool(row["problem"])) for row in summary] == [
        ("failed", True),
        ("done", False),
        ("failed", True),
    ]


def test_regions_command_keeps_earlier_table_if_every_case_fails(petlift_command, subjects, tmp_path):
    (tmp_path / "table.csv").write_text("earlier")
    arguments = ("-o", tmp_path / "table.csv", "--suvr-region", "pons", "--overwrite")
    exit_code, text = petlift_command("regions", subjects, *arguments)
    assert (exit_code, "Did not write" in text, (tmp_path / "table.csv").read_text()) == (1, True, "earlier")


@pytest.mark.parametrize(
    "options",
    [
        ("--weight", "70"),
        ("--dose", "185MBq"),
        ("--uptake-time", "40m"),
        ("--injection-time", "10:00"),
        ("--t1", "t1.nii", "--batch"),
        ("--reference", "pet.nii"),
        ("--composite", "a="),
        ("--column", "t1"),
        ("--tacs-out", "tacs.tsv"),
        ("--bids-labels", "gtm"),
    ],
)
def test_regions_command_rejects_option_for_whole_cohort(petlift_command, subjects, tmp_path, options):
    exit_code, text = petlift_command("regions", subjects, "-o", tmp_path / "table.csv", *options)
    assert (exit_code, options[0] in text, list(tmp_path.iterdir())) == (2, True, [subjects])


def test_regions_cohort_applies_unit_to_every_scan_and_rejects_weight(subjects):
    table = regions_cohort(subjects, facts=Facts(unit=Unit.KBQ_PER_ML))
    assert [row["mean_bq_per_ml"] for row in table.rows if row["label"] == 8] == pytest.approx([2e6] * 3)
    with pytest.raises(ArgumentError, match="`weight_kg` would apply one patient's value"):
        regions_cohort(subjects, facts=Facts(weight_kg=70))


def test_regions_cohort_reports_cases_that_differ(subjects):
    write_image(create_weighted_scan(None), subjects / "a" / "pet.nii", overwrite=True)
    labels = create_box_labels()
    write_image(labels.with_array(labels.array * (labels.array != 47)), subjects / "b" / "labels.nii", overwrite=True)
    notes = " ".join(regions_cohort(subjects, suvr_region=["cerebellum"], composites=["bilateral"]).notes)
    assert "1 of 3 case(s) have no SUV" in notes
    assert "1 of 3 case(s) have an incomplete SUVR reference region" in notes
    assert "in every case: the SUVR reference region, cerebellum_cortex." in notes


def test_regions_cohort_names_repeated_subjects_and_selects_column(subjects):
    rows = ["Subject;PET;Full dose;Labels", "x;a/pet.nii;b/pet.nii;a/labels.nii", "", "x;;c/pet.nii;c/labels.nii"]
    (subjects / "list.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    for column, expected_cases in {
        None: [("low_dose", 1), ("full_dose", 2)],
        "full_dose": [("full_dose", 0.5), ("full_dose", 2)],
    }.items():
        table_rows = [row for row in regions_cohort(subjects / "list.csv", column=column).rows if row["label"] == 8]
        assert [(row["scan"], round(row["mean_suv"], 3)) for row in table_rows] == expected_cases
        assert [row["case"] for row in table_rows] == ["x_pet", "x_pet_2"]


def test_regions_command_applies_shared_labels_to_every_case(petlift_command, subjects, tmp_path):
    (subjects / "b" / "labels.nii").unlink()
    arguments = ("regions", subjects, "--batch", "--labels", subjects / "a" / "labels.nii", "-o")
    assert petlift_command(*arguments, tmp_path / "table.csv")[0] == 0
    assert [row["name"] for row in read_rows(tmp_path / "table.csv")].count("Left-Hippocampus") == 3


def test_regions_cohort_ignores_its_own_output_directories(subjects):
    options = {"labels_output": subjects / "aligned", "tacs_output": subjects / "curves"}
    regions_cohort(subjects, subjects / "table.csv", **options)
    with pytest.raises(OutputError, match="exists"):
        regions_cohort(subjects, subjects / "other.csv", **options)
    table = regions_cohort(subjects, subjects / "table.csv", overwrite=True, **options)
    assert [outcome.status for outcome in table.outcomes] == ["done"] * 3
    assert read_rows(subjects / "curves" / "c_tacs.tsv", "\t")[0]["Right-Hippocampus"] == "6000"
    assert (read_image(subjects / "aligned" / "a_dseg.nii.gz").array == create_box_labels().array).all()


@pytest.mark.parametrize("output_name", ["list.csv", "b/labels.csv"])
def test_regions_cohort_never_replaces_input(subjects, output_name):
    (subjects / "list.csv").write_text("subject,pet,labels\nb,b/pet.nii,b/labels.nii\n")
    original_contents = read_tree(subjects)
    with pytest.raises(OutputError, match="is the input"):
        regions_cohort(subjects / "list.csv", subjects / output_name, overwrite=True)
    assert read_tree(subjects) == original_contents


def test_regions_cohort_finds_bids_labels_by_session_space_and_filter(tmp_path):
    derivative, labels = tmp_path / "derivatives" / "prep", create_box_labels()
    for session, scan_entities in (("a", "rec-low"), ("a", "rec-full"), ("b", "rec-low")):
        write_image(
            create_box_scan(), tmp_path / f"sub-1/ses-{session}/pet/sub-1_ses-{session}_{scan_entities}_pet.nii"
        )
    for name, value in {
        "ses-a_seg-gtm": 17,
        "ses-b_seg-gtm": 53,
        "ses-a_space-MNI305_seg-gtm": 8,
        "ses-b_seg-x": 47,
    }.items():
        image = labels.with_array(labels.array * (labels.array == value))
        write_image(image, derivative / "sub-1" / name[:5] / "anat" / f"sub-1_{name}_dseg.nii")
    for directory in (tmp_path, derivative):
        (directory / "dataset_description.json").write_text("{}")
    write_table(
        [{"index": value, "name": name} for value, name in FREESURFER_NAMES.items()], derivative / "seg-gtm_dseg.tsv"
    )
    assert [(row["case"], row["name"]) for row in regions_cohort(tmp_path, bids_labels="seg-gtm").rows] == [
        ("sub-1_ses-a_rec-full_pet", "Left-Hippocampus"),
        ("sub-1_ses-a_rec-low_pet", "Left-Hippocampus"),
        ("sub-1_ses-b_rec-low_pet", "Right-Hippocampus"),
    ]
    outcomes = regions_cohort(tmp_path).outcomes
    assert [outcome.status for outcome in outcomes] == ["done", "done", "failed"]
    assert "has 2 label images" in outcomes[2].problem


@pytest.mark.integration
def test_regions_cohort_moves_labels_with_t1_of_case(tmp_path):
    scan, t1, labels = build_small_head()
    write_image(scan, tmp_path / "cohort/a/pet.nii")
    for name, image in (("t1", t1), ("labels", select_regions(labels))):
        write_image(apply_motion(image, (5, 0, 3), (20, -30, 40)), tmp_path / f"cohort/a/{name}.nii")
    regions_cohort(tmp_path / "cohort", labels_output=tmp_path / "aligned")
    aligned_labels = read_image(tmp_path / "aligned" / "a_dseg.nii.gz")
    assert compute_dice_coefficient(aligned_labels.array == 20, labels.array == 20) > 0.85


@pytest.mark.integration
def test_regions_command_imports_no_optional_module_for_static_scan(subjects, tmp_path):
    arguments = ["regions", f"{subjects}/a/pet.nii", "--labels", f"{subjects}/a/labels.nii", "-o", f"{tmp_path}/a.csv"]
    script = f"import sys\nfrom petlift.cli.main import main\ntry: main({arguments})\nfinally: print(*sys.modules)"
    modules = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "petlift.workflows.regions" in modules
    assert not modules & {
        "matplotlib",
        "jinja2",
        "petlift.datasets",
        "petlift.registration.motion",
        "petlift.segmentation.composites",
    }
