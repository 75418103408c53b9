"""The interface that every type of input implements: video properties, timing and decoded frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil
from pathlib import Path
from typing import Self

import av

from mvfi_cli.common.timeline import Interval
from mvfi_cli.media.frames.properties import FrameSize, VideoProperties

DEFAULT_RATE = Fraction(25)
# Cut detection, the cadence stage and curved motion together depend on at most this many earlier frames. Decoding that
# starts this many frames early therefore gives the same output as decoding from the beginning.
CONTEXT_FRAMES = 48


@dataclass(frozen=True)
class TimedFrame:
    """A decoded frame, or one field of it, with its position on the source's timeline in seconds."""

    frame: av.VideoFrame
    display_interval: Interval
    frame_interval: Interval
    """The display interval of the complete frame. It differs from `display_interval` only for a field."""
    decoded_size: FrameSize
    """The size before `normalize_frames`."""
    is_corrupt: bool = False
    is_field_matched: bool = False
    """Whether `frame` is a film frame that was restored from hard telecine."""
    stored_frame: "TimedFrame | None" = None
    """If the cadence stage retimed `frame`, the frame that the input displays during `display_interval`."""


@dataclass(frozen=True)
class StreamTiming:
    """The timing of a source's frames. All times are in seconds."""

    first_frame_time: Fraction
    frame_duration: Fraction
    """The typical one, if the rate is variable."""
    frame_count: int | None
    """An estimate from the packets. None for a pipe."""
    duration: Fraction | None
    """None for a pipe."""
    is_constant_rate: bool = True
    min_frame_duration: Fraction | None = None
    """Set only if the rate is variable."""
    time_base: Fraction | None = None
    """Set only if the rate is variable."""
    zero_time: Fraction = Fraction(0)
    """The time that a player displays as 0:00."""
    is_soft_telecine: bool = False
    """Whether `frame_duration` is that of film whose stored timestamps alternate between two and three fields."""

    @classmethod
    def from_rate(cls, rate: Fraction, frame_count: int | None) -> Self:
        """Return the timing of `frame_count` frames at a constant `rate` in frames per second, starting at time 0."""
        return cls(Fraction(0), 1 / rate, frame_count, None if frame_count is None else frame_count / rate)


@dataclass(kw_only=True)
class Source(ABC):
    """An opened input. `open_source` selects the subclass."""

    name: str
    files: tuple[Path, ...]
    properties: VideoProperties
    timing: StreamTiming
    fingerprint: str | None
    """A digest of the frames and their timestamps, and part of the job key. None if the input cannot be reread."""
    format: str = ""
    codec: str = ""
    profile: str = ""
    """FFmpeg's name of the codec profile, such as `DNXHR HQ`."""
    side_data_types: frozenset[str] = frozenset()
    warnings: list[str] = field(default_factory=list)

    @abstractmethod
    def decode_frames(self, start: Fraction) -> Iterator[TimedFrame]:
        """Yield frames in display order, from at least CONTEXT_FRAMES before `start` seconds or from the first."""

    def find_frame_time(self, time: Fraction) -> Fraction | None:
        """Return the start of the first frame at or after `time` seconds, or None if there is no such frame."""
        timing = self.timing
        if not timing.is_constant_rate:
            frame_times = (frame.display_interval.start for frame in self.decode_frames(time))
            return next((frame_time for frame_time in frame_times if frame_time >= time), None)
        offset = max(0, ceil((time - timing.first_frame_time) / timing.frame_duration)) * timing.frame_duration
        return None if timing.duration is not None and offset >= timing.duration else timing.first_frame_time + offset
