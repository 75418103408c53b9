"""Detecting holds: gaps in variable-rate video during which the picture does not change, such as an idle screen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from statistics import median_low

from mvfi_cli.common.timeline import Interval
from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.events import HOLD_EVENT
from mvfi_cli.media.analysis.spans import FrameSpan, Transition

# A shorter gap is more likely a run of dropped frames, across which the motion continues.
_MIN_HOLD_SECONDS = Fraction(1, 4)
_MIN_HOLD_RATIO = Fraction(9, 2)  # of a hold to a normal interval
_RADIUS = 6  # frames
_MAX_TIME_LAPSE_RATIO = 2  # of two intervals of a time-lapse


def mark_holds(spans: Iterable[FrameSpan]) -> Iterator[FrameSpan]:
    """Yield the single-frame `spans`, with the motion of each hold confined to one normal interval at its end."""
    for window in iter_windows(spans, _RADIUS, _RADIUS):
        span = window[_RADIUS]
        assert span
        interval = span.display_interval
        normal_duration = None
        if span.next_frame and interval.duration >= _MIN_HOLD_SECONDS:
            sides = [_list_durations(window[:_RADIUS]), _list_durations(window[_RADIUS + 1 :])]
            normal_duration = _find_normal_duration(interval.duration, sides)
        if normal_duration:
            motion_interval = Interval(interval.end - normal_duration, interval.end)
            yield replace(
                span, transition=Transition.HOLD, recovered_interval=motion_interval, events=(*span.events, HOLD_EVENT)
            )
        else:
            yield span


def _list_durations(spans: Iterable[FrameSpan | None]) -> list[Fraction]:
    """Return the durations of `spans`, except that of the last frame, which containers often only estimate."""
    return [span.display_interval.duration for span in spans if span and span.transition is not Transition.END]


def _find_normal_duration(duration: Fraction, sides: Sequence[Sequence[Fraction]]) -> Fraction | None:
    """Return the normal interval among the durations on both `sides`, or None if `duration` is not a hold."""
    for side in sides:
        ratios = (max(other / duration, duration / other) for other in side)
        if len(side) == _RADIUS and max(ratios) <= _MAX_TIME_LAPSE_RATIO:
            return None
    neighbors = [other for side in sides for other in side]
    short_durations = [other for other in neighbors if _MIN_HOLD_RATIO * other < duration]
    if not short_durations or len(short_durations) < min(2, len(neighbors)):
        return None
    # The short durations can include shorter holds.
    reference = sorted(short_durations)[:2][-1]
    return median_low(other for other in short_durations if other <= _MIN_HOLD_RATIO * reference)
