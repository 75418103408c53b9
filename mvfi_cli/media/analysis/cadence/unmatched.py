"""Detecting frame pairs that are no scene cut but have no correspondence: blank frames and jump cuts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import av
import numpy as np

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.coarse_flow import CoarseFlow
from mvfi_cli.media.analysis.cadence.differences import LumaScaler, MeasuredSpan
from mvfi_cli.media.analysis.spans import Transition

_RADIUS = 4  # transitions on either side; enough to include two with motion in animation on fours
_MIN_DIFFERENCE = 3.0  # the mean over the regions, in 8-bit levels
_MIN_DIFFERENCE_RATIO = 1.3  # to the adjacent transitions
_MIN_FLASH_RATIO = 2.0  # the same if one of them is as large, which a short burst of motion also causes
_MIN_UNMATCHED_AREA = 0.02
_MIN_UNMATCHED_RATIO = 4.0  # to the adjacent transitions
_MAX_BLANK_DEVIATION = 1.5  # the standard deviation of a blank frame's luma, in 8-bit levels
_MIN_BLANK_DIFFERENCE = 16.0  # the median over the regions; the steps of a fade are smaller
_LETTERBOX_MARGIN = 0.15


def mark_unmatched(spans: Iterable[MeasuredSpan], threshold: float) -> Iterator[MeasuredSpan]:
    """Yield `spans`, holding each frame that has no correspondence in the next. A lower `threshold` holds more."""
    flow = CoarseFlow()
    scaler = LumaScaler()
    for window in iter_windows(spans, _RADIUS, _RADIUS):
        measured = window[_RADIUS]
        assert measured
        transition = None
        if measured.span.transition is Transition.MOTION:
            frames = (endpoint.frame for endpoint in measured.span.endpoints)
            is_large = measured.difference.median >= _MIN_BLANK_DIFFERENCE * threshold
            if is_large and sum(_is_blank(frame, scaler) for frame in frames) == 1:
                transition = Transition.UNMATCHED
            else:
                before, after = (
                    [other for other in side if other and other.span.next_frame]
                    for side in (window[:_RADIUS], window[_RADIUS + 1 :])
                )
                if before and after:  # with one side only, a jump looks like the start or the end of fast motion
                    transition = _classify_jump(measured, before + after, flow, threshold)
        if transition:
            measured = replace(measured, span=replace(measured.span, transition=transition, next_frame=None))
        yield measured


def _is_blank(frame: av.VideoFrame, scaler: LumaScaler) -> bool:
    luma = scaler.scale_frame(frame)
    top, left = (round(_LETTERBOX_MARGIN * side) for side in luma.shape)
    return bool(np.std(luma[top:-top, left:-left]) <= _MAX_BLANK_DEVIATION)


def _classify_jump(
    measured: MeasuredSpan, neighbors: Sequence[MeasuredSpan], flow: CoarseFlow, threshold: float
) -> Transition | None:
    """Return CUT for a jump cut, UNMATCHED for one side of a flash or an inserted frame, and otherwise None."""
    # The baseline is the second largest, so that the other side of an inserted frame does not mask this one.
    *_, baseline, largest = sorted(neighbors, key=lambda other: other.difference.mean)
    # A longer interval, as before a frame that the recorder dropped, explains a larger difference.
    duration_ratio = measured.span.display_interval.duration / baseline.span.display_interval.duration
    difference = measured.difference.mean / max(1.0, float(duration_ratio))
    is_isolated = difference >= _MIN_DIFFERENCE_RATIO**threshold * largest.difference.mean
    stands_out = is_isolated or difference >= _MIN_FLASH_RATIO**threshold * baseline.difference.mean
    if difference < _MIN_DIFFERENCE * threshold or not stands_out:
        return None

    def measure_area(pair: MeasuredSpan) -> float:
        first, second = pair.span.endpoints
        return flow.measure_unmatched_area(first.frame, second.frame)

    area = measure_area(measured)
    max_normal_area = area / _MIN_UNMATCHED_RATIO**threshold
    if area < _MIN_UNMATCHED_AREA * threshold or measure_area(baseline) > max_normal_area:
        return None
    return Transition.CUT if is_isolated else Transition.UNMATCHED
