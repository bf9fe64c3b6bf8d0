"""The JSON sidecar of a NIfTI image, with PET-BIDS field names.

Only the fields listed here are written, and none is free text from a header, so no patient identifier can reach an
output.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from petlift import __version__
from petlift.core.acquisition import MIN_WHOLE_BODY_LENGTH_MM, Acquisition
from petlift.core.consistency import validate_acquisition
from petlift.core.decay import compute_time_tolerance_s
from petlift.core.quantities import Quantity
from petlift.core.units import Modality, Unit, parse_unit
from petlift.core.validation import build_acquisition
from petlift.core.volume import Volume
from petlift.io.formats import FILE_SUFFIXES
from petlift.io.sidecar_filter import (
    filter_bids_fields,
    filter_rules,
    filter_unit,
    filter_unresolved_fields,
    is_numeric,
)
from petlift.io.sidecar_lookup import get_sidecar_path, list_sidecars, read_body_fields, read_sidecar_fields
from petlift.io.sidecar_metadata import SidecarFields, is_from_dcm2niix, parse_sidecar, parse_time_of_day
from petlift.runtime.errors import FileReadError, PetliftError

SIDECAR_FORMAT_VERSION = 1

_KEY_BY_ATTRIBUTE = {
    "manufacturer": "Manufacturer",
    "scanner_model": "ManufacturersModelName",
    "reconstruction": "ReconMethodName",
    "tracer": "TracerName",
    "radionuclide": "TracerRadionuclide",
    "half_life_s": "RadionuclideHalfLife",
    "injected_bq": "InjectedRadioactivity",
    "weight_kg": "BodyWeight",
    "height_cm": "BodyHeight",
    "sex": "Sex",
    "suv_type": "SUVType",
    "time_zero": "TimeZero",
    "injection_s": "InjectionStart",
    "decay_correction": "DecayCorrection",
    "decay_reference_s": "ImageDecayCorrectionTime",
    "frame_starts_s": "FrameTimesStart",
    "frame_durations_s": "FrameDuration",
    "activity_times_s": "PetliftActivityTimes",
    "attenuation_corrected": "AttenuationCorrected",
    "attenuation_correction": "AttenuationCorrection",
    "kvp": "KVP",
    "rules": "PetliftRules",
    "doubts": "PetliftDoubts",
}
# BIDS requires these and does not allow `n/a`, so a rejected value is copied, and is listed under `_REJECTED_KEY`.
_REQUIRED_ATTRIBUTES = (
    "injected_bq",
    "time_zero",
    "injection_s",
    "decay_reference_s",
    "frame_starts_s",
    "frame_durations_s",
)
_REJECTED_KEY = "PetliftRejected"
# BIDS requires these too, but allows `n/a`.
_NULLABLE_KEYS = (
    "Manufacturer",
    "ManufacturersModelName",
    "ReconMethodName",
    "TracerName",
    "TracerRadionuclide",
    "AttenuationCorrection",
    "InjectedRadioactivity",
    "InjectedRadioactivityUnits",
)
_DICOM_ALIAS_BY_BODY_KEY = {"BodyWeight": "PatientWeight", "BodyHeight": "PatientSize", "Sex": "PatientSex"}
_MODALITY_BY_CODE = {
    "PT": Modality.PET,
    "PET": Modality.PET,
    "MR": Modality.MR,
    "CT": Modality.CT,
    "": Modality.UNKNOWN,
}
_CODE_BY_MODALITY = {Modality.PET: "PT", Modality.MR: "MR", Modality.CT: "CT", Modality.OTHER: "OT"}


def is_orphan_sidecar(path: Path) -> bool:
    """Return whether petlift wrote `path` and its image is missing, as after a kill between the two writes."""
    if path.is_file() and not any(path.with_suffix(suffix).exists() for suffix in FILE_SUFFIXES["nifti"]):
        with suppress(PetliftError):
            return "PetliftVersion" in read_sidecar_fields(path)
    return False


def read_sidecar(
    image_path: Path, *, half_life_s: float | None = None, axial_length_mm: float = 0.0
) -> tuple[Unit, Modality, Acquisition]:
    """Return the metadata in an image's sidecar and in the sidecars that it inherits from in a BIDS data set.

    Args:
        image_path: The NIfTI image.
        half_life_s: Overrides the sidecar's half-life, on which the consistency checks of the times depend.
        axial_length_mm: The axial extent of the image, which identifies a scan with several bed positions.
    """
    raw_fields = _merge_sidecars(image_path)
    fields = {
        key: value for key, value in raw_fields.items() if value is not None and str(value).lower() not in ("n/a", "")
    }
    if str(fields.get("PetliftFormatVersion", 1)) not in map(str, range(1, SIDECAR_FORMAT_VERSION + 1)):
        raise FileReadError(
            f"{get_sidecar_path(image_path)} comes from a later petlift: this release reads a PetliftFormatVersion of "
            f"up to {SIDECAR_FORMAT_VERSION}. Upgrade petlift."
        )
    unit, modality = parse_unit(fields.get("Units")), _parse_modality(fields)
    if modality == Modality.CT and fields.get("ConversionSoftware") == "dcm2niix":
        unit = Unit.HU
    pet_path = image_path if modality in (Modality.PET, Modality.UNKNOWN) else None
    acquisition = _build_acquisition(fields, pet_path, half_life_s)
    if is_from_dcm2niix(fields) and axial_length_mm >= MIN_WHOLE_BODY_LENGTH_MM:
        acquisition = _mark_ambiguous_bed_start(acquisition)
    bids_fields = filter_bids_fields(raw_fields) | _build_required_fields(raw_fields, acquisition)
    if unit == Unit.UNKNOWN and "Units" in raw_fields:
        bids_fields["Units"] = filter_unit(raw_fields["Units"])
    return unit, modality, replace(acquisition, bids=bids_fields)


def _merge_sidecars(image_path: Path) -> dict[str, Any]:
    merged_fields = dict[str, Any]()
    for path in list_sidecars(image_path):
        fields = {
            key: value.strip() if isinstance(value, str) else value for key, value in read_sidecar_fields(path).items()
        }
        if "PetliftVersion" in fields:  # Its values are in petlift's units, so it must not inherit their unit fields.
            merged_fields = {
                key: value
                for key, value in merged_fields.items()
                if key.removesuffix("s").removesuffix("Unit") not in fields
            }
        merged_fields |= fields
    return merged_fields


def _parse_modality(fields: SidecarFields) -> Modality:
    modality = _MODALITY_BY_CODE.get(str(fields.get("Modality", "")).upper(), Modality.OTHER)
    if modality != Modality.UNKNOWN:
        return modality
    return Modality.PET if "TracerName" in fields else Modality.MR if "EchoTime" in fields else Modality.UNKNOWN


def _build_acquisition(fields: dict[str, Any], pet_path: Path | None, half_life_s: float | None) -> Acquisition:
    rules = filter_rules(fields.get("PetliftRules"))
    unresolved_fields = {
        attribute: reason
        for attribute, reason in filter_unresolved_fields(fields.get("PetliftDoubts")).items()
        if not _is_corrected_by_user(fields, _KEY_BY_ATTRIBUTE.get(attribute, ""))
    }
    try:
        body_fields = read_body_fields(pet_path) if pet_path else {}
    except PetliftError:
        body_fields = {}
        if not {"BodyWeight", "PatientWeight"} & fields.keys():
            unresolved_fields["weight_kg"] = "participants.tsv or sessions.tsv is malformed, or repeats a row"
    for key, alias in _DICOM_ALIAS_BY_BODY_KEY.items():
        if key in body_fields and not {key, alias} & fields.keys():
            fields = fields | {
                name: body_fields[name] for name in (key, f"{key}Units") if body_fields[name] is not None
            }
            unresolved_fields = {
                attribute: reason
                for attribute, reason in unresolved_fields.items()
                if _KEY_BY_ATTRIBUTE.get(attribute) != key
            }
    metadata = parse_sidecar(fields)
    confirmed_fields = list(filter(Acquisition(rules=rules).is_confirmed, rules))
    if half_life_s:
        metadata = replace(metadata, half_life=[Quantity(half_life_s)])
        confirmed_fields.append("half_life_s")
        unresolved_fields.pop("half_life_s", None)
    unresolved_fields = {**metadata.unresolved_fields, **unresolved_fields}
    acquisition = build_acquisition(
        replace(metadata, confirmed_fields=confirmed_fields, unresolved_fields=unresolved_fields)
    )
    rules = {attribute: rule for attribute, rule in rules.items() if attribute not in acquisition.doubts}
    return replace(acquisition, rules=acquisition.rules | rules)


def _mark_ambiguous_bed_start(acquisition: Acquisition) -> Acquisition:
    """Mark the frame start of a whole-body scan as unresolved, so that no uptake time is measured from it.

    dcm2niix reports the start of one bed position, which is not always the first.
    """
    is_late = acquisition.scan_start_s > compute_time_tolerance_s(acquisition.half_life_s)
    is_static = len(acquisition.frame_starts_s or ()) == 1
    if is_static and is_late and acquisition.decay_correction == "START" and acquisition.injection_s is None:
        return acquisition.mark_unresolved("frame_starts_s", "FrameTimesStart could be that of another bed position")
    return acquisition


def _is_corrected_by_user(fields: SidecarFields, key: str) -> bool:
    """Return whether the value or the unit of `key` differs from the one that petlift rejected."""
    rejected_fields = fields[_REJECTED_KEY] if isinstance(fields.get(_REJECTED_KEY), dict) else {}
    return key in fields and any(fields.get(name) != rejected_fields.get(name) for name in (key, f"{key}Units"))


def _build_required_fields(raw_fields: SidecarFields, acquisition: Acquisition) -> dict[str, Any]:
    """Return placeholders for the fields that BIDS requires, where the source had a value that could not be used."""
    unusable_keys = {
        key
        for attribute, key in _KEY_BY_ATTRIBUTE.items()
        if key in raw_fields and getattr(acquisition, attribute) is None
    }
    if "InjectedRadioactivity" in unusable_keys:
        unusable_keys.add("InjectedRadioactivityUnits")
    rejected_fields = {}
    for attribute in _REQUIRED_ATTRIBUTES:
        value = raw_fields.get(key := _KEY_BY_ATTRIBUTE[attribute])
        if (
            attribute in acquisition.doubts
            and key in unusable_keys
            and (parse_time_of_day(value) if key == "TimeZero" else is_numeric(value))
        ):
            rejected_fields[key] = value
            if (unit := filter_unit(raw_fields.get(f"{key}Units"))) != "n/a" and attribute == "injected_bq":
                rejected_fields[f"{key}Units"] = unit
    fields: dict[str, Any] = {key: "n/a" for key in _NULLABLE_KEYS if key in unusable_keys} | rejected_fields
    if acquisition.decay_correction != "START" and is_numeric(raw_fields.get("ImageDecayCorrectionTime")):
        fields["ImageDecayCorrectionTime"] = raw_fields["ImageDecayCorrectionTime"]
    if "decay_correction" in acquisition.doubts and isinstance(raw_fields.get("ImageDecayCorrected"), bool):
        fields["ImageDecayCorrected"] = raw_fields["ImageDecayCorrected"]
    return fields | ({_REJECTED_KEY: rejected_fields} if rejected_fields else {})


def format_sidecar(volume: Volume, description: str) -> str:
    """Return the JSON text of the sidecar for `volume`, with `description` as its Description field."""
    acquisition = validate_acquisition(volume.acquisition)
    fields = {key: getattr(acquisition, attribute) for attribute, key in _KEY_BY_ATTRIBUTE.items()}
    if acquisition.injected_bq is not None:
        fields |= {"InjectedRadioactivity": acquisition.injected_bq / 1e6, "InjectedRadioactivityUnits": "MBq"}
    if acquisition.decay_correction:
        fields["ImageDecayCorrected"] = acquisition.decay_correction != "NONE"
    if acquisition.decay_correction == "ADMIN":
        fields["ImageDecayCorrectionTime"] = acquisition.injection_s
    fields = {
        "Modality": _CODE_BY_MODALITY.get(volume.modality),
        "Units": None if volume.unit == Unit.UNKNOWN else volume.unit,
        "Description": description or None,
        **fields,
        "TimeZero": acquisition.time_zero and acquisition.time_zero.isoformat("seconds"),
        "PetliftVersion": __version__,
        "PetliftFormatVersion": SIDECAR_FORMAT_VERSION,
    }
    fields = {key: value for key, value in fields.items() if value not in (None, {})}
    # BIDS derivatives require SkullStripped, and raw BIDS images are never skull-stripped.
    default_fields = {"SkullStripped": False, **acquisition.bids} if acquisition.bids else {}
    return json.dumps(default_fields | fields, indent=2) + "\n"
