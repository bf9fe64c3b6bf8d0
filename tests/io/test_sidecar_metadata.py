"""Sidecar fields are validated like options and DICOM tags. Every voxel of the images is 1,000 Bq/mL."""

import json
import shutil
from datetime import time

import nibabel as nib
import numpy as np
import pytest

from petlift import Facts, FileReadError, PetliftError, convert, read_image, write_image
from tests.scenes import create_folded_sphere

# An FDG scan from 45 to 60 minutes, corrected to the injection: the SUV is 1,000 x 80,000 g / 160 MBq.
FIELDS = {
    "Units": "Bq/mL",
    "TracerName": "FDG",
    "TracerRadionuclide": "F18",
    "BodyWeight": 80,
    "InjectedRadioactivity": 160,
    "InjectedRadioactivityUnits": "MBq",
    "InjectionStart": 0,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
    "FrameTimesStart": [2700],
    "FrameDuration": [900],
}
EXPECTED_SUV = 0.5
ONE_HOUR_DECAY_FACTOR = 2 ** (3600 / 6586.2)
DCM2NIIX_FIELDS = {"ConversionSoftware": "dcm2niix"}


def write_json(path, fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({key: value for key, value in fields.items() if value is not None}))


def write_scan(path, fields=None, frame_count=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(np.full((2, 2, 2, frame_count), 1000, "f4"), np.eye(4)).to_filename(path)
    if fields is not None:
        write_json(path.with_suffix(".json"), fields)
    return path


def compute_suv(path, **facts):
    return convert(path, units="suv", facts=Facts(**facts)).array.flat[0]


@pytest.mark.parametrize(
    ("changes", "factor"),
    [
        ({"BodyWeight": 176.37, "BodyWeightUnits": "lb"}, 1),
        ({"BodyWeight": "176.37", "BodyWeightUnits": " Pounds "}, 1),
        ({"BodyWeight": 80_000}, 1),
        ({"BodyWeight": 320, "BodyWeightUnits": "kg"}, 4),
        ({"BodyWeight": None, "PatientWeight": 80}, 1),
        ({"InjectedRadioactivity": 160 / 37, "InjectedRadioactivityUnits": "mCi"}, 1),
        ({"InjectedRadioactivity": 160e3 / 37, "InjectedRadioactivityUnits": "\N{MICRO SIGN}Ci"}, 1),
        ({"InjectedRadioactivity": 1.6e8, **DCM2NIIX_FIELDS}, 1),
        ({"InjectedRadioactivity": 1.6e-4, **DCM2NIIX_FIELDS}, 1),
        ({"InjectedRadioactivity": None, "RadionuclideTotalDose": 1.6e8}, 1),
        ({"InjectionStart": -60, "InjectionStartUnits": "min"}, ONE_HOUR_DECAY_FACTOR),
        (
            {"InjectionStart": -3600, "RadionuclideHalfLife": 1.8295, "RadionuclideHalfLifeUnits": "hours"},
            ONE_HOUR_DECAY_FACTOR,
        ),
        (
            {"InjectionStart": None, "TimeZero": "10:00:00", "RadiopharmaceuticalStartTime": "090000.00"},
            ONE_HOUR_DECAY_FACTOR,
        ),
        ({"DecayCorrectionFactor": [1.3924]}, 1),
        ({"DecayCorrectionFactor": [1]}, 1),
        ({"FrameReferenceTime": [3150]}, 1),
        ({"FrameReferenceTime": [3_150_000]}, 1),
        ({"FrameTimesStart": [0, 60], "FrameDuration": [60, 600]}, 1),
        ({"FrameTimesStart": [0], "FrameDuration": [3600]}, 1),
        ({"FrameTimesStart": [0], "FrameDuration": [90], "TracerName": "water", "TracerRadionuclide": "O15"}, 1),
    ],
    ids=str,
)
def test_stated_units_are_converted_and_consistent_fields_pass(tmp_path, changes, factor):
    assert compute_suv(write_scan(tmp_path / "a.nii", FIELDS | changes)) == pytest.approx(
        factor * EXPECTED_SUV, rel=1e-4
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"InjectedRadioactivity": 1.6e8}, "dose must be from.*`injected_bq`"),
        ({"InjectedRadioactivityUnits": "Bq"}, "dose must be from.*`injected_bq`"),
        ({"InjectedRadioactivityUnits": "kBq"}, "implausible.*`injected_bq`"),
        ({"InjectedRadioactivityUnits": "mg"}, "unit of the injected dose.*`injected_bq`"),
        ({"RadionuclideTotalDose": 2e8}, "dose is stated as both"),
        ({"BodyWeight": -80}, "weight must be from.*`weight_kg`"),
        ({"BodyWeight": float("nan")}, "got nan"),
        ({"BodyWeight": "heavy"}, "got nan"),
        ({"BodyWeight": True}, "got nan"),
        ({"BodyWeightUnits": "stone"}, "unit of the weight"),
        ({"PatientWeight": 60}, "both 60 and 80 kg"),
        ({"Units": "cm2/mL", "BodyHeight": 1750}, "height must be from.*`height_cm`"),
        ({"RadionuclideHalfLife": 1221.8}, "that of F18.*`half_life_s`"),
        ({"RadionuclideHalfLife": 1221.8, "TracerRadionuclide": None}, "that of F18"),
        ({"InjectionStart": float("inf")}, "not a finite number.*`uptake_s`"),
        ({"InjectionStart": -3_600_000}, "uptake time of"),
        ({"InjectionStart": 7200}, "after the end of the scan"),
        ({"ImageDecayCorrectionTime": 36_000}, "far from the injection.*`decay_reference_offset_s`"),
        ({"ImageDecayCorrectionTime": float("nan")}, "`decay_reference_offset_s`"),
        ({"DecayCorrectionFactor": [1.0481]}, r"DecayFactor gives -0 s|DecayFactor gives \+0 s"),
        ({"DecayCorrection": "ADMIN", "InjectionStart": -900}, "DecayCorrection is ADMIN"),
        ({"TimeZero": "09:00:00", "AcquisitionTime": "11:00:00"}, "AcquisitionTime disagrees"),
        ({"TimeZero": "09:00:00", "RadiopharmaceuticalStartTime": "08:30:00"}, "injection time disagree"),
        ({"FrameTimesStart": [0], "FrameDuration": [120]}, "placeholder.*`uptake_s`"),
        ({"FrameTimesStart": [0, 300], "FrameDuration": [300, 300], **DCM2NIIX_FIELDS}, "placeholder"),
        ({"ImageDecayCorrected": False, "FrameDuration": [900_000]}, "durations are out of range.*`frame_duration_s`"),
        ({"ImageDecayCorrected": False, "FrameDuration": [60, 60]}, "2 frame durations for 1 frame"),
    ],
    ids=str,
)
def test_invalid_field_gives_no_suv_even_after_a_round_trip(tmp_path, changes, message):
    convert(write_scan(tmp_path / "a.nii", FIELDS | changes), tmp_path / "b.nii")
    json.loads((tmp_path / "b.json").read_text(), parse_constant=pytest.fail)
    for name in ("a.nii", "b.nii"):
        with pytest.raises(PetliftError, match=message):
            compute_suv(tmp_path / name)


def test_rejected_value_stays_for_bids_until_the_user_corrects_it(tmp_path):
    convert(write_scan(tmp_path / "a.nii", FIELDS | {"FrameTimesStart": [0]}), tmp_path / "b.nii")
    fields = json.loads((tmp_path / "b.json").read_text())
    assert (fields["InjectionStart"], fields["PetliftRejected"]) == (0, {"InjectionStart": 0})
    assert compute_suv(tmp_path / "b.nii", uptake_s=3600) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)
    write_json(tmp_path / "b.json", fields | {"InjectionStart": -3600})
    assert compute_suv(tmp_path / "b.nii") == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)


def test_series_time_is_time_zero_unless_it_is_after_the_scan(tmp_path):
    fields = FIELDS | DCM2NIIX_FIELDS | {"InjectionStart": None, "SeriesTime": "10:00:00", "FrameTimesStart": [40]}
    for acquisition_time in (None, "10:00:40.000000"):
        path = write_scan(tmp_path / "a.nii", fields | {"AcquisitionTime": acquisition_time})
        assert compute_suv(path, injection_time=time(9)) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)
    write_scan(path, fields | {"SeriesTime": "16:00:00", "AcquisitionTime": "10:05:00", "FrameTimesStart": [0]})
    with pytest.raises(PetliftError, match="SeriesTime is after the scan"):
        compute_suv(path, injection_time=time(9))
    assert compute_suv(path, injection_time=time(9), decay_reference_time=time(10)) == pytest.approx(
        EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR
    )


def test_option_relative_to_an_unknown_scan_start_is_not_mixed_with_header_times(tmp_path):
    path = write_scan(tmp_path / "a.nii", FIELDS | {"FrameTimesStart": None, "ImageDecayCorrectionTime": 3600})
    assert compute_suv(path) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)
    for facts in ({"uptake_s": 3600}, {"decay_correction": "start"}):
        with pytest.raises(PetliftError, match="start of the scan is unknown"):
            compute_suv(path, **facts)
    assert compute_suv(path, uptake_s=3600, decay_correction="start") == pytest.approx(
        EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"AttenuationCorrection": "No-bone Dixon"}, True),
        ({"AttenuationCorrection": "CT-based, no scatter correction"}, True),
        ({"AttenuationCorrection": "not available"}, None),
        ({"AttenuationCorrection": "n/a"}, None),
        ({"AttenuationCorrection": "No attenuation correction was applied."}, False),
        ({"AttenuationCorrection": "Non-AC"}, False),
        ({"AttenuationCorrectionMethod": "NONE"}, False),
        ({"AttenuationCorrection": "CT", "AttenuationCorrectionMethod": "NONE, 0.000000 cm-1,"}, False),
    ],
    ids=str,
)
def test_attenuation_correction_text_is_parsed(tmp_path, fields, expected):
    image = convert(write_scan(tmp_path / "a.nii", FIELDS | fields), tmp_path / "b.nii")
    loaded_image = read_image(tmp_path / "b.nii")
    assert (image.acquisition.attenuation_corrected, loaded_image.acquisition.attenuation_corrected) == (
        expected,
        expected,
    )


def test_sidecar_with_upper_case_extension_is_found(tmp_path):
    write_json(tmp_path / "a.JSON", FIELDS)
    assert compute_suv(write_scan(tmp_path / "a.nii")) == pytest.approx(EXPECTED_SUV)


def test_published_sidecars_give_their_suv(data, tmp_path):
    sidecars = sorted((data / "bids-sidecars").rglob("*_pet.json"))
    assert len(sidecars) == 8
    for sidecar in sidecars:
        fields = json.loads(shutil.copyfile(sidecar, tmp_path / "a.json").read_bytes())
        path = write_scan(tmp_path / "a.nii", frame_count=len(fields["FrameDuration"]))
        assert compute_suv(path, weight_kg=70) == pytest.approx(70 / fields["InjectedRadioactivity"])
        assert read_image(path).acquisition.tracer == fields["TracerName"]


@pytest.fixture(name="bids_scan")
def create_bids_scan(tmp_path):
    """Create an image with no sidecar, in a data set whose top-level sidecar has no weight."""
    write_json(tmp_path / "dataset_description.json", {"Name": "Test"})
    write_json(tmp_path / "pet.json", FIELDS | {"BodyWeight": None})
    return write_scan(tmp_path / "sub-01" / "ses-b" / "pet" / "sub-01_ses-b_pet.nii")


def test_most_specific_inherited_sidecar_takes_precedence(tmp_path, bids_scan):
    for directory, name, weight_kg in (("sub-01", "sub-01", 40), ("sub-01/ses-b", "sub-01_ses-b", 160)):
        write_json(tmp_path / directory / f"{name}_pet.json", {"BodyWeight": weight_kg})
        assert compute_suv(bids_scan) == pytest.approx(EXPECTED_SUV * weight_kg / 80)
    write_json(bids_scan.with_name("sub-01_ses-b_rec-other_pet.json"), {"BodyWeight": 1})
    assert compute_suv(bids_scan) == pytest.approx(2 * EXPECTED_SUV)


def test_output_inside_a_data_set_does_not_inherit_another_unit(tmp_path, bids_scan):
    write_json(tmp_path / "sub-01" / "sub-01_pet.json", {"BodyWeight": 176.37, "BodyWeightUnits": "lb"})
    convert(bids_scan, output := bids_scan.with_name("sub-01_ses-b_rec-copy_pet.nii"))
    assert compute_suv(output) == pytest.approx(EXPECTED_SUV, rel=1e-4)


def test_body_weight_comes_from_participants_and_then_sessions(tmp_path, bids_scan):
    (tmp_path / "participants.tsv").write_text("participant_id\tbody_weight\tsex\nsub-02\t50\tM\nsub-01\t80\tfemale\n")
    assert (compute_suv(bids_scan), read_image(bids_scan).acquisition.sex) == (pytest.approx(EXPECTED_SUV), "F")
    write_json(tmp_path / "participants.json", {"body_weight": {"Units": "lb"}})
    assert compute_suv(bids_scan) == pytest.approx(EXPECTED_SUV * 0.45359237)
    sessions_path = tmp_path / "sub-01" / "sub-01_sessions.tsv"
    sessions_path.write_text("session_id\tbody_weight\nses-a\t70\nses-b\tn/a\n")
    assert compute_suv(bids_scan) == pytest.approx(EXPECTED_SUV * 0.45359237)
    sessions_path.write_text("session_id\tbody_weight\nses-a\t70\nses-b\t88,0\n")
    assert compute_suv(bids_scan) == pytest.approx(1.1 * EXPECTED_SUV)
    write_json(bids_scan.with_suffix(".json"), {"BodyWeight": 40})
    assert compute_suv(bids_scan) == pytest.approx(EXPECTED_SUV / 2)


def test_conflicting_participant_rows_give_activity_but_no_suv(tmp_path, bids_scan):
    (tmp_path / "participants.tsv").write_text("participant_id\tbody_weight\nsub-01\t50\nsub-01\t80\n")
    assert convert(bids_scan, units="bqml").array.max() == 1000
    with pytest.raises(PetliftError, match=r"participants\.tsv.*`weight_kg`"):
        compute_suv(bids_scan)


def test_correcting_the_unit_of_a_rejected_dose_restores_the_suv(tmp_path):
    convert(write_scan(tmp_path / "a.nii", FIELDS | {"InjectedRadioactivity": 1.6e8}), tmp_path / "b.nii")
    write_json(
        tmp_path / "b.json", json.loads((tmp_path / "b.json").read_text()) | {"InjectedRadioactivityUnits": "Bq"}
    )
    assert compute_suv(tmp_path / "b.nii") == pytest.approx(EXPECTED_SUV)


def test_frame_times_count_from_later_scan_start(tmp_path):
    fields = FIELDS | {"ScanStart": 3600, "FrameTimesStart": [0]}
    path = write_scan(tmp_path / "a.nii", fields | {"ImageDecayCorrectionTime": 3600})
    convert(path, tmp_path / "b.nii")
    suvs = [compute_suv(path), compute_suv(path, uptake_s=3600), compute_suv(tmp_path / "b.nii")]
    assert suvs == pytest.approx([EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR] * 3)
    with pytest.raises(PetliftError, match="from time zero or from ScanStart"):
        compute_suv(write_scan(tmp_path / "c.nii", fields))


@pytest.mark.parametrize("start_s", [42, 720])
def test_default_injection_start_before_a_later_bed_position_is_rejected(tmp_path, start_s):
    fields = FIELDS | DCM2NIIX_FIELDS | {"TimeZero": "10:00:00", "FrameTimesStart": [start_s], "FrameDuration": [180]}
    path = write_scan(tmp_path / "a.nii", fields)
    with pytest.raises(PetliftError, match="placeholder"):
        compute_suv(path)
    assert compute_suv(path, injection_time=time(9)) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)


def test_uptake_time_does_not_count_from_last_bed_position(tmp_path):
    path = tmp_path / "a.nii"
    nib.Nifti1Image(np.full((2, 2, 200), 1000, "f4"), np.diag([4, 4, 4, 1])).to_filename(path)
    times = {"InjectionStart": None, "SeriesTime": "10:00:00", "FrameTimesStart": [1080], "FrameDuration": [180]}
    write_json(path.with_suffix(".json"), FIELDS | DCM2NIIX_FIELDS | times)
    convert(path, tmp_path / "b.nii")
    for source in (path, tmp_path / "b.nii"):
        with pytest.raises(PetliftError, match="start of the scan is unknown"):
            compute_suv(source, uptake_s=3600)
        suvs = [
            compute_suv(source, injection_time=time(9)),
            compute_suv(source, uptake_s=3600, decay_reference_offset_s=0),
        ]
        assert suvs == pytest.approx([EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR] * 2)


def test_half_life_option_suffices_for_sidecar_with_decay_factor(tmp_path):
    changes = {"TracerRadionuclide": None, "InjectionStart": -3600, "DecayCorrectionFactor": [1.393]}
    path = write_scan(tmp_path / "a.nii", FIELDS | changes)
    with pytest.raises(PetliftError, match=r"Give `half_life_s`\.$"):
        compute_suv(path)
    assert compute_suv(path, half_life_s=6586.2) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)


def test_image_corrected_to_injection_needs_no_half_life(tmp_path):
    assert compute_suv(write_scan(tmp_path / "a.nii", FIELDS | {"TracerRadionuclide": None})) == pytest.approx(
        EXPECTED_SUV
    )


def test_superscripts_in_unit_and_radionuclide_are_parsed(tmp_path):
    fields = FIELDS | {"Units": "Bq/cm³", "TracerRadionuclide": "¹⁸F", "InjectionStart": -3600}
    assert compute_suv(write_scan(tmp_path / "a.nii", fields)) == pytest.approx(EXPECTED_SUV * ONE_HOUR_DECAY_FACTOR)


def test_weight_column_described_as_pounds_is_converted(tmp_path):
    path = write_scan(tmp_path / "sub-01" / "pet" / "sub-01_pet.nii", FIELDS | {"BodyWeight": None})
    write_json(tmp_path / "dataset_description.json", {"Name": "a", "BIDSVersion": "1.10.0"})
    write_json(tmp_path / "participants.json", {"weight": {"Description": "Weight in pounds"}})
    (tmp_path / "participants.tsv").write_text("participant_id\tweight\nsub-01\t176.37\n")
    assert compute_suv(path) == pytest.approx(EXPECTED_SUV, rel=1e-4)


def test_read_image_inherits_fields_from_general_bids_sidecars(tmp_path):
    write_image(create_folded_sphere(), image_path := tmp_path / "sub-01" / "pet" / "sub-01_trc-FDG_pet.nii")
    sidecars = {
        tmp_path / "dataset_description.json": {},
        tmp_path / "trc-FDG_pet.json": {"Units": "kBq/mL", "TracerName": "PIB"},
        tmp_path / "trc-PIB_pet.json": {"Units": "HU"},
        image_path.with_suffix(".json"): {"TracerName": "FDG"},
    }
    for path, fields in sidecars.items():
        path.write_text(json.dumps(fields))
    assert (read_image(image_path).unit, read_image(image_path).acquisition.tracer) == ("kBq/mL", "FDG")


def test_read_image_rejects_a_sidecar_of_a_later_format_version(tmp_path):
    with pytest.raises(FileReadError, match=r"a\.json comes from a later petlift"):
        read_image(write_scan(tmp_path / "a.nii", FIELDS | {"PetliftFormatVersion": 2}))
