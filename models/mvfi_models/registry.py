"""The network types and their presets."""

from collections.abc import Callable
from typing import NamedTuple

from mvfi_models.config import Config, parse_config
from mvfi_models.errors import MvfiError
from mvfi_models.flow import flownet
from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.flow.raft import network as raft
from mvfi_models.interpolation import architecture as mvfi
from mvfi_models.interpolation.mvfi_net import MvfiNet


class NetworkType(NamedTuple):
    """A network class, and the class of the architecture that its constructor takes."""

    architecture_class: type[Config]
    network_class: type[MvfiNet] | type[FlowNetwork]


# Weights files and checkpoints store these keys.
NETWORK_TYPES = {
    "mvfi": NetworkType(mvfi.Architecture, MvfiNet),
    "raft": NetworkType(raft.Architecture, raft.Raft),
    "flownet": NetworkType(flownet.Architecture, flownet.FlowNet),
}
PRESETS: dict[str, Config] = {**mvfi.PRESETS, **raft.PRESETS, **flownet.PRESETS}


def get_network_type(architecture: Config) -> str:
    """Return the key of `NETWORK_TYPES` to which `architecture` belongs."""
    return next(name for name, entry in NETWORK_TYPES.items() if type(architecture) is entry.architecture_class)


def create_network(architecture: Config) -> MvfiNet | FlowNetwork:
    """Return an untrained network of `architecture`. Its initial weights come from torch's global generator."""
    constructor: Callable[..., MvfiNet | FlowNetwork] = NETWORK_TYPES[get_network_type(architecture)].network_class
    return constructor(architecture)


def build(preset: str, **changes: object) -> MvfiNet | FlowNetwork:
    """Return an untrained network of `preset`, with the architecture fields in `changes` replaced.

    Raises `MvfiError` for an unknown preset, an unknown field or an invalid value.
    """
    if preset not in PRESETS:
        raise MvfiError(f"unknown network {preset!r}; the presets are {', '.join(PRESETS)}")
    architecture = PRESETS[preset]
    return create_network(parse_config(type(architecture), architecture.model_dump() | changes, "architecture."))
