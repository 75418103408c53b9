"""The arithmetic cost of a network."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.interpolation.mvfi_net import MvfiNet
from mvfi_models.ops import use_launcher

PAPER_SIZE = 480, 640  # height, width


def count_multiply_adds(network: MvfiNet | FlowNetwork, size: tuple[int, int] = PAPER_SIZE) -> int:
    """Return the multiply-adds of `network`'s convolutions, as direct convolutions, on one frame pair of `size`."""
    # Only shapes matter, so the kernels are no-ops. Every convolution then runs through torch, which counts it.
    with use_launcher(lambda *_: None), FlopCounterMode(display=False) as counter:
        image = torch.zeros(1, 3, *size, device=network.device)
        if isinstance(network, MvfiNet):
            network.interpolate(image, image)
        else:
            network.estimate(image, image)
    return counter.get_flop_counts()["Global"][torch.ops.aten.convolution] // 2
