"""Computing the output's timeline and segments from the requested rate and range and the container's limits."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from mvfi_cli.common.options import (
    MAX_FACTOR,
    MAX_OUTPUT_FRAME_RATIO,
    MAX_RATE,
    MIN_OUTPUT_FRAME_LIMIT,
    InputOptions,
    TimingOptions,
)
from mvfi_cli.common.speed_ramp import NO_RAMP, SpeedPoint, SpeedRamp
from mvfi_cli.common.timeline import Timeline, format_timestamp
from mvfi_cli.media.decode.source import Source, StreamTiming
from mvfi_cli.media.encode.containers import GIF, GIF_MIN_DELAY, WEBP, Container
from mvfi_cli.media.encode.webp import WEBP_MIN_DELAY
from mvfi_cli.media.mux.stream_copier import Retiming
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.positions import resolve_position
from mvfi_models.errors import MvfiError

# MP4 stores a frame's duration in 32 bits, which at this time base is still over half an hour.
_MIN_TIME_BASE = Fraction(1, 1_000_000)
_MAX_RATE_DENOMINATOR = 1 << 16

# The source times of the first frame and of the end. An end of None is the end of the input.
type TimeRange = tuple[Fraction, Fraction | None]


@dataclass(frozen=True)
class OutputTiming:
    """When each frame, track and segment of the output begins."""

    timeline: Timeline
    retiming: Retiming
    frame_rate: Fraction
    """Output frames per second; the nominal rate if it is variable."""
    frame_count: int | None
    """The estimated number of output frames, or None if the input is a pipe."""
    segment_starts: tuple[Fraction, ...]
    """The source time at which each segment begins."""
    warnings: tuple[str, ...]


def find_time_range(source: Source, options: InputOptions) -> TimeRange:
    """Return the range of the frames that begin in [`options.start`, `options.end`). Raise MvfiError if it is empty."""
    timing = source.timing
    start = source.find_frame_time(timing.zero_time + options.start) if options.start else timing.first_frame_time
    start_text = f"--start ({float(options.start or 0):g})"
    if start is None:
        raise MvfiError(f"{start_text} is after the last frame of {source.name}")
    if options.end is None:
        return start, None
    stop = source.find_frame_time(timing.zero_time + options.end)
    if stop is not None and stop <= start:
        raise MvfiError(f"{source.name} has no frame between {start_text} and --end ({float(options.end):g})")
    return start, stop


def compute_output_timing(
    source: Source,
    destination: Destination,
    time_range: TimeRange,
    input_options: InputOptions,
    timing_options: TimingOptions,
) -> OutputTiming:
    """Return the timing of `time_range` in `destination`. Raise MvfiError if a rate or frame limit is exceeded."""
    timing = source.timing
    container = destination.container
    multiplier = timing_options.rate_multiplier
    factor = ceil(multiplier)  # only a variable rate uses it, and requires an integer
    start, stop = (timing.frame_duration / 2, timing.frame_duration) if destination.is_single_image else time_range

    speed, ramp = _compute_speed(source, timing_options)
    # Durations are in source seconds, or the playback seconds of `ramp`; multiplying by `stretch` gives output seconds.
    frame_duration = speed * (1 / timing_options.fps if timing_options.fps else timing.frame_duration / multiplier)
    stretch = _compute_slow_motion_stretch(timing, frame_duration) if timing_options.slow else 1 / speed
    is_constant_rate = timing_options.is_resampled or timing.is_constant_rate or container.requires_constant_rate
    min_frame_duration = frame_duration
    if not is_constant_rate:
        min_frame_duration = (timing.min_frame_duration or timing.frame_duration) / factor
    warnings = _describe_unused_ramp(timing, ramp, time_range)
    min_delay = _get_min_frame_delay(container)
    if min_delay and min_frame_duration * stretch < min_delay:
        frame_duration = min_delay / stretch
        is_constant_rate = True
        warnings.append(f"the {container.name} has {1 / min_delay} frames per second, the maximum that browsers play")
    frame_rate = 1 / (frame_duration * stretch)
    if frame_rate > MAX_RATE:
        raise MvfiError(f"the output would have {float(frame_rate):g} fps and the limit is {MAX_RATE}; try --slow")

    time_base = _select_time_base(timing, container, frame_rate if is_constant_rate else None, factor, stretch)
    timeline = Timeline(
        start, start, stop, frame_duration if is_constant_rate else None, factor, stretch, time_base, ramp
    )
    is_segmented = not (destination.is_streamed or container.is_animation)
    frame_count, segment_starts = _divide_timeline(
        source, timeline, timing_options.segment_frames if is_segmented else None
    )
    return OutputTiming(
        timeline=timeline,
        retiming=_compute_retiming(timing, container, timeline, input_options),
        frame_rate=frame_rate.limit_denominator(_MAX_RATE_DENOMINATOR),
        frame_count=frame_count,
        segment_starts=segment_starts,
        warnings=tuple(warnings),
    )


def _compute_speed(source: Source, options: TimingOptions) -> tuple[Fraction, SpeedRamp]:
    """Return the constant speed and the ramp that `options` request. At most one of them changes the speed."""
    speeds = {speed for _, speed in options.speed_points}
    if len(speeds) <= 1:
        return next(iter(speeds), Fraction(1)), NO_RAMP
    points = [
        SpeedPoint(source.timing.zero_time + resolve_position(source, position, "--speed"), speed)
        for position, speed in options.speed_points
    ]
    return Fraction(1), SpeedRamp(points)


def _describe_unused_ramp(timing: StreamTiming, ramp: SpeedRamp, time_range: TimeRange) -> list[str]:
    start, stop = time_range
    if stop is None and timing.duration is not None:
        stop = timing.first_frame_time + timing.duration
    if ramp.points and (ramp.points[-1].time <= start or (stop is not None and ramp.points[0].time >= stop)):
        return ["the speed is constant: the times in --speed count from the input's start, and lie outside the range"]
    return []


def _compute_slow_motion_stretch(timing: StreamTiming, frame_duration: Fraction) -> Fraction:
    """Return the stretch at which frames `frame_duration` source seconds apart play at the input's rate."""
    stretch = timing.frame_duration / frame_duration
    if not 1 < stretch <= MAX_FACTOR:
        raise MvfiError(
            f"with --slow, --fps ({float(1 / frame_duration):g}) must be above the input's "
            f"{float(1 / timing.frame_duration):g} and at most {MAX_FACTOR} times that"
        )
    return stretch


def _get_min_frame_delay(container: Container) -> Fraction | None:
    if container is GIF:
        return GIF_MIN_DELAY
    return WEBP_MIN_DELAY if container is WEBP else None


def _select_time_base(
    timing: StreamTiming, container: Container, constant_rate: Fraction | None, factor: int, stretch: Fraction
) -> Fraction:
    """Return the largest time base in which every output timestamp is an integer."""
    if constant_rate:
        time_base = 1 / constant_rate
    elif container.time_base:
        time_base = container.time_base
    else:
        timestamp_resolution = (timing.time_base or timing.frame_duration) * stretch / factor
        time_base = Fraction(1, timestamp_resolution.denominator)
    if container.requires_constant_rate or time_base.denominator <= _MIN_TIME_BASE.denominator:
        return time_base
    return _MIN_TIME_BASE


def _compute_retiming(
    timing: StreamTiming, container: Container, timeline: Timeline, options: InputOptions
) -> Retiming:
    """Return the timestamp mapping of the other tracks, which may begin before the first frame and outlast the last."""
    requested_start = timing.zero_time + (options.start or 0)
    requires_aligned_start = container.requires_constant_rate  # such a container stores no timestamps
    starts_with_video = requested_start > timing.first_frame_time or container.is_video_only or requires_aligned_start
    zero_time = timeline.origin if starts_with_video else requested_start
    stop = timeline.stop
    if stop is None and options.end is not None and timing.duration:
        stop = max(timing.zero_time + options.end, timing.first_frame_time + timing.duration)
    return Retiming(
        zero_time,
        timeline.stretch,
        is_start_trimmed=bool(options.start),
        stop=stop,
        ramp=timeline.ramp,
        requires_aligned_start=requires_aligned_start,
    )


def _divide_timeline(
    source: Source, timeline: Timeline, frames_per_segment: int | None
) -> tuple[int | None, tuple[Fraction, ...]]:
    """Return the estimated output frame count and the segments' start times.

    There is one segment if `frames_per_segment` is None or the duration of `source` is unknown.
    """
    timing = source.timing
    if timing.duration is None or timing.frame_count is None:
        return None, (timeline.origin,)
    stop = timing.first_frame_time + timing.duration if timeline.stop is None else timeline.stop
    mean_frame_duration = timing.duration / (timing.frame_count * timeline.factor)
    if timeline.frame_duration:
        frame_count = max(1, timeline.count_frames_before(stop))
    else:
        frame_count = max(1, ceil((stop - timeline.origin) / mean_frame_duration))
    frame_limit = max(MIN_OUTPUT_FRAME_LIMIT, MAX_OUTPUT_FRAME_RATIO * timing.frame_count)
    if frame_count > frame_limit:
        raise MvfiError(
            f"{source.name} has {timing.frame_count} frames over {format_timestamp(timing.duration)}, and the output "
            f"would have {frame_count}; the limit is {frame_limit}. Check its timestamps, or use --end or a lower rate"
        )
    if frames_per_segment is None:
        return frame_count, (timeline.origin,)
    # Rounding merges a short remainder into the last segment: encoders assign other DTS offsets to very short runs.
    segment_count = max(1, round(frame_count / frames_per_segment))
    first_indices = range(0, segment_count * frames_per_segment, frames_per_segment)
    if timeline.frame_duration:
        return frame_count, tuple(map(timeline.compute_frame_time, first_indices))
    return frame_count, tuple(timeline.origin + index * mean_frame_duration for index in first_indices)
