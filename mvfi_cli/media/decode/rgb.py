"""Decoding any source into RGB arrays, for code that needs neither timestamps nor the source's pixel format."""

from collections.abc import Iterator
from itertools import dropwhile

import numpy as np

from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.frames.layout import Layout, get_planes
from mvfi_cli.media.frames.libav import wrap_io_errors


def decode_rgb_frames(source: Source, start_index: int = 0) -> Iterator[np.ndarray]:
    """Yield the frames of `source` from `start_index` on as uint8 RGB (H, W, 3), upright and all of one size.

    Transparency is composited over black, linear light is encoded as sRGB, and an interlaced frame gives two arrays.
    If the frame rate is variable, `start_index` is converted to a time at the mean rate. Raises MvfiError if the
    source cannot be read.
    """
    timing = source.timing
    mean_frame_duration = timing.frame_duration
    if timing.duration and timing.frame_count:
        mean_frame_duration = timing.duration / timing.frame_count
    start = timing.first_frame_time + start_index * mean_frame_duration
    target = source.properties.to_upright().convert_layout(Layout("rgb"))
    with wrap_io_errors(f"cannot read {source.name}"):
        frames = source.decode_frames(start)
        if start_index:
            frames = dropwhile(lambda frame: frame.display_interval.end <= start, frames)
        for timed_frame in normalize_frames(frames, source.properties, target):
            green, blue, red = get_planes(timed_frame.frame)
            yield np.dstack([red, green, blue])
