"""Cross-checks of DICOM timing and dose attributes. An unresolved conflict prevents the SUV conversion."""

from dataclasses import replace
from datetime import time

import numpy as np
import pydicom
import pytest

from petlift import Facts, PetliftError, convert, info, read_image
from tests.dicom_series import (
    HALF_LIFE_S,
    create_enhanced_dataset,
    create_pet_slices,
    create_single_item_sequence,
    save_series,
)
from tests.pet_headers import (
    GE_DECAY_TIME,
    PHILIPS_ACTIVITY_FACTOR,
    PHILIPS_SUV_FACTOR,
    ScanProtocol,
    build_classic_series,
    build_enhanced_image,
)

ONE_HOUR_SUV = 0.35 * 2 ** (3600 / HALF_LIFE_S)
UNCORRECTED_ATTRIBUTES = {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"]}


def compute_suv(path, **facts):
    """Return the SUV of the first voxel in each frame."""
    return convert(path, units="suv", facts=Facts(**facts)).array[0, 0, 0]


def update_datasets(datasets, **attributes):
    for dataset in datasets:
        dataset.update(attributes)
    return datasets


@pytest.mark.integration
def test_decay_factor_gives_equal_total_activity_in_real_cylinder_scans(data):
    """The timestamps imply decay correction to the start of each scan, and DecayFactor implies it to the injection."""
    path = data / "phantom-scans" / "GeneralElectricAdvance-NIMH.zip"
    with pytest.raises(PetliftError, match=r"under 2% of the dose.*DecayFactor gives 09:23:45"):
        convert(path, series="3d375_unif", units="suv", facts=Facts(weight_kg=6))
    images = [
        convert(path, series=series, units="suv", facts=Facts(weight_kg=6, decay_correction=decay_correction)).array
        for series, decay_correction in (("2d_unif", None), ("3d_unif", None), ("3d375_unif", "injection"))
    ]
    assert [image[54:74, 54:74, 12:22].mean() for image in images] == pytest.approx([1, 1, 1], abs=0.1)
    assert [image.sum() / images[0].sum() for image in images] == pytest.approx([1, 1, 1], abs=0.05)


def test_real_philips_suv_matches_ratio_of_private_factors(data):
    path = data / "phantom-scans" / "PhilipsGeminiPETMR-Unimedizin.zip"
    image = read_image(path, series="reqCTAC")
    assert image.acquisition.decay_reference_s == -42
    assert convert(image, units="suv").array.sum() / image.array.sum() == pytest.approx(6.2e-5 / 3.037868, rel=0.008)


def test_info_resolves_decay_reference_of_real_beds_with_shared_acquisition_time(data):
    acquisition = info(data / "body-pet" / "torso.zip", series="1")[0].acquisition
    assert (acquisition.decay_reference_s, acquisition.injection_s) == (0, -9527)


def test_philips_factors_override_frame_reference_time(tmp_path):
    images = create_pet_slices(Manufacturer="Philips", AcquisitionTime="100001", FrameReferenceTime=1_500_000)
    for image in images:
        image.add_new(PHILIPS_ACTIVITY_FACTOR, "DS", "5")
        image.add_new(PHILIPS_SUV_FACTOR, "DS", f"{5 * ONE_HOUR_SUV / 1000:.9f}")
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(ONE_HOUR_SUV)
    assert "but not FrameReferenceTime" in info(tmp_path)[0].suv


@pytest.mark.parametrize("duration_s", [1800, 3600])
@pytest.mark.parametrize("series_time", ["100000", "170000"])
def test_philips_frame_reference_time_is_at_mid_frame(tmp_path, duration_s, series_time):
    protocol = ScanProtocol(radionuclide="^11^Carbon", uptake_s=600, delay_s=42, duration_s=duration_s)
    images = update_datasets(build_classic_series(protocol, "Philips"), SeriesTime=series_time)
    for image in images:
        del image[PHILIPS_SUV_FACTOR]
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(protocol.compute_suv()[0])


@pytest.mark.parametrize("frame_reference_ms", [0, 1_200_000, None])
@pytest.mark.parametrize("manufacturer", ["Siemens", "GE", "Philips", "Other"])
def test_any_frame_reference_convention_agrees_with_series_time_at_scan_start(
    tmp_path, manufacturer, frame_reference_ms
):
    images = create_pet_slices(
        Manufacturer=manufacturer, ActualFrameDuration=2_400_000, FrameReferenceTime=frame_reference_ms
    )
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(ONE_HOUR_SUV)


def test_suv_conversion_rejects_per_bed_decay_references(tmp_path):
    images = build_classic_series(ScanProtocol(), "Siemens")
    images[1].AcquisitionTime = "101000"
    with pytest.raises(PetliftError, match="DecayFactor gives no single time"):
        compute_suv(save_series(images, tmp_path))


def test_shifted_public_times_override_unshifted_private_times(tmp_path):
    images = build_classic_series(ScanProtocol(), "GE")
    update_datasets(images, SeriesTime="130000", AcquisitionTime="130000")
    for image in images:
        update_datasets(image.RadiopharmaceuticalInformationSequence, RadiopharmaceuticalStartTime="120000")
        del image.RadiopharmaceuticalInformationSequence[0].RadiopharmaceuticalStartDateTime
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(ONE_HOUR_SUV)


def test_decay_reference_options_resolve_conflict(tmp_path, petlift_command):
    source_path = save_series(create_pet_slices(SeriesTime="094000"), tmp_path / "in")
    arguments = ("convert", source_path, "-o", tmp_path / "suv.nii", "--units", "suv", "--overwrite")
    exit_code, output = petlift_command(*arguments)
    assert (exit_code, "--decay-reference-time" in output, "--decay-correction" in output) == (2, True, False)
    for option in (("--decay-reference-time", "9:40"), ("--decay-reference-offset", "-20m")):
        assert petlift_command(*arguments, *option)[0] == 0
        assert read_image(tmp_path / "suv.nii").array.max() == pytest.approx(0.35 * 2 ** (2400 / HALF_LIFE_S))
    assert petlift_command(*arguments, "--decay-reference-time", "9:40", "--decay-correction", "none")[0] == 2


def test_utc_offsets_are_compared_as_absolute_times(tmp_path):
    radiopharmaceutical = {
        "RadiopharmaceuticalStartDateTime": "20240102080000+0000",
        "RadiopharmaceuticalStartTime": None,
    }
    image = create_enhanced_dataset(
        create_pet_slices(radiopharmaceutical_attributes=radiopharmaceutical),
        DecayCorrected="YES",
        DecayCorrectionDateTime="20240102110000+0200",
    )
    for group in image.PerFrameFunctionalGroupsSequence:
        group.FrameContentSequence[0].FrameAcquisitionDateTime = "20240102100000+0100"
    sources = {
        "enhanced": [image],
        "local": create_pet_slices(
            radiopharmaceutical_attributes=radiopharmaceutical, AcquisitionDateTime="20240102100000+0100"
        ),
        "utc": create_pet_slices(
            radiopharmaceutical_attributes=radiopharmaceutical, AcquisitionDateTime="20240102090000+0000"
        ),
    }
    for name, images in sources.items():
        convert(save_series(images, tmp_path / name), tmp_path / f"{name}-derived", format="dicom")
        suvs = [compute_suv(tmp_path / name), compute_suv(tmp_path / f"{name}-derived")]
        assert suvs == pytest.approx([ONE_HOUR_SUV] * 2, rel=1e-4), name


def test_enhanced_pet_uses_referenced_radiopharmaceutical(tmp_path):
    image = build_enhanced_image(ScanProtocol())
    image.RadiopharmaceuticalInformationSequence[0].RadiopharmaceuticalAgentNumber = 2
    unreferenced_items = create_single_item_sequence(
        RadiopharmaceuticalAgentNumber=1, RadionuclideTotalDose=700, RadiopharmaceuticalStartTime="080000"
    )
    image.RadiopharmaceuticalInformationSequence.insert(0, unreferenced_items[0])
    with pytest.raises(PetliftError, match=r"dose is stated as both.*injection time disagree"):
        compute_suv(save_series([image], tmp_path / "a"))
    image.SharedFunctionalGroupsSequence[0].RadiopharmaceuticalUsageSequence = create_single_item_sequence(
        RadiopharmaceuticalAgentNumber=2
    )
    assert compute_suv(save_series([image], tmp_path / "b")) == pytest.approx(ONE_HOUR_SUV)


@pytest.mark.parametrize("gating_indicator", ["technique", "phases", "image type"])
def test_read_image_rejects_gated_enhanced_pet(tmp_path, gating_indicator):
    image = build_enhanced_image(ScanProtocol(frame_count=2))
    image.CardiacSynchronizationTechnique = "RETROSPECTIVE" if gating_indicator == "technique" else "NONE"
    image.ImageType = ["ORIGINAL", "PRIMARY", "RESP_GATED" if gating_indicator == "image type" else "DYNAMIC", "NONE"]
    for index, group in enumerate(image.PerFrameFunctionalGroupsSequence):
        group.CardiacSynchronizationSequence = create_single_item_sequence(
            NominalCardiacTriggerDelayTime=index * (gating_indicator == "phases")
        )
    with pytest.raises(PetliftError, match="is gated"):
        read_image(save_series([image], tmp_path))


def test_read_image_accepts_single_motion_corrected_enhanced_volume(tmp_path):
    image = build_enhanced_image(ScanProtocol())
    image.RespiratoryMotionCompensationTechnique = "GATING"
    assert compute_suv(save_series([image], tmp_path)) == pytest.approx(ONE_HOUR_SUV)


def build_conflicting_series(conflict_name):
    """Return a series with one inconsistent, implausible or missing attribute."""
    images = build_classic_series(ScanProtocol(), "Other")
    radiopharmaceuticals = [image.RadiopharmaceuticalInformationSequence[0] for image in images]
    datasets, attributes = {
        "weight": (images[1:], {"PatientWeight": 90}),
        "ambiguous weight": (images, {"PatientWeight": 500}),
        "dose": (radiopharmaceuticals[1:], {"RadionuclideTotalDose": 3e8}),
        "dose in kBq": (radiopharmaceuticals, {"RadionuclideTotalDose": 2e5}),
        "half-life": (radiopharmaceuticals, {"RadionuclideHalfLife": 1221.8}),
        "injection": (radiopharmaceuticals, {"RadiopharmaceuticalStartTime": "093000"}),
        "placeholder": (
            radiopharmaceuticals,
            {"RadiopharmaceuticalStartTime": "100000", "RadiopharmaceuticalStartDateTime": None},
        ),
        "DecayCorrection": (images[1:], {"DecayCorrection": "ADMIN"}),
        "ADMIN": (images, {"DecayCorrection": "ADMIN"}),
        "DecayFactor": (images, {"DecayFactor": 1.25}),
        "no evidence": (images, {"SeriesTime": "170000", "FrameReferenceTime": None, "DecayFactor": None}),
    }[conflict_name]
    update_datasets(datasets, **attributes)
    return images


@pytest.mark.integration
@pytest.mark.parametrize(
    ("conflict_name", "message", "facts"),
    [
        ("weight", "both 70 and 90 kg.*`weight_kg`", {"weight_kg": 70}),
        ("ambiguous weight", "kilograms or grams.*`weight_kg`", {"weight_kg": 70}),
        ("dose", "dose is stated as both.*`injected_bq`", {"injected_bq": 2e8}),
        ("dose in kBq", "0.2 MBq is implausible.*`injected_bq`", {"injected_bq": 2e8}),
        ("half-life", "that of F18 is 6586.2 s.*`half_life_s`", {"half_life_s": HALF_LIFE_S}),
        ("injection", "09:00:00.*09:30:00.*`injection_time`", {"injection_time": time(9)}),
        ("placeholder", "placeholder.*`uptake_s`", {"uptake_s": 3600}),
        ("DecayCorrection", "slices disagree.*`decay_reference_time`", {"decay_reference_time": time(10)}),
        ("ADMIN", "DecayFactor gives 10:00:00.*`decay_reference_time`", {"decay_reference_time": time(10)}),
        ("DecayFactor", "DecayFactor gives 09:29:38.*`decay_reference_offset_s`", {"decay_reference_offset_s": 0}),
        ("no evidence", "not stated.*`decay_reference_time`", {"decay_reference_time": time(10)}),
    ],
)
def test_suv_conversion_rejects_conflict_in_every_format_unless_overridden(tmp_path, conflict_name, message, facts):
    source_path = save_series(build_conflicting_series(conflict_name), tmp_path / "in")
    with pytest.raises(PetliftError, match=message):
        compute_suv(source_path)
    for output_name, output_format in (("a.nii", "nifti"), ("a", "dicom")):
        convert(source_path, tmp_path / output_name, format=output_format)
        with pytest.raises(PetliftError, match="No SUV"):
            compute_suv(tmp_path / output_name)
        convert(source_path, tmp_path / output_name, format=output_format, facts=Facts(**facts), overwrite=True)
        assert compute_suv(tmp_path / output_name) == pytest.approx(ONE_HOUR_SUV, rel=1e-4)


def test_derived_series_omits_dose_if_decay_reference_is_unresolved(tmp_path):
    convert(save_series(build_conflicting_series("no evidence"), tmp_path / "in"), tmp_path / "out", format="dicom")
    radiopharmaceutical = pydicom.dcmread(next((tmp_path / "out").iterdir())).RadiopharmaceuticalInformationSequence[0]
    assert "RadionuclideTotalDose" not in radiopharmaceutical
    with pytest.raises(PetliftError, match="`decay_reference_time`"):
        compute_suv(tmp_path / "out", injected_bq=2e8)


def test_convert_preserves_atypical_overrides_in_nifti_and_dicom(tmp_path):
    source_path, facts = save_series(create_pet_slices(), tmp_path / "in"), Facts(weight_kg=350, uptake_s=0)
    for output_name, output_format in (("a.nii", "nifti"), ("a", "dicom")):
        convert(source_path, tmp_path / output_name, format=output_format, facts=facts)
        assert compute_suv(tmp_path / output_name) == pytest.approx(1.75, rel=1e-4)


@pytest.mark.parametrize("manufacturer", ["Siemens", "GE", "Philips"])
@pytest.mark.parametrize("decay_correction", ["START", "ADMIN", "NONE"])
def test_derived_series_has_consistent_timing_attributes(tmp_path, manufacturer, decay_correction):
    protocol = ScanProtocol("^11^Carbon", uptake_s=900, delay_s=600, frame_count=2, decay_correction=decay_correction)
    images = update_datasets(build_classic_series(protocol, manufacturer), DecayFactor=None)
    convert(save_series(images, tmp_path / "in"), tmp_path / "out", format="dicom")
    assert compute_suv(tmp_path / "out") == pytest.approx(protocol.compute_suv(), rel=1e-4)
    assert "but not" not in info(tmp_path / "out")[0].suv
    derived_images = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").iterdir())]
    for output, source in zip(derived_images, build_classic_series(protocol, manufacturer), strict=True):
        assert (output.SeriesTime[:6], output.FrameReferenceTime) == (source.SeriesTime, source.FrameReferenceTime)
    factors = [float(image.get("DecayFactor", 1)) for image in derived_images[::2]]
    assert factors == pytest.approx([protocol.compute_decay_factor(start_s) for start_s in protocol.frame_starts_s])


@pytest.mark.parametrize("decay_correction", ["START", "ADMIN"])
def test_suv_conversion_ignores_decay_factor_synthesized_by_release_0_4(tmp_path, decay_correction):
    protocol = ScanProtocol(delay_s=900, decay_correction=decay_correction)
    images = update_datasets(build_classic_series(protocol, "GE"), DecayFactor=f"{2 ** (900 / HALF_LIFE_S):.12f}")
    update_datasets(images, ContributingEquipmentSequence=create_single_item_sequence(Manufacturer="petlift"))
    assert GE_DECAY_TIME in images[0]
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(protocol.compute_suv()[0])


def test_convert_rejects_source_series_with_different_times_without_weight(tmp_path):
    image = read_image(save_series(create_pet_slices(PatientWeight=None), tmp_path / "a"))
    later_images = create_pet_slices(PatientWeight=None, SeriesTime="103000", AcquisitionTime="103000")
    later_series_path = save_series(later_images, tmp_path / "b")
    with pytest.raises(PetliftError, match="SUV would change"):
        convert(image, tmp_path / "out", format="dicom", like=later_series_path)


def test_radionuclide_resolves_half_life_in_minutes(tmp_path):
    radiopharmaceutical = {
        "RadionuclideHalfLife": 109.77,
        "RadionuclideCodeSequence": create_single_item_sequence(CodeMeaning="^18^Fluorine"),
    }
    assert compute_suv(
        save_series(create_pet_slices(radiopharmaceutical_attributes=radiopharmaceutical), tmp_path)
    ) == pytest.approx(ONE_HOUR_SUV)


def test_midnight_injection_time_is_a_placeholder_only_long_before_the_scan(tmp_path):
    def build_series(scan_time):
        return create_pet_slices(
            SeriesTime=scan_time,
            AcquisitionTime=scan_time,
            radiopharmaceutical_attributes={"RadiopharmaceuticalStartTime": "000000"},
        )

    assert compute_suv(save_series(build_series("010000"), tmp_path / "a")) == pytest.approx(ONE_HOUR_SUV)
    with pytest.raises(PetliftError, match="00:00:00 is a placeholder"):
        compute_suv(save_series(build_series("080000"), tmp_path / "b"))


def test_attenuation_correction_method_none_overrides_corrected_image(tmp_path):
    with pytest.raises(PetliftError, match="not corrected for attenuation"):
        compute_suv(save_series(create_pet_slices(AttenuationCorrectionMethod="NONE, 0.000000 cm-1,"), tmp_path))


def test_frame_duration_override_enables_suv_of_uncorrected_scan(tmp_path):
    images = create_pet_slices(ActualFrameDuration=None, **UNCORRECTED_ATTRIBUTES)
    images[0].AcquisitionTime, images[0].RescaleSlope = "101000", f"{0.5 ** (600 / HALF_LIFE_S):.8f}"
    source_path = save_series(images, tmp_path / "in")
    with pytest.raises(PetliftError, match=r"Give `frame_duration_s`\.$"):
        compute_suv(source_path)
    convert(source_path, tmp_path / "out", format="dicom", facts=Facts(frame_duration_s=600))
    assert compute_suv(tmp_path / "out") == pytest.approx(ScanProtocol(decay_correction="NONE").compute_suv()[0], 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"injected_bq": 200}, "dose must be from"),
        ({"weight_kg": 70_000}, "weight must be from"),
        ({"weight_kg": np.nan}, "weight must be from"),
        ({"half_life_s": 109.77, "radionuclide": "F-18"}, "that of F18"),
        ({"injection_s": np.inf}, "injection time is out of range"),
        ({"decay_correction": "start"}, "must be one of START"),
        ({"decay_correction": "NONE", "frame_starts_s": (0, 600)}, "2 frame start times for 1 frame"),
    ],
)
def test_suv_conversion_validates_acquisition_built_in_python(tmp_path, changes, message):
    image = read_image(save_series(create_pet_slices(), tmp_path))
    with pytest.raises(PetliftError, match=message):
        compute_suv(replace(image, acquisition=replace(image.acquisition, **changes)))


def test_constant_frame_reference_time_of_bed_positions_is_a_placeholder(tmp_path):
    images = update_datasets(build_classic_series(ScanProtocol(), "Other"), DecayFactor=1)
    images[1].AcquisitionTime = "101000"
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(ONE_HOUR_SUV)


def test_series_time_long_before_the_injection_is_ignored(tmp_path):
    images = update_datasets(build_classic_series(ScanProtocol(delay_s=600), "Other"), SeriesTime="000000")
    assert compute_suv(save_series(images, tmp_path)) == pytest.approx(ONE_HOUR_SUV, rel=1e-4)


@pytest.mark.parametrize(("date_time", "time_of_day"), [("19000101000000", "090000"), ("20240102090000", "000000")])
def test_suv_conversion_ignores_zeroed_injection_record(tmp_path, date_time, time_of_day):
    radiopharmaceutical = {"RadiopharmaceuticalStartDateTime": date_time, "RadiopharmaceuticalStartTime": time_of_day}
    assert compute_suv(
        save_series(create_pet_slices(radiopharmaceutical_attributes=radiopharmaceutical), tmp_path)
    ) == pytest.approx(ONE_HOUR_SUV)


def test_suv_error_for_long_half_life_suggests_only_uptake_time(tmp_path):
    source_path = save_series(
        create_pet_slices(radiopharmaceutical_attributes={"RadionuclideHalfLife": 45_724}), tmp_path
    )
    with pytest.raises(PetliftError, match=r"Give `uptake_s`\.$"):
        compute_suv(source_path)
    assert compute_suv(source_path, uptake_s=4 * 45_724) == pytest.approx(0.35 * 16)
