"""`petlift realign`: its outputs, and its refusals."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from petlift import DataError, Modality, read_image, realign, write_image
from petlift.registration.motion import estimate_motion
from tests import dicom_series, scenes
from tests.registration.dynamic_scans import simulate_late_frames


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def create_two_frame_image():
    image = scenes.create_folded_sphere(shape=(12, 12, 12))
    return image.with_array(np.stack([image.array] * 2, axis=3))


@pytest.mark.integration
def test_realign_writes_image_table_and_plot(tmp_path, petlift_command):
    scan = simulate_late_frames().scan
    scan = scan.with_array(scan.array * np.float32([0, 1, 1, 1]))
    write_image(scan, tmp_path / "scan.nii")
    code, text = petlift_command("realign", tmp_path / "scan.nii", "-o", tmp_path / "new/out.nii.gz")
    assert code == 0
    assert "1 of 4 frames moved" in text
    assert "Unmeasurable frames, left unchanged: 1." in text

    source, result = read_image(tmp_path / "scan.nii"), read_image(tmp_path / "new/out.nii.gz")
    assert result.grid.has_same_geometry(source.grid)
    assert (result.unit, replace(result.acquisition, rules={})) == (source.unit, replace(source.acquisition, rules={}))
    np.testing.assert_array_equal(result.array[..., [0, 2, 3]], source.array[..., [0, 2, 3]])
    assert "realigned" in result.acquisition.rules["motion"]
    assert (tmp_path / "new/out_motion.png").read_bytes().startswith(b"\x89PNG")

    empty_row, moved_row, *still_rows = read_rows(tmp_path / "new/out_motion.csv")
    assert (empty_row["status"], empty_row["displacement_mm"], empty_row["rotation_x_deg"]) == ("unmeasurable", "", "")
    assert "too few counts" in empty_row["reason"]
    assert [row["status"] for row in (moved_row, *still_rows)] == ["corrected", "unchanged", "unchanged"]
    assert (moved_row["frame"], moved_row["frame_start_s"], moved_row["frame_end_s"]) == ("2", "1500", "1800")
    assert [float(moved_row[f"rotation_{axis}_deg"]) for axis in "xyz"] == pytest.approx((4, -2, 4), abs=0.3)
    assert [float(moved_row[f"translation_{axis}_mm"]) for axis in "xyz"] == pytest.approx((5, -6, 6), abs=0.7)


@pytest.mark.integration
def test_realign_writes_dynamic_dicom_without_identity_in_table(tmp_path):
    frames, slices = np.maximum(simulate_late_frames().scan.array[..., 1:], 0).astype(np.uint16).T, []
    for index, frame in enumerate(frames):
        slices += dicom_series.create_pet_slices(
            np.ascontiguousarray(frame),
            SeriesInstanceUID="1.2.3",
            PixelSpacing=[3.4, 3.4],
            slice_step_mm=(0, 0, 3.4),
            AcquisitionTime=f"10{index}000",
            FrameReferenceTime=298_400 + 600_000 * index,
        )
    result = realign(dicom_series.save_series(slices, tmp_path / "scan"), tmp_path / "out", format="dicom")
    assert result.motion.is_moved.tolist() == [True, False, False]
    np.testing.assert_allclose(read_image(tmp_path / "out").array, result.image.array, atol=1)
    assert result.table_path == tmp_path / "out_motion.csv"
    assert dicom_series.PATIENT_ID not in result.table_path.read_text()


@pytest.mark.integration
def test_realign_copies_scan_that_is_not_head_and_reports_reason(tmp_path, petlift_command, caplog):
    write_image(image := create_two_frame_image(), tmp_path / "scan.nii")
    assert petlift_command("realign", tmp_path / "scan.nii", "-o", tmp_path / "out.nii")[0] == 0
    assert "no frame was changed: the active volume" in caplog.text
    np.testing.assert_array_equal(read_image(tmp_path / "out.nii").array, image.array)
    assert all("the active volume" in row["reason"] for row in read_rows(tmp_path / "out_motion.csv"))


@pytest.mark.integration
@pytest.mark.parametrize("existing_name", ["out.nii", "out_motion.csv", "out_motion.png"])
def test_realign_replaces_output_only_with_overwrite(tmp_path, petlift_command, existing_name):
    write_image(create_two_frame_image(), tmp_path / "scan.nii")
    (tmp_path / existing_name).write_text("existing")
    arguments = "realign", tmp_path / "scan.nii", "-o", tmp_path / "out.nii"
    code, text = petlift_command(*arguments)
    assert (code, "--overwrite" in text) == (2, True)
    assert {path.name for path in tmp_path.iterdir()} == {"scan.nii", "scan.json", existing_name}
    assert petlift_command(*arguments, "--overwrite")[0] == 0
    assert (tmp_path / existing_name).read_bytes() != b"existing"


def test_realign_never_replaces_input(tmp_path, petlift_command):
    write_image(create_two_frame_image(), path := tmp_path / "scan.nii")
    content = path.read_bytes()
    assert petlift_command("realign", path, "-o", path, "--overwrite")[0] == 2
    assert path.read_bytes() == content


def test_realign_rejects_static_image_and_other_modality(tmp_path):
    with pytest.raises(DataError, match="at least 2 frames"):
        realign(scenes.create_folded_sphere(), tmp_path / "out.nii")
    with pytest.raises(DataError, match="must be a PET scan"):
        realign(replace(create_two_frame_image(), modality=Modality.MR), tmp_path / "out.nii")
    assert not list(tmp_path.iterdir())


@pytest.mark.integration
def test_realign_copies_a_moving_object_of_the_size_of_a_head_that_has_no_brain():
    image = scenes.create_folded_sphere(shape=(48, 48, 48), voxel_mm=4)
    frames = [scenes.add_noise(image, 0.05, seed).array for seed in range(3)]
    scan = image.with_array(np.stack([np.roll(frames[0], 1, axis=0), *frames[1:]], axis=3))
    assert estimate_motion(scan).is_significant
    result = realign(scan)
    assert "no human brain" in result.motion.skip_reason
    np.testing.assert_array_equal(result.image.array, scan.array)
