"""Reading of DICOM series: scaling, geometry, frame order, series selection and invalid input."""

import shutil

import numpy as np
import pytest
from pydicom import dcmread, uid

from petlift import FileReadError, MetadataError, Modality, Unit, info, read_image
from tests.dicom_series import (
    PATIENT_ID,
    PATIENT_NAME,
    compress_series,
    create_enhanced_dataset,
    create_pet_slices,
    create_slices,
    create_stored_values,
    save_series,
)


@pytest.mark.parametrize(
    ("value", "dtype", "slopes"),
    [
        (40_000, np.uint16, [1, 0.5, 0.25, 0.3, 0.7, 0.1]),
        (-30_000, np.int16, [3e-4] * 6),
        (123, np.uint16, np.arange(1, 7) * 1e-8),
    ],
)
def test_read_image_applies_per_slice_rescale_slope(tmp_path, value, dtype, slopes):
    volume = read_image(save_series(create_slices(np.full((6, 4, 4), value, dtype), slopes=slopes), tmp_path))
    assert (volume.array.dtype, volume.unit, volume.modality) == (np.float32, Unit.BQ_PER_ML, Modality.PET)
    np.testing.assert_allclose(volume.array[0, 0], value * np.array(slopes), rtol=1e-6)


@pytest.mark.parametrize(
    ("orientation", "slice_step_mm"),
    [
        ((1, 0, 0, 0, 1, 0), (0, 0, 4)),
        ((-1, 0, 0, 0, 1, 0), (0, 0, 4)),
        ((0, 1, 0, 0, 0, -1), (4, 0, 0)),
        ((0.8, 0.6, 0, -0.6, 0.8, 0), (0, 0, -4)),
        ((1, 0, 0, 0, 0.96, 0.28), (0, 0, 4)),
    ],
    ids=["axial", "feet first", "sagittal", "oblique", "gantry tilt"],
)
def test_read_image_maps_marker_to_dicom_patient_coordinates(tmp_path, orientation, slice_step_mm):
    stored_values = np.zeros((6, 10, 12), np.uint16)
    stored_values[1, 7, 3] = 9
    images = create_slices(stored_values, orientation=orientation, slice_step_mm=slice_step_mm)
    volume = read_image(save_series(images, tmp_path))
    row_direction, column_direction = np.reshape(orientation, (2, 3))
    expected_lps_mm = np.add((-20, -30, 40), slice_step_mm) + 3 * 2 * row_direction + 7 * 3 * column_direction
    np.testing.assert_allclose(
        volume.grid.to_mm(np.argwhere(volume.array)[0]), expected_lps_mm * (-1, -1, 1), atol=1e-4
    )


def test_read_image_tolerates_duplicates_subdirectories_and_unrelated_files(tmp_path):
    stored_values = create_stored_values()
    images = create_slices(stored_values)
    for image, instance_number in zip(images, (4, 1, 6, 2, 2, 9), strict=True):
        image.InstanceNumber, image.AcquisitionTime = instance_number, f"10{instance_number:02d}00"
    images[2].compress(uid.RLELossless)
    export_directory = tmp_path / "export"
    save_series(images[:4], export_directory / "a")
    save_series(images[3:], export_directory / "b" / "c")
    (export_directory / "README.txt").write_text("viewer")
    (export_directory / ".DS_Store").write_bytes(bytes(300))
    for path in (export_directory, shutil.make_archive(tmp_path / "export", "zip", export_directory)):
        np.testing.assert_array_equal(read_image(path).array, stored_values.T)


def test_read_image_sorts_repeated_positions_into_frames_by_time(tmp_path):
    frame_timings = [("20240102", "235900", 60), ("20240103", "000000", 120), ("20240103", "000200", 300)]
    images = []
    for frame_index, (start_date, start_time, duration_s) in enumerate(frame_timings):
        attributes = {
            "AcquisitionDate": start_date,
            "AcquisitionTime": start_time,
            "ActualFrameDuration": 1000 * duration_s,
        }
        images += create_slices(np.full((3, 4, 4), frame_index, np.uint16), SeriesInstanceUID="1.2.3", **attributes)
    volume = read_image(save_series(images, tmp_path))
    assert volume.array[0, 0, 0].tolist() == [0, 1, 2]
    assert (volume.acquisition.frame_starts_s, volume.acquisition.frame_durations_s) == ((0, 60, 180), (60, 120, 300))


def test_read_image_lists_ambiguous_series_and_selects_by_number_description_or_modality(tmp_path, petlift_command):
    stored_values = [create_stored_values(seed=seed) for seed in (1, 2, 3)]
    save_series(create_slices(stored_values[0], SeriesNumber=7, SeriesDescription="Brain AC"), tmp_path, "a")
    save_series(create_slices(stored_values[1], SeriesNumber=8, SeriesDescription="Brain NAC"), tmp_path, "b")
    save_series(create_slices(stored_values[2], SeriesNumber=9, modality="MR"), tmp_path, "c")
    with pytest.raises(FileReadError, match=r'(?s)`series="7"`.*Brain AC.*`series="8"`.*Brain NAC') as error:
        read_image(tmp_path, prefer=Modality.PET)
    assert PATIENT_NAME not in str(error.value)
    _, output = petlift_command("convert", tmp_path, "-o", tmp_path / "a.nii")
    assert "  --series 7        PET     6 images  Brain AC\n" in output
    selections = ({"series": "7"}, {"series": "nac"}, {"prefer": Modality.MR})
    for selection, expected_values in zip(selections, stored_values, strict=True):
        np.testing.assert_array_equal(read_image(tmp_path, **selection).array, expected_values.T)


@pytest.mark.parametrize(
    ("missing_index", "message"), [(2, r"8\.00 mm between the slices at 44\.00"), (5, "5 of its 6 slices")]
)
def test_read_image_reports_missing_slice(tmp_path, missing_index, message):
    images = create_slices(create_stored_values(), NumberOfSlices=6)
    del images[missing_index]
    with pytest.raises(FileReadError, match=message):
        read_image(save_series(images, tmp_path))


@pytest.mark.parametrize("end_offset", [0, 60, 140, 400, -10])
def test_read_image_never_skips_truncated_slice(tmp_path, end_offset):
    images = create_slices(create_stored_values(), NumberOfSlices=6)
    truncated_path = save_series(images[:-1], tmp_path) / "last.dcm"
    images[-1].save_as(truncated_path, enforce_file_format=True)
    truncated_path.write_bytes(truncated_path.read_bytes()[:end_offset])
    with pytest.raises(FileReadError, match=r"truncated|5 of its 6"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "error_type", "message"),
    [
        ({"RescaleSlope": None}, MetadataError, "RescaleSlope"),
        ({"RescaleIntercept": 5}, MetadataError, "intercept"),
        ({"Units": "CNTS"}, MetadataError, "mixes units"),
        ({"PixelSpacing": [1, 1]}, FileReadError, "pixel sizes"),
        ({"PixelSpacing": None}, FileReadError, "without PixelSpacing"),
    ],
)
def test_read_image_rejects_pet_with_inconsistent_slice(tmp_path, attributes, error_type, message):
    images = create_slices(create_stored_values())
    images[3].update(attributes)
    with pytest.raises(error_type, match=message):
        read_image(save_series(images, tmp_path))


def test_read_image_returns_ct_in_hu_with_padding_as_air(tmp_path):
    stored_values = np.full((3, 4, 4), 1064, np.int16)
    stored_values[:, 0] = -2000
    images = create_slices(stored_values, modality="CT", RescaleIntercept=-1024, KVP=100)
    volume = read_image(save_series(images, tmp_path))
    assert (volume.unit, volume.acquisition.kvp, set(volume.array.flat)) == (Unit.HU, 100, {-1000, 40})


@pytest.mark.integration
@pytest.mark.parametrize("transfer_syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_read_image_decodes_lossless_compression_exactly(tmp_path, transfer_syntax, dtype):
    stored_values = (create_stored_values((3, 32, 32), np.int32) * 40 - 9000 * (dtype == np.int16)).astype(dtype)
    compress_series(save_series(create_slices(stored_values), tmp_path), transfer_syntax)
    np.testing.assert_array_equal(read_image(tmp_path).array, stored_values.T)
    assert dcmread(next(tmp_path.iterdir())).file_meta.TransferSyntaxUID.is_compressed


@pytest.mark.parametrize("modality", ["PT", "CT"])
def test_read_image_gives_same_volume_for_enhanced_and_classic_series(tmp_path, modality):
    def create_frame(seed, start_time):
        attributes = {"modality": modality, "AcquisitionTime": start_time, "SeriesInstanceUID": "1.2.3"}
        return create_pet_slices(
            create_stored_values(seed=seed), slopes=np.arange(1, 7) / 4, orientation=(0, 1, 0, 0, 0, -1), **attributes
        )

    images = create_frame(0, "100000") + create_frame(1, "101000")
    classic_volume = read_image(save_series(images, tmp_path / "classic"))
    enhanced_volume = read_image(save_series([create_enhanced_dataset(images)], tmp_path / "enhanced"))
    np.testing.assert_array_equal(enhanced_volume.array, classic_volume.array)
    assert enhanced_volume.grid.has_same_geometry(classic_volume.grid)
    assert (enhanced_volume.unit, enhanced_volume.frame_count) == (classic_volume.unit, 2)
    assert info(tmp_path / "enhanced")[0].shape == classic_volume.array.shape


def test_read_image_preserves_sphere_in_tilted_ct_with_uneven_spacing(tmp_path):
    offsets_mm = np.concatenate([np.arange(0, 40, 2.0), np.arange(40, 90, 5.0)])
    column_direction, center_mm = np.array([0, 0.96, 0.28]), np.array([10, 12, 92])
    z_mm, row_mm, column_mm = np.ix_(offsets_mm, 3 * np.arange(30), 2 * np.arange(32))
    lps_mm = (column_mm - 20, row_mm * column_direction[1] - 30, z_mm + row_mm * column_direction[2] + 40)
    distances_mm = np.sqrt(sum((lps_mm[axis] - center_mm[axis]) ** 2 for axis in range(3)))
    stored_values = np.int16(np.clip(500 + 100 * (24 - distances_mm), 0, 1000))
    images = create_slices(stored_values, modality="CT", orientation=(1, 0, 0, *column_direction))
    for image, offset_mm in zip(images, offsets_mm, strict=True):
        image.ImagePositionPatient, image.SliceThickness = [-20, -30, 40 + offset_mm], 2 if offset_mm < 40 else 5
    volume = read_image(save_series(images, tmp_path / "complete"))
    points_mm = volume.grid.to_mm(np.argwhere(volume.array > 500))
    np.testing.assert_allclose(points_mm.mean(axis=0), center_mm * (-1, -1, 1), atol=0.3)
    np.testing.assert_allclose(np.cov(points_mm.T), np.eye(3) * 24**2 / 5, atol=4)
    with pytest.raises(FileReadError, match="missing slice"):
        read_image(save_series(images[:8] + images[9:], tmp_path / "gap"))


def test_info_lists_valid_and_invalid_series_without_patient_identifiers(tmp_path):
    save_series(create_pet_slices(SeriesNumber=1, SeriesDescription=f"Brain of zzyzx, {PATIENT_ID}"), tmp_path, "a")
    save_series(create_slices(create_stored_values(), SeriesNumber=2, NumberOfSlices=9), tmp_path, "b")
    valid_entry, invalid_entry = info(tmp_path)
    assert valid_entry.description == "Brain of *, *"
    assert (valid_entry.acquisition.injected_bq, valid_entry.unit) == (2e8, Unit.BQ_PER_ML)
    assert "decayed by 60.00 min" in valid_entry.suv
    assert "6 of its 9 slices" in invalid_entry.problem


def test_read_image_identifies_damaged_file_by_number_not_by_name(tmp_path):
    """A file name can contain the patient's name."""
    path = next(save_series(create_slices(create_stored_values()), tmp_path, "ZZYZX.PT.").iterdir())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FileReadError, match=r"file \d") as error:
        read_image(tmp_path)
    assert "ZZYZX" not in str(error.value)


def test_read_image_does_not_select_by_modality_in_multi_patient_export(tmp_path):
    save_series(create_slices(create_stored_values(), SeriesNumber=1), tmp_path, "a")
    save_series(create_slices(create_stored_values(), SeriesNumber=2, modality="CT", PatientID="other"), tmp_path, "b")
    with pytest.raises(FileReadError, match="of 2 patients"):
        read_image(tmp_path, prefer=Modality.PET)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("export_name", "series", "shape", "unit"),
    [
        ("PhilipsGeminiPETMR-Unimedizin", "reqCTAC", (128, 128, 90), Unit.BQ_PER_ML),
        ("PhilipsGeminiPETMR-Unimedizin", "reqNAC", (128, 128, 90), Unit.COUNTS),
        ("GeneralElectricAdvance-JHU", None, (128, 128, 35), Unit.BQ_PER_ML),
        ("GeneralElectricAdvance-NIMH", "long_trans", (128, 128, 35), Unit.PER_CM),
        ("GeneralElectricSignaPETMR-NIMH", None, (256, 256, 89), Unit.PROPORTIONAL_COUNTS),
    ],
)
def test_read_image_reads_zipped_vendor_exports(data, export_name, series, shape, unit):
    volume = read_image(data / "phantom-scans" / f"{export_name}.zip", series=series)
    assert (volume.array.shape, volume.unit) == (shape, unit)


def test_series_key_is_series_number_when_only_localizers_share_a_number(tmp_path):
    for index, orientation in enumerate([(1, 0, 0, 0, 0, -1), (0, 1, 0, 0, 0, -1)]):
        localizer_images = create_slices(create_stored_values((1, 4, 4)), SeriesNumber=1, orientation=orientation)
        save_series(localizer_images, tmp_path, f"a{index}")
    save_series(create_slices(create_stored_values(), SeriesNumber=2), tmp_path, "b")
    assert [entry.series for entry in info(tmp_path)] == ["1-1", "1-2", "2"]
    assert read_image(tmp_path, series="2").grid.shape == read_image(tmp_path).grid.shape == (12, 10, 6)
