"""Rendering output frames from decoded spans. This is the only module that calls the interpolation network."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import batched
from typing import NamedTuple

import av
import torch

from mvfi_cli.common.options import InferenceOptions
from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.interpolation.frame_requests import BatchKey, FrameRequest, apply_stored_side_data, iter_frame_requests
from mvfi_cli.interpolation.model import Model
from mvfi_cli.media.analysis.spans import FrameSpan
from mvfi_cli.media.decode.source import TimedFrame
from mvfi_cli.media.frames.color.converter import ColorConverter, PendingFrame
from mvfi_cli.media.frames.layout import concatenate_frames
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_models.interpolation.batches import choose_batch_size, collate_batch, split_batch
from mvfi_models.interpolation.graphs import wrap_in_graphs
from mvfi_models.interpolation.motion import Motion, Neighbor, PreparedFrame
from mvfi_models.ops import get_constant
from mvfi_models.runtime import is_out_of_memory

# Requests accumulate until those with one batch key fill a batch, or until they would fill this many batches.
MAX_PENDING_BATCHES = 8
# The network estimates motion from RGB only, so frames with alpha are composited over this color, which is subtracted
# from the result. It lies outside the gamut, so an object of any color contrasts with it.
MATTE_COLOR = -0.2, 0.4, 1.2, 0.0

# A request with its rendered frame, which may still be on the GPU; None if the request needs no inference.
type _Submission = tuple[FrameRequest, PendingFrame | None]


class OutputFrame(NamedTuple):
    """One frame of the output, with the data for its segment's statistics."""

    frame: av.VideoFrame
    display_interval: Interval
    is_interpolated: bool
    source_frame: TimedFrame
    """The input frame that is displayed at the start of `display_interval`."""
    cut_times: tuple[Fraction, ...]
    corruption_times: tuple[Fraction, ...]
    events: tuple[str, ...] = ()


class Renderer:
    """Runs `model` on frames with `properties`. With `compare`, the source frame is added to the left of each output.

    Each frame is prepared and each pair is matched once, and only if an interpolated frame requires it.
    """

    def __init__(self, model: Model, properties: VideoProperties, options: InferenceOptions, compare: bool) -> None:
        self._model = wrap_in_graphs(model)
        self._compare = compare
        self._converter = ColorConverter(properties, model.device)
        self._matte = get_constant(MATTE_COLOR, model.device) if properties.layout.has_alpha else None
        self._tile_size = options.tile
        self._batch_size = options.batch or choose_batch_size(model.device, properties.width * properties.height)
        # Both caches are keyed by the start of the display interval.
        self._prepared_frames: dict[Fraction, PreparedFrame] = {}
        self._motions: dict[Fraction, Motion | None] = {}

    def render_frames(self, spans: Iterable[FrameSpan], timeline: Timeline) -> Iterator[OutputFrame]:
        """Yield the output frames in order. A GPU receives its next batch before the previous one is awaited."""
        queue: deque[_Submission] = deque()
        pending_count = 0
        for request, pending_frame in self._submit_requests(spans, timeline):
            queue.append((request, pending_frame))
            if pending_frame is not None:
                pending_count += 1
            while queue:
                _, oldest_frame = queue[0]
                if oldest_frame is not None:
                    if not oldest_frame.is_ready() and pending_count <= self._batch_size:
                        break
                    pending_count -= 1
                yield self._finish_request(*queue.popleft())
        while queue:
            yield self._finish_request(*queue.popleft())

    def _submit_requests(self, spans: Iterable[FrameSpan], timeline: Timeline) -> Iterator[_Submission]:
        requests: list[FrameRequest] = []
        interpolation_counts: Counter[BatchKey] = Counter()
        for request in iter_frame_requests(spans, timeline):
            requests.append(request)
            key = request.batch_key
            if request.is_interpolated:
                interpolation_counts[key] += 1
            if (
                not interpolation_counts
                or interpolation_counts[key] >= self._batch_size
                or len(requests) >= MAX_PENDING_BATCHES * self._batch_size
            ):
                yield from self._submit_group(requests)
                requests = []
                interpolation_counts.clear()
        yield from self._submit_group(requests)

    def _submit_group(self, requests: Sequence[FrameRequest]) -> Iterator[_Submission]:
        if requests:
            self._evict_before(requests[0])
        pending_frames = self._interpolate_with_retry([request for request in requests if request.is_interpolated])
        for request in requests:
            yield request, pending_frames.pop(request.display_interval) if request.is_interpolated else None

    def _finish_request(self, request: FrameRequest, pending_frame: PendingFrame | None) -> OutputFrame:
        source = request.source_frame
        frame = pending_frame.wait() if pending_frame else source.frame
        if self._compare:
            frame = concatenate_frames((source.stored_frame or source).frame, frame)
        elif source.stored_frame:
            frame = apply_stored_side_data(frame, request)
        elif not request.is_interpolated and request.display_interval.start != source.display_interval.start:
            frame = concatenate_frames(frame)  # a copy without side data, so that captions are not repeated
        return OutputFrame(
            frame=frame,
            display_interval=request.display_interval,
            is_interpolated=request.is_interpolated,
            source_frame=source,
            cut_times=request.cut_times,
            corruption_times=request.corruption_times,
            events=request.events,
        )

    @torch.inference_mode()
    def _interpolate_with_retry(self, requests: Sequence[FrameRequest]) -> dict[Interval, PendingFrame]:
        """Return the frames for `requests` by display interval, halving the batch size whenever memory runs out."""
        unmatched_spans = [
            span
            for request in requests
            for span in (request.previous_span, request.span, request.next_span)
            if span and span.display_interval.start not in self._motions
        ]
        required_spans = [*unmatched_spans, *(request.span for request in requests)]
        while True:
            try:
                self._prepare_frames(frame for span in required_spans for frame in span.endpoints)
                self._match_spans(unmatched_spans)
                return dict(self._render_requests(requests))
            except (RuntimeError, MemoryError) as error:
                if self._batch_size == 1 or not is_out_of_memory(error):
                    raise
            self._batch_size //= 2

    def _prepare_frames(self, frames: Iterable[TimedFrame]) -> None:
        missing_frames = {
            frame.display_interval.start: frame.frame
            for frame in frames
            if frame.display_interval.start not in self._prepared_frames
        }
        for times in batched(missing_frames, self._batch_size):
            pixels = collate_batch([self._converter.to_pixels(missing_frames[time]) for time in times])
            prepared_batch = self._model.prepare_frame(self._add_matte(pixels, sign=1))
            self._prepared_frames.update(zip(times, split_batch(prepared_batch, len(times)), strict=True))

    def _match_spans(self, spans: Iterable[FrameSpan]) -> None:
        missing_spans = {
            span.display_interval.start: span for span in spans if span.display_interval.start not in self._motions
        }
        for times in batched(missing_spans, self._batch_size):
            motions = self._model.match_frames(*self._collate_endpoints([missing_spans[time] for time in times]))
            self._motions.update(zip(times, split_batch(motions, len(times)), strict=True))

    def _render_requests(self, requests: Iterable[FrameRequest]) -> Iterator[tuple[Interval, PendingFrame]]:
        requests_by_key: dict[BatchKey, list[FrameRequest]] = {}
        for request in requests:
            requests_by_key.setdefault(request.batch_key, []).append(request)
        for key, group in requests_by_key.items():
            for batch in batched(group, self._batch_size):
                yield from self._render_batch(batch, key)

    def _render_batch(self, batch: Sequence[FrameRequest], key: BatchKey) -> Iterator[tuple[Interval, PendingFrame]]:
        spans = [request.span for request in batch]
        pixels = self._model.render_frame(
            *self._collate_endpoints(spans),
            self._collate_motions(spans),
            float(key.timestep),
            before=self._collate_neighbor([request.previous_span for request in batch], key.previous_relative_duration),
            after=self._collate_neighbor([request.next_span for request in batch], key.next_relative_duration),
            tile_size=self._tile_size,
        )
        for request, frame_pixels in zip(batch, split_batch(self._add_matte(pixels, sign=-1), len(batch)), strict=True):
            first, second = request.span.endpoints
            nearest = second if 2 * key.timestep > 1 else first
            yield request.display_interval, self._converter.start_download(frame_pixels, background=nearest.frame)

    def _add_matte(self, pixels: torch.Tensor, sign: int) -> torch.Tensor:
        """Add (`sign` 1) or subtract (`sign` -1) the matte in proportion to the transparency of `pixels`."""
        return pixels if self._matte is None else pixels.addcmul(1 - pixels[..., 3:], self._matte, value=sign)

    def _collate_endpoints(self, spans: Sequence[FrameSpan]) -> tuple[PreparedFrame, PreparedFrame]:
        first, second = (
            collate_batch([self._prepared_frames[span.endpoints[index].display_interval.start] for span in spans])
            for index in (0, 1)
        )
        return first, second

    def _collate_motions(self, spans: Iterable[FrameSpan]) -> Motion | None:
        return collate_batch([self._motions[span.display_interval.start] for span in spans])

    def _collate_neighbor(
        self, spans: Sequence[FrameSpan | None], relative_duration: Fraction | None
    ) -> Neighbor | None:
        if not relative_duration:
            return None
        return Neighbor(self._collate_motions(filter(None, spans)), float(relative_duration))

    def _evict_before(self, request: FrameRequest) -> None:
        """Drop the cache entries that neither `request` nor any later request uses."""
        frame_cutoff = request.span.display_interval.start
        motion_cutoff = (request.previous_span or request.span).display_interval.start
        self._motions = {time: motion for time, motion in self._motions.items() if time >= motion_cutoff}
        self._prepared_frames = {time: frame for time, frame in self._prepared_frames.items() if time >= frame_cutoff}
