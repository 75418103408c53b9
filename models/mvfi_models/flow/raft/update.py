"""RAFT's update operator, and its two methods of upsampling flow from cells to pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvfi_models.ops import Conv, to_nchw, to_nhwc

CELL_SIZE = 8  # pixels
MASK_SCALE = 0.25  # the authors' factor, which their checkpoints rely on


class ConvStack(nn.ModuleDict):
    """Convolutions with a ReLU after each. Each of `layers` is (out_channels, kernel_size).

    The keys are 0, 2, 4 and so on, as in an `nn.Sequential` that holds the ReLUs too.
    """

    def __init__(self, in_channels: int, *layers: tuple[int, int]) -> None:
        super().__init__()
        for index, (out_channels, kernel_size) in enumerate(layers):
            self[str(2 * index)] = Conv(in_channels, out_channels, kernel_size)
            in_channels = out_channels

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.values():
            x = layer(x, negative_slope=0)
        return x


class MotionEncoder(nn.Module):
    """Encodes the correlation windows and the current flow into `out_channels` features."""

    def __init__(self, correlation_channels: int, small: bool) -> None:
        super().__init__()
        if small:
            self.correlation_convs = ConvStack(correlation_channels, (96, 1))
            self.flow_convs = ConvStack(2, (64, 7), (32, 3))
            self.fusion_convs = ConvStack(128, (80, 3))
        else:
            self.correlation_convs = ConvStack(correlation_channels, (256, 1), (192, 3))
            self.flow_convs = ConvStack(2, (128, 7), (64, 3))
            self.fusion_convs = ConvStack(256, (126, 3))
        self.out_channels = 82 if small else 128

    def forward(self, correlation: Tensor, flow: Tensor) -> Tensor:
        fused = self.fusion_convs(torch.cat([self.correlation_convs(correlation), self.flow_convs(flow)], 1))
        return torch.cat([fused, flow.to(fused.dtype)], 1)


class ConvGru(nn.Module):
    """A convolutional GRU with one convolution per input, so that the term of the constant context is computed once."""

    def __init__(
        self, hidden_channels: int, context_channels: int, motion_channels: int, kernel_size: tuple[int, int]
    ) -> None:
        super().__init__()
        # The outputs are the update gate, the reset gate and the candidate, in that order.
        self.context_conv = Conv(context_channels, 3 * hidden_channels, kernel_size)
        self.motion_conv = Conv(motion_channels, 3 * hidden_channels, kernel_size, bias=False)
        self.gate_conv = Conv(hidden_channels, 2 * hidden_channels, kernel_size, bias=False)
        self.candidate_conv = Conv(hidden_channels, hidden_channels, kernel_size, bias=False)

    def forward(self, hidden: Tensor, context_term: Tensor, motion: Tensor) -> Tensor:
        """Return the next hidden state. `context_term` is the output of `context_conv`."""
        channels = hidden.shape[1]
        gates, candidate = self.motion_conv(motion, residual=context_term).split([2 * channels, channels], 1)
        update_gate, reset_gate = (gates + self.gate_conv(hidden)).sigmoid().chunk(2, 1)
        return hidden.lerp((candidate + self.candidate_conv(reset_gate * hidden)).tanh(), update_gate)


class PredictionHead(nn.Module):
    """Two convolutions from the hidden state to a float32 prediction."""

    def __init__(self, in_channels: int, width: int, out_channels: int, output_kernel_size: int) -> None:
        super().__init__()
        self.hidden_conv = Conv(in_channels, width, 3)
        self.output_conv = Conv(width, out_channels, output_kernel_size)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.output_conv(self.hidden_conv(hidden, negative_slope=0)).float()


def upsample_bilinear(flow: Tensor) -> Tensor:
    """Return `flow` (B, 2, h, w), which is in cells, at full resolution and in pixels."""
    return F.interpolate(flow * CELL_SIZE, scale_factor=CELL_SIZE, mode="bilinear", align_corners=True)


def upsample_convex(flow: Tensor, mask: Tensor, replicate_padding: bool) -> Tensor:
    """Return `flow` (B, 2, h, w), which is in cells, at full resolution and in pixels.

    Each pixel is a convex combination of the 3 x 3 cells around it, with the logits in `mask` (B, 9 * 8 * 8, h, w).
    Beyond the border the flow is replicated with `replicate_padding`, and otherwise zero.
    """
    batch_size, _, height, width = flow.shape
    weights = (to_nhwc(mask) * MASK_SCALE).reshape(-1, 9, CELL_SIZE * CELL_SIZE).softmax(1)
    padded = F.pad(flow * CELL_SIZE, (1, 1, 1, 1), mode="replicate" if replicate_padding else "constant")
    neighborhoods = F.unfold(padded, 3)
    with torch.autocast(flow.device.type, enabled=False):
        upsampled = neighborhoods.mT.reshape(-1, 2, 9) @ weights
    return F.pixel_shuffle(to_nchw(upsampled.view(batch_size, height, width, -1)), CELL_SIZE)
