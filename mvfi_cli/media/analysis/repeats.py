"""Distinguishing a repeated frame from one with small local motion."""

import av
import numpy as np
from numba import njit

from mvfi_cli.media.frames.float_frames import is_float_frame, measure_difference
from mvfi_cli.media.frames.layout import get_layout, get_padded_planes

# In 8-bit levels. Compression changes a repeated frame slightly everywhere, whereas local motion, such as that of a
# mouth, changes a few blocks strongly. The threshold therefore applies to the block with the largest difference.
MAX_REPEAT_DIFFERENCE = 5.0
_BLOCK_SIDE = 8


def measure_block_difference(first: av.VideoFrame, second: av.VideoFrame) -> float:
    """Return the largest mean absolute difference between `first` and `second` within a block, in 8-bit levels.

    The result is 0 for identical frames, exact up to MAX_REPEAT_DIFFERENCE, and a lower bound above it.
    """
    if is_float_frame(first):
        return measure_difference(first, second, _BLOCK_SIDE)
    depth_scale = 1 << (get_layout(first.format.name).bit_depth - 8)
    threshold = MAX_REPEAT_DIFFERENCE * depth_scale
    max_difference = 0.0
    planes = zip(get_padded_planes(first), get_padded_planes(second), first.planes, strict=True)
    for first_plane, second_plane, plane in planes:
        difference = _measure_plane_difference(first_plane, second_plane, plane.width, threshold) / depth_scale
        max_difference = max(max_difference, difference)
        if max_difference > MAX_REPEAT_DIFFERENCE:
            break
    return max_difference


@njit(cache=True, nogil=True)
def _measure_plane_difference(first: np.ndarray, second: np.ndarray, width: int, threshold: float) -> float:
    """Return the largest mean difference within a block, stopping early once it exceeds `threshold`."""
    height = len(first)
    block_area = min(_BLOCK_SIDE, width) * min(_BLOCK_SIDE, height)
    max_difference = 0.0
    column_sums = np.empty(width, np.int32)
    for top in range(0, height, _BLOCK_SIDE):
        column_sums[:] = 0
        for y in range(top, min(top + _BLOCK_SIDE, height)):
            first_row, second_row = first[y], second[y]
            for x in range(width):
                column_sums[x] += abs(np.int32(first_row[x]) - np.int32(second_row[x]))
        for left in range(0, width, _BLOCK_SIDE):
            max_difference = max(max_difference, column_sums[left : left + _BLOCK_SIDE].sum() / block_area)
        if max_difference > threshold:
            break
    return max_difference
