"""Clips with a known cadence, and reading the capture time that each output frame shows.

Above a panning texture, a bar moves by one pixel per picture. Its centroid is linear in a cross-fade, so it gives the
fractional picture index of an interpolated frame.
"""

from fractions import Fraction
from math import ceil

import numpy as np

from mvfi_cli.media.frames.layout import get_planes
from tests.support.clips import make_panning_frames, read_frames, to_video_frame, write_clip

WIDTH = 96
_BAR_ROWS = 4
NTSC_RATE = Fraction(30000, 1001)


def make_frames(count, seed=0, speed=2, first_index=0):
    """Return `count` RGB pictures of one shot, whose bars are at `first_index` and the following columns."""
    pictures = [picture.copy() for picture in make_panning_frames(count, WIDTH, 64, speed, seed)]
    for index, picture in enumerate(pictures, first_index):
        picture[:_BAR_ROWS] = 0
        picture[:_BAR_ROWS, index] = 255
    return pictures


def pad_frames(pictures, ratio, phase=0):
    """Repeat `pictures` to give `ratio` pictures per frame, without the first `phase` frames."""
    indices = (ceil((index + Fraction(1, 2)) * ratio) - 1 for index in range(phase, int(len(pictures) / ratio)))
    return [pictures[index] for index in indices]


def weave_fields(fields, first_parity=0):
    """Return a frame for each two of `fields`, which are RGB pictures. `first_parity` is 0 for top field first."""
    frames = []
    for first, second in zip(fields[::2], fields[1::2], strict=False):
        frame = to_video_frame(first, "yuv422p")
        for plane, second_plane in zip(get_planes(frame), get_planes(to_video_frame(second, "yuv422p")), strict=True):
            plane[1 - first_parity :: 2] = second_plane[1 - first_parity :: 2]
        frames.append(frame)
    return frames


def apply_pulldown(pictures, first_parity=0):
    """Return `pictures` as interlaced frames in which they last two and three fields in turn."""
    fields = [picture for index, picture in enumerate(pictures) for _ in range(2 + index % 2)]
    return weave_fields(fields, first_parity)


def write_interlaced_clip(path, frames, first_parity=0):
    return write_clip(path, frames, NTSC_RATE, pix_fmt="yuv422p", field_order=2 + first_parity)


def read_positions(path):
    """Return the fractional picture index that each frame of `path` shows."""
    rows = np.array([get_planes(frame)[0][1] for frame in read_frames(path)], float) - 16
    return rows @ np.arange(WIDTH) / rows.sum(axis=1)
