"""The files of a training run's output directory, and its lock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from mvfi_models.errors import MvfiError
from mvfi_models.training.distributed import DistributedContext

CHECKPOINT_NAME = "checkpoint.pt"
BEST_WEIGHTS_NAME = "best.safetensors"
LAST_WEIGHTS_NAME = "last.safetensors"
LOCK_NAME = ".lock"


@contextmanager
def lock_run_directory(directory: Path, distributed: DistributedContext) -> Iterator[None]:
    """Create `directory` and lock it on rank 0. If another run holds the lock, every rank raises `MvfiError`."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        is_busy = False
        if distributed.is_primary:
            try:
                stack.enter_context(FileLock(directory / LOCK_NAME, blocking=False))
            except Timeout:
                is_busy = True
        if distributed.reduce_max(is_busy)[0]:
            raise MvfiError(f"another run is training in {directory}; wait for it, or choose another output directory")
        yield


def read_step_count(weights_path: Path) -> int | None:
    """Return the step at which a run exported `weights_path`, or None if the file is unreadable or has no step."""
    try:
        with safe_open(weights_path, "pt") as file:
            return int((file.metadata() or {})["steps"])
    except (OSError, SafetensorError, KeyError, ValueError):
        return None


def check_no_orphaned_weights(directory: Path) -> None:
    """Raise `MvfiError` if a new run in `directory` would overwrite trained weights."""
    for path in directory / LAST_WEIGHTS_NAME, directory / BEST_WEIGHTS_NAME:
        if path.exists() and read_step_count(path) != 0:
            raise MvfiError(f"{directory} holds weights but no checkpoint to resume from; {_format_advice(directory)}")


def create_corruption_error(checkpoint_path: Path) -> MvfiError:
    """Return the error for an unusable checkpoint. It names the weights from which a new run can start."""
    advice = _format_advice(checkpoint_path.parent)
    return MvfiError(f"{checkpoint_path} is corrupt or not an mvfi checkpoint; {advice}")


def create_mismatch_error(directory: Path, differences: str) -> MvfiError:
    """Return the error for a `directory` whose run differs from the requested one in `differences`."""
    return MvfiError(f"{directory} holds a run that differs in its {differences}; choose another output directory")


def _format_advice(directory: Path) -> str:
    for path in directory / LAST_WEIGHTS_NAME, directory / BEST_WEIGHTS_NAME:
        if read_step_count(path) is not None:
            return f"choose another output directory, and set start to {path} to continue from its weights"
    return "choose another output directory"
