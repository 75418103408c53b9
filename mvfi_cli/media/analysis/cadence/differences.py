"""Measuring the difference between consecutive frames on a scale at which grain mostly averages out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.cadence.events import REPEAT_EVENT
from mvfi_cli.media.analysis.spans import FrameSpan
from mvfi_cli.media.frames.float_frames import create_preview, is_float_frame

_WIDTH = 160
_HEIGHT = 96
_REGION_SIDE = 8
_MAX_OVERLAY_AREA = 0.08  # the fraction of the regions that a counter or a clock may cover


class Difference(NamedTuple):
    """Statistics of the RMS luma differences in the regions of two frames, in 8-bit levels."""

    peak: float
    trimmed_peak: float
    """The maximum without the regions that a small overlay could cover."""
    mean: float
    median: float


UNKNOWN_DIFFERENCE = Difference(inf, inf, inf, inf)


@dataclass(frozen=True)
class MeasuredSpan:
    """A span at its stored time, with the results of the analysis so far."""

    span: FrameSpan
    difference: Difference
    """From the last frame of `span` to the next frame."""
    capture_time: Fraction
    """The recovered time of the picture, in source seconds."""
    has_cadence: bool = False


class LumaScaler:
    """Resizes the luma of frames to `width` x `height`, reusing one swscale context."""

    def __init__(self, width: int = _WIDTH, height: int = _HEIGHT) -> None:
        self._width = width
        self._height = height
        self._reformatter = VideoReformatter()

    def scale_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the luma of `frame` in 8-bit levels, float32 (height, width)."""
        if is_float_frame(frame):
            frame = create_preview(frame, min_side=2 * self._width)
        scaled = self._reformatter.reformat(
            frame, self._width, self._height, "gray16le", "ITU601", "ITU601", interpolation="AREA", threads=1
        )
        return scaled.to_ndarray().astype(np.float32) / 257


def compute_difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """Compare two results of `LumaScaler.scale_frame` at the default size."""
    squares = np.square(first - second).reshape(_HEIGHT // _REGION_SIDE, _REGION_SIDE, -1, _REGION_SIDE)
    levels = np.sort(np.sqrt(squares.sum(axis=1).sum(axis=2)), axis=None) / _REGION_SIDE
    trimmed_peak = levels[-1 - round(_MAX_OVERLAY_AREA * len(levels))]
    return Difference(float(levels[-1]), float(trimmed_peak), float(levels.mean()), float(levels[len(levels) // 2]))


def measure_spans(spans: Iterable[FrameSpan]) -> Iterator[MeasuredSpan]:
    """Yield each of the single-frame `spans` with its difference from the next one."""
    scaler = LumaScaler()
    for current, following in iter_windows(((span, scaler.scale_frame(span.frames[0].frame)) for span in spans), 0, 1):
        assert current
        span, luma = current
        difference = compute_difference(luma, following[1]) if following else UNKNOWN_DIFFERENCE
        yield MeasuredSpan(span, difference, span.display_interval.start)


def merge_flagged_repeats(flagged_spans: Iterable[tuple[MeasuredSpan, bool]]) -> Iterator[MeasuredSpan]:
    """Merge each span whose flag is set into its predecessor, of which it is a repeat."""
    pending = None
    for measured, is_repeat in flagged_spans:
        if pending and is_repeat:
            frames = pending.span.frames + measured.span.frames
            events = (*pending.span.events, *measured.span.events, REPEAT_EVENT)
            span = replace(measured.span, frames=frames, events=events)
            pending = replace(pending, span=span, difference=measured.difference)
            continue
        if pending:
            yield pending
        pending = measured
    if pending:
        yield pending
