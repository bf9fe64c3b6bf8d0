"""Writing of derived PET, synthetic CT and attenuation maps as DICOM."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from petlift import (
    AlignmentError,
    ArgumentError,
    DataError,
    Facts,
    Grid,
    MetadataError,
    Modality,
    PetliftError,
    Unit,
    Volume,
    convert,
    read_image,
    to_suv,
    write_dicom,
    write_image,
)
from petlift.transforms.resampling import resample_volume
from tests.dicom_series import (
    PATIENT_ID,
    create_enhanced_dataset,
    create_mu_map_template,
    create_pet_slices,
    create_slices,
    create_stored_values,
    save_series,
)
from tests.scenes import compute_center_of_mass_mm, create_sphere_mask, generate_axis_orientations

UNCORRECTED_ATTRIBUTES = {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"]}


def read_datasets(directory):
    return [pydicom.dcmread(path) for path in sorted(directory.iterdir())]


def create_two_bed_series():
    images = create_pet_slices(create_stored_values(), **UNCORRECTED_ATTRIBUTES)
    images[1].AcquisitionTime = "103000"
    return images


def create_two_frame_series(**attributes):
    attributes["SeriesInstanceUID"] = "1.2.3"
    second_frame_timing = {"AcquisitionTime": "101000", "FrameReferenceTime": 898_400}
    return [
        *create_pet_slices(create_stored_values(seed=0), **attributes),
        *create_pet_slices(create_stored_values(seed=1), **attributes | second_frame_timing),
    ]


SOURCE_BUILDERS = {
    "static": lambda: create_pet_slices(create_stored_values(dtype=np.int16) - 200, slopes=[1, 0.5, 1e-8, 0, 700, 0.1]),
    "oblique": lambda: create_pet_slices(create_stored_values(), orientation=(0, 0.8, 0.6, 0, 0.6, -0.8)),
    "grams, MBq, midnight": lambda: create_pet_slices(
        PatientWeight=70_000,
        SeriesTime="001000",
        AcquisitionTime="001000",
        radiopharmaceutical_attributes={"RadionuclideTotalDose": 200, "RadiopharmaceuticalStartTime": "233000"},
    ),
    "late SeriesTime": lambda: create_pet_slices(SeriesTime="153000", FrameReferenceTime=900_000),
    "GE": lambda: create_pet_slices(SeriesTime="153000", FrameReferenceTime=900_000, Manufacturer="GE MEDICAL SYSTEMS"),
    "corrected to injection": lambda: create_pet_slices(DecayCorrection="ADMIN"),
    "lean-body SUV": lambda: create_pet_slices(Units="GML", SUVType="LBM", PatientSex="F", PatientSize=1.7),
    "two bed positions": create_two_bed_series,
    "dynamic": create_two_frame_series,
    "dynamic, uncorrected": lambda: create_two_frame_series(**UNCORRECTED_ATTRIBUTES),
    "enhanced": lambda: [
        create_enhanced_dataset(
            create_two_frame_series(), DecayCorrected="YES", DecayCorrectionDateTime="20240102094000"
        )
    ],
    "enhanced, uncorrected": lambda: [
        create_enhanced_dataset(create_pet_slices(), frame_reference_datetime="20240102100700", DecayCorrected="NO")
    ],
}


@pytest.mark.integration
@pytest.mark.parametrize("source_name", SOURCE_BUILDERS)
def test_dicom_round_trip_preserves_values_geometry_and_suv(tmp_path, source_name):
    source = convert(save_series(SOURCE_BUILDERS[source_name](), tmp_path / "in"), tmp_path / "out", format="dicom")
    output = read_image(tmp_path / "out")
    assert (output.grid.has_same_geometry(source.grid), output.unit) == (True, source.unit)
    max_quantization_errors = np.abs(source.array).max(axis=(0, 1)) / 32_766 / 2
    assert np.all(np.abs(output.array - source.array) <= 1.01 * max_quantization_errors)
    np.testing.assert_allclose(
        to_suv(output).array.sum(axis=(0, 1, 2)), to_suv(source).array.sum(axis=(0, 1, 2)), rtol=1e-4
    )


def test_derived_pet_gives_same_suv_by_series_time_formula(tmp_path):
    source_path = save_series(SOURCE_BUILDERS["late SeriesTime"](), tmp_path / "in")
    source = convert(source_path, tmp_path / "out", format="dicom")
    image = read_datasets(tmp_path / "out")[0]
    injection = image.RadiopharmaceuticalInformationSequence[0]
    series_s, injection_s = (
        3600 * int(text[:2]) + 60 * int(text[2:4]) + float(text[4:])
        for text in (image.SeriesTime, injection.RadiopharmaceuticalStartTime)
    )
    dose_bq = injection.RadionuclideTotalDose * 0.5 ** ((series_s - injection_s) / injection.RadionuclideHalfLife)
    suv = image.pixel_array.max() * image.RescaleSlope * 1000 * image.PatientWeight / dose_bq
    assert suv == pytest.approx(to_suv(source).array.max(), rel=1e-4)


def test_derived_pet_is_new_series_in_source_study(tmp_path):
    source_images = create_pet_slices(
        create_stored_values(),
        SeriesDescription="Gehirn " + "ü" * 50,
        SpecificCharacterSet="ISO_IR 100",
        PatientName="Müller^Jörg",
    )
    convert(save_series(source_images, tmp_path / "in"), tmp_path / "out", format="dicom", facts=Facts(weight_kg=81))
    for source, output in zip(source_images, read_datasets(tmp_path / "out"), strict=True):
        assert (output.PatientID, output.PatientName, output.PatientWeight) == (PATIENT_ID, "Müller^Jörg", 81)
        assert output.StudyInstanceUID == source.StudyInstanceUID
        assert output.FrameOfReferenceUID == source.FrameOfReferenceUID
        assert output.SeriesInstanceUID.startswith("2.25.")
        assert output.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID != output.SOPInstanceUID
        assert output.ImageType == ["DERIVED", "PRIMARY"]
        assert (output.ImageIndex, output.NumberOfSlices) == (source.InstanceNumber, 6)


@pytest.mark.integration
@pytest.mark.parametrize("unit", [Unit.BQ_PER_ML, Unit.HU])
def test_write_dicom_preserves_marker_position_for_any_axis_order(tmp_path, unit):
    source_path = save_series(create_pet_slices(create_stored_values()), tmp_path / "in")
    grid, center_mm = Grid.create_centered((10, 8, 30), (3, 4, 5)), (-7.5, 6, 52.5)
    marker = Volume(900.0 * create_sphere_mask(grid, 5, center_mm), grid.affine, unit)
    for volume in list(generate_axis_orientations(marker))[::5]:
        write_dicom(volume, tmp_path / "out", like=source_path, overwrite=True)
        np.testing.assert_allclose(compute_center_of_mass_mm(read_image(tmp_path / "out")), center_mm, atol=1e-3)


def test_synthetic_ct_has_integer_hu_and_no_mr_attributes(tmp_path):
    mr = read_image(source_path := save_series(create_mu_map_template(), tmp_path / "mr"))
    ct = replace(mr, unit=Unit.HU).with_array(mr.array * 2.2004 - 1000)
    write_dicom(ct, tmp_path / "ct", like=source_path)
    output, image = read_image(tmp_path / "ct"), read_datasets(tmp_path / "ct")[0]
    assert output.unit == Unit.HU
    assert np.abs(output.array - ct.array).max() <= 0.5
    assert (image.SOPClassUID.name, image.ImageType) == ("CT Image Storage", ["DERIVED", "SECONDARY", "AXIAL"])
    assert not any(element.is_private or element.keyword == "EchoTime" for element in image)


def test_mu_map_output_copies_template_and_keeps_its_values_outside_fov(tmp_path):
    template = read_image(template_path := save_series(create_mu_map_template(), tmp_path / "template"))
    lower_half = resample_volume(template, Grid((30, 20, 4), template.affine))
    ct = Volume(np.where(lower_half.array > 0, 0, -1000), lower_half.affine, Unit.HU)
    ct.array[5, 5, 1], ct.array[6, 5, 1] = 1000, np.nan
    convert(ct, tmp_path / "out", units="mu", format="dicom", like=template_path)
    values, image = read_image(tmp_path / "out").array, read_datasets(tmp_path / "out")[0]
    assert (values[10, 10, 2], values[5, 5, 1], values[0, 0, 0]) == (960, 1491, 0)  # Water, bone and air.
    assert (values[6, 5, 1], values[10, 10, 6]) == (1000, 1000)  # NaN, and outside the FOV of the CT.
    assert (image.SOPClassUID.name, image.BitsStored) == ("MR Image Storage", 12)
    assert image[0x00291010].value == b"SV10vendor"


@pytest.mark.parametrize("soft_tissue_value", [0.0096, 960])
def test_write_dicom_rejects_mu_map_with_wrong_scale(tmp_path, soft_tissue_value):
    template = read_image(template_path := save_series(create_mu_map_template(), tmp_path / "template"))
    mu_map = Volume(template.array / 1000 * soft_tissue_value, template.affine, Unit.PER_CM)
    with pytest.raises(PetliftError, match="1/cm"):
        write_dicom(mu_map, tmp_path / "out", like=template_path)
    assert not (tmp_path / "out").exists()


def test_write_dicom_rejects_anatomical_mr_as_template(tmp_path):
    mr_path = save_series(create_slices(create_stored_values() // 4, modality="MR"), tmp_path / "mr")
    mr = read_image(mr_path)
    with pytest.raises(PetliftError, match="template"):
        write_dicom(Volume(np.full(mr.grid.shape, 0.096), mr.affine, Unit.PER_CM), tmp_path / "out", like=mr_path)


@pytest.mark.parametrize(
    ("changes", "error_type", "message"),
    [
        ({"modality": Modality.MR}, DataError, "got the modality MR"),
        ({"unit": Unit.HU, "array": np.full((4, 4, 3), 40_000.0)}, DataError, "below 32,767 HU, got 40000"),
        ({"unit": Unit.HU, "array": np.zeros((4, 4, 3, 2))}, DataError, "one 3D image, got 2 frames"),
        ({"unit": Unit.UNKNOWN}, MetadataError, "no PET unit.*`unit`"),
        ({"affine": np.eye(4)}, AlignmentError, "outside the FOV"),
    ],
)
def test_write_dicom_rejects_volume_that_source_series_cannot_represent(tmp_path, changes, error_type, message):
    volume = read_image(source_path := save_series(create_pet_slices(), tmp_path / "in"))
    with pytest.raises(error_type, match=message):
        write_dicom(replace(volume, **changes), tmp_path / "out", like=source_path)
    assert not (tmp_path / "out").exists()


def test_convert_rejects_source_series_that_changes_suv(tmp_path):
    write_image(read_image(save_series(create_pet_slices(), tmp_path / "a")), tmp_path / "a.nii")
    later_series_path = save_series(create_pet_slices(SeriesTime="103000", AcquisitionTime="103000"), tmp_path / "b")
    with pytest.raises(MetadataError, match="SUV would change"):
        convert(tmp_path / "a.nii", tmp_path / "out", format="dicom", like=later_series_path)


def test_dicom_output_requires_dicom_source_series(tmp_path, petlift_command):
    write_image(volume := read_image(save_series(create_pet_slices(), tmp_path / "a")), tmp_path / "a.nii")
    exit_code, output = petlift_command("convert", tmp_path / "a.nii", "-o", tmp_path / "out", "--format", "dicom")
    assert (exit_code, "--like" in output) == (2, True)
    with pytest.raises(ArgumentError, match="`like`"):
        write_dicom(volume, tmp_path / "out", like=tmp_path / "a.nii")


def test_overwrite_removes_stale_slices_and_preserves_unrelated_files(tmp_path):
    output_directory = tmp_path / "out"
    convert(save_series(create_pet_slices(create_stored_values()), tmp_path / "six"), output_directory, format="dicom")
    (output_directory / "notes.txt").write_text("unrelated")
    with pytest.raises(PetliftError, match="`overwrite=True`"):
        convert(save_series(create_pet_slices(), tmp_path / "three"), output_directory, format="dicom")
    convert(tmp_path / "three", output_directory, format="dicom", overwrite=True)
    assert (read_image(output_directory).grid.shape[2], len(list(output_directory.iterdir()))) == (3, 4)
