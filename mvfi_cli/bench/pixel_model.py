"""The base of the `Model` implementations that run an interpolation job without one of mvfi's networks."""

from typing import Self

import torch

from mvfi_models.interpolation.motion import PreparedFrame


class PixelModel:
    """A `Model` without features or a matching stage. A subclass adds `render_frame`."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name = name
        self.fingerprint = name
        self.device = device

    def to(self, device: torch.device) -> Self:
        self.device = device
        return self

    def prepare_frame(self, pixels: torch.Tensor) -> PreparedFrame:
        empty = pixels[:, :0]
        return PreparedFrame(pixels, half=empty, features=[], stride=1, quarter=empty)

    def match_frames(self, first: PreparedFrame, second: PreparedFrame) -> None:
        return None
