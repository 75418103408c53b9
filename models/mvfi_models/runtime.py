"""Hardware-dependent choices: precision, memory allocation and the cache directory."""

import ctypes
import math
import os
import platform
import re
from pathlib import Path

import numpy as np
import numpy.typing as npt
import platformdirs
import psutil
import torch

CACHE_LINE_BYTES = 64
LARGE_BLOCK_BYTES = 1 << 22

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def select_precision(device: torch.device, training: bool = False) -> torch.dtype:
    """Return bfloat16 if `device` has matrix units for it, and otherwise float32.

    AVX-512's bfloat16 does not count: it is slower than Winograd convolution in float32. Volta and Turing have matrix
    units for float16 only, which needs loss scaling in `training` and so is selected only for inference.
    """
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        if not has_bfloat16 and not training:
            return torch.float16
    else:
        has_amx = device.type == "cpu" and torch.cpu._is_amx_tile_supported()
        # The second test is false when the user has capped oneDNN's instruction set.
        has_bfloat16 = has_amx and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def get_free_memory(device: torch.device) -> int:
    """Return the bytes available on `device`, including those that torch's CUDA allocator has cached."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    return psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation. An illegal memory access is not one.

    Of torch's allocators only CUDA's has a dedicated exception, so the others are recognized by their messages.
    """
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    pattern = "out of memory|allocate memory|not enough memory"
    return isinstance(error, RuntimeError) and bool(re.search(pattern, str(error), re.IGNORECASE))


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks, for the rest of the process. Does nothing with another C library.

    By default glibc returns each such block to the kernel, so every frame incurs its page faults again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas cannot hold a block above 64 MiB


def allocate_tensor(*shape: int, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Return an uninitialized tensor of `shape`, like `torch.empty`.

    A large CPU block comes from NumPy, which requests huge pages. Also, glibc reuses a freed block for NumPy at once,
    but for torch's aligned request only after the heap has grown several times.
    """
    byte_count = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or byte_count < LARGE_BLOCK_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    block = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    storage = torch.from_numpy(block[-block.ctypes.data % CACHE_LINE_BYTES :]).untyped_storage()
    # Not a view, because autograd would forbid modifying that in place.
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)  # type: ignore[call-overload]


def upload_tensor(values: torch.Tensor | npt.ArrayLike, device: torch.device) -> torch.Tensor:
    """Return `values` as a tensor on `device`. Unlike a plain copy, this does not wait for a GPU's queued work."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def get_cache_directory() -> Path:
    """Return `MVFI_CACHE` if it is set, and otherwise the platform's cache directory for mvfi. It may not exist."""
    return Path(os.environ.get("MVFI_CACHE") or platformdirs.user_cache_dir("mvfi", appauthor=False))
