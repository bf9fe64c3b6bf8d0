"""Conversion of an Enhanced multi-frame image to equivalent classic single-frame datasets."""

import re
from datetime import datetime

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataset import FileMetaDataset
from pydicom.pixels import pixel_array

from petlift.io.dicom.pixel_data import set_uncompressed_pixels
from petlift.io.dicom.tags import find_time_zone, get_code_string, get_datetime, get_first_item
from petlift.runtime.errors import DataError, FileReadError

_SHARED_GROUPS_KEYWORD = "SharedFunctionalGroupsSequence"
_PER_FRAME_GROUPS_KEYWORD = "PerFrameFunctionalGroupsSequence"
_MULTI_FRAME_KEYWORDS = (_SHARED_GROUPS_KEYWORD, _PER_FRAME_GROUPS_KEYWORD, "PixelData", "NumberOfFrames")
_MACRO_KEYWORDS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "FrameContentSequence",
    "PixelValueTransformationSequence",
    "CTXRayDetailsSequence",
    "PETFrameCorrectionFactorsSequence",
    "RadiopharmaceuticalUsageSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
)
_PHASE_KEYWORDS = (
    "NominalCardiacTriggerDelayTime",
    "NominalPercentageOfCardiacPhase",
    "NominalRespiratoryTriggerDelayTime",
    "NominalPercentageOfRespiratoryPhase",
)
_GATING_KEYWORDS = ("CardiacSynchronizationTechnique", "RespiratoryMotionCompensationTechnique")
_GATING_TECHNIQUES = ("PROSPECTIVE", "RETROSPECTIVE", "PACED", "GATING")
_CLASSIC_UNITS_BY_UCUM_CODE = {
    "bqml": ("BQML", None),
    "gmlsuvbw": ("GML", "BW"),
    "gmlsuvlbm": ("GML", "LBM"),
    "gmlsuvlbmjames128": ("GML", "LBMJAMES128"),
    "gmlsuvlbmjanma": ("GML", "LBMJANMA"),
    "gmlsuvibw": ("GML", "IBW"),
    "cm2mlsuvbsa": ("CM2ML", "BSA"),
    "counts": ("CNTS", None),
    "propcounts": ("PROPCNTS", None),
}
"""(Units, SUVType) for each normalised UCUM code, in order of preference."""


def is_enhanced(image: Dataset) -> bool:
    """Return whether `image` is an Enhanced multi-frame object."""
    return _PER_FRAME_GROUPS_KEYWORD in image


def split_enhanced_frames(image: Dataset, location: str) -> list[Dataset]:
    """Return one classic dataset per frame, with its geometry, scaling and times, and its pixels if they are loaded.

    Args:
        image: An Enhanced multi-frame object.
        location: The name of the series in error messages.
    """
    frame_groups, frame_count = image.PerFrameFunctionalGroupsSequence, int(image.NumberOfFrames)
    if len(frame_groups) != frame_count:
        raise FileReadError(
            f"{location} has NumberOfFrames {frame_count}, but functional groups for {len(frame_groups)} frames. "
            "Export it again."
        )
    stored_values = pixel_array(image).reshape(frame_count, image.Rows, image.Columns) if "PixelData" in image else None
    shared_elements = {element.tag: element for element in image if element.keyword not in _MULTI_FRAME_KEYWORDS}
    shared_group = get_first_item(image, _SHARED_GROUPS_KEYWORD)
    slices, time_zone = [], None
    for index, frame_group in enumerate(frame_groups):
        dataset = Dataset(dict(shared_elements))
        for group in (shared_group, frame_group):
            for keyword in _MACRO_KEYWORDS:
                for element in get_first_item(group, keyword):
                    dataset[element.tag] = element
        _replace_elements(dataset, ReferencedFrameNumber=index + 1)
        # All frames use one time zone, even if daylight saving time begins or ends between them.
        if time_zone := time_zone or find_time_zone(dataset):
            _replace_elements(dataset, TimezoneOffsetFromUTC=f"{datetime.now(time_zone):%z}")
        if start_time := get_datetime(dataset, "FrameAcquisitionDateTime", dataset):
            _replace_elements(
                dataset, AcquisitionDate=f"{start_time:%Y%m%d}", AcquisitionTime=f"{start_time:%H%M%S.%f}"
            )
        if image.Modality == "PT":
            _set_classic_pet_attributes(dataset)
            _set_classic_pet_units(dataset, frame_group, shared_group)
        if stored_values is not None:
            dataset.file_meta = FileMetaDataset()
            set_uncompressed_pixels(dataset, stored_values[index])
        slices.append(dataset)
    if image.Modality == "PT" and _is_gated(slices):
        raise DataError(f"{location} is gated. Export an ungated reconstruction.")
    return slices


def _is_gated(slices: list[Dataset]) -> bool:
    if "GATED" in get_code_string(slices[0], "ImageType"):
        return True
    # A single motion-corrected volume can also state a gating technique, but it repeats no position.
    if len({get_code_string(image, "ImagePositionPatient") for image in slices}) == len(slices):
        return False
    has_phases = any(len({get_code_string(image, keyword) for image in slices}) > 1 for keyword in _PHASE_KEYWORDS)
    return has_phases or any(get_code_string(slices[0], keyword) in _GATING_TECHNIQUES for keyword in _GATING_KEYWORDS)


def _set_classic_pet_attributes(dataset: Dataset) -> None:
    """Set the radiopharmaceutical, the frame duration and the corrections from their Enhanced PET equivalents."""
    agent_number = dataset.get("RadiopharmaceuticalAgentNumber")
    referenced_agents = [
        agent
        for agent in dataset.get("RadiopharmaceuticalInformationSequence") or ()
        if agent.get("RadiopharmaceuticalAgentNumber") == agent_number
    ]
    if referenced_agents and agent_number is not None:
        _replace_elements(dataset, RadiopharmaceuticalInformationSequence=referenced_agents)
    if (duration_ms := dataset.get("FrameAcquisitionDuration")) is not None:
        _replace_elements(dataset, ActualFrameDuration=round(duration_ms))
    if decay_flag := get_code_string(dataset, "DecayCorrected"):
        flags = {"DECY": decay_flag, "ATTN": get_code_string(dataset, "AttenuationCorrected") or "YES"}
        corrections = ["NORM", *(code for code, flag in flags.items() if flag == "YES")]
        decay_correction = "START" if decay_flag == "YES" else "NONE"
        _replace_elements(dataset, DecayCorrection=decay_correction, CorrectedImage=corrections)


def _set_classic_pet_units(dataset: Dataset, frame_group: Dataset, shared_group: Dataset) -> None:
    """Set Units and the rescaling from the preferred real-world value mapping. That of the frame takes precedence."""
    mappings_by_code = dict[str, Dataset]()
    for group in (frame_group, shared_group):
        for mapping in group.get("RealWorldValueMappingSequence", []):
            ucum_code = get_code_string(get_first_item(mapping, "MeasurementUnitsCodeSequence"), "CodeValue")
            mappings_by_code.setdefault(_normalize_ucum_code(ucum_code), mapping)
    for ucum_code, (units, suv_type) in _CLASSIC_UNITS_BY_UCUM_CODE.items():
        if "RealWorldValueSlope" in (mapping := mappings_by_code.get(ucum_code, Dataset())):
            slope, intercept = mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept
            _replace_elements(dataset, Units=units, SUVType=suv_type, RescaleSlope=slope, RescaleIntercept=intercept)
            return
    if "Units" not in dataset:
        _replace_elements(dataset, Units=get_code_string(dataset, "RescaleType"))


def _normalize_ucum_code(ucum_code: str) -> str:
    """Return the code in lower case without punctuation, annotation last. Early objects write `{SUVbw}g/ml`."""
    return re.sub(r"\W", "", re.sub(r"^(\{.*\})(.+)", r"\2\1", ucum_code)).lower()


def _replace_elements(dataset: Dataset, **values_by_keyword: object) -> None:
    """Add new elements. Assigning to an existing element would change it in every frame that shares it."""
    for keyword, value in values_by_keyword.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value))
