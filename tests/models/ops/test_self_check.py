"""The selection of the CUDA launcher and the caching of its self-check, with the GPU mocked."""

import pytest
import torch

from mvfi_models.ops import get_launcher, self_check
from mvfi_models.ops.cuda import launcher as cuda_launcher


def get_uncached_launcher():
    return self_check.get_verified_cuda_launcher.__wrapped__(torch.device("cpu"))


def test_cuda_devices_get_launcher_from_self_check(monkeypatch):
    monkeypatch.setattr(self_check, "find_spec", lambda _: True)
    monkeypatch.setattr(self_check, "_run_cached_check", lambda _: [])
    try:
        assert get_launcher(torch.device("cuda", 99)) is cuda_launcher.launch_kernel
    finally:
        self_check.get_verified_cuda_launcher.cache_clear()
    assert get_launcher(torch.device("meta")) is None


def test_launch_error_disables_cuda_kernels(monkeypatch):
    def raise_driver_error(*_):
        raise OSError("no driver\nsecond line")

    monkeypatch.setattr(self_check, "find_spec", lambda _: True)
    monkeypatch.setattr(self_check, "_describe_environment", lambda _: "no GPU")
    monkeypatch.setattr(cuda_launcher, "launch_kernel", raise_driver_error)
    with pytest.warns(UserWarning, match=r"self-check \(no driver\)"):
        assert get_uncached_launcher() is None


def test_self_check_caches_only_passes_per_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("MVFI_CACHE", str(tmp_path))
    monkeypatch.setattr(self_check, "find_spec", lambda _: True)
    pending_results = [["warp"], [], []]
    monkeypatch.setattr(self_check, "find_failing_cases", lambda *_: pending_results.pop(0))

    def run_check(environment):
        monkeypatch.setattr(self_check, "_describe_environment", lambda _: environment)
        return get_uncached_launcher(), len(pending_results)

    with pytest.warns(UserWarning, match="warp"):
        assert run_check("driver 1") == (None, 2)
    assert run_check("driver 1") == (cuda_launcher.launch_kernel, 1)
    assert run_check("driver 1") == (cuda_launcher.launch_kernel, 1)
    assert run_check("driver 2") == (cuda_launcher.launch_kernel, 0)
