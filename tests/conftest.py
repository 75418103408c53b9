import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mvfi_cli.commands import console

# Each worker uses one core. Subprocesses of tests inherit the environment variables.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
# Starting Numba's thread pool sets the thread count of the OpenMP runtime that torch also uses. With Numba's default,
# every worker would then use all cores, and spin-waiting would make the remaining tests several times slower.
os.environ["NUMBA_NUM_THREADS"] = str(torch.get_num_threads())

# Deterministic, and without deadlines, because the first example of a test compiles its kernel.
settings.register_profile("mvfi", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("mvfi")


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache_directory(tmp_path_factory):
    os.environ["MVFI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _silence_compilation_message(request, monkeypatch):
    """Whether a test compiles a kernel depends on Numba's cache, which must not change what the test prints."""
    if request.path.name != "test_console.py":
        monkeypatch.setattr(console, "_announce_compilation", lambda: None)


@pytest.fixture
def data_directory():
    """The directory of the real data sets, from MVFI_TEST_DATA."""
    if "MVFI_TEST_DATA" not in os.environ:
        pytest.skip("MVFI_TEST_DATA is not set")
    return Path(os.environ["MVFI_TEST_DATA"])


@pytest.fixture(scope="session")
def gpu():
    """The first CUDA device. Without one the test is skipped, or fails if MVFI_REQUIRE_GPU is set."""
    if not torch.cuda.is_available():
        if os.environ.get("MVFI_REQUIRE_GPU"):
            pytest.fail("MVFI_REQUIRE_GPU is set, but there is no CUDA device")
        pytest.skip("no CUDA device")
    return torch.device("cuda", 0)
