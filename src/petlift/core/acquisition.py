"""Acquisition metadata of a scan."""

from dataclasses import dataclass, field, fields, replace
from datetime import time
from typing import Any, Literal

DecayCorrection = Literal["START", "ADMIN", "NONE"]
Sex = Literal["M", "F", "O"]

HOUR_S, DAY_S = 3600, 86_400
MAX_TIME_S = 1e9
MAX_FRAME_DURATION_S = 2 * DAY_S
MIN_WHOLE_BODY_LENGTH_MM = 400

_CONFIRMED_SUFFIX = "is as given"  # Stored in sidecars and read back by `is_confirmed`.


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """The validated metadata of a scan.

    A field is None if the source omits it or its value is invalid. No field identifies a patient or contains a date.
    Times are in seconds from the scan's time zero, as in PET-BIDS.

    Attributes:
        manufacturer: The scanner's vendor, in a normalised spelling.
        scanner_model: The scanner model, reduced to known technical terms.
        reconstruction: The reconstruction method, reduced to known technical terms.
        tracer: The tracer's name, reduced to known technical terms.
        radionuclide: The PET-BIDS name, such as `F18`.
        half_life_s: The half-life of the radionuclide.
        injected_bq: The injected dose at the injection time.
        weight_kg: The body weight.
        height_cm: The body height.
        sex: `M`, `F` or `O`.
        suv_type: The DICOM SUVType of an image in SUV. None means body weight.
        time_zero: The time of day from which all offsets are measured.
        injection_s: The injection time. It is negative before time zero.
        decay_correction: `START` if the values are corrected to `decay_reference_s`, `ADMIN` if they are corrected to
            the injection, and `NONE` if each value is the uncorrected mean over its frame.
        decay_reference_s: The decay reference time, for `START`.
        frame_starts_s: The start time of each frame.
        frame_durations_s: The duration of each frame.
        activity_times_s: For `NONE`, each frame's time of mean activity, if the scanner states it.
        attenuation_corrected: Whether attenuation correction was applied.
        attenuation_correction: The attenuation correction method, reduced to known technical terms.
        kvp: The tube voltage of a CT.
        rules: For each derived field or processing step, a note on how it was derived.
        doubts: For each rejected field, the reason for the rejection.
        bids: Other technical fields of a PET-BIDS sidecar, which are copied to derived images.
    """

    manufacturer: str | None = None
    scanner_model: str | None = None
    reconstruction: str | None = None
    tracer: str | None = None
    radionuclide: str | None = None
    half_life_s: float | None = None
    injected_bq: float | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: Sex | None = None
    suv_type: str | None = None
    time_zero: time | None = None
    injection_s: float | None = None
    decay_correction: DecayCorrection | None = None
    decay_reference_s: float | None = None
    frame_starts_s: tuple[float, ...] | None = None
    frame_durations_s: tuple[float, ...] | None = None
    activity_times_s: tuple[float, ...] | None = None
    attenuation_corrected: bool | None = None
    attenuation_correction: str | None = None
    kvp: float | None = None
    rules: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    bids: dict[str, Any] = field(default_factory=dict)

    @property
    def is_simulated(self) -> bool:
        """Whether `scanner_model` marks the scan as simulated."""
        return (self.scanner_model or "").split()[:1] == ["simulated"]

    @property
    def scan_start_s(self) -> float:
        """The start of the first frame, or 0 if `frame_starts_s` is None."""
        return self.frame_starts_s[0] if self.frame_starts_s else 0.0

    @property
    def scan_end_s(self) -> float | None:
        """The end of the last frame, or None if the frame times are unknown."""
        starts_s, durations_s = self.frame_starts_s, self.frame_durations_s
        return starts_s[-1] + durations_s[-1] if starts_s and durations_s else None

    def compute_offset_s(self, time_of_day: time, *, near_s: float) -> float:
        """Convert a time of day to seconds from `time_zero`.

        Args:
            time_of_day: The time to convert.
            near_s: An offset that selects the day.

        Returns:
            The offset that is within 12 hours of `near_s`.
        """
        max_offset_s = near_s + DAY_S / 2
        time_of_day_s = to_seconds_since_midnight(time_of_day)
        time_zero_s = to_seconds_since_midnight(self.time_zero or time())
        return max_offset_s - (max_offset_s - time_of_day_s + time_zero_s) % DAY_S

    def format_time(self, offset_s: float) -> str:
        """Format a time for a message.

        Args:
            offset_s: Seconds from time zero.

        Returns:
            The time of day if it is known and unambiguous, and otherwise the offset from the start of the scan.
        """
        if self.time_zero is None or abs(offset_s) >= DAY_S:
            return f"{round(offset_s - self.scan_start_s, 0):+g} s from the start of the scan"
        minutes, seconds = divmod(round(to_seconds_since_midnight(self.time_zero) + offset_s) % DAY_S, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"

    def with_value(self, field_name: str, value: object) -> "Acquisition":
        """Return a copy with one field changed.

        Args:
            field_name: The field to set.
            value: Its new value.
        """
        changes: dict[str, Any] = {field_name: value}
        return replace(self, **changes)

    def with_confirmed_value(self, field_name: str, value: object, label: str) -> "Acquisition":
        """Return a copy with a user-supplied value, which is exempt from the plausibility checks.

        Args:
            field_name: The field to set.
            value: Its new value.
            label: The subject of the note in `rules`, such as "the weight".
        """
        return self.with_derived_value(field_name, value, f"{label} {_CONFIRMED_SUFFIX}")

    def is_confirmed(self, field_name: str) -> bool:
        """Return whether the user supplied the value of a field.

        Args:
            field_name: The field to look up.
        """
        return self.rules.get(field_name, "").endswith(_CONFIRMED_SUFFIX)

    def with_derived_value(self, field_name: str, value: object, rule: str) -> "Acquisition":
        """Return a copy with one field changed and a note on its derivation.

        Args:
            field_name: The field to set.
            value: Its new value.
            rule: The note for `rules`.
        """
        return self.with_value(field_name, value).with_rule(field_name, rule)

    def with_rule(self, field_name: str, rule: str) -> "Acquisition":
        """Return a copy with an entry added to `rules`, and removed from `doubts`.

        Args:
            field_name: The key of the entry.
            rule: The note.
        """
        doubts = {name: reason for name, reason in self.doubts.items() if name != field_name}
        return replace(self, rules=self.rules | {field_name: rule}, doubts=doubts)

    def mark_unresolved(self, field_name: str, reason: str) -> "Acquisition":
        """Return a copy with a field set to None, and the reason recorded in `doubts`.

        Args:
            field_name: A field, or `unit` or `slices` for a problem of the image itself.
            reason: Why the value is rejected.
        """
        changes: dict[str, Any] = {field_name: None} if hasattr(self, field_name) else {}
        rules = {name: rule for name, rule in self.rules.items() if name != field_name}
        return replace(self, **changes, rules=rules, doubts=self.doubts | {field_name: reason})


UNRESOLVED_FIELD_NAMES = frozenset(
    {"unit", "slices", *(attribute.name for attribute in fields(Acquisition))} - {"rules", "doubts", "bids"}
)
"""The valid keys of `Acquisition.doubts`."""


def wrap_offset_s(offset_s: float) -> float:
    """Return `offset_s` modulo one day, in the range from -12 to +12 hours."""
    return (offset_s + DAY_S / 2) % DAY_S - DAY_S / 2


def to_seconds_since_midnight(time_of_day: time) -> float:
    return time_of_day.hour * HOUR_S + time_of_day.minute * 60 + time_of_day.second + time_of_day.microsecond / 1e6
