"""Parsers for the text of command-line arguments."""

import re
from collections.abc import Callable, Mapping
from datetime import time

from typer import BadParameter

from petlift.core.quantities import get_unit_factor
from petlift.core.units import Unit, parse_unit

_SECONDS_PER_UNIT = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_TERM_PATTERN = r"(\d+(?:\.\d+)?)(sec|s|min|m|h|d)"


def parse_duration_s(text: str) -> float:
    """Parse `90s`, `10m`, `1.5h` or `1h30m`. A number without a unit is ambiguous, and is rejected."""
    normalized_text = text.lower().replace(" ", "")
    if not re.fullmatch(f"({_DURATION_TERM_PATTERN})+", normalized_text):
        raise BadParameter(f"expected a number and a unit, such as 90s, 10m or 1h30m, got {text!r}.")
    terms = re.findall(_DURATION_TERM_PATTERN, normalized_text)
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)


def parse_offset_s(text: str) -> float:
    """Parse a duration with an optional sign."""
    text = text.strip()
    return -parse_duration_s(text[1:]) if text.startswith("-") else parse_duration_s(text.removeprefix("+"))


def parse_fraction(text: str) -> float:
    """Parse `0.25` or `25%`."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise BadParameter(f"expected a fraction or a percentage, such as 0.25 or 25%, got {text!r}.") from None


def parse_time_of_day(text: str) -> time:
    try:
        return time.fromisoformat(re.sub(r"^(\d:)", r"0\1", text.strip())).replace(tzinfo=None)
    except ValueError:
        # The value is omitted because it can contain the date of a scan.
        raise BadParameter("expected a time of day on a 24-hour clock, such as 14:05 or 14:05:30.") from None


def parse_known_unit(text: str) -> Unit:
    if (unit := parse_unit(text)) == Unit.UNKNOWN:
        raise BadParameter(f"expected a unit such as bqml, kBq/mL, suv, hu or 1/cm, got {text!r}.")
    return unit


def create_quantity_parser(unit_factors: Mapping[str, float], examples: str) -> Callable[[str], float]:
    """Return a parser for a number followed by a key of `unit_factors`. Its error message quotes `examples`."""

    def parse_quantity(text: str) -> float:
        # A comma is a decimal separator unless three digits follow it, in which case it could separate thousands.
        normalized_text = re.sub(r",(\d{1,2})(?!\d)", r".\1", text.lower().replace(" ", ""))
        match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)([a-z]*)", normalized_text)
        if not match or not (factor := get_unit_factor(match[2], unit_factors)):
            raise BadParameter(f"expected a value such as {examples}, got {text!r}.")
        return float(match[1]) * factor

    return parse_quantity


def expand_variadic_options(arguments: list[str], option_names: tuple[str, ...]) -> list[str]:
    """Rewrite `--anatomy a b` as `--anatomy a --anatomy b`, so that a shell glob can follow each of `option_names`."""
    expanded_arguments: list[str] = []
    current_option = ""
    for argument in arguments:
        if argument.startswith("-"):
            current_option = argument if argument in option_names else ""
        elif current_option and expanded_arguments[-1] != current_option:
            expanded_arguments.append(current_option)
        expanded_arguments.append(argument)
    return expanded_arguments
