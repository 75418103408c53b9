"""The names under which the stage's findings are counted. They are stored in the records of finished segments."""

from collections.abc import Mapping
from fractions import Fraction

REPEAT_EVENT = "repeat"
HOLD_EVENT = "hold"
DROP_EVENT = "drop"

HARD_TELECINE = "hard telecine"
SOFT_TELECINE = "soft telecine"
PADDING = "padding"
_RATE_SEPARATOR = "@"


def format_cadence_event(cadence: str, rate: Fraction) -> str:
    """Return the event of one picture that is part of `cadence` and was captured at `rate` frames per second."""
    return f"{cadence}{_RATE_SEPARATOR}{float(rate):.3f}"


def find_dominant_cadence(event_counts: Mapping[str, int]) -> tuple[str, float] | tuple[None, None]:
    """Return the name and the capture rate of the cadence that has the most pictures in `event_counts`."""
    events = sorted(event for event in event_counts if _RATE_SEPARATOR in event)
    if not events:
        return None, None
    cadence, rate = max(events, key=event_counts.__getitem__).split(_RATE_SEPARATOR)
    return cadence, float(rate)
