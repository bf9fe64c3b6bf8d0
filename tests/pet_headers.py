"""Complete and consistent PET headers in each vendor's style, from a protocol whose SUV is known."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import expm1, log

import numpy as np

from tests.dicom_series import create_enhanced_dataset, create_pet_slices, create_single_item_sequence

HALF_LIVES_S = {"^18^Fluorine": 6586.2, "^11^Carbon": 1221.8, "^68^Gallium": 4062.6}
SIEMENS_DECAY_TIME, GE_DECAY_TIME, GE_INJECTION_TIME = 0x00711022, 0x0009100D, 0x0009103B
PHILIPS_SUV_FACTOR, PHILIPS_ACTIVITY_FACTOR = 0x70531000, 0x70531009


@dataclass(frozen=True)
class ScanProtocol:
    """1,000 Bq/mL in 70 kg after 200 MBq. The frames start `delay_s` after `reference`, which is the SeriesTime."""

    radionuclide: str = "^18^Fluorine"
    reference: datetime = datetime(2024, 1, 2, 10)
    uptake_s: int = 3600
    delay_s: int = 0
    duration_s: int = 600
    frame_count: int = 1
    decay_correction: str = "START"

    @property
    def half_life_s(self):
        return HALF_LIVES_S[self.radionuclide]

    @property
    def injection_time(self):
        return self.add_seconds(-self.uptake_s)

    @property
    def frame_starts_s(self):
        return [self.delay_s + index * self.duration_s for index in range(self.frame_count)]

    @property
    def mean_activity_time_s(self):
        exponent = log(2) * self.duration_s / self.half_life_s
        return self.duration_s * log(exponent / -expm1(-exponent)) / exponent

    def add_seconds(self, seconds):
        return self.reference + timedelta(seconds=seconds)

    def compute_decay_factor(self, start_s):
        elapsed_s = start_s + self.mean_activity_time_s + self.uptake_s * (self.decay_correction == "ADMIN")
        return 1 if self.decay_correction == "NONE" else 2 ** (elapsed_s / self.half_life_s)

    def compute_suv(self):
        """Return the true SUV of each frame."""
        uncorrected_s = self.uptake_s + np.array(self.frame_starts_s) + self.mean_activity_time_s
        elapsed_s = {"START": self.uptake_s, "ADMIN": 0, "NONE": uncorrected_s}[self.decay_correction]
        return 0.35 * 2 ** (elapsed_s / self.half_life_s) * np.ones(self.frame_count)


def format_date_time(timestamp):
    return f"{timestamp:%Y%m%d%H%M%S.%f}"


def build_classic_series(protocol, manufacturer, slice_count=2):
    injection_attributes = {
        "RadionuclideHalfLife": protocol.half_life_s,
        "RadionuclideCodeSequence": create_single_item_sequence(
            CodeValue="1", CodingSchemeDesignator="SRT", CodeMeaning=protocol.radionuclide
        ),
        "RadiopharmaceuticalStartTime": f"{protocol.injection_time:%H%M%S}",
        "RadiopharmaceuticalStartDateTime": format_date_time(protocol.injection_time),
    }
    frame_point_s = {"GE": 0, "Philips": protocol.duration_s / 2}.get(manufacturer, protocol.mean_activity_time_s)
    images = []
    for start_s in protocol.frame_starts_s:
        images += create_pet_slices(
            np.full((slice_count, 2, 2), 1000, np.uint16),
            radiopharmaceutical_attributes=injection_attributes,
            Manufacturer=manufacturer,
            SeriesInstanceUID="1.2.3",
            SeriesDate=f"{protocol.reference:%Y%m%d}",
            SeriesTime=f"{protocol.reference:%H%M%S}",
            AcquisitionDate=f"{protocol.add_seconds(start_s):%Y%m%d}",
            AcquisitionTime=f"{protocol.add_seconds(start_s):%H%M%S}",
            ActualFrameDuration=1000 * protocol.duration_s,
            FrameReferenceTime=round(1000 * (start_s + frame_point_s)),
            DecayFactor=1 if manufacturer == "Philips" else f"{protocol.compute_decay_factor(start_s):.6g}",
            DecayCorrection=protocol.decay_correction,
            CorrectedImage=["NORM", "ATTN"] + ["DECY"] * (protocol.decay_correction != "NONE"),
        )
    for image in images:
        if manufacturer == "Siemens":
            image.add_new(SIEMENS_DECAY_TIME, "DT", format_date_time(protocol.reference))
        if manufacturer == "GE":
            image.add_new(GE_DECAY_TIME, "DT", format_date_time(protocol.reference))
            image.add_new(GE_INJECTION_TIME, "DT", format_date_time(protocol.injection_time))
        if manufacturer == "Philips" and protocol.decay_correction != "NONE":
            image.add_new(PHILIPS_ACTIVITY_FACTOR, "DS", "4.0")
            image.add_new(PHILIPS_SUV_FACTOR, "DS", f"{4 * protocol.compute_suv()[0] / 1000:.9f}")
    return images


def build_enhanced_image(protocol):
    """Enhanced PET has no ADMIN: it states the injection as the time of the correction."""
    is_corrected = protocol.decay_correction != "NONE"
    image = create_enhanced_dataset(
        build_classic_series(protocol, "Other"), DecayCorrected="YES" if is_corrected else "NO"
    )
    del image.DecayFactor, image.AcquisitionDate
    if is_corrected:
        reference = protocol.injection_time if protocol.decay_correction == "ADMIN" else protocol.reference
        image.DecayCorrectionDateTime = format_date_time(reference)
    starts_s = {f"{protocol.add_seconds(start_s):%H%M%S}": start_s for start_s in protocol.frame_starts_s}
    for group in image.PerFrameFunctionalGroupsSequence:
        content = group.FrameContentSequence[0]
        start_s = starts_s[content.FrameAcquisitionDateTime[8:]]
        content.FrameAcquisitionDateTime = format_date_time(protocol.add_seconds(start_s))
        content.FrameReferenceDateTime = format_date_time(protocol.add_seconds(start_s + protocol.mean_activity_time_s))
        group.PETFrameCorrectionFactorsSequence = create_single_item_sequence(
            DecayFactor=f"{protocol.compute_decay_factor(start_s):.6g}"
        )
    return image


def build_sidecar(protocol, *, from_dcm2niix=False):
    fields = {
        "Units": "Bq/mL",
        "TracerRadionuclide": protocol.radionuclide.replace("^", ""),
        "RadionuclideHalfLife": protocol.half_life_s,
        "BodyWeight": 70,
        "BodyWeightUnits": "kg",
        "InjectedRadioactivity": 200,
        "InjectedRadioactivityUnits": "MBq",
        "InjectionStart": -protocol.uptake_s,
        "FrameTimesStart": protocol.frame_starts_s,
        "FrameDuration": [protocol.duration_s] * protocol.frame_count,
        "ImageDecayCorrected": protocol.decay_correction != "NONE",
        "DecayCorrectionFactor": [protocol.compute_decay_factor(start_s) for start_s in protocol.frame_starts_s],
    }
    if protocol.decay_correction != "NONE":
        fields["ImageDecayCorrectionTime"] = -protocol.uptake_s * (protocol.decay_correction == "ADMIN")
    if not from_dcm2niix:
        return fields | {"TimeZero": f"{protocol.reference:%H:%M:%S}"}
    return fields | {
        "ConversionSoftware": "dcm2niix",
        "DecayCorrection": protocol.decay_correction,
        "SeriesTime": f"{protocol.reference:%H:%M:%S}",
        "AcquisitionTime": f"{protocol.add_seconds(protocol.delay_s):%H:%M:%S.%f}",
        "RadiopharmaceuticalStartTime": f"{protocol.injection_time:%H:%M:%S}",
        "RadionuclideTotalDose": 2e8,
    }
