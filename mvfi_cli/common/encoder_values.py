"""Parsing the values of `--bitrate` and `--encoder-option`."""

import re
from collections.abc import Iterable
from fractions import Fraction

from mvfi_models.errors import UsageError

_BIT_RATE_PATTERN = re.compile(r"(\d{1,12}(?:\.\d{1,9})?)([kmg]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_MIN_BIT_RATE = 10**3
_MAX_BIT_RATE = 10**10


def parse_bit_rate(value: int | str) -> int:
    """Parse bits per second from `8000000`, `8000k` or `8M`. Raise UsageError if invalid."""
    match = _BIT_RATE_PATTERN.fullmatch(str(value).strip())
    bit_rate = round(Fraction(match[1]) * _MULTIPLIERS[match[2].lower()]) if match else 0
    if not _MIN_BIT_RATE <= bit_rate <= _MAX_BIT_RATE:
        raise UsageError(f"--bitrate must be bits per second from 1k to 10G, such as 800k or 20M, got {value!r}")
    return bit_rate


def parse_encoder_options(assignments: Iterable[str]) -> dict[str, str]:
    """Parse `KEY=VALUE` strings. Raise UsageError for any other form."""
    options = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not (key and value):
            raise UsageError(f"--encoder-option must be KEY=VALUE, such as tune=film, got {assignment!r}")
        options[key] = value
    return options
