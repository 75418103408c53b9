"""Device selection, with torch's CUDA queries replaced by those of machines that cannot run its kernels."""

import warnings

import pytest
import torch

from mvfi_models import devices
from mvfi_models.devices import DeviceWarning, select_device
from mvfi_models.errors import MvfiError


@pytest.fixture(autouse=True)
def _reset_caches(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_query_cuda", devices._query_cuda.__wrapped__)
    monkeypatch.setattr(devices, "_find_gpu_problem", devices._find_gpu_problem.__wrapped__)


def mock_gpus(monkeypatch, capabilities):
    def launch_kernel(index):
        if capabilities[index] < (7, 5):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    monkeypatch.setattr(devices, "_launch_test_kernel", launch_kernel)


def assert_cpu_fallback(reason):
    with pytest.warns(DeviceWarning, match=reason) as caught:
        assert select_device() == torch.device("cpu")
    assert len(caught) == 1
    with pytest.raises(MvfiError, match=reason) as raised:
        select_device("cuda")
    assert "\n" not in str(raised.value)


def test_unsupported_gpu_falls_back_to_cpu(monkeypatch):
    mock_gpus(monkeypatch, [(6, 1)])
    assert_cpu_fallback(r"GTX 1080 has compute capability 6\.1, but torch \S+ is built for sm_75, sm_80")


def test_first_supported_gpu_is_selected(monkeypatch):
    mock_gpus(monkeypatch, [(6, 1), (8, 6)])
    assert select_device("auto") == select_device("cuda:1") == torch.device("cuda", 1)


def test_old_driver_falls_back_to_cpu(monkeypatch):
    def warn_about_old_driver():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old (found 12020).", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", warn_about_old_driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert_cpu_fallback("driver is too old")


def test_cpu_build_reports_unused_gpu_only_if_a_driver_is_installed(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: None)
    with warnings.catch_warnings(action="error"):
        assert select_device() == torch.device("cpu")
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert_cpu_fallback("built without CUDA")
