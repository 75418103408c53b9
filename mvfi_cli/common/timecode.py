"""SMPTE timecodes, and their conversion to and from frame indices."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

_TIMECODE_PATTERN = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d)([:;.])(\d{1,6})")


@dataclass(frozen=True)
class Timecode:
    """`HH:MM:SS:FF`, or `HH:MM:SS;FF` for drop-frame counting."""

    hours: int
    minutes: int
    seconds: int
    frames: int
    is_drop_frame: bool

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Parse `text`, or return None if it is malformed. As in FFmpeg, `.` before the frames means drop-frame."""
        match = _TIMECODE_PATTERN.fullmatch(text)
        return cls(int(match[1]), int(match[2]), int(match[3]), int(match[5]), match[4] != ":") if match else None

    @classmethod
    def from_frame_index(cls, index: int, frame_rate: Fraction, is_drop_frame: bool) -> Self:
        """Invert `to_frame_index`, modulo 24 hours. `is_drop_frame` applies only if `frame_rate` allows it."""
        nominal_rate = get_nominal_rate(frame_rate)
        drop_count = _count_dropped_numbers(frame_rate) if is_drop_frame else 0
        if drop_count:  # every minute except each tenth skips that many frame numbers
            ten_minute_count, remainder = divmod(index, 600 * nominal_rate - 9 * drop_count)
            extra_minute_count = max(0, remainder - drop_count) // (60 * nominal_rate - drop_count)
            index += drop_count * (9 * ten_minute_count + extra_minute_count)
        seconds, frames = divmod(index, nominal_rate)
        return cls(seconds // 3600 % 24, seconds // 60 % 60, seconds % 60, frames, bool(drop_count))

    def to_frame_index(self, frame_rate: Fraction) -> int:
        """Return the number of frames since 00:00:00:00 at `frame_rate`."""
        drop_count = _count_dropped_numbers(frame_rate) if self.is_drop_frame else 0
        minutes = 60 * self.hours + self.minutes
        frame_number = (60 * minutes + self.seconds) * get_nominal_rate(frame_rate) + self.frames
        return frame_number - drop_count * (minutes - minutes // 10)

    def __str__(self) -> str:
        separator = ";" if self.is_drop_frame else ":"
        return f"{self.hours:02}:{self.minutes:02}:{self.seconds:02}{separator}{self.frames:02}"


def get_nominal_rate(frame_rate: Fraction) -> int:
    """Return the frames per timecode second: 30 for a `frame_rate` of 29.97."""
    return max(1, round(frame_rate))


def _count_dropped_numbers(frame_rate: Fraction) -> int:
    """Return the frame numbers that drop-frame timecode skips per minute: 0 except for multiples of 29.97."""
    nominal_rate = round(frame_rate)
    return nominal_rate // 15 if nominal_rate % 30 == 0 and frame_rate != nominal_rate else 0
