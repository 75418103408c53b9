"""Device selection: validates a named device, or selects the best one on which torch can run."""

import shutil
import warnings
from functools import cache

import torch

from mvfi_models.errors import MvfiError, UsageError

_INSTALL_HINT = "see https://pytorch.org/get-started/locally/"


class DeviceWarning(UserWarning):
    """An NVIDIA GPU is present but is not used."""


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device `name`, or for None and "auto" the best usable one.

    Raises MvfiError if the named device is absent or cannot run torch's kernels. Automatic selection skips such a
    GPU, and issues a DeviceWarning with the reason if no GPU is left.
    """
    if name is None or name == "auto":
        return _select_default_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps") from None
    index = device.index or 0
    problem = None
    if device.type == "cuda":
        device_count, problem = _query_cuda()
        if index < device_count:
            problem = _find_gpu_problem(index)
    else:
        device_count = {"cpu": 1, "mps": int(torch.backends.mps.is_available())}.get(device.type, 0)
    if problem or index >= device_count:
        reason = f": {problem}" if problem else " on this machine, or not to this build of torch"
        raise MvfiError(f"device {name} is not available{reason}")
    return device


def _select_default_device() -> torch.device:
    gpu_count, problem = _query_cuda()
    for index in range(gpu_count):
        problem = _find_gpu_problem(index)
        if problem is None:
            return torch.device("cuda", index) if index else torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    if problem:
        warnings.warn(f"running on the CPU: {problem}", DeviceWarning, stacklevel=1)
    return torch.device("cpu")


@cache
def _query_cuda() -> tuple[int, str | None]:
    """Return the number of GPUs that CUDA can initialize, and the reason if it can initialize none that is installed.

    The result is cached because torch warns about a failed initialization only once.
    """
    # `device_count` alone asks NVML, which also counts GPUs whose driver is too old for torch's CUDA runtime.
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            return torch.cuda.device_count(), None
    if caught:
        message = str(caught[0].message)
        if "too old" in message:
            return 0, f"the NVIDIA driver is too old for torch's CUDA {torch.version.cuda}; update the driver"
        return 0, message.partition(" (Triggered internally")[0].partition("\n")[0]
    if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):  # the driver installs that program
        return 0, f"an NVIDIA driver is installed, but torch {torch.__version__} is built without CUDA; {_INSTALL_HINT}"
    return 0, None


@cache
def _find_gpu_problem(index: int) -> str | None:
    """Return the reason why GPU `index` cannot run torch's kernels, or None if it can."""
    with warnings.catch_warnings(action="ignore"):  # torch's own warnings about the same problem span many lines
        try:
            _launch_test_kernel(index)
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            message = str(error).strip().partition("\n")[0]
            if "no kernel image" not in message:
                return f"GPU {index} cannot be used ({message})"
            major, minor = torch.cuda.get_device_capability(index)
            return (
                f"{torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, but torch "
                f"{torch.__version__} is built for {', '.join(torch.cuda.get_arch_list())}; {_INSTALL_HINT}"
            )
    return None


def _launch_test_kernel(index: int) -> None:
    torch.ones(1, device=torch.device("cuda", index)).add(1).item()
