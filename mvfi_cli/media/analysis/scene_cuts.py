"""Scene cut detection.

The transition from one frame to the next is a cut if all of these conditions hold:

1. The motion-compensated difference is large, which excludes pans.
2. It is much larger than that of the adjacent transitions, which excludes fades and erratic motion.
3. The structure changes and not only the brightness, which excludes lighting changes.
4. The earlier content does not return within a few frames, which excludes flashes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np

from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.analysis.thumbnails import ThumbnailScaler, measure_residual, measure_similarity

_WINDOW_RADIUS = 6  # frames on either side of a transition that affect its classification
_BASELINE_RADIUS = 3  # transitions on either side; enough to include two with motion in animation on threes
_MIN_RESIDUAL = 8.0  # in 8-bit levels
# The minimum ratio of a cut's residual to the baseline, and the maximum similarity of its frames. Unrelated shots have
# a similarity of about 0.35 and rarely 0.6; a flapping wing that fills the frame has 0.6, but a low ratio.
_MIN_RATIO = 2.0
_MAX_SIMILARITY = 0.52
_HIGH_RATIO = 6.0
_MAX_SIMILARITY_AT_HIGH_RATIO = 0.66


class _FrameSummary(NamedTuple):
    thumbnail: np.ndarray
    residual: float
    """From the previous thumbnail to this one; 0 for the first."""


def find_scene_cuts(frames: Iterable[np.ndarray]) -> list[int]:
    """Return the index of the first frame after each cut in `frames`, which are uint8 RGB shaped (H, W, 3)."""
    video_frames = (av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24") for frame in frames)
    pairs = flag_scene_cuts(video_frames, get_frame=lambda frame: frame)
    return [index for index, (_, _, is_cut) in enumerate(pairs, 1) if is_cut]


def flag_scene_cuts[T](
    items: Iterable[T], get_frame: Callable[[T], av.VideoFrame], threshold: float = 1.0
) -> Iterator[tuple[T, T | None, bool]]:
    """Yield (item, next item or None, whether a cut separates them) for each of `items`.

    `get_frame` returns the frame of an item. A `threshold` below 1 relaxes conditions 1 to 3, and one above 1
    tightens them. The detector reads a few items ahead.
    """
    history: deque[_FrameSummary] = deque(maxlen=_WINDOW_RADIUS)  # without the frames, which are large
    for window in iter_windows(_summarize_frames(items, get_frame), 0, _WINDOW_RADIUS):
        (item, summary), *lookahead = (pair for pair in window if pair)
        history.append(summary)
        if not lookahead:
            yield item, None, False
            return
        summaries = [*history, *(later_summary for _, later_summary in lookahead)]
        yield item, lookahead[0][0], _is_cut(summaries, len(history) - 1, threshold)


def _summarize_frames[T](
    items: Iterable[T], get_frame: Callable[[T], av.VideoFrame]
) -> Iterator[tuple[T, _FrameSummary]]:
    scaler = ThumbnailScaler()
    previous_thumbnail = None
    for item in items:
        thumbnail = scaler.create_thumbnail(get_frame(item))
        residual = 0.0 if previous_thumbnail is None else measure_residual(previous_thumbnail, thumbnail)
        yield item, _FrameSummary(thumbnail, residual)
        previous_thumbnail = thumbnail


def _is_cut(summaries: Sequence[_FrameSummary], index: int, threshold: float) -> bool:
    """Return whether a cut follows the frame `summaries[index]`."""
    thumbnails = [summary.thumbnail for summary in summaries]
    residuals = [summary.residual for summary in summaries[1:]]
    residual = residuals[index]
    adjacent = residuals[max(0, index - _BASELINE_RADIUS) : index] + residuals[index + 1 : index + 1 + _BASELINE_RADIUS]
    # The second largest, so that another cut nearby does not mask this one. The median would be zero in animation.
    baseline = sorted(adjacent)[-2] if len(adjacent) > 2 else min(adjacent, default=0.0)
    if residual < max(_MIN_RESIDUAL * threshold, _MIN_RATIO**threshold * baseline):
        return False
    has_high_ratio = bool(adjacent) and residual > _HIGH_RATIO * baseline
    max_similarity = _MAX_SIMILARITY_AT_HIGH_RATIO if has_high_ratio else _MAX_SIMILARITY
    if measure_similarity(thumbnails[index], thumbnails[index + 1]) > max_similarity**threshold:
        return False
    return not any(
        _is_same_shot(earlier, later, residual)
        for earlier in thumbnails[: index + 1]
        for later in thumbnails[index + 1 :]
    )


def _is_same_shot(earlier: np.ndarray, later: np.ndarray, cut_residual: float) -> bool:
    """Return whether thumbnails from opposite sides of a candidate cut, whose residual is `cut_residual`, match."""
    residual = measure_residual(earlier, later)
    if residual >= cut_residual / _MIN_RATIO:
        return False
    return residual < _MIN_RESIDUAL or measure_similarity(earlier, later) > _MAX_SIMILARITY
