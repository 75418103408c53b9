"""Strictly increasing timestamps for frames whose timestamps are missing, duplicated or out of order."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction

# A timestamp is an outlier if it exceeds all later ones in the lookahead window, and there are at least this many.
_MIN_OUTLIER_SUCCESSORS = 4


def repair_timestamps[T](
    frames: Iterable[tuple[Fraction | None, T]], frame_duration: Fraction, lookahead: int
) -> Iterator[tuple[Fraction, T]]:
    """Yield `frames`, pairs of (seconds or None, frame), in the same order and with strictly increasing times.

    Valid timestamps keep their value, and those that are out of order within `lookahead` frames are sorted. Frames
    without a usable timestamp are spaced evenly up to the next usable one, so that no drift accumulates. If the
    lookahead window has none, they are spaced by `frame_duration`.
    """
    pending_times: deque[Fraction | None] = deque()
    pending_frames: deque[T] = deque()
    last_time: Fraction | None = None
    for time, frame in frames:
        pending_times.append(time)
        pending_frames.append(frame)
        if len(pending_frames) > lookahead:
            last_time = _pop_time(pending_times, last_time, frame_duration)
            yield last_time, pending_frames.popleft()
    while pending_frames:
        last_time = _pop_time(pending_times, last_time, frame_duration)
        yield last_time, pending_frames.popleft()


def _pop_time(pending_times: deque[Fraction | None], last_time: Fraction | None, frame_duration: Fraction) -> Fraction:
    """Remove the first of `pending_times` and return its frame's repaired time, which is greater than `last_time`."""
    time = pending_times.popleft()
    successors = [(later_time, index) for index, later_time in enumerate(pending_times) if later_time is not None]
    is_outlier = time is not None and len(successors) >= _MIN_OUTLIER_SUCCESSORS and time > max(successors)[0]
    successors = [(later, index) for later, index in successors if last_time is None or later > last_time]
    if time is not None and (last_time is None or time > last_time) and not (is_outlier and successors):
        if successors and min(successors)[0] < time:
            earliest_time, index = min(successors)
            pending_times[index] = time
            return earliest_time
        return time
    if not successors:
        return Fraction(0) if last_time is None else last_time + frame_duration
    earliest_time = min(successors)[0]
    frame_distance = successors[0][1] + 1
    if last_time is None:
        return earliest_time - frame_distance * frame_duration
    return last_time + (earliest_time - last_time) / (frame_distance + 1)
