"""Soft telecine: film frames that flags extend to two and three fields in turn, which their timestamps reflect."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.decode.source import StreamTiming

_FIELD_DURATIONS = (Fraction(1001, 60000), Fraction(1, 60))
_FIELDS_PER_FRAME = Fraction(5, 2)
_TOLERANCE_SECONDS = Fraction(3, 2000)  # Matroska rounds to milliseconds
_MIN_FRAME_COUNT = 6
_MIN_ALTERNATION_FRACTION = 0.25  # of the intervals, for each of 2:3 and 3:2; pure film has 0.5
_MIN_FIELD_ALIGNED_FRACTION = 0.8
_MAX_DEVIATION_FIELDS = 1.2  # up to which rounding to the film's rate gives each frame a time of its own


def infer_film_timing(timing: StreamTiming, timestamps: np.ndarray) -> StreamTiming:
    """Return `timing` at the film's rate if most of the sorted `timestamps` have 3:2 pulldown, else unchanged.

    The rate stays variable if the pattern breaks, as it does on a disc that mixes film and video.
    """
    if not timing.time_base or len(timestamps) < _MIN_FRAME_COUNT:
        return timing
    seconds = (timestamps - timestamps[0]) * float(timing.time_base)
    gaps = np.diff(seconds)
    is_short, is_long = (np.abs(gaps - float(count * _FIELD_DURATIONS[0])) <= _TOLERANCE_SECONDS for count in (2, 3))
    alternations = is_short[:-1] & is_long[1:], is_long[:-1] & is_short[1:]
    if (
        min(map(np.mean, alternations)) < _MIN_ALTERNATION_FRACTION
        or np.mean(is_short | is_long) < _MIN_FIELD_ALIGNED_FRACTION
    ):
        return timing
    deviations = [
        np.abs(seconds / float(field_duration) - np.arange(len(seconds)) * float(_FIELDS_PER_FRAME))
        for field_duration in _FIELD_DURATIONS
    ]
    # A short clip fits both rates, and NTSC is far more common.
    rounding_error = float(timing.time_base / _FIELD_DURATIONS[1])
    index = int(deviations[1].max() <= 0.5 + rounding_error < deviations[0].max())
    if deviations[index].max() > _MAX_DEVIATION_FIELDS:
        return replace(timing, frame_duration=_FIELDS_PER_FRAME * _FIELD_DURATIONS[0], is_soft_telecine=True)
    film_timing = StreamTiming.from_rate(1 / (_FIELDS_PER_FRAME * _FIELD_DURATIONS[index]), len(timestamps))
    return replace(
        film_timing, first_frame_time=timing.first_frame_time, zero_time=timing.zero_time, is_soft_telecine=True
    )


def equalize_pulldown_times[T](frames: Iterable[tuple[Fraction, T]]) -> Iterator[tuple[Fraction, T]]:
    """Yield `frames`, pairs of (seconds, frame), with the times of a 3:2 pattern spaced evenly."""
    for window in iter_windows(frames, 2, 2):
        _, previous, current, following, _ = window
        assert current
        time, frame = current
        gaps = [second[0] - first[0] if first and second else None for first, second in pairwise(window)]
        if previous and following:
            if _has_field_counts(gaps[:3], (2, 3, 2)) or _has_field_counts(gaps[1:], (3, 2, 3)):
                time = (previous[0] + following[0]) / 2
        elif _has_field_counts(gaps[:2], (2, 3)):
            time -= _FIELD_DURATIONS[0] / 2
        yield time, frame


def _has_field_counts(gaps: Iterable[Fraction | None], field_counts: Iterable[int]) -> bool:
    return all(
        gap is not None and abs(gap - count * _FIELD_DURATIONS[0]) <= _TOLERANCE_SECONDS
        for gap, count in zip(gaps, field_counts, strict=True)
    )
