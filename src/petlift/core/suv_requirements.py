"""The metadata that an SUV conversion requires, and the errors that report what is missing."""

from collections.abc import Callable

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.decay_resolution import UNCHECKED_DECAY_FACTOR_REASON
from petlift.core.injection import is_time_of_day_resolvable
from petlift.core.units import BQ_PER_ML_FACTORS, Unit
from petlift.runtime.errors import MetadataError

MASS_FORMULAS: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "LBM": lambda w, h: (1.10 * w - 120 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJAMES128": lambda w, h: (1.10 * w - 128 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJANMA": lambda w, h: (9270 * w / (6680 + 216e4 * w / h**2), 9270 * w / (8780 + 244e4 * w / h**2)),
    "IBW": lambda w, h: (48 + 1.06 * (h - 152), 45.5 + 0.91 * (h - 152)),
}
"""For each DICOM SUVType, the (male, female) normalising mass in kg, from the weight w in kg and the height h in cm."""

_DECAY_CORRECTION_CHOICES = '`decay_correction="injection"` or `decay_correction="none"`'
# For each `Acquisition` field: the cause that is reported if it is None, and the `Facts` fields that supply it.
_CAUSES_AND_HINTS = {
    "weight_kg": ("the weight is missing", "`weight_kg`"),
    "height_cm": ("the height is missing", "`height_cm`"),
    "sex": ("the sex is missing", "`sex`"),
    "injected_bq": ("the injected dose is missing", "`injected_bq`"),
    "half_life_s": ("the half-life is missing", "`half_life_s`"),
    "injection_s": ("the injection time is missing", "`injection_time` or `uptake_s`"),
    "decay_correction": (
        "the decay correction is not stated",
        f"`decay_reference_time` for the time that the values are corrected to, or {_DECAY_CORRECTION_CHOICES}",
    ),
    "decay_reference_s": (
        "the time of the decay correction is not stated",
        "`decay_reference_time` or `decay_reference_offset_s`",
    ),
    "frame_starts_s": ("the frame start times are missing", "`uptake_s` for one frame, or FrameTimesStart for more"),
    "frame_durations_s": ("the frame durations are missing", "`frame_duration_s`"),
}
_HINTS_WITHOUT_TIME_OF_DAY = {
    "injection_s": "`uptake_s`",
    "decay_correction": f"`decay_reference_offset_s`, or {_DECAY_CORRECTION_CHOICES}",
    "decay_reference_s": "`decay_reference_offset_s`",
}
_INJECTION_TIME_SPELLINGS = ("`injection_time`", "--injection-time")  # Sidecars of earlier releases name the option.


def list_required_fields(unit: Unit, acquisition: Acquisition) -> list[str]:
    """Return the `Acquisition` fields that a conversion from `unit` to body-weight SUV uses."""
    if unit == Unit.SUV_AREA:
        return ["weight_kg", "height_cm"]
    if unit == Unit.SUV:
        return ["weight_kg", "height_cm", "sex"] if acquisition.suv_type in MASS_FORMULAS else []
    field_names = ["weight_kg", "injected_bq", "decay_correction"]
    if acquisition.decay_correction != "ADMIN":
        has_decay = acquisition.injection_s is None or acquisition.decay_reference_s != acquisition.injection_s
        if has_decay or acquisition.decay_correction != "START" or "half_life_s" in acquisition.doubts:
            field_names.append("half_life_s")
        field_names.append("injection_s")
    if acquisition.decay_correction == "NONE" and not acquisition.activity_times_s:
        field_names += ["frame_starts_s", "frame_durations_s"]
    if acquisition.decay_correction == "START":
        field_names.append("decay_reference_s")
    return field_names


def check_quantitative_unit(unit: Unit, acquisition: Acquisition, target_name: str) -> None:
    """Raise `MetadataError` if no metadata could convert the image to `target_name`, which is SUV or Bq/mL."""
    if acquisition.attenuation_corrected is False:
        raise MetadataError(f"No {target_name}: the scan is not corrected for attenuation.")
    for name in ("unit", "slices"):
        if name in acquisition.doubts:
            raise MetadataError(f"No {target_name}: {acquisition.doubts[name]}.")
    if unit == Unit.UNKNOWN:
        raise MetadataError(f"No {target_name}: the image does not state its unit. Give `unit`.")
    if unit not in (*BQ_PER_ML_FACTORS, Unit.SUV, Unit.SUV_AREA):
        raise MetadataError(f"No {target_name}: the image's unit is {unit}.")
    if unit == Unit.SUV and acquisition.suv_type not in (None, "BW", *MASS_FORMULAS):
        raise MetadataError(
            f'No {target_name}: the type of its SUV is unknown. If it is by body weight, give `unit="suv"`.'
        )


def check_required_fields(acquisition: Acquisition, field_names: list[str], target_name: str) -> None:
    """Raise one `MetadataError` for all of `field_names` that are None in `acquisition`."""
    missing_names = [name for name in dict.fromkeys(field_names) if getattr(acquisition, name) is None]
    if "half_life_s" in missing_names:
        missing_names = [
            name for name in missing_names if acquisition.doubts.get(name) != UNCHECKED_DECAY_FACTOR_REASON
        ]
    if missing_names:
        causes = dict.fromkeys(acquisition.doubts.get(name, _CAUSES_AND_HINTS[name][0]) for name in missing_names)
        hints = dict.fromkeys(_get_hint(acquisition, name) for name in missing_names)
        raise MetadataError(f"No {target_name}: {'; '.join(causes)}. Give {', '.join(hints)}.")


def _get_hint(acquisition: Acquisition, field_name: str) -> str:
    """Return the `Facts` fields that can supply `field_name` for this acquisition."""
    _, hint = _CAUSES_AND_HINTS[field_name]
    reason = acquisition.doubts.get(field_name, "")
    is_injection_time_rejected = any(spelling in reason for spelling in _INJECTION_TIME_SPELLINGS)
    if is_time_of_day_resolvable(acquisition) and not is_injection_time_rejected:
        return hint
    return _HINTS_WITHOUT_TIME_OF_DAY.get(field_name, hint)


def check_dose_plausibility(acquisition: Acquisition) -> None:
    """Check the dose against the weight, since either can be in range by itself despite a wrong unit.

    The limits admit both mice and ultra-low-dose human scans.
    """
    dose_mbq, weight_kg = (acquisition.injected_bq or np.nan) / 1e6, acquisition.weight_kg or np.nan
    if not acquisition.is_confirmed("injected_bq") and not 0.005 * weight_kg <= dose_mbq <= 500 * weight_kg**0.6:
        raise MetadataError(
            f"No SUV: a dose of {dose_mbq:g} MBq is implausible for a weight of {weight_kg:g} kg, so one of them has "
            "the wrong unit. Give `injected_bq` or `weight_kg`."
        )
