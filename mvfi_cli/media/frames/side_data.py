"""Copying a frame together with its side data, such as closed captions."""

import av
import numpy as np

from mvfi_cli.media.frames.layout import get_planes
from mvfi_cli.media.frames.libav import build_video_buffer_filter, filter_frames


def clone_frame(frame: av.VideoFrame) -> av.VideoFrame:
    """Return a writable copy of `frame` with its side data, flagged as progressive."""
    (clone,) = filter_frames([frame], build_video_buffer_filter(frame), [("setfield", "prog"), ("copy", "")])
    return clone


def combine_with_side_data(frame: av.VideoFrame, side_data_frame: av.VideoFrame) -> av.VideoFrame:
    """Return a frame with the samples of `frame` and the side data of `side_data_frame`, which has the same format."""
    result = clone_frame(side_data_frame)
    for target, source in zip(get_planes(result), get_planes(frame), strict=True):
        np.copyto(target, source)
    return result
