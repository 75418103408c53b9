"""Weights files: safetensors whose metadata holds the architecture and the format version. Loading runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, overload

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mvfi_models.config import Config, parse_config
from mvfi_models.devices import select_device
from mvfi_models.downloads import DOWNLOADS, fetch_checkpoint
from mvfi_models.errors import MvfiError
from mvfi_models.files import write_file_atomically
from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.flow.raft.checkpoints import is_checkpoint, read_checkpoint
from mvfi_models.interpolation.mvfi_net import MvfiNet
from mvfi_models.migrations import migrate_architecture, migrate_state_dict
from mvfi_models.network import Network
from mvfi_models.registry import NETWORK_TYPES, create_network, get_network_type

# Version 2 renamed tensors and architecture keys, and added the optional `fingerprint`.
FORMAT_VERSION = 2
_READABLE_VERSIONS = "1", str(FORMAT_VERSION)
_REQUIRED_METADATA_KEYS = {"format_version", "network", "architecture", "sha256"}

Purpose = Literal["interpolation", "flow"]

# Inside an installed package, or at the root of a checkout.
_INSTALLED_DIRECTORY = Path(__file__).with_name("bundled")
BUNDLED_DIRECTORY = _INSTALLED_DIRECTORY if _INSTALLED_DIRECTORY.is_dir() else Path(__file__).parents[2] / "weights"


class _StoredWeights(NamedTuple):
    architecture: Config
    tensors: dict[str, Tensor]
    fingerprint: str | None = None  # None for a third-party checkpoint


def list_bundled_models(purpose: Purpose | None = None) -> list[str]:
    """Return the sorted names of the bundled models: all of them, or those for `purpose`."""
    names = sorted(path.stem for path in BUNDLED_DIRECTORY.glob("*.safetensors"))
    return [name for name in names if purpose is None or _read_bundled_purpose(name) == purpose]


def _read_bundled_purpose(name: str) -> Purpose:
    with safe_open(BUNDLED_DIRECTORY / f"{name}.safetensors", "pt") as file:
        return _get_purpose(NETWORK_TYPES[file.metadata()["network"]].network_class)


def _get_purpose(network_class: type[Network]) -> Purpose:
    return "flow" if issubclass(network_class, FlowNetwork) else "interpolation"


def _compute_checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _compute_file_checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    return _compute_checksum(metadata["architecture"] + metadata.get("fingerprint", ""), tensors)


def _compute_state_checksum(architecture: Config, tensors: Mapping[str, Tensor]) -> str:
    """Return a checksum that depends on neither the format version nor the dtype in which `tensors` are stored."""
    return _compute_checksum(architecture.model_dump_json(), {name: tensor.float() for name, tensor in tensors.items()})


def save(network: Network, path: Path, *, half: bool = False, **metadata: str) -> None:
    """Write `network` and any further `metadata` to `path` atomically. `half` stores the weights as float16."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    if half:
        tensors = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
    metadata["format_version"] = str(FORMAT_VERSION)
    metadata["network"] = get_network_type(network.architecture)
    metadata["architecture"] = network.architecture.model_dump_json()
    # A file's fingerprint is its checksum by default, which depends on the tensor names. Unfinished jobs are keyed by
    # the fingerprint, so weights that are unchanged since they were loaded keep theirs.
    metadata.pop("fingerprint", None)
    if _compute_state_checksum(network.architecture, tensors) == network.loaded_checksum:
        metadata["fingerprint"] = network.fingerprint
    metadata["sha256"] = _compute_file_checksum(metadata, tensors)
    write_file_atomically(path, safetensors.torch.save(tensors, metadata))


def _read_weights_file(path: Path) -> _StoredWeights:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if not metadata.keys() >= _REQUIRED_METADATA_KEYS:
        raise MvfiError("it does not name an mvfi architecture")
    version = metadata["format_version"]
    if version not in _READABLE_VERSIONS or metadata["network"] not in NETWORK_TYPES:
        raise MvfiError(f"it holds the network type {metadata['network']!r} in format {version!r}; update mvfi")
    if version == "1":
        metadata.pop("fingerprint", None)  # free-form metadata in that version
    if metadata["sha256"] != _compute_file_checksum(metadata, tensors):
        raise MvfiError("it is corrupt (checksum mismatch)")
    table = json.loads(metadata["architecture"])
    if version == "1" and isinstance(table, dict):
        table = migrate_architecture(table)
        tensors = migrate_state_dict(tensors)
    architecture = parse_config(NETWORK_TYPES[metadata["network"]].architecture_class, table, "architecture.")
    return _StoredWeights(architecture, tensors, metadata.get("fingerprint", metadata["sha256"]))


def _read_network(path: Path) -> MvfiNet | FlowNetwork:
    stored = _StoredWeights(*read_checkpoint(path)) if is_checkpoint(path) else _read_weights_file(path)
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's random number generator
        network = create_network(stored.architecture)
    expected_shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if {name: tensor.shape for name, tensor in stored.tensors.items()} != expected_shapes:
        raise MvfiError("its tensors do not match the architecture that it names")
    if not all(tensor.isfinite().all() for tensor in stored.tensors.values()):
        raise MvfiError("it holds values that are not finite")
    network.load_state_dict(stored.tensors)
    network.loaded_checksum = _compute_state_checksum(stored.architecture, network.state_dict())
    network.fingerprint = stored.fingerprint or network.loaded_checksum
    return network


@overload
def load(
    model: str | Path = ..., device: str | torch.device | None = ..., *, purpose: Literal["interpolation"]
) -> MvfiNet: ...
@overload
def load(model: str | Path, device: str | torch.device | None, purpose: Literal["interpolation"]) -> MvfiNet: ...
@overload
def load(
    model: str | Path = ..., device: str | torch.device | None = ..., *, purpose: Literal["flow"]
) -> FlowNetwork: ...
@overload
def load(model: str | Path, device: str | torch.device | None, purpose: Literal["flow"]) -> FlowNetwork: ...
@overload
def load(
    model: str | Path = ..., device: str | torch.device | None = ..., purpose: Purpose | None = ...
) -> MvfiNet | FlowNetwork: ...
def load(
    model: str | Path = "auto", device: str | torch.device | None = None, purpose: Purpose | None = None
) -> MvfiNet | FlowNetwork:
    """Return a trained network in evaluation mode, without gradients.

    Args:
        model: The name of a bundled model, or the path of a weights file or a RAFT checkpoint. "auto" is `raft-s` for
            flow, and otherwise `fast`. `raft-large` is torchvision's RAFT checkpoint, downloaded on first use.
        device: The device for the network. None selects the best one present.
        purpose: "interpolation" or "flow", to reject a network for the other purpose.

    Raises:
        MvfiError: If `model` is missing, corrupt or for another `purpose`, or if `device` is not available.
    """
    device = select_device(device)
    bundled_names = list_bundled_models()
    selector = str(model) if model in ("auto", *bundled_names) else None
    if model == "auto":
        model = "raft-s" if purpose == "flow" else "fast"
    path = BUNDLED_DIRECTORY / f"{model}.safetensors" if model in bundled_names else Path(model)
    if isinstance(model, str) and model in DOWNLOADS:
        _validate_purpose(model, "flow", purpose)  # before the download
        path = fetch_checkpoint(model)
    if not path.is_file():
        choices = ", ".join(list_bundled_models(purpose))
        raise MvfiError(f"the model {model} is neither a file nor one of the bundled models: {choices}")
    try:
        network = _read_network(path)
    except (SafetensorError, json.JSONDecodeError) as error:
        raise MvfiError(f"cannot load {path}: it is corrupt, or not a safetensors file") from error
    except (MvfiError, OSError) as error:
        raise MvfiError(f"cannot load {path}: {error}") from error
    _validate_purpose(model, _get_purpose(type(network)), purpose)
    network.name = str(model) if model in (*bundled_names, *DOWNLOADS) else path.name
    network.selector = selector
    return network.to(device).eval().requires_grad_(False)


def _validate_purpose(model: str | Path, actual: Purpose, expected: Purpose | None) -> None:
    if expected and actual != expected:
        choices = ", ".join(list_bundled_models(expected))
        raise MvfiError(f"the model {model} is for {actual}, not {expected}; choose from: {choices}")
