"""Parsing and validating options."""

from fractions import Fraction

import pytest

from mvfi_cli.common.options import Options, parse_rate, parse_time
from mvfi_models.errors import UsageError


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("60", 60),
        ("60.0", 60),
        ("59.94", Fraction(60000, 1001)),
        (23.976, Fraction(24000, 1001)),
        ("12.5", Fraction(25, 2)),
        ("1/3", Fraction(1, 3)),
    ],
)
def test_parse_rate_returns_exact_fraction(value, expected):
    assert parse_rate(value, "--fps") == expected


@pytest.mark.parametrize("text", ["0", "-1", "1001", "1/0", "nan", "1e999999999", ""])
def test_parse_rate_rejects_invalid_value(text):
    with pytest.raises(UsageError, match="--fps"):
        parse_rate(text, "--fps")


@pytest.mark.parametrize(("value", "expected"), [("90", 90), ("1:30", 90), ("1:01:30.5", 3690.5), (0.25, 0.25)])
def test_parse_time_returns_seconds(value, expected):
    assert parse_time(value, "--end") == expected


def test_empty_range_error_names_both_values():
    with pytest.raises(UsageError, match=r"--end \(1\.0\) must be greater than --start \(2\.0\)"):
        Options.from_keywords(start=2, end=1)
