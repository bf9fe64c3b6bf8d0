"""The options that override header metadata: one for each field of `Facts`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple

from typer import Option

import petlift
from petlift.cli.parsers import (
    create_quantity_parser,
    parse_duration_s,
    parse_known_unit,
    parse_offset_s,
    parse_time_of_day,
)
from petlift.core.quantities import CM_PER_UNIT, KG_PER_UNIT
from petlift.core.units import BQ_PER_UNIT


class _FactOption(NamedTuple):
    flag: str
    metavar: str
    parser: Callable[[str], object]
    help_text: str


_FACT_OPTIONS = {
    "weight_kg": _FactOption(
        "--weight", "KG", create_quantity_parser({"": 1, **KG_PER_UNIT}, "70, 70kg or 154lb"), "The body weight."
    ),
    "height_cm": _FactOption(
        "--height",
        "CM",
        create_quantity_parser({"": 1, **CM_PER_UNIT}, "175, 175cm or 1.75m"),
        "The body height, for images stored as lean-body-mass or body-surface-area SUV.",
    ),
    "sex": _FactOption("--sex", "M|F|O", lambda text: text[:1].upper(), "For images stored as lean-body-mass SUV."),
    "injected_bq": _FactOption(
        "--dose", "DOSE", create_quantity_parser(BQ_PER_UNIT, "185MBq or 5mCi"), "The injected dose, such as 185MBq."
    ),
    "half_life_s": _FactOption(
        "--half-life", "TIME", parse_duration_s, "The radionuclide's half-life, such as 109.77m."
    ),
    "injection_time": _FactOption(
        "--injection-time", "HH:MM", parse_time_of_day, "The time of day of the injection, by the scanner's clock."
    ),
    "uptake_s": _FactOption(
        "--uptake-time", "TIME", parse_duration_s, "The time from the injection to the scan start, such as 45m."
    ),
    "decay_correction": _FactOption(
        "--decay-correction", "WHEN", str.lower, "The decay reference: start (of the first frame), injection or none."
    ),
    "decay_reference_time": _FactOption(
        "--decay-reference-time", "HH:MM", parse_time_of_day, "The decay reference as a time of day."
    ),
    "decay_reference_offset_s": _FactOption(
        "--decay-reference-offset",
        "TIME",
        parse_offset_s,
        "The decay reference as an offset from the start of the first frame, such as -20m.",
    ),
    "frame_duration_s": _FactOption(
        "--frame-duration", "TIME", parse_duration_s, "The duration of each frame, for values with no decay correction."
    ),
    "unit": _FactOption(
        "--input-units", "UNIT", parse_known_unit, "The unit of the stored values: bqml, kBq/mL, suv, hu, 1/cm..."
    ),
}


def add_fact_options(command_function: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Typer function so that its `facts` parameter becomes one option for each field of `Facts`."""

    @wraps(command_function)
    def run_command(**options: Any) -> None:
        facts = petlift.Facts(**{name: options.pop(name) for name in _FACT_OPTIONS})
        command_function(**options, facts=facts)

    parameters = [
        parameter for parameter in inspect.signature(command_function).parameters.values() if parameter.name != "facts"
    ]
    for name, (flag, metavar, parser, help_text) in _FACT_OPTIONS.items():
        annotation = Annotated[str | None, Option(flag, metavar=metavar, parser=parser, help=help_text)]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
