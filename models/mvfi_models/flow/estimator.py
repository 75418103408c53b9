"""The base classes of the flow networks and their architectures."""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mvfi_models.config import Config, Range
from mvfi_models.flow.lucas_kanade import refine_flow
from mvfi_models.network import Network
from mvfi_models.ops import get_full_window, to_nchw, to_nhwc


class FlowArchitecture(Config):
    """The hyperparameters of every flow network."""

    steps: int  # the default of `FlowNetwork.estimate`
    lucas_kanade_steps: Annotated[int, Range(0, 8)] = 0  # see `refine_flow`


def preprocess_image(image: Tensor, alignment: int, min_side: int = 0) -> Tensor:
    """Return `image` (B, C, H, W) scaled from [0, 1] to [-1, 1], in channels-last memory.

    Its right and bottom edges are replicated until each side is a multiple of `alignment` and at least `min_side`.
    """
    bottom_padding, right_padding = (max(-side % alignment, min_side - side) for side in image.shape[2:])
    if bottom_padding or right_padding:
        image = F.pad(image, (0, right_padding, 0, bottom_padding), mode="replicate")
    return (image * 2).sub_(1).contiguous(memory_format=torch.channels_last)


def _convert_array(image: np.ndarray) -> Tensor:
    max_value = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    return to_nchw(torch.from_numpy(np.divide(image, max_value, dtype=np.float32))[None])


class FlowNetwork(Network):
    """An optical flow estimator. `steps` is the default of the parameter of that name."""

    architecture: FlowArchitecture

    def __init__(self, architecture: FlowArchitecture) -> None:
        super().__init__(architecture)
        self.steps = architecture.steps

    @torch.no_grad()
    def estimate(self, first: Tensor, second: Tensor, steps: int | None = None) -> Tensor:
        """Return the flow from `first` to `second`: float32 (B, 2, H, W) in pixels, on the device of `first`.

        The channels are x, positive to the right, and y, positive downward.

        Args:
            first: Float (B, 3, H, W) RGB in [0, 1], of any size.
            second: The same, with the shape of `first`.
            steps: The number of RAFT's updates, or of FlowNet-S's passes. None uses the network's default.

        Raises:
            ValueError: If `steps` is below 1, or an image has the wrong shape or dtype.
        """
        self.validate_images(first=first, second=second)
        if steps is not None and steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps}")
        output_device = first.device
        first, second = (to_nhwc(image.to(self.device, torch.float32)) for image in (first, second))
        with self.autocast():
            flow = self._estimate_flow(first, second, steps or self.steps)
        flow = refine_flow(
            first, second, get_full_window(first).crop_tensor(flow), self.architecture.lucas_kanade_steps
        )
        return to_nchw(flow).to(output_device).contiguous()

    def estimate_arrays(self, first: np.ndarray, second: np.ndarray, steps: int | None = None) -> np.ndarray:
        """Return the flow (H, W, 2) of two RGB arrays (H, W, 3) of unsigned integers, or of floats in [0, 1]."""
        return to_nhwc(self.estimate(_convert_array(first), _convert_array(second), steps))[0].contiguous().numpy()

    def _estimate_flow(self, first: Tensor, second: Tensor, steps: int) -> Tensor:
        """Return the flow (B, H, W, 2) of frames (B, H, W, 3). It may be padded at the right and the bottom."""
        raise NotImplementedError
