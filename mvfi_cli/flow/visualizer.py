"""Rendering the frames of a flow video from decoded spans."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import torch

from mvfi_cli.common.timeline import Timeline
from mvfi_cli.flow.estimator import FlowEstimator
from mvfi_cli.flow.rendering import FlowStyle, compute_motion_range, round_scale
from mvfi_cli.media.analysis.spans import FrameSpan, Transition, classify_transitions
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import Source, TimedFrame
from mvfi_cli.media.frames.color.converter import ColorConverter
from mvfi_cli.media.frames.properties import FrameSize, VideoProperties
from mvfi_models.flow.scores import compute_magnitudes

# The color scale is estimated from this many frame pairs, downscaled to this side length.
SAMPLE_PAIR_COUNT = 8
SAMPLE_MAX_SIDE = 512
SAMPLE_PERCENTILE = 90  # over the pairs, so that one outlier does not desaturate the video
MAX_SAMPLE_ATTEMPTS = 8  # a cut or a repeated frame has no motion to measure, so the next pair is tried
PIPE_SCALE_FRACTION = 0.02  # of the longer side: the scale for a pipe, which cannot be sampled


class FlowVisualizer:
    """Draws the flow of `clip` within `timeline` on one color scale, and accumulates motion statistics in pixels.

    `properties` describes the frames of the spans that are passed to `render_span`. With `backward`, each frame
    shows the flow from the next frame to it.
    """

    def __init__(
        self,
        clip: Source,
        properties: VideoProperties,
        timeline: Timeline,
        estimator: FlowEstimator,
        style: FlowStyle,
        backward: bool,
    ) -> None:
        self._clip = clip
        self._properties = properties
        self._estimator = estimator
        self._style = style
        self._backward = backward
        self._converter = ColorConverter(properties, torch.device("cpu"))
        self._sample_aspect_ratio = clip.properties.to_upright().sample_aspect_ratio
        self._previous_flow: np.ndarray | None = None
        self._pair_count = 0
        self._motion_sum = 0.0
        self.timeline = timeline
        self.frame_count = 0
        self.max_motion = 0.0
        self.corruption_times: list[float] = []
        self.scale = style.scale or round_scale(self._estimate_motion_range())

    @property
    def mean_motion(self) -> float:
        return self._motion_sum / max(1, self._pair_count)

    def render_span(self, span: FrameSpan) -> Iterator[TimedFrame]:
        """Yield an RGB frame for each output frame that starts within `span`. If there is none, skip inference."""
        intervals = [
            interval
            for frame in span.frames
            for interval in self.timeline.iter_output_intervals(frame.display_interval, frame.frame_interval)
        ]
        if not intervals:
            return
        image = self._draw_span(span)
        size = FrameSize(image.shape[1], image.shape[0], self._sample_aspect_ratio)
        self.corruption_times += [
            float(frame.display_interval.start - self._clip.timing.zero_time)
            for frame in span.frames
            if frame.is_corrupt
        ]
        for interval in intervals:
            self.frame_count += 1
            yield TimedFrame(av.VideoFrame.from_ndarray(image, "rgb24"), interval, interval, size)

    def _draw_span(self, span: FrameSpan) -> np.ndarray:
        """Before a cut and at the end there is no next frame, so the previous flow is repeated to avoid flicker."""
        image = self._to_rgb(span.frames[0])
        is_identical = span.transition is Transition.IDENTICAL
        if span.next_frame:
            other_image = self._to_rgb(span.next_frame)
            if self._backward:
                image, other_image = other_image, image
            flow = self._estimator.estimate_flow(image, other_image) / span.motion_frame_count
        elif is_identical or self._previous_flow is None:
            flow = np.zeros((*image.shape[:2], 2), np.float32)
        else:
            flow = self._previous_flow
        if span.next_frame or is_identical:
            magnitudes = compute_magnitudes(flow)
            self._pair_count += 1
            self._motion_sum += float(magnitudes.mean())
            self.max_motion = max(self.max_motion, float(magnitudes.max()))
        self._previous_flow = flow
        return self._style.draw_flow(image, flow, self.scale, may_extend=False)

    def _estimate_motion_range(self) -> float:
        """Estimate a magnitude that bounds nearly all of the motion, from evenly spaced frame pairs."""
        timing = self._clip.timing
        if timing.duration is None or not self._clip.files:
            return PIPE_SCALE_FRACTION * max(self._properties.width, self._properties.height)
        stop = timing.first_frame_time + timing.duration if self.timeline.stop is None else self.timeline.stop
        duration = stop - self.timeline.start
        sample_count = max(1, min(SAMPLE_PAIR_COUNT, round(duration / timing.frame_duration) - 1))
        spacing = max(Fraction(0), duration - timing.frame_duration) / sample_count
        motion_ranges = []
        for index in range(sample_count):
            span = self._find_motion_span(self.timeline.start + spacing * index + spacing / 2)
            if span:
                first, second = span.endpoints
                flow = self._estimator.estimate_flow(self._to_rgb(first), self._to_rgb(second), SAMPLE_MAX_SIDE)
                motion_ranges.append(compute_motion_range(flow))
        return float(np.percentile(motion_ranges or [0], SAMPLE_PERCENTILE))

    def _find_motion_span(self, start: Fraction) -> FrameSpan | None:
        frames = (frame for frame in self._clip.decode_frames(start) if frame.display_interval.end > start)
        normalized_frames = normalize_frames(frames, self._clip.properties, self._properties)
        spans = islice(classify_transitions(normalized_frames, detect_cuts=True), MAX_SAMPLE_ATTEMPTS)
        return next((span for span in spans if span.transition is Transition.MOTION), None)

    def _to_rgb(self, timed_frame: TimedFrame) -> np.ndarray:
        """Return cropped, upright uint8 RGB (H, W, 3)."""
        pixels = self._converter.to_pixels(timed_frame.frame)[0].mul_(255).round_().clamp_(0, 255).byte().numpy()
        crop = self._properties.crop
        if crop:
            pixels = pixels[crop.top : -crop.bottom or None, crop.left : -crop.right or None]
        orientation = self._properties.orientation
        if orientation.transpose:
            pixels = pixels.swapaxes(0, 1)
        if orientation.flip_horizontal:
            pixels = pixels[:, ::-1]
        if orientation.flip_vertical:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels[..., :3])
