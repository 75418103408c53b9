"""Writing a flow video: one visualization for each frame of a clip, all on one color scale."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import av

from mvfi_cli.common.options import InputOptions, Options, TimingOptions
from mvfi_cli.common.reporting import ProgressCallback, describe_corruption
from mvfi_cli.common.threads import consume_in_thread
from mvfi_cli.flow.estimator import DEFAULT_VIDEO_MAX_SIDE, FlowEstimator
from mvfi_cli.flow.rendering import FlowStyle
from mvfi_cli.flow.source import FlowSource
from mvfi_cli.media.analysis.spans import FrameSpan
from mvfi_cli.media.decode.input_watch import InputWatch
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import Source, TimedFrame
from mvfi_cli.media.frames.layout import count_frame_bytes
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_cli.media.output.naming import list_destinations
from mvfi_cli.media.output.plan import Plan, make_plan
from mvfi_cli.media.output.positions import resolve_range
from mvfi_cli.media.output.segment_files import SegmentFile, SegmentStats
from mvfi_cli.media.output.writer import OutputWriter
from mvfi_models.errors import MvfiError

if TYPE_CHECKING:
    from mvfi_cli.flow.visualizer import FlowVisualizer

SpanFilter = Callable[[Iterator[FrameSpan]], Iterator[FrameSpan]]
"""Observes the spans of a decoding pass and yields them unchanged."""


@dataclass(frozen=True)
class VideoReport:
    """The summary of a flow video. The field names are the keys that `--json` prints; motion is in pixels."""

    output: str
    frames: int
    mean_motion: float
    largest_motion: float
    scale: float
    seconds: float
    device: str
    model: str
    notes: list[str]


class FlowVideo:
    """The flow video of `clip`. Construction validates `output`, and does not import torch.

    Both ways of writing it call `before_publish` when the video is complete but not yet at its final path, so that an
    interpolation job can publish its two outputs together.
    """

    def __init__(
        self,
        clip: Source,
        output: str | None,
        input_options: InputOptions,
        estimator: FlowEstimator,
        style: FlowStyle,
        overwrite: bool = False,
        protected_paths: Sequence[Path] = (),
        backward: bool = False,
    ) -> None:
        self._start_time = time.monotonic()
        self._estimator = estimator
        self._style = style
        self._backward = backward
        self.output_warnings: list[str] = []
        with wrap_io_errors(f"cannot read {clip.name}"):
            input_watch = InputWatch(clip.files)
        self._source = FlowSource.from_clip(clip)
        options = Options(
            input=input_options, timing=TimingOptions(factor=1), label="flow.backward" if backward else "flow"
        )
        with wrap_io_errors(f"cannot write {output or 'the flow of ' + clip.name}"):
            self.plan = make_plan(self._source, list_destinations(self._source, output, options), options)
            self._writer = OutputWriter(self.plan, input_watch, overwrite, protected_paths)
            self._writer.check_destination(self.plan.timing.frame_count)

    def write_output(
        self, on_progress: ProgressCallback | None = None, before_publish: Callable[[], None] = lambda: None
    ) -> VideoReport:
        """Decode the clip and write the video, calling `on_progress` after each frame."""
        with self._writer.input_watch.attribute_errors():
            visualizer = self._create_visualizer(self._source.clip.properties)
            with (
                self._open_encoder(visualizer, before_publish) as put_frame,
                closing(self._source.decode_frames(self.plan.timing.timeline.start)) as frames,
            ):
                for frame in frames:
                    put_frame(frame)
                    if on_progress:
                        on_progress(visualizer.frame_count, self.plan.timing.frame_count)
        return self._build_report(visualizer)

    @contextmanager
    def open_span_filter(self, properties: VideoProperties, before_publish: Callable[[], None]) -> Iterator[SpanFilter]:
        """Yield a filter that writes the video during another decoding pass, whose frames have `properties`."""
        visualizer = self._create_visualizer(properties)
        with self._open_encoder(visualizer, before_publish) as put_frame:

            def visualize_spans(spans: Iterator[FrameSpan]) -> Iterator[FrameSpan]:
                for span in spans:
                    for frame in visualizer.render_span(span):
                        put_frame(frame)
                    yield span

            yield visualize_spans

    def _create_visualizer(self, properties: VideoProperties) -> "FlowVisualizer":
        from mvfi_cli.flow.visualizer import FlowVisualizer

        _ = self._estimator.network  # an invalid model must fail before anything is written
        clip = self._source.clip
        with wrap_io_errors(f"cannot read {clip.name}"):
            visualizer = FlowVisualizer(
                clip, properties, self.plan.timing.timeline, self._estimator, self._style, self._backward
            )
        self._source.visualizer = visualizer
        return visualizer

    @contextmanager
    def _open_encoder(
        self, visualizer: "FlowVisualizer", before_publish: Callable[[], None]
    ) -> Iterator[Callable[[TimedFrame], None]]:
        """Yield a function that sends a frame to the encoding thread. On success, publish the video."""
        writer = self._writer
        if self.plan.destination.is_streamed:
            with (
                writer.open_stream() as stream,
                consume_in_thread(
                    lambda frames: writer.write_stream(self._encode_frames(frames), stream), _count_bytes
                ) as put_frame,
            ):
                yield put_frame
            before_publish()
            return
        with writer.open_workspace("flow") as workspace:
            segment = SegmentFile(workspace.segment_directory, 0)
            with consume_in_thread(
                lambda frames: segment.write_packets(self._encode_frames(frames), SegmentStats()), _count_bytes
            ) as put_frame:
                yield put_frame
            writer.stage_output(workspace, [segment])
            writer.check_publishable(visualizer.frame_count)
            before_publish()
            self.output_warnings = writer.publish_output(workspace, visualizer.frame_count)

    def _encode_frames(self, frames: Iterable[TimedFrame]) -> Iterator[av.Packet]:
        compute_pts = self.plan.timing.timeline.compute_pts
        return self.plan.mux_config.encoding.encode_frames(
            (frame.frame, compute_pts(frame.display_interval.start), compute_pts(frame.display_interval.end))
            for frame in normalize_frames(frames, self._source.properties, self.plan.properties)
        )

    def _build_report(self, visualizer: "FlowVisualizer") -> VideoReport:
        warnings = [*self._source.clip.warnings, *self.plan.warnings, *self.output_warnings]
        if visualizer.corruption_times:
            warnings.append(describe_corruption(visualizer.corruption_times))
        return VideoReport(
            output=self.plan.destination.name,
            frames=visualizer.frame_count,
            mean_motion=visualizer.mean_motion,
            largest_motion=visualizer.max_motion,
            scale=visualizer.scale,
            seconds=round(time.monotonic() - self._start_time, 3),
            device=str(self._estimator.network.device),
            model=self._estimator.network.name,
            notes=warnings,
        )


def _count_bytes(timed_frame: TimedFrame) -> int:
    return count_frame_bytes(timed_frame.frame)


def open_flow_input(input_names: Sequence[str], options: InputOptions) -> tuple[Source, InputOptions]:
    """Return the clip `input_names`, and `options` with their range in seconds. Raise MvfiError if invalid."""
    with wrap_io_errors(f"cannot read {input_names[0]}"):
        clip = open_source(input_names, options)
        options = resolve_range(clip, options)
    if clip.timing.frame_count == 1:
        raise MvfiError(f"{clip.name} has one frame; flow requires two images or a video")
    return clip, options


def plan_companion_video(
    plan: Plan, output: str, device: str | None, overwrite: bool, protected_paths: Sequence[Path]
) -> FlowVideo:
    """Plan the flow video for the clip and range that `plan` interpolates. Raise MvfiError for an invalid `output`."""
    estimator = FlowEstimator(device=device, max_side=DEFAULT_VIDEO_MAX_SIDE)
    video = FlowVideo(plan.source, output, plan.options.input, estimator, FlowStyle(), overwrite, protected_paths)
    if plan.destination.overlaps_with(video.plan.destination):
        raise MvfiError(f"{output} is named as two outputs")
    return video
