"""Header text is reduced to allowlisted terms in non-DICOM files, and is scrubbed before it is printed."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from petlift import SCANNERS, PetliftError, convert, info, read_image
from petlift.core import header_terms
from petlift.io.dicom.scrubbing import scrub_text
from tests.dicom_series import create_pet_slices, create_single_item_sequence, save_series
from tests.io.test_sidecar_metadata import FIELDS, write_scan

# This text is in no identifying attribute, so only an allowlist can exclude it.
FREE_TEXT = "Quimby 7731904"
PARSERS = [
    header_terms.parse_manufacturer,
    header_terms.parse_scanner_model,
    header_terms.parse_reconstruction,
    header_terms.parse_tracer,
    header_terms.parse_attenuation_method,
]


def assert_no_free_text(text):
    assert not re.search("quimby|7731904", text, re.IGNORECASE)


def test_convert_omits_dicom_free_text_from_sidecar(tmp_path):
    technical_values = {
        "Manufacturer": "SIEMENS",
        "ManufacturerModelName": "Biograph64_mCT",
        "ReconstructionMethod": "OSEM 3i21s PSF TOF",
        "AttenuationCorrectionMethod": "CTAC",
    }
    radiopharmaceutical = {
        "Radiopharmaceutical": f"{FREE_TEXT} FDG",
        "RadionuclideCodeSequence": create_single_item_sequence(CodeMeaning=f"F-18 {FREE_TEXT}"),
    }
    attributes = {keyword: f"{value} {FREE_TEXT}" for keyword, value in technical_values.items()}
    images = create_pet_slices(
        radiopharmaceutical_attributes=radiopharmaceutical, Units="GML", SUVType="QUIMBY", **attributes
    )
    convert(save_series(images, tmp_path / "in"), tmp_path / "a.nii")
    assert_no_free_text(text := (tmp_path / "a.json").read_text())
    expected_fields = {
        "Manufacturer": "Siemens",
        "ManufacturersModelName": "Biograph64_mCT",
        "ReconMethodName": "OSEM 3i21s PSF TOF",
        "AttenuationCorrection": "CTAC",
        "TracerName": "FDG",
        "TracerRadionuclide": "F18",
        "SUVType": "UNKNOWN",
    }
    assert json.loads(text).items() >= expected_fields.items()


@pytest.mark.parametrize("value", [FREE_TEXT, [FREE_TEXT], {FREE_TEXT: FREE_TEXT, "weight_kg": FREE_TEXT}], ids=str)
def test_convert_and_info_omit_sidecar_free_text_from_output(tmp_path, petlift_command, value):
    keys = """
        Manufacturer ManufacturersModelName ReconMethodName ReconstructionMethod AttenuationCorrection SUVType Sex
        Description TimeZero TaskName BodyPart ModeOfAdministration AcquisitionMode InjectedMass InjectedMassUnits
        ReconFilterType ReconFilterSize ReconMethodParameterLabels ReconMethodParameterUnits ScanStart SkullStripped
        ReconMethodParameterValues PetliftRules PetliftDoubts PetliftRejected BodyWeightUnits DecayCorrection Modality
    """
    path = write_scan(tmp_path / "a.nii", dict.fromkeys([*keys.split(), *FIELDS], value))
    exit_code, output = petlift_command("convert", path, "-o", tmp_path / "b.nii")
    assert exit_code == 0
    assert_no_free_text(output + petlift_command("info", path, "--json")[1] + (tmp_path / "b.json").read_text())


def test_series_selection_error_lists_only_technical_terms(tmp_path):
    for series_number in (1, 2):
        images = create_pet_slices(SeriesNumber=series_number, SeriesDescription=f"PET WB {FREE_TEXT} AC")
        save_series(images, tmp_path, str(series_number))
    with pytest.raises(PetliftError, match="PET WB AC") as error:
        read_image(tmp_path)
    assert_no_free_text(str(error.value))


@pytest.mark.parametrize(
    ("parser", "texts"),
    [
        (
            header_terms.parse_scanner_model,
            ["Discovery MI", "SIGNA PET/MR", "Biograph Vision 600", "uEXPLORER", "Vereos"],
        ),
        (header_terms.parse_scanner_model, [f"simulated {scanner.name}" for scanner in SCANNERS.values()]),
        (
            header_terms.parse_reconstruction,
            ["OP-OSEM 3i21s, 4.5 mm filter, 25% of the counts", "PSF+TOF 4i5s", "OSEM3D"],
        ),
        (header_terms.parse_reconstruction, ["VPFXS", "QCFX", "BLOB-OS-TF", "3D-RAMLA", "FBP"]),
        (
            header_terms.parse_tracer,
            ["18F-FDG", "Florbetapir", "PiB", "PSMA-1007", "Ga-68 DOTATATE", "UCB-J", "MK6240"],
        ),
    ],
)
def test_parsers_preserve_common_technical_text(parser, texts):
    assert [parser(text) for text in texts] == texts


@given(
    st.sampled_from(PARSERS),
    st.lists(st.sampled_from(["OSEM", "3i21s", "CT", "FDG", "GE", "mCT", "Quimby"])),
    st.data(),
)
def test_parsers_are_idempotent_and_drop_unknown_words(parser, words, data):
    parsed_text = parser("".join(word + data.draw(st.sampled_from(["", " ", "-", "_", ", "])) for word in words))
    assert parser(parsed_text) == parsed_text
    assert_no_free_text(parsed_text or "")


@pytest.mark.parametrize(
    ("identity", "text", "expected_text"),
    [
        ({"PatientName": "Doe^Jane"}, "OSEM JaneDoe JANEDOE jdoe DoeJ Doe3", "OSEM * * * * *"),
        ({"PatientID": "00123456"}, "MRN00123456 mrn_123456 0012-3456 3i21s", "* mrn_* *-* 3i21s"),
        ({"PatientID": "AB-12"}, "ab12 AB_12 abdomen", "* *_* abdomen"),
        ({"PatientName": "Müller^Jörg"}, "MULLER Mueller Mu\u0308ller joerg brain", "* * * * brain"),
        ({"PatientName": "MUELLER"}, "Müller", "*"),
        ({"PatientName": "Søren^Weiß"}, "Soeren SOREN Weiss", "* * *"),
        ({"PatientName": "O'Brien^Ann"}, "OBrien scanning O Brien ann", "* scanning * * *"),
        ({"PatientName": "Li^Wu"}, "LiWu wuli Li liver", "* * * liver"),
        ({"PatientName": "Yamada=山田^太郎"}, "山田さん PET", "* PET"),
        ({"PatientBirthDate": "19640307"}, "7.3.64 03/07/1964 640307 07Mar1964", "*.*.* */*/* * *"),
        ({"PatientBirthDate": "19640307"}, "March 7th, 1964 AC 07_03_64 2.5 mm", "* *, * AC *_*_* 2.5 mm"),
        ({"OtherPatientNames": "Maiden^Eva", "ReferringPhysicianName": "House"}, "maiden HOUSE wb", "* * wb"),
        (
            {"OtherPatientIDsSequence": create_single_item_sequence(PatientID="X9K2"), "AccessionNumber": "A77"},
            "x9k2 a77",
            "* *",
        ),
        ({"PatientID": "TRIAL-FDG-PET-042"}, "FDG PET AC trial 042", "FDG PET AC * *"),
        ({}, "Brain 3D 400x400 4i5s 60 min", "Brain 3D 400x400 4i5s 60 min"),
    ],
    ids=ascii,
)
def test_scrub_text_removes_identifiers_in_any_spelling(identity, text, expected_text):
    header = Dataset()
    header.update(identity)
    assert scrub_text(text, header) == expected_text


def test_info_scrubs_the_series_description(tmp_path, petlift_command):
    identity = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Eva", "OtherPatientNames": "Quimby"}
    save_series(create_pet_slices(SeriesDescription="Brain EvaMueller QUIMBY MRN884213", **identity), tmp_path)
    assert "'Brain * * *'" in petlift_command("info", tmp_path)[1]


def test_info_keeps_technical_terms_that_occur_in_real_patient_id(data):
    entry = info(data / "body-pet" / "torso.zip", series="2")[0]
    assert (entry.description, entry.acquisition.tracer) == ("PET NAC", "FDG fluorodeoxyglucose")


@pytest.mark.parametrize(
    "name", ["[18F]FDG", "[11C]PiB", "18FDG", "18F-rhPSMA-7.3", "68Ga-PSMA-I&T", "Fluoroestradiol"]
)
def test_parse_tracer_keeps_common_spellings(name):
    assert header_terms.parse_tracer(f"{name} {FREE_TEXT}") == name


@pytest.mark.parametrize(
    ("name", "text", "expected_text"),
    [("Fox^Tim", "FOXBRAIN foxwb time", "* * time"), ("Doe^Jane", "FDGDOEWB dose", "* dose")],
)
def test_scrub_text_finds_short_name_joined_to_technical_terms(name, text, expected_text):
    header = Dataset()
    header.PatientName = name
    assert scrub_text(text, header) == expected_text


@pytest.mark.parametrize("name", ["ECAT EXACT HR+", "Biograph Vision.X", "Discovery MR750w", "Guardian Body"])
def test_parse_scanner_model_keeps_common_names(name):
    assert header_terms.parse_scanner_model(f"{name} {FREE_TEXT}") == name
