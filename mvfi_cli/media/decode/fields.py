"""Detecting whether the two fields of a frame that is flagged as interlaced were captured at different times.

DVDs, DV and broadcasts flag progressive film as interlaced too. Its two fields would be duplicates, and `--x2` would
add no motion. In such a frame, the fields produce far less combing with each other than with those of an adjacent
frame. An ambiguous frame is split into its fields, which causes no visible artifacts.
"""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from numba import njit

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.decode.source import TimedFrame
from mvfi_cli.media.frames.layout import get_layout, get_padded_planes

# bwdif copies a frame's side data to both fields, which would send each caption byte pair twice.
FIELD_FILTERS = (("bwdif", "mode=send_field"), ("sidedata", "mode=delete:type=A53_CC:enable='mod(n,2)'"))
_MIN_SIDE = 8  # bwdif needs a few lines
_MIN_COMBING_RATIO = 1.5  # of fields from two frames to the fields of a progressive frame
_BLOCK_SIDE = 16
_MAX_BLOCK_COMBING = 10  # in 8-bit levels; a single block can reveal an interlaced ticker over progressive film


def flag_interlaced_frames(frames: Iterable[TimedFrame]) -> Iterator[tuple[TimedFrame, bool]]:
    """Yield each of `frames` and whether it must be split into fields."""
    for previous, current, following in iter_windows(frames, 1, 1):
        assert current
        frame = current.frame
        is_flagged = frame.interlaced_frame and min(frame.width, frame.height) >= _MIN_SIDE
        neighbors = [other.frame for other in (previous, following) if other and has_same_format(other.frame, frame)]
        yield current, is_flagged and not _is_progressive(frame, neighbors)


def has_same_format(first: av.VideoFrame, second: av.VideoFrame) -> bool:
    """Return whether two frames have the same size and pixel format."""
    return (first.width, first.height, first.format.name) == (second.width, second.height, second.format.name)


def is_comparable(frame: av.VideoFrame) -> bool:
    """Return whether the fields of `frame` can be measured without converting it."""
    is_native = frame.format.is_planar and not frame.format.is_big_endian and frame.planes[0].line_size > 0
    return is_native and min(frame.width, frame.height) >= _MIN_SIDE


def measure_total_combing(top_frame: av.VideoFrame, bottom_frame: av.VideoFrame) -> int:
    """Return the combing of the top field of `top_frame` woven with the bottom field of `bottom_frame`."""
    return _measure_combing(_get_luma(top_frame), _get_luma(bottom_frame), top_frame.width)[0]


def _is_progressive(frame: av.VideoFrame, neighbors: list[av.VideoFrame]) -> bool:
    if not neighbors or not is_comparable(frame):
        return False
    luma = _get_luma(frame)
    total_combing, max_block_combing = _measure_combing(luma, luma, frame.width)
    if max_block_combing > _MAX_BLOCK_COMBING << (get_layout(frame.format.name).bit_depth - 8):
        return False
    mixed_pairs = (pair for other in map(_get_luma, neighbors) for pair in ((luma, other), (other, luma)))
    return all(_measure_combing(*pair, frame.width)[0] > _MIN_COMBING_RATIO * total_combing for pair in mixed_pairs)


def _get_luma(frame: av.VideoFrame) -> np.ndarray:
    return get_padded_planes(frame)[0]


@njit(cache=True, nogil=True)
def _measure_combing(even_plane: np.ndarray, odd_plane: np.ndarray, width: int) -> tuple[int, float]:
    """Measure how far the odd lines of `odd_plane` lie outside the range of the adjacent lines of `even_plane`.

    Return the sum over the frame and the largest mean within a block, in sample levels.
    """
    total = 0
    max_block_sum = 0
    column_sums = np.empty(width, np.int32)
    for top in range(0, len(even_plane), _BLOCK_SIDE):
        column_sums[:] = 0
        for y in range(top + 1, min(top + _BLOCK_SIDE, len(even_plane) - 1), 2):
            above, line, below = even_plane[y - 1], odd_plane[y], even_plane[y + 1]
            for x in range(width):
                low, high = np.int32(min(above[x], below[x])), np.int32(max(above[x], below[x]))
                column_sums[x] += max(0, np.int32(line[x]) - high, low - np.int32(line[x]))
        for left in range(0, width, _BLOCK_SIDE):
            block_sum = int(column_sums[left : left + _BLOCK_SIDE].sum())
            total += block_sum
            max_block_sum = max(max_block_sum, block_sum)
    return total, max_block_sum / (_BLOCK_SIDE * _BLOCK_SIDE // 2)
