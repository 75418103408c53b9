"""RAFT checkpoints with its authors' or torchvision's tensor names, read without running code."""

import pickle
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from zipfile import is_zipfile

import torch
from torch import Tensor

from mvfi_models.errors import MvfiError
from mvfi_models.flow.raft.legacy_pickle import read_legacy_checkpoint
from mvfi_models.flow.raft.network import PRESETS, Architecture

# A pattern and its replacement. The rules of a sequence are applied in order.
type RenameRule = tuple[str, str | Callable[[re.Match[str]], str]]

# From torchvision's names to the authors'.
TORCHVISION_RULES: tuple[RenameRule, ...] = (
    (r"^feature_encoder", "fnet"),
    (r"^context_encoder", "cnet"),
    (r"net\.conv\.", "net.conv2."),
    (r"convnormrelu\.", "convnormrelu1."),
    (r"convnormrelu(\d)\.0", r"conv\1"),
    (r"convnormrelu(\d)\.1", r"norm\1"),
    (r"motion_encoder\.conv(?:(c)orr|(f)low)?(\d?)\.0", r"encoder.conv\1\2\3"),
    (r"recurrent_block\.convgru(\d)\.conv(\w)", r"gru.conv\2\1"),
    (r"^mask_predictor\.convrelu\.0", "update_block.mask.0"),
    (r"^mask_predictor\.conv", "update_block.mask.2"),
)
# From the authors' names to those of `Raft`. The GRUs' convolutions are regrouped afterward.
AUTHOR_RULES: tuple[RenameRule, ...] = (
    (r"net\.(conv|norm)1\.", r"net.stem.\1."),
    (r"net\.conv2\.", "net.head."),
    (r"layer(\d)\.", lambda match: f"stages.{int(match[1]) - 1}."),
    (r"(stages\.\d\.\d)\.(conv|norm)(\d)", lambda match: f"{match[1]}.layers.{int(match[3]) - 1}.{match[2]}"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"^fnet", "feature_encoder"),
    (r"^cnet", "context_encoder"),
    (r"^update_block\.", ""),
    (r"^encoder\.convc(\d)", lambda match: f"motion_encoder.correlation_convs.{2 * int(match[1]) - 2}"),
    (r"^encoder\.convf(\d)", lambda match: f"motion_encoder.flow_convs.{2 * int(match[1]) - 2}"),
    (r"^encoder\.conv", "motion_encoder.fusion_convs.0"),
    (r"^flow_head\.conv1", "flow_head.hidden_conv"),
    (r"^flow_head\.conv2", "flow_head.output_conv"),
    (r"^mask\.0", "mask_head.hidden_conv"),
    (r"^mask\.2", "mask_head.output_conv"),
    (r"^gru\.conv(\w)\.", r"gru.conv\g<1>1."),
)
# The authors' full network lists each shortcut's norm a second time, under this name.
DUPLICATE_NORM_PATTERN = re.compile(r"layers\.2\.norm\.")
WRAPPER_KEYS = "model", "state_dict"  # under which training scripts store the weights


def is_checkpoint(path: Path) -> bool:
    """Return whether `path` starts like either format of torch.save. In a safetensors file, byte 8 is a brace."""
    with path.open("rb") as file:
        header = file.read(9)
    return header.startswith((b"PK\x03\x04", b"\x80")) and header[8:] != b"{"


def _convert_tensor_name(name: str) -> str:
    name = name.removeprefix("module.")
    for pattern, replacement in (*TORCHVISION_RULES, *AUTHOR_RULES):
        name = re.sub(pattern, replacement, name)
    return name


def _regroup_gru(tensors: dict[str, Tensor], index: int, hidden_channels: int, context_channels: int) -> None:
    """Replace the per-gate convolutions of GRU `index` in `tensors` by the per-input convolutions of `ConvGru`."""
    weight, bias = (
        torch.cat([tensors.pop(f"gru.conv{gate}{index + 1}.{suffix}") for gate in "zrq"])
        for suffix in ("weight", "bias")
    )
    boundaries = [hidden_channels, hidden_channels + context_channels]
    hidden_weight, context_weight, motion_weight = weight.tensor_split(boundaries, 1)
    regrouped = {
        "context_conv.bias": bias,
        "context_conv.weight": context_weight,
        "motion_conv.weight": motion_weight,
        "gate_conv.weight": hidden_weight[: 2 * hidden_channels],
        "candidate_conv.weight": hidden_weight[2 * hidden_channels :],
    }
    tensors.update({f"grus.{index}.{name}": tensor for name, tensor in regrouped.items()})


def read_torch_file(path: Path) -> object:
    """Return what `torch.save` wrote to `path`, in either format, without running code. Raises `MvfiError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, "cpu", weights_only=True) if is_zipfile(path) else read_legacy_checkpoint(path)
    except pickle.UnpicklingError as error:
        raise MvfiError("it is corrupt, or holds objects other than tensors and could run code") from error
    except Exception as error:  # a corrupt archive raises many types
        raise MvfiError("it is corrupt, or not a checkpoint") from error


def read_checkpoint(path: Path) -> tuple[Architecture, dict[str, Tensor]]:
    """Return the architecture of the RAFT checkpoint at `path`, and its tensors under the names of `Raft`.

    Raises `MvfiError` if the file is corrupt, holds objects other than tensors, or is not a RAFT checkpoint.
    """
    content = read_torch_file(path)
    for key in WRAPPER_KEYS:
        content = content.get(key, content) if isinstance(content, dict) else content
    try:
        if not isinstance(content, dict):
            raise TypeError(f"expected a state dict, not {type(content).__name__}")
        tensors = {_convert_tensor_name(name): tensor.detach() for name, tensor in content.items()}
        is_small = "mask_head.output_conv.weight" not in tensors
        if is_small:
            _regroup_gru(tensors, 0, hidden_channels=96, context_channels=64)
        else:
            for index in range(2):
                _regroup_gru(tensors, index, hidden_channels=128, context_channels=128)
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise MvfiError("it is a torch checkpoint, but not of RAFT as its authors or torchvision save it") from error
    tensors = {name: tensor for name, tensor in tensors.items() if not DUPLICATE_NORM_PATTERN.search(name)}
    return PRESETS["raft-s" if is_small else "raft"], tensors
