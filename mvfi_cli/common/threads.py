"""Producer and consumer threads with bounded queues, which overlap decoding and encoding with inference."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

MAX_QUEUE_BYTES = 64 << 20
MAX_QUEUE_LENGTH = 8
_BLOCKED_JOIN_TIMEOUT_SECONDS = 1


class _QueueClosedError(Exception):
    """The thread at the other end of the queue has stopped."""


class _BoundedQueue[T]:
    """A queue of at most MAX_QUEUE_LENGTH items and MAX_QUEUE_BYTES. An empty queue accepts an item of any size."""

    def __init__(self, count_bytes: Callable[[T], int]) -> None:
        self._count_bytes = count_bytes
        self._entries: deque[tuple[T, int]] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self._error: BaseException | None = None

    def put_item(self, item: T) -> None:
        """Block until `item` fits. If the queue is closed, raise the error that closed it."""
        byte_count = self._count_bytes(item)
        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or self._has_capacity(byte_count))
            if self._is_closed:
                raise self._error or _QueueClosedError()
            self._entries.append((item, byte_count))
            self._condition.notify_all()

    def _has_capacity(self, byte_count: int) -> bool:
        if not self._entries:
            return True
        queued_bytes = sum(size for _, size in self._entries)
        return len(self._entries) < MAX_QUEUE_LENGTH and queued_bytes + byte_count <= MAX_QUEUE_BYTES

    def close(self, error: BaseException | None = None) -> None:
        """Reject further items. The consumer receives the queued items, and then `error` is raised in it."""
        with self._condition:
            self._is_closed = True
            self._error = self._error or error
            self._condition.notify_all()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._entries)
                if not self._entries:
                    if self._error:
                        raise self._error
                    return
                item, _ = self._entries.popleft()
                self._condition.notify_all()
            yield item


@contextmanager
def prefetch_items[T](
    items: Iterable[T], count_bytes: Callable[[T], int], may_block: bool = False
) -> Iterator[Iterator[T]]:
    """Iterate over `items` in a background thread, and yield an iterator that also re-raises that thread's error.

    Set `may_block` if reading can block indefinitely, as on a pipe. The thread is then joined with a timeout.
    """
    queue = _BoundedQueue(count_bytes)

    def run_producer() -> None:
        try:
            for item in items:
                queue.put_item(item)
            queue.close()
        except BaseException as error:
            queue.close(error)

    thread = threading.Thread(target=run_producer, name="mvfi-decode", daemon=True)
    thread.start()
    try:
        yield iter(queue)
    finally:
        queue.close()
        thread.join(_BLOCKED_JOIN_TIMEOUT_SECONDS if may_block else None)


@contextmanager
def consume_in_thread[T](
    consume_items: Callable[[Iterable[T]], object], count_bytes: Callable[[T], int]
) -> Iterator[Callable[[T], None]]:
    """Run `consume_items` in a background thread, and yield a function that sends it one item.

    An error in either thread stops both, and is raised in the calling thread.
    """
    queue = _BoundedQueue(count_bytes)
    errors: list[BaseException] = []

    def run_consumer() -> None:
        try:
            consume_items(queue)
            queue.close()
        except BaseException as error:
            errors.append(error)
            queue.close(error)

    thread = threading.Thread(target=run_consumer, name="mvfi-encode", daemon=True)
    thread.start()
    try:
        yield queue.put_item
        queue.close()
    except BaseException:
        queue.close(_QueueClosedError())  # otherwise the consumer would treat the partial stream as complete
        raise
    finally:
        thread.join()
    if errors:
        raise errors[0]
