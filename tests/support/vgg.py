"""A narrow, untrained VGG-16."""

from itertools import chain

import torch
from safetensors.torch import save_file

from mvfi_models.vgg import STAGE_LAYER_INDICES

CHANNEL_COUNT = 16


def write_vgg_weights(path):
    """Write random weights with VGG-16's tensor names to `path`, and return the path."""
    torch.manual_seed(0)
    tensors = {}
    for index in chain.from_iterable(STAGE_LAYER_INDICES):
        tensors[f"features.{index}.weight"] = torch.randn(CHANNEL_COUNT, CHANNEL_COUNT if index else 3, 3, 3) / 8
        tensors[f"features.{index}.bias"] = torch.zeros(CHANNEL_COUNT)
    save_file(tensors, path)
    return path
