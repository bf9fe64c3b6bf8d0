"""User-supplied metadata that completes or overrides a header."""

from dataclasses import dataclass, replace
from datetime import time
from math import isclose
from typing import Literal

from petlift.core.acquisition import MAX_FRAME_DURATION_S, MAX_TIME_S, Acquisition, Sex
from petlift.core.injection import check_uptake_time, infer_offset_s
from petlift.core.quantities import QUANTITY_SPECS
from petlift.core.units import Unit, parse_unit
from petlift.runtime.errors import ArgumentError, MetadataError

_QUANTITY_FIELD_NAMES = ("weight_kg", "height_cm", "injected_bq", "half_life_s")
_DECAY_CORRECTIONS = {"start": "START", "injection": "ADMIN", "none": "NONE"}


@dataclass(frozen=True, kw_only=True)
class Facts:
    """User-supplied metadata of a scan. Each field that is not None overrides the header.

    Set at most one of `injection_time` and `uptake_s`, and at most one of `decay_correction`, `decay_reference_time`
    and `decay_reference_offset_s`.

    Attributes:
        unit: The unit of the stored values: a `Unit`, or a spelling such as "bqml", "suv" or "hu".
        weight_kg: The body weight.
        height_cm: The body height, for an image that is stored as lean-body-mass or body-surface-area SUV.
        sex: `M`, `F` or `O`, for an image that is stored as lean-body-mass SUV.
        injected_bq: The injected dose at the injection time.
        half_life_s: The half-life of the radionuclide.
        injection_time: The time of day of the injection, by the scanner's clock.
        uptake_s: The time from the injection to the start of the first frame.
        decay_correction: The decay reference of the stored values: `start` for the start of the first frame,
            `injection`, or `none` if they are uncorrected.
        decay_reference_time: The decay reference as a time of day.
        decay_reference_offset_s: The decay reference as an offset from the start of the first frame. It is negative
            for an earlier time.
        frame_duration_s: The duration of each frame.

    Raises:
        ArgumentError: A value is out of range, or mutually exclusive fields are set.
    """

    unit: Unit | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: Sex | None = None
    injected_bq: float | None = None
    half_life_s: float | None = None
    injection_time: time | None = None
    uptake_s: float | None = None
    decay_correction: Literal["start", "injection", "none"] | None = None
    decay_reference_time: time | None = None
    decay_reference_offset_s: float | None = None
    frame_duration_s: float | None = None

    def __post_init__(self) -> None:
        for name in _QUANTITY_FIELD_NAMES:
            if (value := getattr(self, name)) is not None and (
                error := QUANTITY_SPECS[name].describe_range_error(value)
            ):
                raise ArgumentError(f"Invalid `{name}`: the {error}.")
        if self.unit:
            if (unit := parse_unit(self.unit)) == Unit.UNKNOWN != self.unit:
                raise ArgumentError(f"`unit` must be a unit such as bqml, kBq/mL, suv, hu or 1/cm, got {self.unit!r}.")
            object.__setattr__(self, "unit", unit)
        if self.sex not in (None, "M", "F", "O"):
            raise ArgumentError(f"`sex` must be M, F or O, got {self.sex!r}.")
        for name in ("uptake_s", "decay_reference_offset_s"):
            if not abs((value := getattr(self, name)) or 0) < MAX_TIME_S:
                raise ArgumentError(
                    f"`{name}` must be a number of seconds between -{MAX_TIME_S:g} and {MAX_TIME_S:g}, got {value}."
                )
        if self.frame_duration_s is not None and not 0 < self.frame_duration_s <= MAX_FRAME_DURATION_S:
            raise ArgumentError(
                f"`frame_duration_s` must be > 0 and <= {MAX_FRAME_DURATION_S} s, got {self.frame_duration_s}."
            )
        if self.uptake_s is not None and self.injection_time is not None:
            raise ArgumentError("Give `injection_time` or `uptake_s`, not both.")
        if self.decay_correction not in (None, *_DECAY_CORRECTIONS):
            raise ArgumentError(f"`decay_correction` must be start, injection or none, got {self.decay_correction!r}.")
        if [self.decay_correction, self.decay_reference_time, self.decay_reference_offset_s].count(None) < 2:
            raise ArgumentError(
                "Give only one of `decay_correction`, `decay_reference_time` and `decay_reference_offset_s`."
            )

    def override_header(self, unit: Unit, acquisition: Acquisition) -> tuple[Unit, Acquisition]:
        """Apply the fields that are set to the metadata from a header.

        Args:
            unit: The header's unit.
            acquisition: The header's acquisition metadata.

        Returns:
            The unit and the acquisition metadata after the overrides.

        Raises:
            ArgumentError: The image is in SUV and an override changes a value that the SUV was computed from, or
                `decay_reference_time` cannot be related to the scan.
        """
        unit, new_acquisition = self.unit or unit, self._apply_overrides(acquisition)
        if unit not in (Unit.SUV, Unit.SUV_AREA):
            return unit, new_acquisition
        for name in (*_QUANTITY_FIELD_NAMES, "injection_s"):
            old_value, new_value = getattr(acquisition, name), getattr(new_acquisition, name)
            if None not in (old_value, new_value) and not isclose(old_value, new_value, rel_tol=1e-3, abs_tol=0.01):
                raise ArgumentError(
                    "The image is already in SUV, computed from the weight, dose and times in its header. To change "
                    'those, convert it with `units="bqml"` first.'
                )
        return unit, new_acquisition

    def _apply_overrides(self, acquisition: Acquisition) -> Acquisition:
        for name in _QUANTITY_FIELD_NAMES:
            if (value := getattr(self, name)) is not None:
                acquisition = acquisition.with_confirmed_value(name, value, f"the {QUANTITY_SPECS[name].label}")
        if self.sex:
            acquisition = acquisition.with_confirmed_value("sex", self.sex, "the sex")
        if self.unit:
            acquisition = replace(acquisition, suv_type=None).with_rule("unit", "the unit is as given")
        if self.frame_duration_s:
            durations_s = (self.frame_duration_s,) * len(acquisition.frame_starts_s or (0,))
            acquisition = acquisition.with_confirmed_value("frame_durations_s", durations_s, "the frame duration")
        return self._check_scan_start(self._override_injection(self._override_decay_correction(acquisition)))

    def _override_decay_correction(self, acquisition: Acquisition) -> Acquisition:
        if [self.decay_correction, self.decay_reference_time, self.decay_reference_offset_s] == [None] * 3:
            return acquisition
        decay_correction = _DECAY_CORRECTIONS[self.decay_correction or "start"]
        reference_s = (
            acquisition.scan_start_s + (self.decay_reference_offset_s or 0) if decay_correction == "START" else None
        )
        if self.decay_reference_time is not None:
            try:
                reference_s = infer_offset_s(acquisition, self.decay_reference_time)
            except MetadataError as error:
                raise ArgumentError(f"Give `decay_reference_offset_s`, not a time of day: {error}.") from None
        acquisition = acquisition.with_confirmed_value("decay_correction", decay_correction, "the decay correction")
        return acquisition.with_confirmed_value("decay_reference_s", reference_s, "the decay correction")

    def _override_injection(self, acquisition: Acquisition) -> Acquisition:
        if self.uptake_s is not None:
            return acquisition.with_confirmed_value(
                "injection_s", acquisition.scan_start_s - self.uptake_s, "the uptake time"
            )
        if self.injection_time is None:
            return acquisition
        try:
            check_uptake_time(acquisition, injection_s := infer_offset_s(acquisition, self.injection_time))
        except MetadataError as error:
            return acquisition.mark_unresolved("injection_s", f"{error}, so `injection_time` cannot be used")
        return acquisition.with_confirmed_value("injection_s", injection_s, "the injection time")

    def _check_scan_start(self, acquisition: Acquisition) -> Acquisition:
        """Reject header times that would be combined with an offset from an unknown scan start."""
        if acquisition.frame_starts_s:
            return acquisition
        has_offset = self.decay_correction == "start" or self.decay_reference_offset_s is not None
        is_start_rejected, reason = "frame_starts_s" in acquisition.doubts, "the start of the scan is unknown"
        if self.uptake_s is None:
            is_ambiguous = acquisition.injection_s is not None and (is_start_rejected or acquisition.injection_s >= 0)
            return acquisition.mark_unresolved("injection_s", reason) if has_offset and is_ambiguous else acquisition
        if acquisition.decay_correction == "NONE" and len(acquisition.frame_durations_s or ()) == 1:
            acquisition = replace(acquisition, activity_times_s=None)
            return acquisition.with_confirmed_value("frame_starts_s", (0.0,), "the uptake time")
        if (
            acquisition.decay_correction == "START"
            and not has_offset
            and (is_start_rejected or acquisition.decay_reference_s)
        ):
            return acquisition.mark_unresolved("decay_reference_s", reason)
        return acquisition


NO_FACTS = Facts()
