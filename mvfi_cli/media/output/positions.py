"""Converting the frame numbers and timecodes of `--start`, `--end` and `--speed` to seconds of one source."""

from dataclasses import replace
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from mvfi_cli.common.options import FrameNumber, InputOptions, Options, Position
from mvfi_cli.common.timecode import Timecode, get_nominal_rate
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.decode.video.scan import scan_packets
from mvfi_cli.media.decode.video.source import VideoSource
from mvfi_cli.media.frames.libav import open_input
from mvfi_cli.media.mux.tags import find_timecode
from mvfi_models.errors import MvfiError, UsageError


def resolve_positions(source: Source, options: Options) -> Options:
    """Return `options` with every position in seconds. Raise MvfiError for one that `source` cannot have."""
    speed_points = tuple(
        (resolve_position(source, position, "--speed"), speed) for position, speed in options.timing.speed_points
    )
    return replace(
        options, input=resolve_range(source, options.input), timing=replace(options.timing, speed_points=speed_points)
    )


def resolve_range(source: Source, options: InputOptions) -> InputOptions:
    """Return `options` with `start_frame` and `end_frame` converted to `start` and `end`."""
    start = options.start
    end = options.end
    if options.start_frame:
        start = resolve_position(source, options.start_frame, "--start")
        timing = source.timing
        if timing.duration is not None and timing.zero_time + start >= timing.first_frame_time + timing.duration:
            raise MvfiError(f"--start ({options.start_frame}) is after the last frame of {source.name}")
    if options.end_frame:
        end = resolve_position(source, options.end_frame, "--end")
    if end is not None and end <= (start or 0):
        end_text = options.end_frame or f"{float(end):g}"
        start_text = options.start_frame or f"{float(start or 0):g}"
        raise UsageError(f"--end ({end_text}) must be greater than --start ({start_text})")
    return replace(options, start=start, end=end, start_frame=None, end_frame=None)


def resolve_position(source: Source, position: Position, flag: str) -> Fraction:
    """Return `position` in seconds after the zero time of `source`. An error names `flag`."""
    timing = source.timing
    if isinstance(position, FrameNumber):
        return _find_frame_start(source, position.index) - timing.zero_time
    if isinstance(position, Timecode):
        offset = _count_frames_before(source, position, flag) * timing.frame_duration
        return timing.first_frame_time + offset - timing.zero_time
    return position


def _find_frame_start(source: Source, index: int) -> Fraction:
    """Return the source time of frame `index`. Past the last frame, the typical frame duration is assumed."""
    timing = source.timing
    if timing.is_constant_rate or timing.duration is None or timing.frame_count is None:
        return timing.first_frame_time + index * timing.frame_duration
    end = timing.first_frame_time + timing.duration
    if index >= timing.frame_count:
        return end + (index - timing.frame_count) * timing.frame_duration
    if isinstance(source, VideoSource) and source.has_valid_pts and source.time_base:  # no decoding is needed
        with open_input(source.files[0]) as container:
            stream = container.streams[source.stream_index]
            assert isinstance(stream, av.VideoStream)
            timestamps = np.sort(scan_packets(container, stream, source.files[0], None).pts)
        timestamps = timestamps[timestamps >= round(timing.first_frame_time / source.time_base)]
        if len(timestamps) == timing.frame_count:
            return int(timestamps[index]) * source.time_base
    frames = islice(source.decode_frames(timing.first_frame_time), index, None)
    return next((frame.display_interval.start for frame in frames), end)


def _count_frames_before(source: Source, timecode: Timecode, flag: str) -> int:
    """Return the frames from the start timecode of `source`, or else from 00:00:00:00, to `timecode`."""
    frame_rate = 1 / source.timing.frame_duration
    nominal_rate = get_nominal_rate(frame_rate)
    if timecode.frames >= nominal_rate:
        raise MvfiError(f"{flag} ({timecode}) is not a timecode of {source.name}, whose FF is below {nominal_rate}")
    start_timecode = _read_start_timecode(source)
    if start_timecode is None:
        return timecode.to_frame_index(frame_rate)
    index = replace(timecode, is_drop_frame=start_timecode.is_drop_frame).to_frame_index(frame_rate)
    frame_count = index - start_timecode.to_frame_index(frame_rate)
    frames_per_day = Timecode(24, 0, 0, 0, start_timecode.is_drop_frame).to_frame_index(frame_rate)
    if frame_count < 0 and frame_count + frames_per_day > (source.timing.frame_count or 0):
        raise MvfiError(f"{flag} ({timecode}) is before the first frame of {source.name}, which is {start_timecode}")
    return frame_count + frames_per_day if frame_count < 0 else frame_count  # a recording may pass midnight


def _read_start_timecode(source: Source) -> Timecode | None:
    if not isinstance(source, VideoSource):
        return None
    with open_input(source.files[0]) as container:
        return Timecode.from_text(
            find_timecode([*(stream.metadata for stream in container.streams), container.metadata]) or ""
        )
