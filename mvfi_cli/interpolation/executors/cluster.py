"""Rendering segments on an existing Ray cluster. Ray is optional, so its handles are annotated as `Any`."""

import logging
import socket
from collections import Counter, deque
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from typing import Any

from mvfi_cli.interpolation.executors.task import SegmentTask
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import MvfiError, UsageError

MAX_RETRY_COUNT = 3  # per segment, after its worker died
CONNECT_TIMEOUT_SECONDS = 5


def check_cluster(address: str) -> None:
    """Raise MvfiError unless `address` is a HOST:PORT that accepts connections, and Ray is installed.

    Ray itself retries an address for minutes, and starts a new cluster for values such as "local".
    """
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16) or "/" in host:
        raise UsageError(f"--cluster must be the head node's address, such as 10.0.0.5:6379, got {address!r}")
    if not find_spec("ray"):
        raise MvfiError("--cluster requires Ray; install mvfi's cluster extra")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise MvfiError(f"cannot connect to the cluster at {address}: {reason}") from error


class _SegmentWorker:
    """A Ray actor, which keeps one process on one GPU for the entire job.

    For GPU tasks Ray either starts a process per task, or reuses one that has initialized CUDA on another GPU.
    """

    def confirm_start(self) -> int:
        """Return a frame count of 0 once the actor has its resources."""
        return 0

    def write_segment(self, task: SegmentTask, segment: SegmentFile) -> int | MvfiError:
        """Return the frame count or the error. Ray would wrap a raised error's message in a traceback."""
        try:
            return task.write_segment(segment, None)
        except MvfiError as error:
            return error


def run_on_cluster(task: SegmentTask, segments: Sequence[SegmentFile], address: str) -> Generator[int]:
    """Render `segments` on the cluster at `address`, and yield the frame count of each as it completes.

    Each worker reserves one GPU, or a node's CPUs if the cluster has no GPU. Failures are raised as MvfiError.
    """
    import ray

    must_connect = not ray.is_initialized()
    try:
        if must_connect:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node.get("GPU") for node in nodes)
        usable_nodes = [node for node in nodes if node.get("CPU") and (node.get("GPU") or not has_gpus)]
        if not usable_nodes:
            raise MvfiError(f"the cluster at {address} has no worker node")
        cpus_per_worker = int(min(node["CPU"] // node.get("GPU", 1) for node in usable_nodes))
        actor_class = ray.remote(num_cpus=cpus_per_worker, num_gpus=int(has_gpus))(_SegmentWorker)
        if has_gpus:
            worker_count = int(sum(node.get("GPU", 0) for node in nodes))
        else:
            worker_count = int(sum(node.get("CPU", 0) // cpus_per_worker for node in nodes))
        yield from _dispatch_segments(actor_class, min(worker_count, len(segments)), ray.put(task), segments)
    except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
        cause = _summarize_error(getattr(error, "cause", error))
        raise MvfiError(f"the cluster at {address} failed: {cause}") from error
    finally:
        if must_connect:
            ray.shutdown()


def _dispatch_segments(
    actor_class: Any, worker_count: int, task_reference: Any, segments: Sequence[SegmentFile]
) -> Generator[int]:
    """Yield frame counts. Only started actors get segments, since another job may hold the others' resources."""
    import ray

    queue = deque(segments)
    idle_actors: list[Any] = []
    pending_calls: dict[Any, tuple[Any, SegmentFile | None]] = {}  # the segment is None while the actor starts
    failure_counts: Counter[SegmentFile | None] = Counter()

    def start_actor() -> None:
        actor = actor_class.remote()
        pending_calls[actor.confirm_start.remote()] = (actor, None)

    try:
        for _ in range(worker_count):
            start_actor()
        while queue or any(segment for _, segment in pending_calls.values()):
            (finished_call,), _ = ray.wait(list(pending_calls))
            actor, segment = pending_calls.pop(finished_call)
            try:
                result = ray.get(finished_call)
            except ray.exceptions.RayActorError:
                ray.kill(actor)
                failure_counts[segment] += 1
                if failure_counts[segment] > MAX_RETRY_COUNT * (1 if segment else worker_count):
                    raise
                if segment:
                    queue.appendleft(segment)
                start_actor()
            else:
                idle_actors.append(actor)
                if isinstance(result, MvfiError):
                    raise result
                yield result
            while queue and idle_actors:
                actor = idle_actors.pop()
                segment = queue.popleft()
                pending_calls[actor.write_segment.remote(task_reference, segment)] = (actor, segment)
    finally:
        for actor in [*idle_actors, *(actor for actor, _ in pending_calls.values())]:
            ray.kill(actor)


def _summarize_error(error: object) -> str:
    """Return one line. A version mismatch lists the versions on later lines; other messages continue with logs."""
    message = str(error).strip()
    return " ".join(message.split()) if message.startswith("Version mismatch") else message.partition("\n")[0]
