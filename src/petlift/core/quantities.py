"""Units and valid ranges of the acquisition quantities, shared by headers and options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isclose

from petlift.core.acquisition import DAY_S, HOUR_S, Acquisition
from petlift.core.units import BQ_PER_UNIT
from petlift.runtime.errors import MetadataError

_POUND_KG = 0.45359237
KG_PER_UNIT = {"kg": 1, "kilogram": 1, "g": 1e-3, "gram": 1e-3, "lb": _POUND_KG, "pound": _POUND_KG}
CM_PER_UNIT = {"cm": 1, "centimeter": 1, "m": 100, "meter": 100, "mm": 0.1, "in": 2.54, "inch": 2.54}
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), HOUR_S),
    **dict.fromkeys(("d", "day"), DAY_S),
}


@dataclass(frozen=True)
class Quantity:
    """A value and its unit, as read from a header."""

    value: float
    unit: str | None = None
    """The header's spelling. If it is None, `convert_quantity` infers the unit from the value."""


@dataclass(frozen=True)
class QuantitySpec:
    """The valid range of an `Acquisition` field in `unit`, and the conversion factors from other units."""

    label: str
    minimum: float
    maximum: float
    unit: str
    factors: Mapping[str, float]

    def describe_range_error(self, value: float) -> str | None:
        """Return the error text for a `value` that is out of range or NaN, and otherwise None."""
        if self.minimum <= value <= self.maximum:
            return None
        return f"{self.label} must be from {self.minimum:g} to {self.maximum:g} {self.unit}, got {value:g}"


QUANTITY_SPECS = {
    "weight_kg": QuantitySpec("weight", 0.005, 700, "kg", KG_PER_UNIT),
    "height_cm": QuantitySpec("height", 20, 280, "cm", CM_PER_UNIT),
    "injected_bq": QuantitySpec("injected dose", 1e4, 2e10, "Bq", BQ_PER_UNIT),
    "half_life_s": QuantitySpec("half-life", 5, 1e8, "s", SECONDS_PER_UNIT),
    "kvp": QuantitySpec("tube voltage", 10, 1000, "kV", {"kv": 1}),
}


def get_unit_factor(unit: str, factors: Mapping[str, float]) -> float | None:
    """Return the factor for `unit`, ignoring case and plural endings, or None if it is unknown."""
    name = re.sub(r"[\s.]", "", unit.casefold()).replace("\N{GREEK SMALL LETTER MU}", "u").replace("metre", "meter")
    return factors.get(name) or factors.get(re.sub(r"(?<=\w\w)s$|(?<=inch)es$", "", name))


def convert_quantity(field_name: str, quantity: Quantity) -> float:
    """Convert to the unit of the `Acquisition` field `field_name`, and check the range.

    Raises:
        MetadataError: The unit is unknown or ambiguous, or the value is out of range.
    """
    spec = QUANTITY_SPECS[field_name]
    factor = get_unit_factor(
        _infer_unit(field_name, quantity.value) if quantity.unit is None else quantity.unit, spec.factors
    )
    if factor is None:
        raise MetadataError(f"the unit of the {spec.label} is missing or unknown")
    if error := spec.describe_range_error(quantity.value * factor):
        raise MetadataError(f"the {error}")
    return quantity.value * factor


def _infer_unit(field_name: str, value: float) -> str:
    """Infer the unit from the magnitude of `value`.

    Archives mix g with kg, m with cm and MBq with Bq. The plausible ranges of the units in each pair are disjoint.
    """
    if field_name == "weight_kg":
        if 300 <= value <= 1000:
            raise MetadataError(f"the header's weight of {value:g} could be in kilograms or grams")
        return "g" if value > 1000 else "kg"
    if field_name == "height_cm":
        return "m" if value < 3 else "cm"
    return "MBq" if field_name == "injected_bq" and value < 10_000 else QUANTITY_SPECS[field_name].unit


def resolve_quantity(acquisition: Acquisition, field_name: str, quantities: Sequence[Quantity]) -> Acquisition:
    """Set the field `field_name` if all `quantities` are valid and agree within 1%, or mark it unresolved."""
    try:
        values = [
            convert_quantity(field_name, quantity) for quantity in dict.fromkeys(quantities) if quantity.value != 0
        ]
    except MetadataError as error:
        return acquisition.mark_unresolved(field_name, str(error))
    if not values:
        return acquisition
    if not isclose(min(values), max(values), rel_tol=0.01):
        spec = QUANTITY_SPECS[field_name]
        conflict = f"the {spec.label} is stated as both {min(values):g} and {max(values):g} {spec.unit}"
        return acquisition.mark_unresolved(field_name, conflict)
    return acquisition.with_value(field_name, values[0])
