"""The public Python API for interpolating frames in memory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from mvfi_cli.common.options import Number, Options
from mvfi_cli.common.timeline import Interval, Timeline
from mvfi_cli.interpolation.api import PathLike, load_model
from mvfi_cli.interpolation.in_memory.formats import FrameFormat, InvalidFrameError
from mvfi_cli.interpolation.model import Model, adapt_model_to_size
from mvfi_cli.interpolation.renderer import Renderer
from mvfi_cli.interpolation.segments import refine_spans
from mvfi_cli.media.analysis.spans import classify_transitions, close_loop
from mvfi_cli.media.decode.source import DEFAULT_RATE, StreamTiming, TimedFrame
from mvfi_cli.media.frames.properties import FrameSize
from mvfi_models.errors import UsageError
from mvfi_models.runtime import configure_allocator


@dataclass(frozen=True, kw_only=True)
class _InputFrame(TimedFrame):
    samples: np.ndarray
    """The caller's values, which `frame` rounds if they are floats."""


def interpolate_frames[Image](
    frames: Iterable[Image],
    factor: Number | None = None,
    *,
    input_fps: Number | None = None,
    fps: Number | None = None,
    loop: bool = False,
    dedup: bool = False,
    cuts: bool = True,
    cut_threshold: float = 1.0,
    cadence: bool = True,
    channels_first: bool | None = None,
    model: PathLike | Model = "auto",
    device: str | None = None,
    tile: int | None = None,
    batch: int | None = None,
) -> Iterator[Image]:
    """Return an iterator over the frames that `mvfi interpolate` would write for `frames`.

    The outputs are new objects with the type, shape, dtype and device of the first frame. The duration is preserved:
    N frames give `factor` times N, and the last one is repeated. `frames` is read in the calling thread, a bounded
    number of frames ahead of the output. Keywords not listed here are the command's options.

    If the model is on a CPU, this call configures glibc's `malloc` as `interpolate_video` does.

    Args:
        frames: NumPy arrays, tensors or PIL images, or one array or tensor whose first axis is time. A frame is
            (H, W, C), (C, H, W), either with a batch axis of 1, or (H, W). It is gray, RGB or RGBA with straight
            alpha, and uint8, uint16, or float in [0, 1].
        factor: The frame rate multiplier. Without `factor` or `fps`, the frame rate is doubled.
        input_fps: The frame rate of `frames`. `fps` requires it.
        fps: The frame rate of the output.
        channels_first: Whether a frame is (C, H, W). None detects it from the shape.
        model: A bundled model's name, a weights file, or a loaded model.

    Raises:
        MvfiError: For an invalid option or model. An invalid frame raises it during iteration, as a subclass that is
            also a ValueError.
    """
    options = Options.from_keywords(
        factor=factor,
        input_fps=input_fps,
        fps=fps,
        loop=loop,
        dedup=dedup,
        cuts=cuts,
        cut_threshold=cut_threshold,
        cadence=cadence,
        tile=tile,
        batch=batch,
    )
    if fps is not None and input_fps is None:
        raise UsageError(f"fps ({fps}) requires input_fps, the frame rate of `frames`")
    _validate_iterable(frames)
    return _render_images(frames, options, channels_first, load_model(model, device))


def _validate_iterable(frames: object) -> None:
    if isinstance(frames, str | bytes | os.PathLike):
        raise InvalidFrameError("frames must be an iterable of images, not a path; use interpolate_video for files")
    if not (isinstance(frames, Iterable) or hasattr(frames, "__getitem__")):
        raise InvalidFrameError(f"frames must be an iterable of images, not {type(frames).__name__}")
    shape = tuple(getattr(frames, "shape", ()))
    if len(shape) == 3 and shape[-1] in (3, 4):  # its rows would pass as gray frames
        raise InvalidFrameError(f"frames must be an iterable of images, not one image of the shape {shape}")


def _render_images(images: Iterable[Any], options: Options, channels_first: bool | None, model: Model) -> Iterator[Any]:
    image_iterator = iter(images)
    try:
        first_image = next(image_iterator)
    except StopIteration:
        return
    frame_format = FrameFormat.from_image(first_image, channels_first)
    properties = frame_format.properties
    timing = options.timing
    input_duration = 1 / (options.input.input_fps or DEFAULT_RATE)
    may_reuse_buffer = not isinstance(images, list | tuple | np.ndarray | torch.Tensor)
    frames = _iter_input_frames(chain([first_image], image_iterator), frame_format, input_duration, may_reuse_buffer)
    leading_frames = list(islice(frames, 3))
    detects_cuts = timing.cuts and len(leading_frames) != 2  # as for a pair of image files
    spans = classify_transitions(chain(leading_frames, frames), detects_cuts, timing.cut_threshold)
    if timing.loop:
        spans = close_loop(spans, leading_frames[0])
    refined_spans = refine_spans(spans, options, StreamTiming.from_rate(1 / input_duration, None), detects_cuts)
    output_duration = 1 / timing.fps if timing.fps else input_duration / timing.rate_multiplier
    timeline = Timeline(
        origin=Fraction(0),
        start=Fraction(0),
        stop=None,
        frame_duration=output_duration,
        factor=timing.rate_multiplier,
        stretch=Fraction(1),
        time_base=output_duration,
    )
    if model.device.type == "cpu":  # with a GPU the gain is small, and the host may hold other large models
        configure_allocator()
    model = adapt_model_to_size(model, properties.width, properties.height)
    renderer = Renderer(model, properties, options.inference, compare=False)
    for output in renderer.render_frames(refined_spans, timeline):
        if output.is_interpolated:
            yield frame_format.to_image(frame_format.to_samples(output.frame))
        else:
            assert isinstance(output.source_frame, _InputFrame)
            yield frame_format.to_image(output.source_frame.samples.copy())


def _iter_input_frames(
    images: Iterable[Any], frame_format: FrameFormat, duration: Fraction, copy: bool
) -> Iterator[_InputFrame]:
    size = FrameSize(frame_format.properties.width, frame_format.properties.height)
    for index, image in enumerate(images):
        samples = frame_format.read_samples(image, index)
        if copy:
            samples = samples.copy()
        interval = Interval(index * duration, (index + 1) * duration)
        yield _InputFrame(frame_format.to_frame(samples), interval, interval, size, samples=samples)
