"""Moving spans to their capture times, while the cuts, the length and the output's frame times stay as stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from mvfi_cli.common.timeline import Interval
from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.differences import MeasuredSpan
from mvfi_cli.media.analysis.spans import FrameSpan, Transition
from mvfi_cli.media.decode.source import TimedFrame

_RADIUS = 3  # the number of spans by which a picture can move
_MIN_DURATION = Fraction(1, 10**9)  # keeps the start times distinct, which identify frames and spans


def retime_spans(spans: Iterable[MeasuredSpan]) -> Iterator[FrameSpan]:
    """Yield contiguous spans that cover the same time as `spans`, and whose motion starts at their capture times."""
    start = None
    for window in iter_windows(spans, _RADIUS, _RADIUS):
        current, following = window[_RADIUS : _RADIUS + 2]
        assert current
        span = current.span
        stored_interval = span.display_interval
        start = stored_interval.start if start is None else start
        next_capture_time = following.capture_time if following else stored_interval.end
        # The next span must start within its own window.
        earliest_end = next(other for other in window[1:] if other).span.display_interval.start
        end = max(start + _MIN_DURATION, earliest_end, _find_end([other for other in window[_RADIUS:] if other]))
        interval = Interval(start, end)
        motion_interval = Interval(current.capture_time, max(end, next_capture_time))
        if span.transition is Transition.HOLD or interval == stored_interval == motion_interval:
            yield span
        else:
            stored_frames = [frame for other in window if other for frame in other.span.frames]
            next_interval = Interval(end, end + stored_interval.duration)
            yield replace(
                span,
                frames=_slice_frames(span.frames[0], interval, stored_frames),
                next_frame=span.next_frame and replace(span.next_frame, display_interval=next_interval),
                recovered_interval=motion_interval if motion_interval.duration > 0 else None,
            )
        start = end


def _find_end(spans: Sequence[MeasuredSpan]) -> Fraction:
    """Return the time at which the first of `spans` gives way to the second."""
    stored_end = spans[0].span.display_interval.end
    last_index = _find_last_movable_index(spans)
    if not last_index:
        return stored_end
    end = spans[1].capture_time
    if spans[0].span.transition is Transition.CUT:  # no shot starts early; its first motion is shortened instead
        end = max(end, stored_end)
    last_interval = spans[last_index].span.frames[-1].display_interval
    return min(end, last_interval.end - last_interval.duration / 2)


def _find_last_movable_index(spans: Sequence[MeasuredSpan]) -> int:
    """Return the index of the last of `spans` into which the first may extend: neither a hold, nor past a cut."""
    for index, measured in enumerate(spans):
        if measured.span.transition is Transition.HOLD:
            return max(0, index - 1)
        if index and measured.span.transition is Transition.CUT:
            return index
    return len(spans) - 1


def _slice_frames(
    picture: TimedFrame, interval: Interval, stored_frames: Iterable[TimedFrame]
) -> tuple[TimedFrame, ...]:
    """Return `picture` once for each of `stored_frames` that overlaps `interval`, with the interval of the overlap."""
    slices = []
    for stored_frame in stored_frames:
        stored_start, stored_end = stored_frame.display_interval
        overlap = Interval(max(stored_start, interval.start), min(stored_end, interval.end))
        if overlap.duration > 0:
            slices.append(
                replace(
                    picture,
                    display_interval=overlap,
                    frame_interval=stored_frame.frame_interval,
                    is_corrupt=stored_frame.is_corrupt and overlap.start == stored_start,
                    stored_frame=stored_frame,
                )
            )
    return tuple(slices)
