"""Conversion of the names in version-1 weights files and checkpoints to the current ones.

No name is ambiguous between network types, and current names pass through unchanged. So a caller needs to know neither
the type of the network nor whether a name was migrated before.
"""

import re
from collections.abc import Mapping

# The keys that are not listed have the same name in both versions.
_ARCHITECTURE_KEYS = {
    # MVFI-Net
    "seed": "flow_initializer",
    "seed_steps": "initializer_steps",
    "seed_blocks": "initializer_blocks",
    "seed_width": "initializer_width",
    "encoder_widths": "feature_encoder_widths",
    "encoder_blocks": "feature_encoder_blocks",
    "turned": "rotation_tta",
    "placer_blocks": "projector_blocks",
    "placer_width": "projector_width",
    "free_kernels": "unnormalized_kernels",
    "blocks_down": "unet_encoder_blocks",
    "blocks_up": "unet_decoder_blocks",
    "subnets": "subnet_width",
    "context": "context_widths",
    "grid": "grid_widths",
    # RAFT and FlowNet-S
    "convex": "convex_upsampling",
    "replicate": "replicate_padding",
    "polish": "lucas_kanade_steps",
}

# The renamed children of each module. A key is a pattern for the module's current path, which is empty for a network.
_CHILD_NAMES = {
    # MVFI-Net, RAFT and FlowNet-S
    "": {
        "seed": "flow_initializer",
        "placer": "flow_projector",
        "pyramid": "context_pyramid",
        "features": "feature_encoder",
        "context": "context_encoder",
        "motion": "motion_encoder",
        "rises": "upsamplers",
        "flow_rises": "flow_upsamplers",
        "exits": "output_convs",
    },
    # MVFI-Net
    "flow_initializer": {"describe": "search_conv", "entry": "input_conv", "exit": "output_conv"},
    "flow_projector": {"entry": "input_conv", "exit": "output_conv"},
    r"menet\.unet": {
        "entry": "input_conv",
        "down": "downsamplers",
        "rise": "upsamplers",
        "blocks_down": "encoder_blocks",
        "blocks_up": "decoder_blocks",
        "second_guess": "secondary_conv",
        "hint": "projector_conv",
    },
    r"menet\.head": {"layer": "hidden_conv"},
    r"menet\.subnets\.(mask|\w+\.\d+)": {"exit": "output_conv"},
    "context_pyramid": {"firsts": "first_convs", "seconds": "second_convs"},
    "gridnet": {"entries": "input_convs", "downs": "downsamplers", "rises": "upsamplers", "exit": "output_conv"},
    r"gridnet\.laterals\.\d+\.\d+": {"first": "first_conv", "second": "second_conv"},
    # RAFT
    "motion_encoder": {"scores": "correlation_convs", "flow": "flow_convs", "both": "fusion_convs"},
    r"grus\.\d+": {
        "context": "context_conv",
        "motion": "motion_conv",
        "gates": "gate_conv",
        "candidate": "candidate_conv",
    },
    "flow_head|mask_head": {"inner": "hidden_conv", "exit": "output_conv"},
}
_CHILD_NAME_PATTERNS = [(re.compile(pattern), names) for pattern, names in _CHILD_NAMES.items()]


def migrate_tensor_name(name: str) -> str:
    """Return the current form of `name`, a version-1 tensor name or module path such as "seed.exit"."""
    parts: list[str] = []
    for part in name.split("."):
        parent_path = ".".join(parts)
        child_names = next((names for pattern, names in _CHILD_NAME_PATTERNS if pattern.fullmatch(parent_path)), {})
        parts.append(child_names.get(part, part))
    return ".".join(parts)


def migrate_state_dict[Value](tensors: Mapping[str, Value]) -> dict[str, Value]:
    """Return the version-1 state dict `tensors` under the current names, in the same order."""
    return {migrate_tensor_name(name): tensor for name, tensor in tensors.items()}


def migrate_architecture[Value](table: Mapping[str, Value]) -> dict[str, Value]:
    """Return `table`, all or some of the fields of a version-1 architecture, under the current keys."""
    return {_ARCHITECTURE_KEYS.get(key, key): value for key, value in table.items()}
