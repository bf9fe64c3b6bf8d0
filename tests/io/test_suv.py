"""Conversion from DICOM and BIDS to SUV. Each series has 1,000 Bq/mL, 70 kg and 200 MBq of fluorine-18."""

import json
from datetime import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import (
    ArgumentError,
    Facts,
    MetadataError,
    PetliftError,
    Unit,
    convert,
    info,
    read_image,
    to_bq_per_ml,
    to_suv,
    write_image,
)
from tests.dicom_series import HALF_LIFE_S, create_enhanced_dataset, create_pet_slices, save_series

MEAN_ACTIVITY_TIME_S = 298.4  # The time of mean activity in a 10-minute frame.


def approximate_suv(elapsed_min, half_life_s=HALF_LIFE_S):
    return pytest.approx(1000 * 70_000 / (200e6 * 0.5 ** (60 * elapsed_min / half_life_s)), rel=1e-4)


def compute_series_suv(directory, images, **facts):
    values = convert(save_series(images, directory), units="suv", facts=Facts(**facts)).array
    np.testing.assert_allclose(values, values.flat[0], rtol=1e-5)
    return values.flat[0]


def add_private_element(images, group, creator, element, vr, value):
    for image in images:
        image.private_block(group, creator, create=True).add_new(element, vr, value)
    return images


def test_suv_matches_all_digital_reference_objects(data):
    directory = data / "suv-reference"
    mask = read_image(directory / "mask.nii.gz").reorient_to_ras().array > 0
    archive_paths = sorted(directory.glob("DRO*.zip"))
    assert len(archive_paths) == 12
    for path in archive_paths:
        values = np.percentile(convert(path, units="suv").reorient_to_ras().array[mask], (0, 50, 100))
        np.testing.assert_allclose(
            values, (0.2, 1, 4), atol=0.025 if path.stem == "DRO_2_3" else 0.005, err_msg=path.stem
        )


@pytest.mark.parametrize(
    ("tags", "elapsed_min"),
    [
        ({}, 60),
        ({"PatientWeight": 70_000, "radiopharmaceutical_attributes": {"RadionuclideTotalDose": 200}}, 60),
        ({"DecayCorrection": "ADMIN", "radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": None}}, 0),
        ({"AcquisitionTime": "105000", "ActualFrameDuration": 1_200_000, "FrameReferenceTime": 3_593_700}, 60),
        ({"SeriesTime": "153000", "FrameReferenceTime": 120_000, "Manufacturer": "GE MEDICAL SYSTEMS"}, 58),
        (
            {
                "SeriesTime": "153000",
                "FrameReferenceTime": 120_000 + 1000 * MEAN_ACTIVITY_TIME_S,
                "Manufacturer": "GEMINI",
            },
            58,
        ),
        (
            {
                "SeriesTime": "001000",
                "AcquisitionTime": "001000",
                "radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": "233000"},
            },
            40,
        ),
        ({"radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": "100030"}}, -0.5),
        (
            {
                "radiopharmaceutical_attributes": {
                    "RadiopharmaceuticalStartDateTime": "20240102091500",
                    "RadiopharmaceuticalStartTime": "0915",
                }
            },
            45,
        ),
        (
            {
                "radiopharmaceutical_attributes": {
                    "RadiopharmaceuticalStartDateTime": "19990707091500",
                    "RadiopharmaceuticalStartTime": None,
                }
            },
            45,
        ),
        (
            {
                "radiopharmaceutical_attributes": {"RadiopharmaceuticalStartDateTime": "20240102080000+0000"},
                "TimezoneOffsetFromUTC": "+0100",
            },
            60,
        ),
        ({"SeriesDate": None, "AcquisitionDate": None}, 60),
        ({"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"]}, 60 + MEAN_ACTIVITY_TIME_S / 60),
    ],
    ids=[
        "default header",
        "grams and MBq",
        "corrected to the injection",
        "scan 50 minutes after SeriesTime",
        "GE rewrote SeriesTime",
        "other vendor rewrote SeriesTime",
        "injection before midnight",
        "scan starts before the injection",
        "injection with a date",
        "anonymised date",
        "time zones",
        "no dates",
        "no decay correction",
    ],
)
def test_suv_decays_dose_to_decay_reference_time(tmp_path, tags, elapsed_min):
    assert compute_series_suv(tmp_path, create_pet_slices(**tags)) == approximate_suv(elapsed_min)


@pytest.mark.parametrize("is_implicit_vr", [False, True])
@pytest.mark.parametrize(
    ("manufacturer", "private_tag"),
    [("SIEMENS", (0x71, "SIEMENS MED PT", 0x22)), ("GE MEDICAL SYSTEMS", (0x9, "GEMS_PETD_01", 0x0D))],
)
def test_suv_uses_private_decay_time_regardless_of_its_date(tmp_path, manufacturer, private_tag, is_implicit_vr):
    def build_series(**tags):
        images = create_pet_slices(Manufacturer=manufacturer, implicit_vr=is_implicit_vr, **tags)
        return add_private_element(images, *private_tag, "DT", "20190505095000.00")

    assert compute_series_suv(
        tmp_path / "a", build_series(SeriesTime="153000", FrameReferenceTime=None)
    ) == approximate_suv(50)
    with pytest.raises(MetadataError, match="private time gives 09:50:00, SeriesTime gives 10:00:00"):
        compute_series_suv(tmp_path / "b", build_series())


def test_suv_corrects_uncorrected_bed_positions_to_common_time(tmp_path):
    images = create_pet_slices(DecayCorrection="NONE", CorrectedImage=["ATTN"])
    images[2].AcquisitionTime, images[2].RescaleSlope = "101000", f"{0.5 ** (600 / HALF_LIFE_S):.8f}"
    assert compute_series_suv(tmp_path, images) == approximate_suv(60 + MEAN_ACTIVITY_TIME_S / 60)


def test_suv_uses_per_frame_factor_without_decay_correction(tmp_path):
    tags = {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"], "SeriesInstanceUID": "1.2.3"}
    frames = convert(
        save_series(create_pet_slices(**tags) + create_pet_slices(AcquisitionTime="101000", **tags), tmp_path),
        units="suv",
    )
    assert frames.array[0, 0, 0].tolist() == [
        approximate_suv(minutes + MEAN_ACTIVITY_TIME_S / 60) for minutes in (60, 70)
    ]


def test_suv_requires_injection_date_for_long_half_life(tmp_path):
    injection_attributes = {"RadionuclideHalfLife": 282_276}
    with pytest.raises(MetadataError, match=r"11\.5 h.*`uptake_s`"):
        compute_series_suv(tmp_path / "a", create_pet_slices(radiopharmaceutical_attributes=injection_attributes))
    assert compute_series_suv(
        tmp_path / "b", create_pet_slices(radiopharmaceutical_attributes=injection_attributes), uptake_s=3 * 86_400
    ) == approximate_suv(3 * 1440, 282_276)
    dated_slices = create_pet_slices(
        radiopharmaceutical_attributes=injection_attributes | {"RadiopharmaceuticalStartDateTime": "20231230100000"}
    )
    assert compute_series_suv(tmp_path / "c", dated_slices) == approximate_suv(3 * 1440, 282_276)


@pytest.mark.parametrize(
    ("suv_type", "male_kg", "female_kg"),
    [("LBM", 57.8, 51.22), ("LBMJAMES128", 56.52, 51.22), ("LBMJANMA", 55.857, 45.197), ("IBW", 72.38, 66.43)],
)
def test_suv_converts_other_suv_types_to_body_weight(tmp_path, suv_type, male_kg, female_kg):
    for sex, mass_kg in (("M", male_kg), ("F", female_kg), ("O", (male_kg + female_kg) / 2)):
        images = create_pet_slices(Units="GML", SUVType=suv_type, PatientSex=sex, PatientSize=1.75)
        assert compute_series_suv(tmp_path / sex, images) == pytest.approx(1000 * 70 / mass_kg, rel=1e-4)


@pytest.mark.parametrize("is_implicit_vr", [False, True])
def test_suv_prefers_philips_activity_factor_to_suv_factor(tmp_path, is_implicit_vr):
    def create_count_slices(activity_factor, **tags):
        images = create_pet_slices(
            Units="CNTS", Manufacturer="Philips Medical Systems", implicit_vr=is_implicit_vr, **tags
        )
        for image in images:  # The private creator element is absent.
            image.add_new(0x70531000, "DS", "0.002")
            image.add_new(0x70531009, "DS", activity_factor)
        return images

    assert compute_series_suv(tmp_path / "a", create_count_slices("3")) / 3 == approximate_suv(60)
    assert compute_series_suv(tmp_path / "b", create_count_slices("0")) == pytest.approx(2)
    with pytest.raises(MetadataError, match="Philips' SUV factor"):
        compute_series_suv(tmp_path / "c", create_count_slices("0", DecayCorrection="NONE", CorrectedImage=["ATTN"]))


def test_suv_uses_enhanced_pet_decay_times(tmp_path):
    corrected_dataset = create_enhanced_dataset(
        create_pet_slices(), DecayCorrected="YES", DecayCorrectionDateTime="20240102094000"
    )
    assert compute_series_suv(tmp_path / "a", [corrected_dataset]) == approximate_suv(40)
    assert compute_series_suv(
        tmp_path / "b",
        [create_enhanced_dataset(create_pet_slices(), frame_reference_datetime="20240102100700", DecayCorrected="NO")],
    ) == approximate_suv(67)
    assert (
        compute_series_suv(tmp_path / "c", [create_enhanced_dataset(create_pet_slices(), units="g/ml{SUVbw}")]) == 1000
    )


@pytest.mark.parametrize(
    ("tags", "error_pattern", "fact_values", "elapsed_min"),
    [
        ({"PatientWeight": None}, "weight is missing.*`weight_kg`", {"weight_kg": 70}, 60),
        ({"PatientWeight": 0}, "weight is missing", {"weight_kg": 70}, 60),
        ({"PatientWeight": 700}, "kilograms or grams", {"weight_kg": 70}, 60),
        (
            {"radiopharmaceutical_attributes": {"RadionuclideTotalDose": 0}},
            "dose is missing.*`injected_bq`",
            {"injected_bq": 2e8},
            60,
        ),
        (
            {"radiopharmaceutical_attributes": {"RadionuclideHalfLife": None}},
            "`half_life_s`",
            {"half_life_s": HALF_LIFE_S},
            60,
        ),
        (
            {"radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": None}},
            "`injection_time`",
            {"injection_time": time(9, 20)},
            40,
        ),
        (
            {"radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": "120000"}},
            "uptake time of 22.0 h",
            {"uptake_s": 1800},
            30,
        ),
        (
            {"radiopharmaceutical_attributes": {"RadiopharmaceuticalStartTime": "103000"}},
            "after the end of the scan",
            {"uptake_s": 1800},
            30,
        ),
        ({"DecayCorrection": None}, "`decay_correction=", {"decay_correction": "start"}, 60),
        ({"CorrectedImage": ["ATTN"]}, "CorrectedImage says otherwise", {"decay_correction": "injection"}, 0),
    ],
)
def test_missing_field_blocks_only_suv_and_can_be_supplied_by_facts(
    tmp_path, tags, error_pattern, fact_values, elapsed_min
):
    with pytest.raises(MetadataError, match=error_pattern) as error:
        compute_series_suv(tmp_path, create_pet_slices(**tags))
    assert info(tmp_path)[0].suv == str(error.value)
    assert convert(tmp_path, units="bqml").array.max() == 1000
    assert convert(tmp_path, units="suv", facts=Facts(**fact_values)).array.max() == approximate_suv(elapsed_min)


@pytest.mark.parametrize(
    ("tags", "error_pattern"),
    [
        ({"CorrectedImage": ["DECY"]}, "attenuation"),
        ({"Units": "CNTS"}, "counts"),
        ({"SeriesType": ["GATED", "IMAGE"]}, "gated"),
    ],
)
def test_suv_rejects_non_quantitative_scans(tmp_path, tags, error_pattern):
    with pytest.raises(PetliftError, match=error_pattern):
        compute_series_suv(tmp_path, create_pet_slices(**tags))


@given(st.sampled_from(["START", "ADMIN", "NONE"]), st.floats(3, 200), st.integers(0, 5))
def test_suv_round_trips_through_nifti_and_bq_per_ml(tmp_path_factory, decay_correction, weight_kg, extra_uptake_h):
    directory, corrections = tmp_path_factory.mktemp("suv"), ["ATTN"] + ["DECY"] * (decay_correction != "NONE")
    injection_attributes = {"RadiopharmaceuticalStartTime": f"{9 - extra_uptake_h:02d}0000"}
    images = create_pet_slices(
        DecayCorrection=decay_correction,
        CorrectedImage=corrections,
        PatientWeight=round(weight_kg, 1),
        radiopharmaceutical_attributes=injection_attributes,
    )
    direct_suv = to_suv(convert(save_series(images, directory / "dicom"), directory / "a.nii"))
    np.testing.assert_allclose(
        convert(directory / "a.nii", directory / "b.nii", units="suv").array, direct_suv.array, rtol=1e-6
    )
    restored_volume = to_bq_per_ml(read_image(directory / "b.nii"))
    assert (restored_volume.unit, restored_volume.array.max()) == (Unit.BQ_PER_ML, pytest.approx(1000, rel=1e-5))


BIDS_FIELDS = {
    "Units": "kBq/ml",
    "TracerRadionuclide": "C11",
    "InjectedRadioactivity": 200,
    "InjectedRadioactivityUnits": "MBq",
    "TimeZero": "9:30:00",
    "InjectionStart": -600,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
    "FrameTimesStart": [0],
    "FrameDuration": [600],
}


def compute_sidecar_suv(directory, fields, **facts):
    write_image(read_image(save_series(create_pet_slices(), directory / "dicom")), directory / "a.nii", overwrite=True)
    (directory / "a.json").write_text(json.dumps(fields))
    return convert(directory / "a.nii", units="suv", facts=Facts(weight_kg=70, **facts)).array.max()


def test_suv_uses_bids_sidecar_fields(tmp_path):
    assert compute_sidecar_suv(tmp_path / "a", BIDS_FIELDS) / 1000 == approximate_suv(10, 1221.8)
    assert compute_sidecar_suv(tmp_path / "b", BIDS_FIELDS, injection_time=time(9, 10)) / 1000 == approximate_suv(
        20, 1221.8
    )
    padded_fields = {key: f" {value} " if isinstance(value, str) else value for key, value in BIDS_FIELDS.items()}
    assert compute_sidecar_suv(tmp_path / "c", padded_fields) / 1000 == approximate_suv(10, 1221.8)


@pytest.mark.parametrize(
    ("changes", "error_pattern"),
    [
        ({"InjectedRadioactivityUnits": "n/a"}, "InjectedRadioactivityUnits is not a unit"),
        ({"InjectedRadioactivity": "n/a"}, "dose is missing"),
        ({"ImageDecayCorrectionTime": None}, "time of the decay correction"),
        ({"AttenuationCorrection": "none"}, "attenuation"),
        ({"Units": "GML", "ConversionSoftware": "dcm2niix"}, "type of its SUV is unknown"),
    ],
)
def test_suv_rejects_incomplete_sidecar(tmp_path, changes, error_pattern):
    with pytest.raises(MetadataError, match=error_pattern):
        compute_sidecar_suv(tmp_path, BIDS_FIELDS | changes)


def test_weight_override_is_rejected_for_image_in_suv(tmp_path):
    with pytest.raises(ArgumentError, match='`units="bqml"` first'):
        compute_series_suv(tmp_path, create_pet_slices(Units="GML"), weight_kg=77)
    corrected_volume = convert(convert(tmp_path, units="bqml"), units="suv", facts=Facts(weight_kg=77))
    assert corrected_volume.array.max() == pytest.approx(1100)
