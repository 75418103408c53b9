"""Matching a window of differences against periodic patterns of repeats."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

# In 8-bit levels. In a static shot, the encoder's frame types modulate the noise periodically, but below this level.
MIN_MOTION_DIFFERENCE = 3.0
MIN_MOTION_TO_REPEAT_RATIO = 3.0

type RepeatMask = tuple[bool, ...]


def match_pattern[T](differences: Sequence[float], patterns: Mapping[RepeatMask, T]) -> T | None:
    """Return the value of the mask in `patterns` whose repeats are all far smaller than all other `differences`."""
    for lower, upper in pairwise(sorted(differences)):
        if upper >= max(MIN_MOTION_DIFFERENCE, MIN_MOTION_TO_REPEAT_RATIO * lower):
            pattern = patterns.get(tuple(difference < upper for difference in differences))
            if pattern is not None:
                return pattern
    return None


def iter_trailing_windows[T](items: Iterable[T], length: int) -> Iterator[tuple[list[T], T | None]]:
    """Yield the latest `length` items after each of `items`, and the oldest one once no later window contains it.

    Windows are shorter at the start. At the end, the remaining items are yielded with an empty window.
    """
    window: deque[T] = deque()
    for item in items:
        window.append(item)
        yield list(window), window.popleft() if len(window) == length else None
    yield from (([], item) for item in window)
