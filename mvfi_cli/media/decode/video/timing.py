"""Inferring a video stream's frame rate and duration from its packets' timestamps."""

from fractions import Fraction

import av
import numpy as np

from mvfi_cli.common.options import MAX_RATE
from mvfi_cli.media.decode.source import DEFAULT_RATE, StreamTiming
from mvfi_cli.media.decode.video.scan import PacketScan
from mvfi_cli.media.frames.libav import get_time_base, to_fraction

_ANIMATION_FORMATS = ("gif", "apng", "webp_anim")


def infer_timing(
    stream: av.VideoStream, scan: PacketScan, timestamps: np.ndarray, first_pts: int | None
) -> StreamTiming:
    """Return the timing of `stream` from the sorted `timestamps` of its frames.

    `first_pts` is that of the first decoded frame. The rates in the headers are used only if the timestamps match them.
    """
    container = stream.container
    assert isinstance(container, av.container.InputContainer)
    time_base = get_time_base(stream)
    first_frame_time = int(timestamps[0] if first_pts is None else first_pts) * time_base
    zero_time = min(first_frame_time, Fraction(max(0, container.start_time or 0), av.time_base))
    last_duration = scan.last_duration * time_base
    frame_count = len(timestamps)
    gaps = np.diff(timestamps)
    if not len(gaps):
        duration = last_duration or 1 / (get_declared_rate(stream) or DEFAULT_RATE)
        return StreamTiming(first_frame_time, duration, 1, duration, zero_time=zero_time)

    median_duration = int(np.sort(gaps)[len(gaps) // 2]) * time_base
    declared_durations = [1 / rate for rate in map(to_fraction, (stream.guessed_rate, stream.average_rate)) if rate]
    has_duplicate_pts = len(scan.pts) > len(np.unique(scan.pts))
    is_animation = container.format.name in _ANIMATION_FORMATS
    if not has_duplicate_pts:
        for candidate in (*declared_durations, median_duration):
            is_last_frame_held = last_duration > candidate * 3 / 2 or (is_animation and last_duration != candidate)
            if _is_constant_rate(timestamps, candidate / time_base) and not is_last_frame_held:
                duration = frame_count * candidate
                return StreamTiming(first_frame_time, candidate, frame_count, duration, zero_time=zero_time)

    tolerance = min(time_base, median_duration / 8)
    matches = (candidate for candidate in declared_durations if abs(candidate - median_duration) <= tolerance)
    frame_duration = next(matches, median_duration)
    last_duration = last_duration or frame_duration
    return StreamTiming(
        first_frame_time=first_frame_time,
        frame_duration=frame_duration,
        frame_count=frame_count,
        duration=int(timestamps[-1] - timestamps[0]) * time_base + last_duration,
        is_constant_rate=False,
        min_frame_duration=min(int(gaps.min()) * time_base, last_duration),
        time_base=time_base,
        zero_time=zero_time,
    )


def get_declared_rate(stream: av.VideoStream) -> Fraction | None:
    """Return the first frame rate below MAX_RATE that the codec or the container of `stream` declares."""
    rates = map(to_fraction, (stream.codec_context.framerate, stream.average_rate, stream.guessed_rate))
    return next((rate for rate in rates if rate and rate < MAX_RATE), None)


def _is_constant_rate(timestamps: np.ndarray, increment: Fraction) -> bool:
    """Return whether `timestamps` advance by `increment` per frame, apart from rounding to integers."""
    jitter = np.ptp(timestamps - timestamps[0] - np.arange(len(timestamps)) * float(increment))
    return bool(jitter <= min(1.001, increment / 8))
