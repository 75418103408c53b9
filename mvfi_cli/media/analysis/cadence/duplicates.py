"""Detecting irregular repeats by comparing each difference with the motion around it and with the clip's noise."""

from collections.abc import Iterable, Iterator, Sequence

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.differences import UNKNOWN_DIFFERENCE, MeasuredSpan, merge_flagged_repeats
from mvfi_cli.media.analysis.cadence.patterns import MIN_MOTION_DIFFERENCE, MIN_MOTION_TO_REPEAT_RATIO
from mvfi_cli.media.analysis.spans import MAX_DRAWING_FRAMES, Transition

_STATIC_TRANSITIONS = (Transition.REPEAT, Transition.IDENTICAL)
_MIN_RATIO_FOR_STATIC_FRAMES = 1.5
# Noise is spread evenly over the regions, unlike slow motion: its peak is at most this multiple of the median.
_MAX_NOISE_PEAK_RATIO = 3.0
_KEYFRAME_DIFFERENCE = 2.0  # in 8-bit levels; added to the noise, because a keyframe requantizes the detail


def merge_duplicates(spans: Iterable[MeasuredSpan]) -> Iterator[MeasuredSpan]:
    """Merge the `spans` of each picture that is displayed up to MAX_DRAWING_FRAMES times."""

    def flag_repeats() -> Iterator[tuple[MeasuredSpan, bool]]:
        center = MAX_DRAWING_FRAMES
        for window in iter_windows(spans, center, MAX_DRAWING_FRAMES - 1):
            measured = window[center]
            assert measured
            candidates = (
                window[start - 1 : start + frame_count]
                for frame_count in range(2, MAX_DRAWING_FRAMES + 1)
                for start in range(center - frame_count + 1, center)
            )
            yield measured, any(map(_is_duplicate_run, candidates))

    return merge_flagged_repeats(flag_repeats())


def _is_duplicate_run(window: Sequence[MeasuredSpan | None]) -> bool:
    """Return whether the spans of `window` but the first show one picture, which differs from both its neighbors."""
    before, *inner_spans, last = window
    repeats = [measured for measured in inner_spans if measured]
    if not last or not last.span.next_frame or len(repeats) < len(inner_spans):
        return False
    if any(measured.span.transition not in (*_STATIC_TRANSITIONS, Transition.MOTION) for measured in repeats):
        return False
    if last.span.transition is Transition.HOLD or (before and before.span.transition is Transition.IDENTICAL):
        return False
    bounds = before.difference if before else UNKNOWN_DIFFERENCE, last.difference
    motion_peak = min(bound.peak for bound in bounds)
    trimmed_motion_peak = min(bound.trimmed_peak for bound in bounds)
    has_static_bound = any(bound and bound.span.transition in _STATIC_TRANSITIONS for bound in (before, last))
    for measured in repeats:
        difference = measured.difference
        noise_limit = _MAX_NOISE_PEAK_RATIO * difference.median + _KEYFRAME_DIFFERENCE
        is_static = measured.span.transition in _STATIC_TRANSITIONS and not has_static_bound
        if not (
            (is_static and _MIN_RATIO_FOR_STATIC_FRAMES * difference.peak <= motion_peak)
            or _is_noise(difference.peak, motion_peak, noise_limit)
            or _is_noise(difference.trimmed_peak, trimmed_motion_peak, noise_limit)
        ):
            return False
    return True


def _is_noise(level: float, motion_level: float, noise_limit: float) -> bool:
    return level <= noise_limit and motion_level >= max(MIN_MOTION_DIFFERENCE, MIN_MOTION_TO_REPEAT_RATIO * level)
