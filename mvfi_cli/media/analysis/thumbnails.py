"""Frame thumbnails, and two motion-compensated measures that compare them."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from mvfi_cli.media.frames.float_frames import create_preview, is_float_frame

_WIDTH = 72
_HEIGHT = 48
_BLOCK_SIDE = 12
_SEARCH_RADIUS = 8
_HIGH_PASS_SIDE = 9  # broader gradients correlate between any two frames
_MIN_VARIANCE = 4.0  # a block with less has no structure to compare
_MAX_LETTERBOX_RANGE = 3  # in 8-bit levels, within one row or column


class ThumbnailScaler:
    """Downscales frames, reusing one swscale context."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def create_thumbnail(self, frame: av.VideoFrame) -> np.ndarray:
        """Return Y, U and V of `frame` in 8-bit levels, float32 (3, 48, 72)."""
        if is_float_frame(frame):
            frame = create_preview(frame, min_side=4 * _WIDTH)
        thumbnail = self._reformatter.reformat(
            frame, _WIDTH, _HEIGHT, "yuv444p", "ITU601", "ITU601", interpolation="AREA", threads=1
        )
        return np.ascontiguousarray(thumbnail.to_ndarray(), np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def measure_residual(first: np.ndarray, second: np.ndarray) -> float:
    """Return the absolute difference per pixel of two thumbnails after block matching, summed over Y, U and V."""
    total = 0.0
    for top in range(0, _HEIGHT, _BLOCK_SIDE):
        for left in range(0, _WIDTH, _BLOCK_SIDE):
            min_sad = _compute_sad(first, second, top, left, top, left, np.inf)
            for y in range(max(0, top - _SEARCH_RADIUS), min(_HEIGHT - _BLOCK_SIDE, top + _SEARCH_RADIUS) + 1):
                for x in range(max(0, left - _SEARCH_RADIUS), min(_WIDTH - _BLOCK_SIDE, left + _SEARCH_RADIUS) + 1):
                    min_sad = min(min_sad, _compute_sad(first, second, top, left, y, x, min_sad))
            total += min_sad
    return total / (_WIDTH * _HEIGHT)


@njit(cache=True, fastmath=True)
def _compute_sad(first: np.ndarray, second: np.ndarray, top: int, left: int, y: int, x: int, limit: float) -> float:
    """Return the sum of absolute differences of the blocks at (`top`, `left`) and (`y`, `x`), stopping at `limit`."""
    total = np.float32(0)
    for plane in range(3):
        for row in range(_BLOCK_SIDE):
            first_row, second_row = first[plane, top + row, left:], second[plane, y + row, x:]
            for column in range(_BLOCK_SIDE):
                total += abs(first_row[column] - second_row[column])
            if total >= limit:
                return float(total)
    return float(total)


def measure_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the normalized cross-correlation of two thumbnails' high-pass luma after block matching, from 0 to 1.

    The result is independent of brightness and contrast. Blocks are weighted by their standard deviation.
    """
    lumas = np.stack([first[0], second[0]])
    blocks = sliding_window_view(_apply_high_pass(lumas), (_BLOCK_SIDE, _BLOCK_SIDE), axis=(1, 2))
    blocks = blocks - blocks.mean(axis=(-2, -1), keepdims=True)
    variance = (blocks**2).mean(axis=(-2, -1))
    blocks /= np.sqrt(np.maximum(variance, _MIN_VARIANCE))[..., None, None]
    weights = np.sqrt(variance[:, ::_BLOCK_SIDE, ::_BLOCK_SIDE]).sum(0)
    correlations = np.zeros_like(weights)
    for row, column in np.ndindex(weights.shape):
        y, x = row * _BLOCK_SIDE, column * _BLOCK_SIDE
        candidates = blocks[
            1, max(0, y - _SEARCH_RADIUS) : y + _SEARCH_RADIUS + 1, max(0, x - _SEARCH_RADIUS) : x + _SEARCH_RADIUS + 1
        ]
        correlations[row, column] = np.einsum("yxij,ij", candidates, blocks[0, y, x]).max() / _BLOCK_SIDE**2
    return float((correlations * weights).sum() / max(weights.sum(), 1e-6))


def _apply_high_pass(lumas: np.ndarray) -> np.ndarray:
    """Filter `lumas`, shaped (2, H, W). Letterbox bars become zero, since their edges would match in every shot."""
    vertical_range = _find_active_range(np.ptp(lumas, axis=(0, 2)))
    horizontal_range = _find_active_range(np.ptp(lumas, axis=(0, 1)))
    active_area = np.s_[:, vertical_range, horizontal_range]
    margin = (_HIGH_PASS_SIDE // 2,) * 2
    padded = np.pad(lumas[active_area], ((0, 0), margin, margin), mode="edge")
    blurred = sliding_window_view(padded, (_HIGH_PASS_SIDE,) * 2, axis=(1, 2)).mean(axis=(-2, -1))
    detail = np.zeros_like(lumas)
    detail[active_area] = lumas[active_area] - blurred
    return detail


def _find_active_range(level_ranges: np.ndarray) -> slice:
    """Return the lines between the letterbox bars, without the outermost two, which may overlap a bar."""
    active_lines = np.flatnonzero(level_ranges > _MAX_LETTERBOX_RANGE)
    return slice(active_lines[0] + 1, active_lines[-1]) if len(active_lines) > 2 else slice(None)
