"""Sliding windows over a stream."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, repeat


def iter_windows[T](items: Iterable[T], before: int, after: int) -> Iterator[tuple[T | None, ...]]:
    """Yield each item with `before` predecessors and `after` successors, padded with None at both ends."""
    window: deque[T | None] = deque([None] * before, before + 1 + after)
    for item in chain(items, repeat(None, after)):
        window.append(item)
        if len(window) == window.maxlen:
            yield tuple(window)
