"""Classifying the transition from each frame to the next as motion, a cut or a repeat."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from mvfi_cli.common.timeline import Interval
from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.repeats import MAX_REPEAT_DIFFERENCE, measure_block_difference
from mvfi_cli.media.analysis.scene_cuts import flag_scene_cuts
from mvfi_cli.media.decode.source import TimedFrame

# Animation is drawn on twos, threes or fours. A drawing that is displayed for more frames is an intentional hold.
MAX_DRAWING_FRAMES = 4


class Transition(Enum):
    """The relation between a frame and the next one."""

    MOTION = auto()
    DISCONTINUOUS_MOTION = auto()
    """Motion that is independent of the adjacent motion: at a size change, or from a loop's end to its start."""
    REPEAT = auto()
    """The frames differ by no more than compression noise."""
    IDENTICAL = auto()
    HOLD = auto()
    """The frame is static for a long time, and then moves to the next one."""
    UNMATCHED = auto()
    """The frames have no correspondence although the shot continues, as next to a blank frame."""
    CUT = auto()
    END = auto()
    """There is no next frame."""


@dataclass(frozen=True)
class FrameSpan:
    """A source frame and its transition to the next distinct one."""

    frames: tuple[TimedFrame, ...]
    """The frame, followed by any repeats of it that interpolated frames replace."""
    transition: Transition
    next_frame: TimedFrame | None
    """The frame to interpolate toward, or None if the frame is held."""
    recovered_interval: Interval | None = None
    """The `motion_interval`, if it differs from `display_interval`."""
    events: tuple[str, ...] = ()
    """What the cadence stage found in this span; see `cadence/events.py`."""

    @property
    def display_interval(self) -> Interval:
        """The time that all of `frames` cover."""
        return Interval(self.frames[0].display_interval.start, self.frames[-1].display_interval.end)

    @property
    def motion_interval(self) -> Interval:
        """The time from the capture of the frame to that of `next_frame`. The frame is held until it starts."""
        return self.recovered_interval or self.display_interval

    @property
    def motion_frame_count(self) -> float:
        """The number of stored frames that the motion lasts; fractional if the span was retimed."""
        stored_frame = self.frames[0].stored_frame
        if stored_frame:
            return float(self.motion_interval.duration / stored_frame.display_interval.duration)
        return len(self.frames)

    @property
    def endpoints(self) -> tuple[TimedFrame, TimedFrame]:
        """The two frames to interpolate between. Requires `next_frame`."""
        assert self.next_frame
        return self.frames[0], self.next_frame


def classify_transitions(
    frames: Iterable[TimedFrame], detect_cuts: bool, cut_threshold: float = 1.0
) -> Iterator[FrameSpan]:
    """Yield one span for each of `frames`. Without `detect_cuts`, a cut is classified as motion."""
    pairs: Iterator[tuple[TimedFrame | None, TimedFrame | None, bool]]
    if detect_cuts:
        pairs = flag_scene_cuts(frames, get_frame=lambda timed_frame: timed_frame.frame, threshold=cut_threshold)
    else:
        pairs = ((frame, next_frame, False) for frame, next_frame in iter_windows(frames, 0, 1))
    for frame, next_frame, is_cut in pairs:
        assert frame
        transition = Transition.CUT if is_cut else _classify_pair(frame, next_frame)
        is_held = transition in (Transition.CUT, Transition.IDENTICAL)
        yield FrameSpan((frame,), transition, None if is_held else next_frame)


def _classify_pair(first: TimedFrame, second: TimedFrame | None) -> Transition:
    if second is None:
        return Transition.END
    difference = measure_block_difference(first.frame, second.frame)
    if difference <= MAX_REPEAT_DIFFERENCE:
        return Transition.REPEAT if difference else Transition.IDENTICAL
    return Transition.MOTION if first.decoded_size == second.decoded_size else Transition.DISCONTINUOUS_MOTION


def close_loop(spans: Iterable[FrameSpan], first_frame: TimedFrame) -> Iterator[FrameSpan]:
    """Yield `spans`, with the last frame interpolated toward `first_frame` instead of held."""
    for span in spans:
        if span.transition is Transition.END and measure_block_difference(span.frames[0].frame, first_frame.frame):
            end = span.display_interval.end
            interval = Interval(end, end + first_frame.display_interval.duration)
            next_frame = replace(first_frame, display_interval=interval)
            yield FrameSpan(span.frames, Transition.DISCONTINUOUS_MOTION, next_frame)
        else:
            yield span


def merge_repeats(spans: Iterable[FrameSpan]) -> Iterator[FrameSpan]:
    """Merge the single-frame `spans` of each drawing of up to MAX_DRAWING_FRAMES frames into one span."""
    pending_spans: list[FrameSpan] = []
    drawing_frame_count = 0
    for span in spans:
        pending_spans.append(span)
        drawing_frame_count += 1
        is_repeated = span.transition in (Transition.REPEAT, Transition.IDENTICAL)
        if drawing_frame_count > MAX_DRAWING_FRAMES or not (is_repeated or span.next_frame):
            yield from pending_spans
            pending_spans = []
        elif not is_repeated:
            yield replace(span, frames=tuple(pending.frames[0] for pending in pending_spans))
            pending_spans = []
        if not is_repeated:
            drawing_frame_count = 0
