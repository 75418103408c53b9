"""Deriving from the decoded spans and the timeline the inputs of each output frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av

from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.spans import FrameSpan, Transition
from mvfi_cli.media.decode.source import CONTEXT_FRAMES, TimedFrame
from mvfi_cli.media.frames.layout import concatenate_frames
from mvfi_cli.media.frames.side_data import combine_with_side_data


class BatchKey(NamedTuple):
    """The scalar arguments of `Model.render_frame`. Requests with equal keys can be rendered in one batch."""

    timestep: Fraction
    previous_relative_duration: Fraction | None
    next_relative_duration: Fraction | None


class FrameRequest(NamedTuple):
    """The description of one output frame."""

    display_interval: Interval
    source_frame: TimedFrame
    """The input frame that is displayed at the start of `display_interval`."""
    span: FrameSpan
    timestep: Fraction
    """The position in the motion of `span`, in [0, 1). At 0 the output is `source_frame` itself."""
    previous_span: FrameSpan | None
    """The preceding span, if its motion is continuous with that of `span`."""
    next_span: FrameSpan | None
    """The following span, if its motion is continuous with that of `span`."""
    cut_times: tuple[Fraction, ...]
    """The source times of the scene cuts since the previous request."""
    corruption_times: tuple[Fraction, ...]
    """The source times of the corrupt frames since the previous request."""
    events: tuple[str, ...] = ()
    """What the cadence stage found since the previous request."""

    @property
    def is_interpolated(self) -> bool:
        return bool(self.timestep)

    @property
    def batch_key(self) -> BatchKey:
        previous_duration, next_duration = (
            neighbor.motion_interval.duration / self.span.motion_interval.duration if neighbor else None
            for neighbor in (self.previous_span, self.next_span)
        )
        return BatchKey(self.timestep, previous_duration, next_duration)


def iter_frame_requests(spans: Iterable[FrameSpan], timeline: Timeline) -> Iterator[FrameRequest]:
    """Yield a request for each output frame in the range of `timeline`, in display order."""
    cut_times: list[Fraction] = []
    corruption_times: list[Fraction] = []
    # Events before the range belong to its first frame, unless an earlier segment has a frame after them.
    timed_events: deque[tuple[Fraction, tuple[str, ...]]] = deque(maxlen=CONTEXT_FRAMES)
    is_first_request = True
    for previous_span, span, next_span in iter_windows(spans, 1, 1):
        assert span
        span_interval = span.display_interval
        if timeline.stop is not None and span_interval.start >= timeline.stop:
            return
        if span.events:
            timed_events.append((span_interval.start, span.events))
        if span_interval.end <= timeline.start:
            continue
        follows_cut = previous_span is not None and previous_span.transition is Transition.CUT
        if follows_cut and span_interval.start >= timeline.start and span_interval.start != timeline.origin:
            cut_times.append(span_interval.start)
        for frame in span.frames:
            if frame.is_corrupt:
                corruption_times.append(frame.display_interval.start)
            for interval in _iter_output_intervals(span, frame, timeline):
                while is_first_request and timed_events and _belongs_to_earlier_frame(timed_events[0][0], interval):
                    timed_events.popleft()
                timestep = max(Fraction(0), span.motion_interval.compute_timestep(interval.start))
                yield FrameRequest(
                    display_interval=interval,
                    source_frame=frame,
                    span=span,
                    timestep=timestep if span.next_frame else Fraction(0),
                    previous_span=previous_span if _is_continuous(span, previous_span) else None,
                    next_span=next_span if _is_continuous(span, next_span) else None,
                    cut_times=tuple(cut_times),
                    corruption_times=tuple(corruption_times),
                    events=tuple(event for _, events in timed_events for event in events),
                )
                is_first_request = False
                timed_events.clear()
                cut_times.clear()
                corruption_times.clear()


def apply_stored_side_data(frame: av.VideoFrame, request: FrameRequest) -> av.VideoFrame:
    """Return `frame`, the result of `request` for a retimed span, with the captions that the input has at its time."""
    stored_frame = request.source_frame.stored_frame
    assert stored_frame
    if request.display_interval.start == stored_frame.display_interval.start:
        return combine_with_side_data(frame, stored_frame.frame)
    return frame if request.is_interpolated else concatenate_frames(frame)  # a copy without side data


def _iter_output_intervals(span: FrameSpan, frame: TimedFrame, timeline: Timeline) -> Iterator[Interval]:
    """Yield the intervals of the output frames that start while `frame`, one of the frames of `span`, is displayed."""
    start, end = frame.display_interval
    is_divisible_hold = span.transition is Transition.HOLD and frame.display_interval == frame.frame_interval
    if timeline.frame_duration or not is_divisible_hold:
        yield from timeline.iter_output_intervals(frame.display_interval, frame.frame_interval)
        return
    # At a variable rate, the first output frame covers the hold, and the others divide the motion.
    motion_interval = span.motion_interval
    hold_end = motion_interval.start + motion_interval.duration / timeline.factor
    if start >= timeline.start:
        yield Interval(start, hold_end)
    yield from timeline.iter_output_intervals(Interval(hold_end, end), motion_interval)


def _belongs_to_earlier_frame(time: Fraction, interval: Interval) -> bool:
    """Return whether an output frame starts between `time` and the frame that is displayed during `interval`."""
    return time < interval.start and time <= interval.start - interval.duration


def _is_continuous(span: FrameSpan, neighbor: FrameSpan | None) -> bool:
    return neighbor is not None and neighbor.transition is span.transition is Transition.MOTION
