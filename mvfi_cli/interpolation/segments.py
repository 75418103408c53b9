"""Rendering a range of segments. This requires only the plan and a model, so any process can render any range."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, groupby, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import av

from mvfi_cli.common.options import Options
from mvfi_cli.common.threads import consume_in_thread, prefetch_items
from mvfi_cli.interpolation.model import Model
from mvfi_cli.interpolation.motion_blur import ExposureBlender, ExposureTimeline
from mvfi_cli.interpolation.renderer import OutputFrame, Renderer
from mvfi_cli.media.analysis.cadence.stage import recover_cadence
from mvfi_cli.media.analysis.cadence.telecine import match_fields
from mvfi_cli.media.analysis.spans import FrameSpan, classify_transitions, close_loop, merge_repeats
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import CONTEXT_FRAMES, StreamTiming, TimedFrame
from mvfi_cli.media.frames.float_frames import convert_for_encoder
from mvfi_cli.media.frames.layout import count_frame_bytes
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.output.plan import Plan
from mvfi_cli.media.output.segment_files import SegmentFile, SegmentStats

if TYPE_CHECKING:
    from mvfi_cli.flow.video import SpanFilter


def write_segments(
    plan: Plan,
    model: Model,
    directory: Path,
    indices: range,
    on_frame: Callable[[], None],
    span_filter: "SpanFilter" = iter,
) -> None:
    """Render the segments `indices` into `directory`, saving each as soon as it is complete."""

    def find_segment_index(frame: OutputFrame) -> int:
        return bisect_right(plan.timing.segment_starts, frame.display_interval.start) - 1

    def save_frames(frames: Iterable[OutputFrame]) -> None:
        empty_indices = set(indices)  # a segment that lies within one long frame has no frames
        for index, segment_frames in groupby(frames, find_segment_index):
            stats = SegmentStats()
            SegmentFile(directory, index).write_packets(encode_segment(plan, segment_frames, stats), stats)
            empty_indices.remove(index)
        for index in empty_indices:
            SegmentFile(directory, index).write_packets((), SegmentStats())

    render_segments(plan, model, indices, save_frames, on_frame, span_filter)


def render_segments(
    plan: Plan,
    model: Model,
    indices: range,
    consume_frames: Callable[[Iterable[OutputFrame]], None],
    on_frame: Callable[[], None],
    span_filter: "SpanFilter",
) -> None:
    """Render the frames of the segments `indices`, and pass them to `consume_frames`.

    Decoding and `consume_frames` each run in a background thread. Inference, `span_filter` and `on_frame`, which is
    called after each frame, run in the calling thread.
    """
    segment_starts = plan.timing.segment_starts
    stop = segment_starts[indices.stop] if indices.stop < len(segment_starts) else plan.timing.timeline.stop
    timeline = replace(plan.timing.timeline, start=segment_starts[indices.start], stop=stop)
    if plan.options.timing.shutter:
        timeline = ExposureTimeline.from_plan(plan, timeline)
    renderer = Renderer(model, plan.properties, plan.options.inference, plan.options.encoder.compare)
    with (
        prefetch_items(read_spans(plan, timeline.start), _count_span_bytes, may_block=not plan.source.files) as spans,
        consume_in_thread(consume_frames, lambda output: count_frame_bytes(output.frame)) as put_frame,
    ):
        frames = renderer.render_frames(span_filter(spans), timeline)
        if isinstance(timeline, ExposureTimeline):
            frames = ExposureBlender(plan, timeline, model.device).blend_samples(frames)
        for frame in frames:
            put_frame(frame)
            on_frame()


def encode_segment(plan: Plan, frames: Iterable[OutputFrame], stats: SegmentStats) -> Iterator[av.Packet]:
    """Yield the packets of the segment that consists of `frames`, updating `stats` as the frames are consumed."""
    timeline = plan.timing.timeline
    encoding = plan.mux_config.encoding
    zero_time = plan.source.timing.zero_time
    expected_size = plan.source.properties.width, plan.source.properties.height

    def iter_encoder_inputs() -> Iterator[tuple[av.VideoFrame, int, int]]:
        for output in frames:
            stats.frame_count += 1
            if output.is_interpolated:
                stats.interpolated_count += 1
            stats.cut_times += [float(time - zero_time) for time in output.cut_times]
            stats.corruption_times += [float(time - zero_time) for time in output.corruption_times]
            for event in output.events:
                stats.event_counts[event] = stats.event_counts.get(event, 0) + 1
            stats.is_resized |= output.source_frame.decoded_size[:2] != expected_size
            start, end = output.display_interval
            frame = convert_for_encoder(output.frame, encoding.pixel_format)
            yield frame, timeline.compute_pts(start), timeline.compute_pts(end)

    return encoding.encode_frames(iter_encoder_inputs())


def read_spans(plan: Plan, start: Fraction) -> Iterator[FrameSpan]:
    """Yield the analyzed spans of the source, beginning with the context before `start` seconds."""
    with wrap_io_errors(f"cannot read {plan.source.name}"):
        frames = _read_frames(plan, start)
        spans = _classify_loop(plan, frames, start) if plan.options.timing.loop else _classify_frames(plan, frames)
        yield from refine_spans(spans, plan.options, plan.source.timing, _detects_cuts(plan))


def refine_spans(
    spans: Iterable[FrameSpan], options: Options, timing: StreamTiming, detects_cuts: bool
) -> Iterable[FrameSpan]:
    """Apply the cadence stage and `--dedup`, as far as `options` enable them, to the single-frame `spans`."""
    if options.input.cadence:
        cut_threshold = options.timing.cut_threshold if detects_cuts else None
        return recover_cadence(spans, timing, options.timing.dedup, cut_threshold)
    return merge_repeats(spans) if options.timing.dedup else spans


def _detects_cuts(plan: Plan) -> bool:
    is_image_pair = len(plan.source.files) == 2  # a pair is interpolated however much its images differ
    return plan.options.timing.cuts and not is_image_pair


def _classify_frames(plan: Plan, frames: Iterable[TimedFrame]) -> Iterator[FrameSpan]:
    return classify_transitions(frames, _detects_cuts(plan), plan.options.timing.cut_threshold)


def _classify_loop(plan: Plan, frames: Iterable[TimedFrame], start: Fraction) -> Iterator[FrameSpan]:
    """Treat the selected range as a complete clip, whose last frame is followed by its first."""
    origin = plan.timing.timeline.origin
    stop = plan.timing.timeline.stop
    frames = (frame for frame in frames if frame.display_interval.start >= origin)
    frames = takewhile(lambda frame: stop is None or frame.display_interval.start < stop, frames)
    spans = _classify_frames(plan, frames)
    if start == origin:  # a pipe cannot be read twice
        first_span = next(spans)
        return close_loop(chain([first_span], spans), first_span.frames[0])
    first_frame = next(frame for frame in _read_frames(plan, origin) if frame.display_interval.start >= origin)
    return close_loop(spans, first_frame)


def _read_frames(plan: Plan, start: Fraction) -> Iterator[TimedFrame]:
    """Return normalized frames from CONTEXT_FRAMES before `start`. Earlier frames are dropped before normalization."""
    frames = plan.source.decode_frames(start)
    leading_frames: deque[TimedFrame] = deque(maxlen=CONTEXT_FRAMES + 1)
    for frame in frames:
        leading_frames.append(frame)
        if frame.display_interval.end > start:
            break
    drained_frames = (leading_frames.popleft() for _ in range(len(leading_frames)))
    frames = chain(drained_frames, frames)
    if plan.options.input.cadence:
        frames = match_fields(frames)
    return normalize_frames(frames, plan.source.properties, plan.properties)


def _count_span_bytes(span: FrameSpan) -> int:
    return sum(count_frame_bytes(timed_frame.frame) for timed_frame in span.frames)
