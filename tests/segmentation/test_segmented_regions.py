"""`regions` without labels."""

from dataclasses import replace

import numpy as np
import pytest

from petlift import Acquisition, ArgumentError, DataError, Volume, regions, regions_cohort, write_image
from petlift.io.label_names import load_names_for_label_image
from petlift.simulation.labels import Label
from petlift.transforms.resampling import smooth_volume
from tests.scenes import apply_motion, create_sphere_mask
from tests.segmentation.scenes import compute_centroid_mm
from tests.workflows.region_scenes import read_rows

pytestmark = pytest.mark.integration


def index_rows_by_name(rows):
    return {row["name"]: row for row in rows}


def test_regions_command_gives_suvr_table_and_report_from_the_pet_alone(petlift_command, pet, segmentation, tmp_path):
    write_image(pet, tmp_path / "pet.nii")
    arguments = "-o", tmp_path / "table.csv", "--report", "--composite", "dementia", "--labels-out", tmp_path / "l.nii"
    exit_code, text = petlift_command("regions", tmp_path / "pet.nii", *arguments)
    assert exit_code == 0, text
    rows = index_rows_by_name(read_rows(tmp_path / "table.csv"))
    labels = segmentation.labels.array
    expected_suvr = pet.array[labels == 1025].mean() / pet.array[np.isin(labels, (8, 47))].mean()
    assert float(rows["ctx-lh-precuneus"]["mean_suvr"]) == pytest.approx(expected_suvr, rel=1e-3)
    assert rows["temporal_meta"]["suvr_labels"] == "8+47"
    assert float(rows["striatum"]["segmentation_confidence"]) == pytest.approx(segmentation.confidence, abs=2e-3)
    assert "incomplete" not in text.lower()
    assert load_names_for_label_image(tmp_path / "l.nii") == segmentation.names
    assert "Segmented the scan as PET" in (tmp_path / "table.html").read_text()


def test_regions_reports_a_left_sided_defect_on_the_left(head, pet):
    center_mm = compute_centroid_mm(head["labels"], Label.LEFT_TEMPOROPARIETAL)
    defect = smooth_volume(Volume(create_sphere_mask(pet.grid, 30, center_mm), pet.affine), 8)
    rows = index_rows_by_name(regions(pet.with_array(pet.array * (1 - 0.5 * defect.array))).rows)
    left_ratio, control_ratio = (
        rows[f"ctx-lh-{name}"]["mean_suvr"] / rows[f"ctx-rh-{name}"]["mean_suvr"]
        for name in ("inferiorparietal", "superiorfrontal")
    )
    assert (left_ratio < 0.8, control_ratio) == (True, pytest.approx(1, abs=0.03))


def test_regions_segments_the_t1_and_registers_it_to_the_scan(head, pet, segmentation):
    table = regions(pet, t1=apply_motion(head["t1"], (5, -4, 6), (7, -9, 5)), suvr_region="whole-cerebellum")
    assert any(note.startswith("Segmented `t1` as T1") for note in table.notes)
    assert table.rows[0]["suvr_labels"] == "7+8+46+47"
    for number in (10, 12, 49, 51):
        offset_mm = compute_centroid_mm(table.labels, number) - compute_centroid_mm(segmentation.labels, number)
        assert np.linalg.norm(offset_mm) < 3


@pytest.mark.parametrize("problem", ["truncated cerebellum", "cerebellum only in the T1", "no attenuation correction"])
def test_regions_gives_no_default_suvr_if_the_reference_would_be_wrong(head, pet, problem):
    min_z_mm = compute_centroid_mm(head["labels"], Label.LEFT_CEREBELLUM)[2] + 4
    truncated_pet = pet.with_array(pet.array * (pet.grid.mesh_mm()[2] > min_z_mm))
    if problem == "truncated cerebellum":
        table = regions(truncated_pet)
        assert any("cerebellum is incomplete" in note for note in table.notes)
    elif problem == "cerebellum only in the T1":
        table = regions(truncated_pet, t1=head["t1"])
    else:
        table = regions(replace(pet, acquisition=Acquisition(attenuation_corrected=False)))
    assert "mean_suvr" not in table.rows[0]
    assert "No SUVR: pass `suvr_region`." in table.notes


def test_regions_rejects_mr_as_the_scan_and_an_unknown_reference_region(head, pet):
    with pytest.raises(DataError, match="must be PET, and looks like T1"):
        regions(Volume(head["t1"].array, head["t1"].affine))
    with pytest.raises((ArgumentError, DataError), match="pons"):
        regions(pet, suvr_region="pons")


def test_regions_cohort_segments_each_scan_if_no_case_has_labels_and_not_all_have_a_t1(head, pet, tmp_path):
    write_image(pet, tmp_path / "subjects/a/pet.nii")
    write_image(head["t1"], tmp_path / "subjects/a/t1.nii")
    write_image(pet.with_array(0 * pet.array), tmp_path / "subjects/b/pet.nii")
    table = regions_cohort(tmp_path / "subjects", tmp_path / "table.csv", labels_output=tmp_path / "labels")
    first_case, second_case = read_rows(table.summary_path)
    assert "Segmented the scan as PET" in first_case["notes"]
    assert "Found no brain" in second_case["problem"]
    assert {row["case"] for row in table.rows} == {"a"}
    assert load_names_for_label_image(tmp_path / "labels/a_dseg.nii.gz")[17] == "Left-Hippocampus"
