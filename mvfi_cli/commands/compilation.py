"""Announcing and timing Numba's compilation, which happens only while its cache is empty."""

import threading
import time
from collections.abc import Callable

from numba.core import event


class CompilationTimer(event.Listener):
    """A listener for `numba:compile` that calls `on_first_start` once. Compilations nest, and may run in any thread."""

    def __init__(self, on_first_start: Callable[[], None]) -> None:
        self._on_first_start = on_first_start
        self._lock = threading.Lock()
        self._depth = 0
        self._start_time: float | None = None
        self._elapsed_seconds = 0.0

    def on_start(self, _: object) -> None:
        with self._lock:
            if self._start_time is None:
                self._on_first_start()
            if self._depth == 0:
                self._start_time = time.monotonic()
            self._depth += 1

    def on_end(self, _: object) -> None:
        with self._lock:
            if self._depth == 1 and self._start_time is not None:
                self._elapsed_seconds += time.monotonic() - self._start_time
            self._depth = max(0, self._depth - 1)

    def read_clock(self) -> float:
        """Return the seconds of a monotonic clock that stops during compilation."""
        with self._lock:
            now = self._start_time if self._depth and self._start_time is not None else time.monotonic()
            return now - self._elapsed_seconds
