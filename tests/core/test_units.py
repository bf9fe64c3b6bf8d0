"""Parsing of unit spellings."""

from dataclasses import replace

import pytest

from petlift import Unit, read_image, write_image
from petlift.core.units import parse_unit
from tests.scenes import create_folded_sphere


@pytest.mark.parametrize("unit", Unit)
def test_parse_unit_accepts_value_of_every_unit(unit):
    assert parse_unit(unit.value) is unit


def test_unit_with_spaces_round_trips_through_sidecar(tmp_path):
    write_image(replace(create_folded_sphere(shape=(4, 4, 4)), unit=Unit.PROPORTIONAL_COUNTS), tmp_path / "a.nii")
    assert read_image(tmp_path / "a.nii").unit == Unit.PROPORTIONAL_COUNTS
