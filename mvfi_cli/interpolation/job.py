"""One interpolation job: planning it, and coordinating its rendering and writing."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mvfi_cli.common.options import Options
from mvfi_cli.common.reporting import ProgressCallback, describe_corruption
from mvfi_cli.interpolation.executors.workers import Workers
from mvfi_cli.interpolation.job_key import compute_job_key, find_saved_fingerprint, write_model_record
from mvfi_cli.interpolation.legacy_jobs import select_resumable_plan
from mvfi_cli.interpolation.model import Model, adapt_model_to_size
from mvfi_cli.interpolation.report import JobMonitor, Report, WarningCallback, add_cadence_findings
from mvfi_cli.interpolation.segment_store import SegmentStore
from mvfi_cli.media.decode.frame_sizes import describe_resizing
from mvfi_cli.media.decode.input_watch import InputWatch
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.encode.webp import is_lossless_webp
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.naming import list_destinations
from mvfi_cli.media.output.plan import make_plan
from mvfi_cli.media.output.positions import resolve_positions
from mvfi_cli.media.output.segment_files import SegmentStats
from mvfi_cli.media.output.writer import OutputWriter

if TYPE_CHECKING:
    from mvfi_cli.flow.video import FlowVideo, SpanFilter
    from mvfi_cli.interpolation.renderer import OutputFrame


class Job:
    """The interpolation of one clip. Construction validates the input and the output, and does not import torch."""

    def __init__(
        self,
        input_names: Sequence[str],
        output: str | None,
        options: Options,
        overwrite: bool = False,
        protected_paths: Sequence[Path] = (),
        flow_output: str | None = None,
        workers: Workers | None = None,
        in_batch: bool = False,
    ) -> None:
        """Plan the job, or raise MvfiError.

        No output may replace one of `protected_paths`, such as the model and the files of other jobs. `flow_output`
        names an additional flow video. `in_batch` gives an image sequence a separate subdirectory of `output`.
        """
        start_time = time.monotonic()
        self._overwrite = overwrite
        self._protected_paths = list(protected_paths)
        self._workers = workers or Workers()
        with wrap_io_errors(f"cannot read {', '.join(input_names[:1])}"):
            source = open_source(input_names, options.input)
            self._input_watch = InputWatch(source.files)
            options = resolve_positions(source, options)
        with wrap_io_errors(f"cannot write {output or 'the output of ' + source.name}"):
            candidates = list_destinations(source, output, options, in_batch)
            is_webp_output = candidates[0].container.video_codecs == ("webp",)
            if is_webp_output and is_lossless_webp(source) and not options.encoder.codec:
                options = replace(options, encoder=replace(options.encoder, lossless=options.encoder.crf is None))
            self.plan = make_plan(source, candidates, options)
            self._legacy_destinations = list_destinations(source, output, options, in_batch, legacy=True)
            self._writer.check_destination(self.plan.timing.frame_count)
        self._flow_video: FlowVideo | None = None
        if flow_output is not None:
            from mvfi_cli.flow.video import plan_companion_video

            device = self._workers.local_device
            self._flow_video = plan_companion_video(self.plan, flow_output, device, overwrite, protected_paths)
        self._planning_seconds = time.monotonic() - start_time

    @property
    def destinations(self) -> list[Destination]:
        """The destination of the output, and that of the flow video if there is one."""
        if self._flow_video:
            return [self.plan.destination, self._flow_video.plan.destination]
        return [self.plan.destination]

    @property
    def _writer(self) -> OutputWriter:
        return OutputWriter(self.plan, self._input_watch, self._overwrite, self._protected_paths)

    @property
    def _is_distributed(self) -> bool:
        return self._workers.is_parallel and len(self.plan.timing.segment_starts) > 1

    def adapt_model(self, model: Model) -> Model:
        """Return `draft` if `auto` selected `model` and this job has large frames and runs on a CPU, else `model`."""
        if self._workers.cluster_address is not None:
            return model
        return adapt_model_to_size(model, self.plan.properties.width, self.plan.properties.height)

    def protect_files(self, paths: Iterable[Path]) -> None:
        """Add `paths` to the protected paths. This detects names that collide on a case-insensitive file system."""
        self._protected_paths += paths

    def run(
        self, model: Model, on_progress: ProgressCallback | None = None, on_note: WarningCallback | None = None
    ) -> Report:
        """Write the outputs, reusing saved segments. See `interpolate_video` for the callbacks and side effects."""
        start_time = time.monotonic() - self._planning_seconds
        from mvfi_models.devices import select_device
        from mvfi_models.runtime import configure_allocator

        for device in self._workers.devices:
            select_device(device)  # rejects an unavailable device even if the job is too short to use it
        configure_allocator()
        self.plan = select_resumable_plan(
            self._workers.adapt_plan(self.plan, model.device), self._legacy_destinations, model
        )
        plan = self.plan
        monitor = JobMonitor(plan.timing.frame_count, on_progress, on_note)
        if self._workers.is_parallel and not self._is_distributed:
            monitor.add_warnings(f"this job has a single segment, so it runs only on {model.device}")
        with self._input_watch.attribute_errors(), wrap_io_errors(f"cannot write {plan.destination.name}"):
            if plan.destination.is_streamed:
                segment_stats = [self._write_stream(model, monitor)]
                resumed_frame_count = 0
            else:
                segment_stats, resumed_frame_count = self._write_segmented(model, monitor)
        monitor.add_warnings(*self._list_final_warnings(segment_stats))
        report = Report(
            input=plan.source.name,
            output=plan.destination.name,
            frames=sum(stats.frame_count for stats in segment_stats),
            interpolated_frames=sum(stats.interpolated_count for stats in segment_stats),
            resumed_frames=resumed_frame_count,
            fps=float(plan.timing.frame_rate),
            cuts=[round(seconds, 3) for stats in segment_stats for seconds in stats.cut_times],
            seconds=round(time.monotonic() - start_time, 3),
            device=self._workers.label if self._is_distributed else str(model.device),
            model=model.name,
            encoder=plan.mux_config.encoding.encoder,
            notes=monitor.warnings,
            flow=self._flow_video.plan.destination.name if self._flow_video else None,
        )
        return add_cadence_findings(report, plan.source.timing, segment_stats)

    def _write_stream(self, model: Model, monitor: JobMonitor) -> SegmentStats:
        from mvfi_cli.interpolation.segments import encode_segment, render_segments

        plan = self.plan
        writer = self._writer
        stats = SegmentStats()
        monitor.add_warnings(*plan.source.warnings, *plan.warnings)
        with writer.open_stream() as stream:

            def write_frames(frames: Iterable["OutputFrame"]) -> None:
                writer.write_stream(encode_segment(plan, frames, stats), stream)

            with self._write_flow_video(is_single_pass=True, finish_output=stream.flush) as span_filter:
                monitor.add_frames(0)
                render_segments(plan, model, range(1), write_frames, monitor.add_frames, span_filter)
        return stats

    def _write_segmented(self, model: Model, monitor: JobMonitor) -> tuple[list[SegmentStats], int]:
        """Render the missing segments and publish the output. Return all segments' stats and the resumed frames."""
        from mvfi_cli.interpolation.segments import write_segments

        plan = self.plan
        writer = self._writer
        fingerprint = find_saved_fingerprint(plan, model) or model.fingerprint
        segment_stats: list[SegmentStats] = []
        with writer.open_workspace(compute_job_key(plan, fingerprint)) as workspace:
            if fingerprint == model.fingerprint:
                write_model_record(workspace.segment_directory, model)
            else:
                monitor.add_warnings(
                    f"this job started with other bundled weights; its remaining segments use {model.name}"
                )
            writer.check_destination(plan.timing.frame_count)  # a run that held the lock may just have finished
            monitor.add_warnings(*plan.source.warnings, *plan.warnings)
            store = SegmentStore(workspace, len(plan.timing.segment_starts))
            monitor.add_warnings(*store.list_warnings())
            monitor.add_frames(store.resumed_frame_count)

            def finish_output() -> None:
                segment_stats.extend(store.read_all_stats())
                frame_count = sum(stats.frame_count for stats in segment_stats)
                monitor.add_warnings(*writer.stage_output(workspace, store.segments))
                writer.check_publishable(frame_count)
                monitor.add_warnings(*writer.publish_output(workspace, frame_count))

            is_single_pass = store.missing_segments == store.segments and not self._is_distributed
            with self._write_flow_video(is_single_pass, finish_output) as span_filter:
                if self._is_distributed:
                    self._workers.distribute_segments(plan, model, store.missing_segments, monitor.add_frames)
                else:
                    for indices in store.iter_missing_ranges():
                        write_segments(
                            plan, model, workspace.segment_directory, indices, monitor.add_frames, span_filter
                        )
        return segment_stats, store.resumed_frame_count

    @contextmanager
    def _write_flow_video(self, is_single_pass: bool, finish_output: Callable[[], None]) -> Iterator["SpanFilter"]:
        """Yield a filter for the decoded spans. On exit, call `finish_output`, then publish the flow video, if any.

        If this process decodes all spans once (`is_single_pass`), the filter renders the flow video. Otherwise the
        flow video is rendered in a second pass.
        """
        if self._flow_video and is_single_pass:
            with self._flow_video.open_span_filter(self.plan.properties, finish_output) as span_filter:
                yield span_filter
            return
        yield iter
        if self._flow_video:
            self._flow_video.write_output(before_publish=finish_output)
        else:
            finish_output()

    def _list_final_warnings(self, segment_stats: Sequence[SegmentStats]) -> list[str]:
        source = self.plan.source
        warnings = list(source.warnings)  # decoding may have added some
        corruption_times = [seconds for stats in segment_stats for seconds in stats.corruption_times]
        if corruption_times:
            warnings.append(describe_corruption(corruption_times))
        if self._flow_video:
            warnings += self._flow_video.output_warnings
        if any(stats.is_resized for stats in segment_stats):
            warnings.append(describe_resizing(source.properties.width, source.properties.height))
        return warnings
