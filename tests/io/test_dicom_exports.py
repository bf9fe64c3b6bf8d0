"""Variants of clinical DICOM exports: packaging, partial series, frame order, encodings, and error diagnosis."""

import errno
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from petlift import FileReadError, PetliftError, Unit, Volume, convert, info, read_image, write_dicom
from petlift.core.hu_conversion import mu_map
from petlift.io import subprocess_reader
from petlift.runtime.errors import wrap_read_errors
from tests.dicom_series import (
    compress_series,
    create_enhanced_dataset,
    create_mu_map_template,
    create_pet_slices,
    create_single_item_sequence,
    create_slices,
    create_stored_values,
    save_series,
)

MIDNIGHT_START_TIMES = ["235000", "235500", "000000", "000500"]


def save_frames(directory, **attributes):
    """Save four frames whose pixel values are their indices. A list in `attributes` has one value per frame."""
    images = []
    for index in range(4):
        frame_attributes = {
            keyword: value[index] if isinstance(value, list) else value for keyword, value in attributes.items()
        }
        images += create_slices(np.full((2, 4, 4), index, np.uint16), SeriesInstanceUID="1.2.3", **frame_attributes)
    return save_series(images, directory)


def save_section(directory, image_indices, slice_count, series_type):
    """Save six slices of a series whose NumberOfSlices is `slice_count`."""
    images = create_slices(create_stored_values(), NumberOfSlices=slice_count, SeriesType=[series_type, "IMAGE"])
    for image, image_index in zip(images, image_indices, strict=True):
        image.ImageIndex = image_index
    return save_series(images, directory)


@pytest.mark.parametrize("date", ["", "20240102"])
@pytest.mark.parametrize(
    "attributes", [{}, {"FrameReferenceTime": [0, 300_000, 600_000, 900_000]}, {"ImageIndex": [1, 3, 5, 7]}]
)
def test_read_image_orders_frames_across_midnight(tmp_path, date, attributes):
    save_frames(tmp_path, AcquisitionTime=MIDNIGHT_START_TIMES, AcquisitionDate=date, SeriesTime="235000", **attributes)
    volume = read_image(tmp_path)
    assert volume.array[0, 0, 0].tolist() == [0, 1, 2, 3]
    # An explicit but incorrect AcquisitionDate leaves the start times unresolved.
    assert volume.acquisition.frame_starts_s == (None if date else (0, 300, 600, 900))


@pytest.mark.parametrize("reversed_keyword", ["AcquisitionTime", "FrameReferenceTime", "ImageIndex"])
def test_read_image_orders_frames_by_majority_of_attributes(tmp_path, reversed_keyword):
    attributes = {
        "AcquisitionTime": ["100000", "100100", "100200", "100300"],
        "FrameReferenceTime": [0, 60_000, 120_000, 180_000],
        "ImageIndex": [1, 3, 5, 7],
    }
    attributes[reversed_keyword].reverse()
    assert read_image(save_frames(tmp_path, **attributes)).array[0, 0, 0].tolist() == [0, 1, 2, 3]


def test_read_image_checks_number_of_time_slices_only_in_dynamic_series(tmp_path):
    for series_type in ("STATIC", "DYNAMIC"):
        images = create_slices(create_stored_values(), SeriesType=[series_type, "IMAGE"], NumberOfTimeSlices=6)
        save_series(images, tmp_path / series_type)
    np.testing.assert_array_equal(read_image(tmp_path / "STATIC").array, create_stored_values().T)
    with pytest.raises(FileReadError, match="1 of its 6 frames"):
        read_image(tmp_path / "DYNAMIC")


@pytest.mark.parametrize(("first_index", "series_type"), [(294, "WHOLE BODY"), (1, "STATIC"), (100, "WHOLE BODY")])
def test_read_image_accepts_contiguous_whole_body_section_and_records_its_range(tmp_path, first_index, series_type):
    volume = read_image(save_section(tmp_path, range(first_index, first_index + 6), 299, series_type))
    np.testing.assert_array_equal(volume.array, create_stored_values().T)
    assert f"slices {first_index} to {first_index + 5} of a series of 299" in volume.acquisition.rules["coverage"]


@pytest.mark.parametrize(
    ("image_indices", "slice_count", "series_type"),
    [
        (range(1, 7), 7, "WHOLE BODY"),
        (range(1, 7), 47, "STATIC"),
        (range(1, 13, 2), 299, "WHOLE BODY"),
        ([None] * 6, 299, "WHOLE BODY"),
    ],
    ids=["missing end slice", "one bed position", "alternate slices", "no ImageIndex"],
)
def test_read_image_rejects_incomplete_series(tmp_path, image_indices, slice_count, series_type):
    with pytest.raises(FileReadError, match=f"6 of its {slice_count} slices"):
        read_image(save_section(tmp_path, image_indices, slice_count, series_type))


def test_single_enhanced_file_is_valid_input_and_dicom_source(tmp_path):
    dataset = create_enhanced_dataset(create_pet_slices(create_stored_values()), DecayCorrected="YES")
    path = next(save_series([dataset], tmp_path / "in").iterdir())
    np.testing.assert_array_equal(read_image(path).array, create_stored_values().T)
    convert(path, tmp_path / "out", format="dicom")
    np.testing.assert_allclose(read_image(tmp_path / "out").array, create_stored_values().T, atol=0.02)
    with pytest.raises(FileReadError, match=r"single slice\. Pass the directory"):
        read_image(next((tmp_path / "out").iterdir()))


def test_read_image_reads_zips_only_in_directory_without_dicom_files(tmp_path):
    export_directory = tmp_path / "export"
    save_series(create_slices(create_stored_values(), SeriesNumber=1), tmp_path / "a")
    shutil.make_archive(export_directory / "pet", "zip", tmp_path / "a")
    (export_directory / "README.txt").write_text("viewer")
    np.testing.assert_array_equal(read_image(export_directory).array, create_stored_values().T)
    save_series(create_slices(create_stored_values(), SeriesNumber=2), tmp_path / "b")
    shutil.make_archive(export_directory / "ct", "zip", tmp_path / "b")
    assert {entry.series for entry in info(export_directory)} == {"1", "2"}
    (tmp_path / "a" / "viewer.zip").write_text("not a zip")
    np.testing.assert_array_equal(read_image(tmp_path / "a").array, create_stored_values().T)


@pytest.mark.parametrize(
    ("transfer_syntax", "message"),
    [(uid.JPEGExtended12Bit, "12-bit JPEG"), (uid.HTJ2KLossless, "High-Throughput"), (uid.MPEG2MPML, "MPEG2")],
)
def test_read_image_names_unsupported_transfer_syntax(tmp_path, transfer_syntax, message):
    images = create_slices(create_stored_values(), BitsStored=12, HighBit=11)
    for image in images:
        image.file_meta.TransferSyntaxUID, image.PixelData = transfer_syntax, encapsulate([b"\xff\xd8\xff\xd9"])
    with pytest.raises(FileReadError, match=f"{message}.*uncompressed"):
        read_image(save_series(images, tmp_path))


@pytest.mark.parametrize(
    ("return_code", "stderr", "limit_bytes", "message"),
    [
        (-signal.SIGKILL, b"", None, "not enough memory"),
        (-signal.SIGABRT, b"what(): std::bad_alloc", None, "not enough memory"),
        (1, b"ImportError: libgdcm.so: failed to map segment from shared object", None, "not enough memory"),
        (-signal.SIGSEGV, b"", 2**30, "memory limit of 1,024 MiB"),
        (-signal.SIGSEGV, b"", None, "damaged"),
    ],
)
def test_read_image_diagnoses_decoder_process_failure(tmp_path, monkeypatch, return_code, stderr, limit_bytes, message):
    compress_series(save_series(create_slices(create_stored_values((2, 32, 32))), tmp_path), "JPEGLSLossless")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], return_code, b"", stderr))
    monkeypatch.setattr(subprocess_reader, "_get_memory_limit_bytes", lambda: limit_bytes)
    with pytest.raises(PetliftError, match=message):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("error_code", "message"),
    [(errno.ENOMEM, "not enough memory"), (errno.EIO, "Input/output error"), (errno.EINVAL, "damaged")],
)
def test_wrap_read_errors_distinguishes_system_error_from_damaged_file(error_code, message):
    with pytest.raises(PetliftError, match=message), wrap_read_errors("a.nii"):
        raise OSError(error_code, os.strerror(error_code))


@pytest.mark.parametrize(("character_set", "text"), [("ISO_IR 100", "Tête Müller"), ("ISO_IR 144", "Голова")])
@pytest.mark.parametrize("transfer_syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_write_dicom_preserves_non_ascii_text_in_sequences(tmp_path, character_set, text, transfer_syntax):
    template_images = create_mu_map_template()
    for image in template_images:
        image.SpecificCharacterSet, image.file_meta.TransferSyntaxUID = character_set, transfer_syntax
        image.RequestAttributesSequence = create_single_item_sequence(
            ScheduledProtocolCodeSequence=create_single_item_sequence(CodeMeaning=text), RequestingPhysician=text
        )
    template = read_image(template_path := save_series(template_images, tmp_path / "template"))
    write_dicom(Volume(template.array / 1e4, template.affine, Unit.PER_CM), tmp_path / "map", like=template_path)
    request = dcmread(next((tmp_path / "map").iterdir())).RequestAttributesSequence[0]
    assert (request.ScheduledProtocolCodeSequence[0].CodeMeaning, request.RequestingPhysician) == (text, text)

    pet_images = create_pet_slices(
        SpecificCharacterSet=character_set, radiopharmaceutical_attributes={"Radiopharmaceutical": text}
    )
    convert(save_series(pet_images, tmp_path / "pet"), tmp_path / "out", format="dicom")
    output_image = dcmread(next((tmp_path / "out").iterdir()))
    assert output_image.RadiopharmaceuticalInformationSequence[0].Radiopharmaceutical == text


@pytest.mark.parametrize(
    ("kvp", "bone_per_cm", "rule_pattern"),
    [
        (70, 0.1354, "80 kVp curve .* nearest to 70"),
        (90, 0.1392, "between the 80 and 100"),
        (120, 0.1491, "The 120 kVp curve of Carney et al. 2006.$"),
        (135, 0.1531, "between the 130 and 140"),
        (150, 0.1536, "140 kVp curve .* nearest to 150"),
    ],
)
def test_mu_map_covers_every_clinical_tube_voltage(tmp_path, kvp, bone_per_cm, rule_pattern):
    stored_values = np.resize(np.array([-1000, 0, 1000], np.int16), (2, 2, 3))
    mu_volume = mu_map(read_image(save_series(create_slices(stored_values, modality="CT", KVP=kvp), tmp_path)))
    np.testing.assert_allclose(mu_volume.array[:, 0, 0], [0, 0.096, bone_per_cm], atol=1e-5)
    assert re.search(rule_pattern, mu_volume.acquisition.rules["conversion"])
    with pytest.raises(PetliftError, match="from 70 to 150 kVp"):
        mu_map(read_image(tmp_path), kvp=40)


@pytest.mark.parametrize("unit", [Unit.BQ_PER_ML, Unit.HU])
def test_write_dicom_round_trip_preserves_nan(tmp_path, unit):
    volume = read_image(save_series(create_pet_slices(create_stored_values()), tmp_path / "in"))
    expected_values = np.where(volume.array < 100, np.nan, volume.array)
    write_dicom(Volume(expected_values, volume.affine, unit), tmp_path / "out", like=tmp_path / "in")
    np.testing.assert_allclose(read_image(tmp_path / "out").array, expected_values, atol=0.02)


def test_write_dicom_rejects_source_series_with_different_patient_id(tmp_path):
    volume = read_image(save_series(create_pet_slices(), tmp_path / "a"))
    with pytest.raises(PetliftError, match="differ in PatientID"):
        write_dicom(volume, tmp_path / "out", like=save_series(create_pet_slices(PatientID="OTHER"), tmp_path / "b"))
