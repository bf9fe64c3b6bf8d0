"""Builders of synthetic DICOM series."""

from copy import deepcopy

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

PATIENT_NAME, PATIENT_ID = "Zzyzx^Quentin", "MRN884213"
HALF_LIFE_S = 6586.2

_SOP_CLASSES = {"PT": uid.PositronEmissionTomographyImageStorage, "CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
_CLASSIC_ONLY_KEYWORDS = (
    "Units DecayCorrection CorrectedImage RescaleSlope RescaleIntercept ImagePositionPatient PixelSpacing "
    "ImageOrientationPatient AcquisitionTime ActualFrameDuration FrameReferenceTime"
)


def create_stored_values(shape=(6, 10, 12), dtype=np.uint16, seed=0):
    """Return random integers from 1 to 999, with the axes (slice, row, column)."""
    return np.random.default_rng(seed).integers(1, 1000, shape).astype(dtype)


def create_slices(
    pixel_values, *, slopes=None, orientation=(1, 0, 0, 0, 1, 0), slice_step_mm=None, modality="PT", **attributes
):
    """Return a series with 3 mm row and 2 mm column spacing, whose first voxel is at (-20, -30, 40) mm in LPS."""
    slice_step_mm = 4 * np.cross(orientation[:3], orientation[3:]) if slice_step_mm is None else np.array(slice_step_mm)
    series_uid = uid.generate_uid()
    images = []
    for index, slice_values in enumerate(pixel_values):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.SOPClassUID, image.Modality, image.SeriesInstanceUID = _SOP_CLASSES[modality], modality, series_uid
        image.StudyInstanceUID, image.FrameOfReferenceUID = "1.2.826.1", "1.2.826.2"
        image.PatientName, image.PatientID = PATIENT_NAME, PATIENT_ID
        image.SeriesNumber, image.InstanceNumber = 3, index + 1
        image.SeriesDate, image.SeriesTime, image.AcquisitionTime = "20240102", "100000", "100000"
        image.ImageOrientationPatient = [round(float(cosine), 8) for cosine in orientation]
        image.ImagePositionPatient = np.round((-20, -30, 40) + index * slice_step_mm, 6).tolist()
        image.PixelSpacing = [3, 2]
        image.RescaleSlope, image.RescaleIntercept = f"{1 if slopes is None else slopes[index]:.8g}", 0
        if modality == "PT":
            image.Units = "BQML"
        image.set_pixel_data(slice_values, "MONOCHROME2", 16)
        image.update(attributes)
        images.append(image)
    return images


def save_series(images, directory, prefix=""):
    """Save `images` under shuffled file names without a suffix, and return `directory`."""
    directory.mkdir(exist_ok=True, parents=True)
    for file_number, image in zip(np.random.default_rng(1).permutation(len(images)), images, strict=True):
        image.save_as(directory / f"{prefix}IM{file_number}", enforce_file_format=True)
    return directory


def create_single_item_sequence(**attributes):
    """Return a sequence whose only item has the `attributes` that are not None."""
    item = Dataset()
    item.update({keyword: value for keyword, value in attributes.items() if value is not None})
    return [item]


def create_pet_slices(pixel_values=None, *, radiopharmaceutical_attributes=None, implicit_vr=False, **attributes):
    """Return a 10 min scan at 10:00, 1 h after 200 MBq of F-18 in a 70 kg patient. The default value is 1,000 Bq/mL."""
    default_attributes = {
        "PatientWeight": 70,
        "DecayCorrection": "START",
        "CorrectedImage": ["ATTN", "DECY"],
        "ActualFrameDuration": 600_000,
        "FrameReferenceTime": 298_400,
    }
    injection_attributes = {
        "RadionuclideTotalDose": 2e8,
        "RadionuclideHalfLife": HALF_LIFE_S,
        "RadiopharmaceuticalStartTime": "090000",
    }
    if pixel_values is None:
        pixel_values = np.full((3, 4, 4), 1000, np.uint16)
    images = create_slices(pixel_values, **default_attributes | attributes)
    for image in images:
        image.RadiopharmaceuticalInformationSequence = create_single_item_sequence(
            **injection_attributes | (radiopharmaceutical_attributes or {})
        )
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit_vr else uid.ExplicitVRLittleEndian
    return images


def create_enhanced_dataset(images, *, units="Bq/ml", frame_reference_datetime=None, **attributes):
    """Return one Enhanced object whose frames are `images` in shuffled order, and whose dose is in MBq."""
    images = [images[index] for index in np.random.default_rng(2).permutation(len(images))]
    first_image = images[0]
    dataset = deepcopy(first_image)
    for keyword in _CLASSIC_ONLY_KEYWORDS.split():
        dataset.pop(keyword, None)
    dataset.SOPClassUID = {"PT": uid.EnhancedPETImageStorage, "CT": uid.EnhancedCTImageStorage}[first_image.Modality]
    for radiopharmaceutical in dataset.get("RadiopharmaceuticalInformationSequence", []):
        radiopharmaceutical.RadionuclideTotalDose /= 1e6
    dataset.SharedFunctionalGroupsSequence = create_single_item_sequence(
        PixelMeasuresSequence=create_single_item_sequence(PixelSpacing=first_image.PixelSpacing),
        PlaneOrientationSequence=create_single_item_sequence(
            ImageOrientationPatient=first_image.ImageOrientationPatient
        ),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        _create_functional_group(image, units, frame_reference_datetime) for image in images
    ]
    dataset.set_pixel_data(np.stack([image.pixel_array for image in images]), "MONOCHROME2", 16)
    dataset.update(attributes)
    return dataset


def _create_functional_group(image, ucum_code, frame_reference_datetime):
    group = Dataset()
    group.PlanePositionSequence = create_single_item_sequence(ImagePositionPatient=image.ImagePositionPatient)
    group.FrameContentSequence = create_single_item_sequence(
        FrameAcquisitionDateTime=image.SeriesDate + image.AcquisitionTime,
        FrameAcquisitionDuration=image.get("ActualFrameDuration"),
        FrameReferenceDateTime=frame_reference_datetime,
    )
    group.PixelValueTransformationSequence = create_single_item_sequence(
        RescaleSlope=image.RescaleSlope, RescaleIntercept=image.RescaleIntercept, RescaleType="US"
    )
    group.RealWorldValueMappingSequence = create_single_item_sequence(
        RealWorldValueSlope=float(image.RescaleSlope),
        RealWorldValueIntercept=0.0,
        MeasurementUnitsCodeSequence=create_single_item_sequence(CodeValue=ucum_code, CodingSchemeDesignator="UCUM"),
    )
    return group


def compress_series(directory, transfer_syntax):
    """Rewrite each file in `transfer_syntax`, which is an attribute name of `gdcm.TransferSyntax`."""
    import gdcm

    for path in directory.iterdir():
        reader, transcoder, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        transcoder.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, transfer_syntax)))
        transcoder.SetInput(reader.GetImage())
        assert transcoder.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(transcoder.GetOutput())
        assert writer.Write()
    return directory


def create_mu_map_template():
    """Return an MRAC map as a PET/MR stores it: a 12-bit MR series in 1/cm x 10,000, with a private element."""
    stored_values = np.zeros((8, 20, 30), np.uint16)
    stored_values[:, 2:18, 2:28] = 1000
    attributes = {
        "ImageType": ["DERIVED", "PRIMARY", "M"],
        "ScanningSequence": "GR",
        "SequenceVariant": "SP",
        "BitsStored": 12,
        "HighBit": 11,
        "BodyPartExamined": "BRAIN",
        "PatientPosition": "HFS",
    }
    empty_keywords = (
        "ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength SliceThickness PatientBirthDate "
        "PatientSex StudyDate StudyTime StudyID AccessionNumber ReferringPhysicianName "
        "PositionReferenceIndicator Manufacturer"
    )
    images = create_slices(stored_values, modality="MR", **attributes, **dict.fromkeys(empty_keywords.split()))
    for image in images:
        del image.RescaleSlope, image.RescaleIntercept
        image.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", b"SV10vendor")
    return images
