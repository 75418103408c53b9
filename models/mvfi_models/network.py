"""The base class of all networks."""

import math

import torch
from torch import Tensor, nn

from mvfi_models.config import Config
from mvfi_models.runtime import select_precision

# Bicubic and Lanczos resizing overshoot [0, 1] by less than this.
RANGE_TOLERANCE = 0.25


def validate_value_range(name: str, minimum: float, maximum: float) -> None:
    """Raise ValueError unless the extreme values of the float image `name` are in [0, 1], within `RANGE_TOLERANCE`."""
    if not (math.isfinite(minimum) and math.isfinite(maximum)):
        raise ValueError(f"{name} has values that are not finite")
    if minimum >= -RANGE_TOLERANCE and maximum <= 1 + RANGE_TOLERANCE:
        return
    message = f"{name} must have values in [0, 1], not {minimum:.4g} to {maximum:.4g}"
    if minimum >= -1 - 2 * RANGE_TOLERANCE and maximum <= 1 + 2 * RANGE_TOLERANCE and minimum < -RANGE_TOLERANCE:
        message += "; if its range is -1 to 1, pass (x + 1) / 2"
    elif minimum >= -255 * RANGE_TOLERANCE and 1 + RANGE_TOLERANCE < maximum <= 255 * (1 + RANGE_TOLERANCE):
        message += "; if its range is 0 to 255, pass x / 255"
    raise ValueError(message)


class Network(nn.Module):
    """A network that is defined by its `architecture`, which its weights file records.

    Attributes:
        name: The name of a bundled or downloaded model, or of the weights file.
        selector: "auto" or the name by which bundled weights were loaded; None for a file.
        fingerprint: Identifies the loaded weights and architecture. Saving them unchanged preserves it.
        loaded_checksum: The checksum of the state to which `fingerprint` refers.
        precision: The dtype of the convolutions; None selects the fastest for the device.
    """

    def __init__(self, architecture: Config) -> None:
        super().__init__()
        self.architecture = architecture
        self.name = "untrained"
        self.selector: str | None = None
        self.fingerprint = ""
        self.loaded_checksum = ""
        self.precision: torch.dtype | None = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def autocast(self) -> torch.autocast:
        """Return the `torch.autocast` context for this network's device and precision."""
        precision = self.precision or select_precision(self.device, self.training)
        if precision == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, precision)

    def get_output_layers(self) -> list[nn.Module]:
        """Return the last layer of each sub-network.

        Training keeps these out of Muon. Optimizer state is positional, so a checkpoint resumes only while the
        selection stays the same.
        """
        raise NotImplementedError

    @staticmethod
    def validate_images(**images: Tensor | None) -> None:
        """Raise ValueError unless all `images` other than None are float (B, 3, H, W) in [0, 1], of one shape."""
        expected_shape = None
        for name, image in images.items():
            if image is None:
                continue
            if image.ndim != 4 or image.shape[1] != 3 or not image.numel() or not image.is_floating_point():
                raise ValueError(f"{name} must be float (B, 3, H, W), not {image.dtype} {tuple(image.shape)}")
            expected_shape = expected_shape or image.shape
            if image.shape != expected_shape:
                raise ValueError(f"{name} must have the shape {tuple(expected_shape)}, not {tuple(image.shape)}")
            validate_value_range(name, image.amin().item(), image.amax().item())
