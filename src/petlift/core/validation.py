"""Construction of a validated `Acquisition` from the raw metadata of any header format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from math import isclose

from petlift.core import header_terms
from petlift.core.acquisition import Acquisition, DecayCorrection, Sex
from petlift.core.consistency import HALF_LIFE_TOLERANCE, validate_acquisition
from petlift.core.decay import get_half_life_s, parse_radionuclide
from petlift.core.decay_reference import DecayEvidence, FrameTiming, derive_frame_evidence, derive_suv_factor_evidence
from petlift.core.decay_resolution import (
    UNCHECKED_DECAY_FACTOR_REASON,
    check_corrected_to_injection,
    check_uncorrected_frame_start,
    resolve_decay_reference,
)
from petlift.core.injection import InjectionRecord, resolve_injection
from petlift.core.quantities import QUANTITY_SPECS, Quantity, resolve_quantity

_SEX_CODES: dict[str, Sex] = {"m": "M", "male": "M", "f": "F", "female": "F", "o": "O", "other": "O"}


@dataclass(frozen=True, kw_only=True)
class HeaderMetadata:
    """The unvalidated metadata of a header. A field that the header omits keeps its default.

    Text is passed verbatim. Times are in seconds from time zero, which can be any instant: usually the start of the
    first frame. A quantity takes a sequence, with an item for each field or slice that states it; 0 means missing.
    """

    manufacturer: str | None = None
    scanner_model: str | None = None
    reconstruction: str | None = None
    tracer: str | None = None
    radionuclide: str | None = None
    attenuation_correction: str | None = None
    attenuation_corrected: bool | None = None
    sex: str | None = None
    suv_type: str | None = None
    weight: Sequence[Quantity] = ()
    height: Sequence[Quantity] = ()
    injected_activity: Sequence[Quantity] = ()
    half_life: Sequence[Quantity] = ()
    tube_voltage: Sequence[Quantity] = ()
    time_zero: datetime | time | None = None
    frame_starts_s: Sequence[float] = ()
    frame_durations_s: Sequence[float] = ()
    activity_times_s: Sequence[float] = ()
    injection_records: Mapping[str, InjectionRecord] = field(default_factory=dict)
    """The injection time according to each header field, by field name."""
    injection_may_be_default: bool = False
    """Whether the software that wrote the header defaults the injection time to the scan start."""
    decay_correction: DecayCorrection | None = None
    """START: to the time that the evidence fields give. ADMIN: to the injection. NONE: not corrected."""
    decay_evidence: Sequence[DecayEvidence] = ()
    """The fields that state the decay reference time directly."""
    frame_timings: Sequence[FrameTiming] = ()
    """Each frame's decay factor and FrameReferenceTime, which imply the decay reference time."""
    decay_factor_uncertainty: float = 0.0
    """The relative uncertainty, for formats whose frame times are less precise than their decay factors."""
    suv_factor: tuple[float, float] | None = None
    """The vendor's factor from Bq/mL to SUVbw, and its relative uncertainty."""
    confirmed_fields: Collection[str] = ()
    """The `Acquisition` fields that the user supplied, which skip the plausibility checks."""
    unresolved_fields: Mapping[str, str] = field(default_factory=dict)
    """The `Acquisition` fields that the reader rejected, each with the reason."""

    def mark_unresolved(self, field_name: str, reason: str) -> "HeaderMetadata":
        return replace(self, unresolved_fields={**self.unresolved_fields, field_name: reason})


def build_acquisition(header: HeaderMetadata, frame_count: int | None = None) -> Acquisition:
    """Convert a header's units, check its ranges, and compare its evidence for the injection and the decay reference.

    A value that is invalid or contradicted raises no error. Its field is None and `doubts` has the reason, so that
    only a conversion that needs it fails. Free text is reduced to known technical terms.

    Args:
        header: The unvalidated metadata.
        frame_count: The image's number of frames, if known. Frame times of another length are rejected.

    Example:
        >>> header = HeaderMetadata(
        ...     radionuclide="F-18",
        ...     weight=[Quantity(154.3, "lb")],
        ...     injected_activity=[Quantity(5, "mCi")],
        ...     time_zero=datetime(2024, 1, 2, 10, 0),
        ...     frame_starts_s=[0],
        ...     frame_durations_s=[600],
        ...     injection_records={"dose start time": time(9, 0)},
        ...     decay_correction="START",
        ...     decay_evidence=[DecayEvidence("scan start time", 0.0)],
        ...     frame_timings=[FrameTiming(0, 600, decay_factor=1.0319)],
        ... )
        >>> acquisition = build_acquisition(header, frame_count=1)
        >>> acquisition.injection_s, acquisition.decay_reference_s
        (-3600.0, 0.0)
    """
    acquisition = _parse_text(header)
    for name, quantities in (
        ("weight_kg", header.weight),
        ("height_cm", header.height),
        ("injected_bq", header.injected_activity),
        ("half_life_s", header.half_life),
        ("kvp", header.tube_voltage),
    ):
        acquisition = resolve_quantity(acquisition, name, quantities)
        if name in header.confirmed_fields and (value := getattr(acquisition, name)):
            acquisition = acquisition.with_confirmed_value(name, value, f"the {QUANTITY_SPECS[name].label}")
    acquisition = replace(
        _resolve_half_life(acquisition),
        time_zero=header.time_zero.time() if isinstance(header.time_zero, datetime) else header.time_zero,
        frame_starts_s=tuple(header.frame_starts_s) or None,
        frame_durations_s=tuple(header.frame_durations_s) or None,
        activity_times_s=tuple(header.activity_times_s) or None,
    )
    if header.decay_correction:
        rule = f"DecayCorrection is {header.decay_correction}"
        acquisition = acquisition.with_derived_value("decay_correction", header.decay_correction, rule)
    acquisition = resolve_injection(
        _apply_unresolved_fields(validate_acquisition(acquisition, frame_count), header.unresolved_fields),
        header.injection_records,
        time_zero=header.time_zero if isinstance(header.time_zero, datetime) else None,
        is_confirmed="injection_s" in header.confirmed_fields,
        may_be_default=header.injection_may_be_default,
    )
    return _apply_unresolved_fields(_resolve_decay_correction(acquisition, header), header.unresolved_fields)


def _parse_text(header: HeaderMetadata) -> Acquisition:
    correction_flags = (
        header.attenuation_corrected,
        header_terms.parse_attenuation_status(header.attenuation_correction),
    )
    return Acquisition(
        manufacturer=header_terms.parse_manufacturer(header.manufacturer),
        scanner_model=header_terms.parse_scanner_model(header.scanner_model),
        reconstruction=header_terms.parse_reconstruction(header.reconstruction),
        tracer=header_terms.parse_tracer(header.tracer),
        radionuclide=parse_radionuclide(header.radionuclide),
        attenuation_correction=header_terms.parse_attenuation_method(header.attenuation_correction),
        attenuation_corrected=min((flag for flag in correction_flags if flag is not None), default=None),
        sex=_SEX_CODES.get((header.sex or "").strip().lower()),
        suv_type=header_terms.parse_suv_type(header.suv_type),
    )


def _apply_unresolved_fields(acquisition: Acquisition, unresolved_fields: Mapping[str, str]) -> Acquisition:
    for name, reason in unresolved_fields.items():
        acquisition = acquisition.mark_unresolved(name, reason)
    return acquisition


def _resolve_half_life(acquisition: Acquisition) -> Acquisition:
    """Use the radionuclide's half-life if the header omits it, or states it in minutes or hours."""
    expected_s, header_half_life = get_half_life_s(acquisition.radionuclide), acquisition.half_life_s
    if expected_s is None or "half_life_s" in acquisition.doubts or acquisition.is_confirmed("half_life_s"):
        return acquisition
    if header_half_life is None or any(
        isclose(header_half_life * unit_s, expected_s, rel_tol=HALF_LIFE_TOLERANCE) for unit_s in (60, 3600)
    ):
        return acquisition.with_value("half_life_s", expected_s)
    return acquisition


def _resolve_decay_correction(acquisition: Acquisition, header: HeaderMetadata) -> Acquisition:
    evidence = derive_frame_evidence(acquisition, header.frame_timings, header.decay_factor_uncertainty)
    if acquisition.decay_correction == "NONE":
        frame_evidence = [item for item in evidence if not item.is_applied]
        return check_uncorrected_frame_start(acquisition, frame_evidence and [*header.decay_evidence, *frame_evidence])
    if header.suv_factor:
        evidence += derive_suv_factor_evidence(acquisition, *header.suv_factor)
    if acquisition.decay_correction == "ADMIN":  # FrameReferenceTime is then measured from an arbitrary time.
        applied_evidence = [item for item in evidence if item.is_applied]
        return check_corrected_to_injection(acquisition, [*header.decay_evidence, *applied_evidence])
    if acquisition.decay_correction is None:
        return acquisition
    has_factor = any(timing.decay_factor not in (None, 0, 1) for timing in header.frame_timings)
    if has_factor and acquisition.half_life_s is None:
        return acquisition.mark_unresolved("decay_reference_s", UNCHECKED_DECAY_FACTOR_REASON)
    is_confirmed = "decay_reference_s" in header.confirmed_fields
    return resolve_decay_reference(acquisition, [*header.decay_evidence, *evidence], is_confirmed=is_confirmed)
