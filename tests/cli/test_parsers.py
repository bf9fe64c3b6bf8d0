"""Parsing of command-line argument text."""

from petlift.cli.parsers import expand_variadic_options, parse_duration_s, parse_fraction, parse_offset_s


def test_parse_duration_s_accepts_units_and_compound_values():
    assert [parse_duration_s(text) for text in ("90s", "10m", "10 MIN", "1.5h", "1h30m")] == [90, 600, 600, 5400, 5400]


def test_parse_offset_s_accepts_either_sign():
    assert [parse_offset_s(text) for text in ("-20m", " +90s", "1h")] == [-1200, 90, 3600]


def test_parse_fraction_accepts_percentage():
    assert parse_fraction("25%") == parse_fraction("0.25") == 0.25


def test_expand_variadic_options_repeats_option_for_each_value():
    assert expand_variadic_options(["--a", "x", "y", "-o", "z"], ("--a",)) == ["--a", "x", "--a", "y", "-o", "z"]
