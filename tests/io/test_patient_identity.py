"""The checks that prevent a result from combining DICOM series of different patients."""

from dataclasses import replace

import pytest

from petlift import PetliftError, Unit, read_image, write_dicom, write_image
from petlift.core.patient import Patient
from petlift.io.image_input import ImageInput, check_same_patient
from tests.dicom_series import PATIENT_ID, create_enhanced_dataset, create_pet_slices, save_series


@pytest.mark.parametrize(
    ("first_identity", "second_identity", "expected_conflict"),
    [
        (("A1", "Müller^Jo", ""), ("a1 ", "MUELLER^JOHANNA", "19700101"), None),
        (("00123", "Doe^Jo", "19700101"), ("123", "Roe^Jo", "19700101"), None),
        (("", "", ""), ("", "", ""), None),
        (("", "Núñez^Ana", ""), ("A1", "ANA NUNEZ^M", ""), None),
        (("", "", ""), ("A1", "Doe^Jo", "19700101"), None),
        (("A1", "Doe^Jo", ""), ("A2", "Doe^Jo", ""), "PatientID"),
        (("000", "", ""), ("001", "", ""), "PatientID"),
        (("1-12", "", ""), ("11-2", "", ""), "PatientID"),
        (("", "Doe^Jo", ""), ("", "Doe^Al", ""), "PatientName"),
        (("", "Doe^Jo", "19700101"), ("A1", "Doe^Jo", "19810101"), "PatientBirthDate"),
        (("ANON", "Doe", "19700101"), ("ANON", "Roe", "19810101"), "PatientName and PatientBirthDate"),
    ],
)
def test_find_conflict_names_the_attribute_that_differs(first_identity, second_identity, expected_conflict):
    first_patient, second_patient = (
        Patient(patient_id=patient_id, name=name, birth_date=birth_date)
        for patient_id, name, birth_date in (first_identity, second_identity)
    )
    assert first_patient.find_conflict(second_patient) == expected_conflict
    assert second_patient.find_conflict(first_patient) == expected_conflict


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_write_dicom_requires_same_patient_in_volume_and_source_series(tmp_path, is_enhanced):
    images = [create_enhanced_dataset(create_pet_slices())] if is_enhanced else create_pet_slices()
    volume = replace(read_image(save_series(images, tmp_path / "in")), unit=Unit.SUV)
    conflicting_path = save_series(create_pet_slices(PatientID="OTHER7"), tmp_path / "conflicting")
    with pytest.raises(PetliftError, match="differ in PatientID"):
        write_dicom(volume, tmp_path / "out", like=conflicting_path)
    write_dicom(volume, tmp_path / "out", like=save_series(create_pet_slices(), tmp_path / "matching"))
    assert read_image(tmp_path / "out").patient == volume.patient


def test_check_same_patient_compares_selected_series_and_volumes(tmp_path):
    pet_path = save_series(create_pet_slices(), tmp_path / "export" / "pet")
    save_series(create_pet_slices(PatientID="OTHER7", SeriesNumber=4), tmp_path / "export" / "conflicting")
    write_image(volume := read_image(pet_path), tmp_path / "a.nii")
    check_same_patient(
        {
            "a": pet_path,
            "b": ImageInput(tmp_path / "export", series="3"),
            "c": tmp_path / "a.nii",
            "d": None,
            "e": volume,
        }
    )
    conflicting_volume = replace(volume, patient=Patient(patient_id="OTHER7"))
    for conflicting_input in (ImageInput(tmp_path / "export", series="4"), conflicting_volume):
        with pytest.raises(PetliftError, match="the PET and --t1 differ in PatientID") as error:
            check_same_patient({"the PET": pet_path, "--t1": conflicting_input})
        assert not any(
            text in f"{error.value} {conflicting_volume} {conflicting_volume.patient}"
            for text in ("OTHER7", PATIENT_ID)
        )
