"""Running under an address space limit (`ulimit -v`).

Native libraries abort or hang when they run out of address space while loading, and no handler can report that. So
under a low limit they are first loaded in a child process, which inherits the limit.
"""

import subprocess
import sys

from mvfi_models.errors import MvfiError

_MIB = 1 << 20
_MIN_LIMIT_BYTES = 1024 * _MIB  # the smallest torch build and the codecs need more than this
_SUFFICIENT_LIMIT_BYTES = 16384 * _MIB
_RESERVE_BYTES = 256 * _MIB  # for thread stacks and for compiling kernels
_LOAD_TIMEOUT_SECONDS = 120
_LOAD_PROGRAM = f"import av, cv2, mmap, numba, torch; mmap.mmap(-1, {_RESERVE_BYTES})"
_EXHAUSTION_MESSAGES = ("can't start new thread", "failed to map segment", "bad_alloc", "could not create a primitive")


def get_address_space_limit() -> int | None:
    """Return the soft limit in bytes, or None if there is none."""
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def check_address_space() -> None:
    """Raise MvfiError if the libraries do not fit within the limit."""
    limit = get_address_space_limit()
    if limit is None or limit >= _SUFFICIENT_LIMIT_BYTES:
        return
    if limit < _MIN_LIMIT_BYTES or not _can_load_libraries():
        raise MvfiError(describe_memory_exhaustion())


def is_address_space_error(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation that a library reports as another type."""
    if get_address_space_limit() is None:
        return False
    return isinstance(error, SystemError) or any(message in str(error) for message in _EXHAUSTION_MESSAGES)


def describe_memory_exhaustion() -> str:
    """Return the out-of-memory message, which names the address space limit if there is one."""
    limit = get_address_space_limit()
    if limit is None:
        return "out of memory"
    return f"out of memory: the address space limit of {limit // _MIB} MiB is too low; raise it with ulimit -v"


def _can_load_libraries() -> bool:
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-c", _LOAD_PROGRAM],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOAD_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False
    return result.returncode == 0
