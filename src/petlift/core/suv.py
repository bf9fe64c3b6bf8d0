"""Standardised uptake values by the QIBA rules: `SUVbw = C W / (D exp(-L (t - t_injection)))`.

C is the activity concentration at time t, W the body weight, D the injected dose and L the decay constant. No value
has a default: a conversion reports all the fields that it requires and lacks, and no others.
"""

from dataclasses import replace

import numpy as np

from petlift.core.acquisition import Acquisition
from petlift.core.arrays import Array
from petlift.core.consistency import validate_acquisition
from petlift.core.decay import compute_mean_activity_time_s, compute_remaining_fraction
from petlift.core.suv_requirements import (
    MASS_FORMULAS,
    check_dose_plausibility,
    check_quantitative_unit,
    check_required_fields,
    list_required_fields,
)
from petlift.core.units import BQ_PER_ML_FACTORS, Unit
from petlift.core.volume import Volume
from petlift.runtime.errors import MetadataError


def to_suv(volume: Volume) -> Volume:
    """Convert a PET image to body-weight SUV.

    Args:
        volume: An attenuation-corrected image in a unit of activity concentration, or in any type of SUV.

    Returns:
        The image in g/mL. Its `acquisition.rules["conversion"]` describes the computation.

    Raises:
        MetadataError: The unit is not quantitative, or a required field of `volume.acquisition` is missing or
            implausible. The message names the `Facts` fields that supply it.
    """
    metadata = volume.unit, volume.acquisition, volume.frame_count
    suv_volume = _scale_frames(volume, compute_suv_factors(*metadata), Unit.SUV)
    acquisition = suv_volume.acquisition.with_rule("conversion", describe_suv_conversion(*metadata))
    return replace(suv_volume, acquisition=acquisition)


def to_bq_per_ml(volume: Volume) -> Volume:
    """Convert a PET image to activity concentration, without changing its decay correction.

    Args:
        volume: An attenuation-corrected image in a unit of activity concentration, or in any type of SUV.

    Returns:
        The image in Bq/mL.

    Raises:
        MetadataError: The unit is not quantitative, or the image is in SUV and a required field of
            `volume.acquisition` is missing or implausible.
    """
    factors = compute_bq_per_ml_factors(volume.unit, volume.acquisition, volume.frame_count)
    return _scale_frames(volume, factors, Unit.BQ_PER_ML)


def compute_bq_per_ml_factors(unit: Unit, acquisition: Acquisition, frame_count: int = 1) -> Array:
    """Return each frame's conversion factor from `unit` to Bq/mL."""
    check_quantitative_unit(unit, acquisition, "Bq/mL")
    if unit in BQ_PER_ML_FACTORS:
        return np.full(frame_count, BQ_PER_ML_FACTORS[unit])
    field_names = [*list_required_fields(unit, acquisition), *list_required_fields(Unit.BQ_PER_ML, acquisition)]
    check_required_fields(acquisition, field_names, "Bq/mL")
    suv_factors = compute_suv_factors(unit, acquisition, frame_count)
    return suv_factors / compute_suv_factors(Unit.BQ_PER_ML, acquisition, frame_count)


def compute_suv_factors(unit: Unit, acquisition: Acquisition, frame_count: int = 1) -> Array:
    """Return each frame's conversion factor from `unit` to body-weight SUV."""
    acquisition = validate_acquisition(acquisition, frame_count)
    check_quantitative_unit(unit, acquisition, "SUV")
    check_required_fields(acquisition, list_required_fields(unit, acquisition), "SUV")
    weight_kg, height_cm = acquisition.weight_kg or np.nan, acquisition.height_cm or np.nan
    if unit == Unit.SUV_AREA:  # Body surface area by the Du Bois formula.
        return np.full(frame_count, 1000 * weight_kg / (1e4 * 0.007184 * height_cm**0.725 * weight_kg**0.425))
    if unit == Unit.SUV and acquisition.suv_type in MASS_FORMULAS:
        male_kg, female_kg = MASS_FORMULAS[acquisition.suv_type](weight_kg, height_cm)
        mass_kg = {"M": male_kg, "F": female_kg}.get(acquisition.sex or "", (male_kg + female_kg) / 2)
        if not mass_kg > 0:
            raise MetadataError(
                f"No SUV: a weight of {weight_kg:g} kg and a height of {height_cm:g} cm give no "
                f"{acquisition.suv_type} mass. Check both."
            )
        return np.full(frame_count, weight_kg / mass_kg)
    if unit == Unit.SUV:
        return np.ones(frame_count)
    check_dose_plausibility(acquisition)
    remaining_fractions = [
        compute_remaining_fraction(elapsed_s, acquisition.half_life_s or np.inf)
        for elapsed_s in _compute_elapsed_times_s(acquisition, frame_count)
    ]
    if not 1e-9 < min(remaining_fractions) <= max(remaining_fractions) < 1e9:
        raise MetadataError("No SUV: the injection is over 30 half-lives from the scan. Check both.")
    remaining_doses_bq = (acquisition.injected_bq or np.nan) * np.array(remaining_fractions)
    return BQ_PER_ML_FACTORS[unit] * 1000 * weight_kg / remaining_doses_bq


def describe_suv_conversion(unit: Unit, acquisition: Acquisition, frame_count: int = 1) -> str:
    """Return the formula and the rules that give the SUV, or the reason why it cannot be computed."""
    try:
        compute_suv_factors(unit, acquisition, frame_count)
    except MetadataError as error:
        return str(error)
    acquisition = validate_acquisition(acquisition, frame_count)
    if unit not in BQ_PER_ML_FACTORS:
        suv_type = "BSA" if unit == Unit.SUV_AREA else acquisition.suv_type or "BW"
        formula = f"stored as SUV of type {suv_type}" + (", and rescaled to body weight" if suv_type != "BW" else "")
    elif acquisition.decay_correction == "ADMIN":
        formula = "activity x weight / dose, as the image is decay-corrected to the injection"
    else:
        elapsed_min = _compute_elapsed_times_s(acquisition, frame_count)[0] / 60
        formula = f"activity x weight / the dose decayed by {elapsed_min:.2f} min"
        if acquisition.decay_correction != "START":
            formula += ", to when the (first) frame's uncorrected values hold"
    field_names = ("unit", *list_required_fields(unit, acquisition))
    rules = [acquisition.rules[name] for name in field_names if name in acquisition.rules]
    return f"SUVbw: {'; '.join([formula, *dict.fromkeys(rules)])}."


def _compute_elapsed_times_s(acquisition: Acquisition, frame_count: int) -> list[float]:
    """Return `t - t_injection` for each frame. The caller has checked the required fields."""
    if acquisition.decay_correction == "ADMIN":
        return [0.0] * frame_count
    if acquisition.decay_correction == "START":
        times_s = [acquisition.decay_reference_s or 0.0] * frame_count
    elif acquisition.activity_times_s:
        times_s = list(acquisition.activity_times_s)
    else:
        frames = zip(acquisition.frame_starts_s or (), acquisition.frame_durations_s or (), strict=False)
        times_s = [
            start_s + compute_mean_activity_time_s(duration_s, acquisition.half_life_s or 0)
            for start_s, duration_s in frames
        ]
    return [time_s - (acquisition.injection_s or 0.0) for time_s in times_s]


def _scale_frames(volume: Volume, factors: Array, unit: Unit) -> Volume:
    rules = {name: rule for name, rule in volume.acquisition.rules.items() if name not in ("unit", "conversion")}
    acquisition = replace(volume.acquisition, suv_type=None, rules=rules)
    return replace(volume, array=volume.array * factors.astype(np.float32), unit=unit, acquisition=acquisition)
