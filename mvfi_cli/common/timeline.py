"""The mapping from source time to output frames and their timestamps, in exact fractions."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import ceil, floor
from typing import NamedTuple

from mvfi_cli.common.speed_ramp import NO_RAMP, SpeedRamp


class Interval(NamedTuple):
    """The half-open interval [start, end) in source seconds."""

    start: Fraction
    end: Fraction

    @property
    def duration(self) -> Fraction:
        return self.end - self.start

    def compute_timestep(self, time: Fraction) -> Fraction:
        """Return the relative position of `time` in the interval: 0 at `start`, 1 at `end`."""
        return (time - self.start) / self.duration


@dataclass(frozen=True)
class Timeline:
    """The times of the output frames.

    The output times within a source frame depend only on that frame, so any range can be rendered independently.
    """

    origin: Fraction
    """The source time of the first output frame."""
    start: Fraction
    """The start of the range to render. It equals `origin` except in a later segment."""
    stop: Fraction | None
    """The exclusive end of the range, or None for the end of the input."""
    frame_duration: Fraction | None
    """Source seconds per output frame at a constant rate. None divides each source frame into `factor` frames."""
    factor: int | Fraction
    stretch: Fraction
    """Output seconds per source second; greater than 1 in slow motion."""
    time_base: Fraction
    """Seconds per output PTS increment."""
    ramp: SpeedRamp = NO_RAMP
    """A changing speed, which requires a constant rate. `frame_duration` and `stretch` refer to its playback time."""

    def iter_output_intervals(self, display_interval: Interval, frame_interval: Interval) -> Iterator[Interval]:
        """Yield the intervals of the output frames that start within `display_interval` and the range to render.

        `frame_interval` is that of the source frame. It equals `display_interval` except for an interlaced field.
        """
        start = max(display_interval.start, self.start)
        end = display_interval.end if self.stop is None else min(display_interval.end, self.stop)
        if self.frame_duration:
            for index in range(self.count_frames_before(start), self.count_frames_before(end)):
                yield Interval(self.compute_frame_time(index), self.compute_frame_time(index + 1))
            return
        origin = frame_interval.start
        duration = frame_interval.duration / self.factor
        for index in range(ceil((start - origin) / duration), ceil((end - origin) / duration)):
            yield Interval(origin + index * duration, origin + (index + 1) * duration)

    def compute_frame_time(self, index: int | Fraction) -> Fraction:
        """Return the source time of the output frame `index`, which may be fractional. Requires a constant rate."""
        assert self.frame_duration
        if index == 0:  # within a ramp, `_playback_origin` is approximate
            return self.origin
        return self.ramp.to_source_time(self._playback_origin + index * self.frame_duration)

    def find_nearest_frame(self, time: Fraction) -> int:
        """Return the index of the output frame that is nearest to the source time `time`. Requires a constant rate."""
        assert self.frame_duration
        return round_half_up((self.ramp.to_playback_time(time) - self._playback_origin) / self.frame_duration)

    def count_frames_before(self, time: Fraction) -> int:
        """Return the number of output frames that start before the source time `time`. Requires a constant rate."""
        index = self.find_nearest_frame(time)
        return index if self.compute_frame_time(index) >= time else index + 1  # exact, unlike the ramp's inverse

    def compute_pts(self, time: Fraction) -> int:
        """Return the output PTS of the source time `time`. The first output frame has PTS 0."""
        return round_half_up((self.ramp.to_playback_time(time) - self._playback_origin) * self.stretch / self.time_base)

    @cached_property
    def _playback_origin(self) -> Fraction:
        return self.ramp.to_playback_time(self.origin)


def round_half_up(value: Fraction) -> int:
    """Round `value` with ties upward. The built-in `round` rounds ties to even, which makes equal durations unequal."""
    return floor(value + Fraction(1, 2))


def format_timestamp(seconds: Fraction | float) -> str:
    """Format `seconds` as `[H:]MM:SS.s`, such as `1:02:03.4` or `0:07.0`."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{prefix}:{tenths / 10:04.1f}"
