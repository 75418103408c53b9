"""A playback speed that changes over time, as a mapping between source time and playback time."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

_INVERSE_RESOLUTION = 1 << 48  # steps per section; under a nanosecond for a section of three days


class SpeedPoint(NamedTuple):
    """The `speed`, in source seconds per playback second, at the source time `time`."""

    time: Fraction
    speed: Fraction


class SpeedRamp:
    """Eases the speed between `points`, whose times must not decrease. It is constant outside them.

    Between two points the speed follows a smoothstep of playback time. The section's playback duration is then its
    source duration over the mean of the two speeds, and the source time is a polynomial of playback time, so both are
    exact fractions. The first point has playback time 0. Without points, the mapping is the identity.
    """

    def __init__(self, points: Sequence[SpeedPoint] = ()) -> None:
        self.points = tuple(points)
        self._anchor_points = self.points or (SpeedPoint(Fraction(0), Fraction(1)),)
        durations = (
            2 * (second.time - first.time) / (first.speed + second.speed)
            for first, second in pairwise(self._anchor_points)
        )
        self._playback_times = tuple(accumulate(durations, initial=Fraction(0)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpeedRamp) and self.points == other.points

    def __hash__(self) -> int:
        return hash(self.points)

    def to_source_time(self, playback_time: Fraction) -> Fraction:
        """Return the exact source time that is displayed at `playback_time`."""
        if not self.points:
            return playback_time
        next_index = bisect_right(self._playback_times, playback_time)
        index = max(0, next_index - 1)
        first = self._anchor_points[index]
        elapsed = playback_time - self._playback_times[index]
        if next_index in (0, len(self._anchor_points)):
            return first.time + first.speed * elapsed
        duration = self._playback_times[next_index] - self._playback_times[index]
        return first.time + duration * _integrate_speed(
            first.speed, self._anchor_points[next_index].speed, elapsed / duration
        )

    def to_playback_time(self, source_time: Fraction) -> Fraction:
        """Invert `to_source_time`. The result never decreases, and is approximate only where the speed changes."""
        if not self.points:
            return source_time
        next_index = bisect_right(self._anchor_points, source_time, key=lambda point: point.time)
        index = max(0, next_index - 1)
        first = self._anchor_points[index]
        elapsed = source_time - first.time
        if next_index in (0, len(self._anchor_points)) or first.speed == self._anchor_points[next_index].speed:
            return self._playback_times[index] + elapsed / first.speed
        duration = self._playback_times[next_index] - self._playback_times[index]
        first_speed = float(first.speed)
        second_speed = float(self._anchor_points[next_index].speed)
        step_count = bisect_right(
            range(1, _INVERSE_RESOLUTION),
            float(elapsed / duration),
            key=lambda step: _integrate_speed(first_speed, second_speed, step / _INVERSE_RESOLUTION),
        )
        return self._playback_times[index] + duration * Fraction(step_count, _INVERSE_RESOLUTION)


NO_RAMP = SpeedRamp()


def _integrate_speed[T: (Fraction, float)](first_speed: T, second_speed: T, progress: T) -> T:
    """Return the integral of the eased speed from 0 to `progress`, over a section of duration 1."""
    return progress * (first_speed + (second_speed - first_speed) * progress * progress * (1 - progress / 2))
