"""Evening out dropped frames and stalls in otherwise steady motion.

A step that is twice as long as its neighbors needs twice their time. The length of the clip is fixed, so that time is
taken in equal parts from the frames around it. A stall that no longer step makes up for returns time in the same way.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from statistics import median, median_low
from typing import NamedTuple

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.coarse_flow import CoarseFlow
from mvfi_cli.media.analysis.cadence.differences import MeasuredSpan
from mvfi_cli.media.analysis.cadence.events import DROP_EVENT
from mvfi_cli.media.analysis.spans import Transition

_SPEED_RADIUS = 3  # steps on either side that define the normal speed
_MIN_STEADY_STEPS = 4
_MAX_SPEED_DEVIATION = 0.15  # of a steady step from the median, as a fraction
_MIN_DISPLACEMENT = 0.2  # in pixels of the coarse flow
_MAX_ROUNDING_ERROR = 0.3  # of a step from a whole number of normal steps
_MIN_DIFFERENCE_RATIO = 1.2  # well below 2, because the difference saturates in fast motion
_MAX_DROPPED_FRAMES = 3
_SMOOTHING_RADIUS = 12  # steps; one dropped frame changes their speed by 4%


class _Step(NamedTuple):
    measured: MeasuredSpan
    displacement: float | None
    """None if the span has no continuous motion, or a cadence has determined its time."""


class _Correction(NamedTuple):
    measured: MeasuredSpan
    missing_time: Fraction
    """The seconds that the span's motion needs beyond its stored duration; negative for a stall."""


def smooth_drops(spans: Iterable[MeasuredSpan]) -> Iterator[MeasuredSpan]:
    """Yield `spans` with the capture times around each dropped frame and stall shifted to give even motion."""
    for window in iter_windows(_detect_drops(spans), _SMOOTHING_RADIUS, _SMOOTHING_RADIUS):
        current = window[_SMOOTHING_RADIUS]
        assert current
        shift = _sum_corrections(window[_SMOOTHING_RADIUS - 1 :: -1]) - _sum_corrections(window[_SMOOTHING_RADIUS:])
        yield replace(current.measured, capture_time=current.measured.capture_time + shift)


def _sum_corrections(side: Iterable[_Correction | None]) -> Fraction:
    """Return how far the steps on one `side` of a picture, nearest first, push it away from them, in seconds.

    Each contributes half its missing time, falling linearly to zero with the distance in corrected time.
    """
    total = Fraction(0)
    distance = Fraction(0)
    for correction in side:
        if not correction or correction.measured.span.transition in (Transition.CUT, Transition.HOLD):
            break
        span = correction.measured.span
        duration = span.display_interval.duration + correction.missing_time
        if correction.missing_time:
            radius = _SMOOTHING_RADIUS * span.frames[0].display_interval.duration
            total += correction.missing_time * max(Fraction(0), 1 - (distance + duration / 2) / radius) / 2
        distance += duration
    return total


def _detect_drops(spans: Iterable[MeasuredSpan]) -> Iterator[_Correction]:
    for window in iter_windows(_measure_steps(spans), _SPEED_RADIUS, _SPEED_RADIUS):
        step = window[_SPEED_RADIUS]
        assert step
        measured = step.measured
        missing_time = Fraction(0)
        neighbors = [other for other in window if other and other is not step and other.displacement]
        if step.displacement:
            missing_time = _estimate_missing_time(step, neighbors)
        if missing_time > 0 and not _has_larger_difference(step, neighbors):
            missing_time = Fraction(0)
        if missing_time > 0:
            measured = replace(measured, span=replace(measured.span, events=(*measured.span.events, DROP_EVENT)))
        yield _Correction(measured, missing_time)


def _has_larger_difference(step: _Step, neighbors: Sequence[_Step]) -> bool:
    """Return whether the pixels confirm that `step` is longer than `neighbors`; the flow errs in erratic motion."""
    normal_difference = median(other.measured.difference.mean for other in neighbors)
    return step.measured.difference.mean >= _MIN_DIFFERENCE_RATIO * normal_difference


def _measure_steps(spans: Iterable[MeasuredSpan]) -> Iterator[_Step]:
    flow = CoarseFlow()
    for measured in spans:
        displacement = None
        if measured.span.transition is Transition.MOTION and not measured.has_cadence:
            first, second = measured.span.endpoints
            displacement = flow.measure_displacement(first.frame, second.frame)
        yield _Step(measured, displacement)


def _estimate_missing_time(step: _Step, neighbors: Sequence[_Step]) -> Fraction:
    """Return the time that `step` lacks at the speed of `neighbors`, or 0 if that speed is not steady."""
    assert step.displacement
    # Only single frames count: where most pictures repeat, as in animation, uneven steps are intentional.
    samples = [
        (other.displacement, other.measured.span.display_interval.duration)
        for other in neighbors
        if other.displacement and len(other.measured.span.frames) == 1
    ]
    if len(samples) < _MIN_STEADY_STEPS:
        return Fraction(0)
    normal_duration = median_low(duration for _, duration in samples)
    displacements = [displacement * float(normal_duration / duration) for displacement, duration in samples]
    normal_displacement = median(displacements)
    steady_count = sum(abs(value / normal_displacement - 1) <= _MAX_SPEED_DEVIATION for value in displacements)
    if normal_displacement < _MIN_DISPLACEMENT or steady_count < _MIN_STEADY_STEPS:
        return Fraction(0)
    step_count = step.displacement / normal_displacement
    missing_frames = step_count - float(step.measured.span.display_interval.duration / normal_duration)
    missing_count = round(missing_frames)
    is_integral = abs(missing_frames - missing_count) <= _MAX_ROUNDING_ERROR and round(step_count) >= 1
    return missing_count * normal_duration if is_integral and abs(missing_count) <= _MAX_DROPPED_FRAMES else Fraction(0)
