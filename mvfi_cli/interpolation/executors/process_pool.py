"""Rendering segments in one local process per device.

The standard library's pools can neither bind a worker to a device nor terminate one immediately.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import cast

from mvfi_cli.interpolation.executors.task import SegmentTask
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import MvfiError


def run_in_processes(task: SegmentTask, segments: Sequence[SegmentFile], device_names: Sequence[str]) -> Generator[int]:
    """Render `segments` and yield the frame count of each as it completes, and 0 as each worker starts.

    Raises a worker's error, or MvfiError if a worker dies. Closing the generator kills the workers.
    """
    from mvfi_models.devices import select_device

    spawn_context = multiprocessing.get_context("spawn")
    queue = deque(segments)
    devices = [str(select_device(name)) for name in device_names]
    devices_by_connection: dict[Connection, str] = {}
    processes = []
    try:
        for device in devices[: len(segments)]:
            parent_connection, child_connection = spawn_context.Pipe()
            process = spawn_context.Process(
                target=_run_worker, args=(child_connection, device, len(devices)), daemon=True
            )
            process.start()
            processes.append(process)
            child_connection.close()
            devices_by_connection[cast("Connection", parent_connection)] = device
        while devices_by_connection:
            # No isinstance check: on Windows these are PipeConnections, which do not derive from Connection.
            for connection in cast("list[Connection]", wait(list(devices_by_connection))):
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    device = devices_by_connection[connection]
                    raise MvfiError(f"the worker on {device} died; run the same command to resume") from None
                if isinstance(result, Exception):
                    raise result
                if queue:
                    connection.send_bytes(pickle.dumps((task, queue.popleft())))
                else:
                    del devices_by_connection[connection]
                    connection.close()
                yield result
    finally:
        for process in processes:
            process.kill()
            process.join()


def _run_worker(connection: Connection, device: str, worker_count: int) -> None:
    """Send 0 when ready, then answer each received task and segment with a frame count or an exception."""
    import torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent also receives Ctrl-C, and kills this process
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(max(1, torch.get_num_threads() // worker_count))
    result: int | Exception = 0
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(result)
            task, segment = connection.recv()
            try:
                result = task.write_segment(segment, device)
            except (MvfiError, MemoryError, RuntimeError) as error:
                result = error


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
