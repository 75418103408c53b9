import ctypes
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from mvfi_models.ops import Launcher
from mvfi_models.ops.cpu import launcher as cpu_launcher
from mvfi_models.ops.cuda import launcher as cuda_launcher

ENTRY_POINT = """
extern "C" void launch_kernel(unsigned block_count, unsigned block_size, long long* values) {
    run_kernel(KERNEL_NAME, block_count, block_size, values);
}
"""


class Backend(NamedTuple):
    launcher: Launcher
    device: torch.device


def make_host_launcher(build_directory):
    """Return a launcher that compiles the CUDA kernels with g++ and runs them on the CPU."""

    @cache
    def compile_kernel(kernel_name, macros):
        library_path = build_directory / f"{compile_kernel.cache_info().currsize}.so"
        options = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", f"-DKERNEL_NAME={kernel_name}"]
        header_path = Path(__file__).with_name("host.h")
        command = ["g++", *options, *macros, "-include", header_path, "-x", "c++", "-", "-o", library_path]
        subprocess.run(command, input=cuda_launcher.read_source(kernel_name) + ENTRY_POINT, text=True, check=True)
        return ctypes.CDLL(library_path).launch_kernel

    def run_kernel(kernel_name, macros, block_count, values, _device):
        argument_bytes = b"".join(value.tobytes().ljust(8) for value in values)
        compile_kernel(kernel_name, macros)(block_count, cuda_launcher.THREADS_PER_BLOCK, argument_bytes)

    return partial(cuda_launcher.launch_with_runner, run_kernel)


@pytest.fixture(scope="session", params=["numba", "cuda_on_host", "cuda"])
def backend(request, tmp_path_factory):
    if request.param == "numba":
        return Backend(cpu_launcher.launch_kernel, torch.device("cpu"))
    if request.param == "cuda":
        return Backend(cuda_launcher.launch_kernel, request.getfixturevalue("gpu"))
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    return Backend(make_host_launcher(tmp_path_factory.mktemp("kernels")), torch.device("cpu"))
