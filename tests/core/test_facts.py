"""Validation and application of `Facts`."""

from datetime import time

import pytest

from petlift import Acquisition, ArgumentError, Facts, Unit
from petlift.core.suv import describe_suv_conversion


@pytest.mark.parametrize(
    ("spelling", "expected_unit"),
    [("suv", Unit.SUV), ("hu", Unit.HU), ("bqml", Unit.BQ_PER_ML), *((unit.value, unit) for unit in Unit)],
)
def test_facts_accepts_command_line_unit_spellings(spelling, expected_unit):
    assert Facts(unit=spelling).unit is expected_unit


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"unit": "stone"}, "`unit` must be .* got 'stone'"),
        ({"weight_kg": 0}, "`weight_kg`.* from 0.005 to 700 kg, got 0"),
        ({"uptake_s": float("nan")}, "`uptake_s` must be .* got nan"),
        ({"frame_duration_s": -1}, "`frame_duration_s` must be > 0 .* got -1"),
        ({"uptake_s": 60, "injection_time": time(9)}, "`injection_time` or `uptake_s`, not both"),
    ],
)
def test_facts_error_names_field_and_value(fields, pattern):
    with pytest.raises(ArgumentError, match=pattern):
        Facts(**fields)


@pytest.mark.parametrize("spelling", ["`injection_time`", "--injection-time"], ids=["current", "release 0.4.0"])
def test_suv_hint_omits_injection_time_after_its_rejection(spelling):
    acquisition = Acquisition(
        weight_kg=70,
        injected_bq=2e8,
        half_life_s=6586.2,
        time_zero=time(10),
        decay_correction="START",
        decay_reference_s=0,
    ).mark_unresolved(
        "injection_s", f"the injection is recorded after the end of the scan, so {spelling} cannot be used"
    )
    assert describe_suv_conversion(Unit.BQ_PER_ML, acquisition).endswith("Give `uptake_s`.")
