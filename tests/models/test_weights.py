"""Saving and loading weights files."""

import json

import pytest
import safetensors.torch
import torch

import mvfi_models
from mvfi_models import MvfiError, weights
from tests.support.images import TINY_ARCHITECTURE, build_perturbed_model, make_panning_frames


@pytest.fixture
def weights_path(tmp_path):
    path = tmp_path / "tiny.safetensors"
    mvfi_models.save(build_perturbed_model("fast", **TINY_ARCHITECTURE), path)
    return path


def modify_weights(path, removed_tensor=None, **metadata_changes):
    """Return the content of `path` with changed metadata or without one tensor, and with a valid checksum."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata_changes
    tensors = safetensors.torch.load(path.read_bytes())
    if removed_tensor:
        del tensors[removed_tensor]
    return safetensors.torch.save(tensors, metadata | {"sha256": weights._compute_file_checksum(metadata, tensors)})


def test_load_restores_architecture_and_output(weights_path):
    saved = build_perturbed_model("fast", **TINY_ARCHITECTURE)
    loaded = mvfi_models.load(weights_path, "cpu")
    loaded.precision = torch.float32
    frames = make_panning_frames([0, 2])
    assert loaded.architecture == saved.architecture
    assert torch.equal(loaded.interpolate(*frames), saved.interpolate(*frames))


def test_fingerprint_changes_only_with_weights_or_architecture(weights_path, tmp_path):
    def save_and_read_fingerprint(**options):
        mvfi_models.save(network, tmp_path / "copy.safetensors", **options)
        return mvfi_models.load(tmp_path / "copy.safetensors", "cpu").fingerprint

    network = mvfi_models.load(weights_path, "cpu")
    assert save_and_read_fingerprint() == network.fingerprint
    assert save_and_read_fingerprint(half=True) != network.fingerprint
    network.architecture = network.architecture.replace_fields(rotation_tta=True)
    assert save_and_read_fingerprint() != network.fingerprint
    network = mvfi_models.load(weights_path, "cpu")
    network.menet.unet.input_conv.bias[0] += 1
    assert save_and_read_fingerprint() != network.fingerprint


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: b"", "corrupt"),
        (lambda path: path.read_bytes()[:-100], "corrupt"),
        (lambda path: path.read_bytes()[:-4] + b"\1\2\3\4", "checksum"),
        (lambda path: safetensors.torch.save({"x": torch.zeros(1)}), "does not name an mvfi architecture"),
        (lambda path: modify_weights(path, format_version="3"), "update mvfi"),
        (lambda path: modify_weights(path, removed_tensor="menet.unet.input_conv.bias"), "do not match"),
        (lambda path: modify_weights(path, architecture=json.dumps({"widths": [10**9, 1]})), "between 1 and 1024"),
    ],
)
def test_invalid_file_raises_one_line_error(weights_path, corrupt_file, message):
    weights_path.write_bytes(corrupt_file(weights_path))
    with pytest.raises(MvfiError, match=message) as raised:
        mvfi_models.load(weights_path)
    assert str(weights_path) in str(raised.value)
    assert "\n" not in str(raised.value)


def test_load_rejects_unknown_model_and_device():
    with pytest.raises(MvfiError, match="one of the bundled models: draft, fast"):
        mvfi_models.load("fats")
    with pytest.raises(MvfiError, match="unknown device"):
        mvfi_models.load("fast", "gpu0")
    with pytest.raises(MvfiError, match="not available"):
        mvfi_models.load("fast", "cuda:99")


def test_bundled_models_load_and_total_under_24_mib():
    assert all(mvfi_models.load(name).name == name for name in weights.list_bundled_models())
    assert sum(path.stat().st_size for path in weights.BUNDLED_DIRECTORY.iterdir()) < 24 * 2**20
