"""Motion blur for `--shutter`: each output frame is the mean of frames rendered across its exposure.

The exposure is centered on the frame's time, so blur does not shift the motion. It never extends across a scene cut or
outside the output's range.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from itertools import groupby
from math import ceil
from typing import Self

import av
import numpy as np
import torch

from mvfi_cli.common.options import MAX_SHUTTER_ANGLE
from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.interpolation.renderer import OutputFrame
from mvfi_cli.media.frames.color.converter import ColorConverter
from mvfi_cli.media.frames.float_frames import create_planar_frame
from mvfi_cli.media.frames.layout import get_planes
from mvfi_cli.media.output.plan import Plan

SAMPLES_PER_SOURCE_FRAME = 8
MAX_SAMPLE_COUNT = 65
_HALF = Fraction(1, 2)
_MIN_ALPHA = 1e-6


@dataclass(frozen=True, kw_only=True)
class ExposureTimeline(Timeline):
    """A constant-rate timeline that yields the samples of each frame's exposure instead of the frame."""

    exposure: Fraction
    """The exposure's share of a frame's duration, in (0, 1]."""
    source_frame_duration: Fraction

    @classmethod
    def from_plan(cls, plan: Plan, timeline: Timeline) -> Self:
        """Return the timeline of the samples for the frames in the range of `timeline`, a part of `plan`."""
        assert plan.options.timing.shutter
        start = max(timeline.origin, timeline.compute_frame_time(timeline.count_frames_before(timeline.start) - _HALF))
        stop = timeline.stop
        if stop is not None and stop != plan.timing.timeline.stop:
            stop = timeline.compute_frame_time(timeline.count_frames_before(stop) - _HALF)
        sample_range = replace(timeline, start=start, stop=stop)
        return cls(
            **{field.name: getattr(sample_range, field.name) for field in fields(Timeline)},
            exposure=plan.options.timing.shutter / MAX_SHUTTER_ANGLE,
            source_frame_duration=plan.source.timing.frame_duration,
        )

    def iter_output_intervals(self, display_interval: Interval, frame_interval: Interval) -> Iterator[Interval]:
        """Yield an empty interval at each sample time within `display_interval` and the range to render."""
        start = max(display_interval.start, self.start)
        end = display_interval.end if self.stop is None else min(display_interval.end, self.stop)
        for index in range(self.find_nearest_frame(start), self.find_nearest_frame(end) + 1):
            yield from (Interval(time, time) for time in self._list_sample_times(index) if start <= time < end)

    def _list_sample_times(self, index: int) -> list[Fraction]:
        """Return an odd number of source times, of which the middle one is that of frame `index`."""
        duration = self.compute_frame_time(index + _HALF) - self.compute_frame_time(index - _HALF)
        sample_count = ceil(SAMPLES_PER_SOURCE_FRAME * self.exposure * duration / self.source_frame_duration)
        radius = min(sample_count, MAX_SAMPLE_COUNT) // 2
        spacing = self.exposure / (2 * radius + 1)
        return [self.compute_frame_time(index + offset * spacing) for offset in range(-radius, radius + 1)]


class ExposureBlender:
    """Averages the rendered samples of `timeline` into the frames of `plan`, and holds one sum at a time."""

    def __init__(self, plan: Plan, timeline: ExposureTimeline, device: torch.device) -> None:
        self._timeline = timeline
        self._is_side_by_side = plan.options.encoder.compare
        properties = plan.properties
        self._layout = properties.layout
        width = 2 * properties.width if self._is_side_by_side else properties.width
        self._converter = ColorConverter(replace(properties, width=width), device)

    def blend_samples(self, samples: Iterable[OutputFrame]) -> Iterator[OutputFrame]:
        """Yield one frame for each exposure whose middle sample is among `samples`."""
        timeline = self._timeline
        for index, exposure in groupby(
            samples, lambda sample: timeline.find_nearest_frame(sample.display_interval.start)
        ):
            interval = Interval(timeline.compute_frame_time(index), timeline.compute_frame_time(index + 1))
            if frame := self._blend_exposure(exposure, interval):
                yield frame

    @torch.inference_mode()
    def _blend_exposure(self, samples: Iterable[OutputFrame], interval: Interval) -> OutputFrame | None:
        total = None
        sample_count = 0
        middle_sample = None
        is_shot_finished = False
        is_interpolated = False
        cut_times: tuple[Fraction, ...] = ()
        corruption_times: tuple[Fraction, ...] = ()
        events: tuple[str, ...] = ()
        for sample in samples:
            events += sample.events
            cut_times += sample.cut_times
            corruption_times += sample.corruption_times
            if sample.cut_times and middle_sample:
                is_shot_finished = True
            elif sample.cut_times:
                total = None
                sample_count = 0
            if sample.display_interval.start == interval.start:
                middle_sample = sample
            if not is_shot_finished:
                light = self._to_linear_light(sample.frame)
                total = light if total is None else total.add_(light)
                sample_count += 1
                is_interpolated |= sample.is_interpolated
        if middle_sample is None or total is None:  # the frame lies past the end
            return None
        frame = self._to_frame(total.div_(sample_count), middle_sample.frame)
        if self._is_side_by_side:  # the input, on the left, stays sharp
            for plane, middle_plane in zip(get_planes(frame), get_planes(middle_sample.frame), strict=True):
                plane[:, : plane.shape[1] // 2] = middle_plane[:, : plane.shape[1] // 2]
        return middle_sample._replace(
            frame=frame,
            display_interval=interval,
            is_interpolated=is_interpolated,
            cut_times=cut_times,
            corruption_times=corruption_times,
            events=events,
        )

    def _to_linear_light(self, frame: av.VideoFrame) -> torch.Tensor:
        """Return premultiplied linear values. Integer samples are assumed to have a gamma of 2, and keep their sign."""
        if self._layout.is_float:
            return torch.from_numpy(np.stack(get_planes(frame), dtype=np.float32))
        pixels = self._converter.to_pixels(frame)
        light = pixels.abs().mul_(pixels)
        return light.div_(pixels[..., 3:].clamp(min=_MIN_ALPHA)) if self._layout.has_alpha else light

    def _to_frame(self, light: torch.Tensor, background: av.VideoFrame) -> av.VideoFrame:
        """Invert `_to_linear_light`. Transparent pixels take their color from `background`."""
        if self._layout.is_float:
            return create_planar_frame(list(light.numpy()), self._layout)
        if self._layout.has_alpha:
            light = light * light[..., 3:]
        return self._converter.start_download(light.abs().sqrt_().copysign_(light), background).wait()
