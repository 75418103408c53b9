"""FlowNet-S (Dosovitskiy et al., 2015), at any width and with either head."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvfi_models.config import Range
from mvfi_models.flow.estimator import FlowArchitecture, FlowNetwork, preprocess_image
from mvfi_models.ops import Conv, downsample_tensor, get_full_window, to_nchw, to_nhwc, upsample_tensor, warp_image

# Each stage halves the resolution: its channels at full width, its first kernel's size, and whether a 3x3 follows.
ENCODER_STAGES = (64, 7, False), (128, 5, False), (256, 5, True), (512, 3, True), (512, 3, True), (1024, 3, True)
DECODER_CHANNELS = 512, 256, 128, 64
# The strides of the first and the last prediction.
COARSEST_STRIDE = 64
FINEST_STRIDE = 4
FLOW_SCALE = 20.0  # pixels; the authors' factor on the predictions
NEGATIVE_SLOPE = 0.1
MIN_CONTRAST = 0.02  # a region with less contrast is treated as noise, and is not amplified further


class Architecture(FlowArchitecture):
    """The hyperparameters of `FlowNet`. The field names are keys of recipes and weights files."""

    width: Annotated[float, Range(0.03, 2)] = 1.0  # multiplies all channel counts; 1 has the published 38 M parameters
    head: Literal["bilinear", "transposed"] = "bilinear"
    steps: Annotated[int, Range(1, 8)] = 1  # passes at inference, from coarse to fine; as published, 1
    local_contrast: bool = False  # an extension that makes a short training run more robust to shadows and dark scenes


PRESETS = {"flownet-s": Architecture()}


def _build_block(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    """Initialize `layer`, and return it followed by a leaky ReLU."""
    nn.init.kaiming_normal_(layer.weight, NEGATIVE_SLOPE)
    nn.init.zeros_(layer.get_parameter("bias"))
    return nn.Sequential(layer, nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True))


def _compute_local_mean(tensor: Tensor) -> Tensor:
    """Return the mean of `tensor` (B, H, W, C) over about 20 x 20 pixels."""
    means = F.avg_pool2d(to_nchw(downsample_tensor(tensor, 4)), 5, 1, 2, count_include_pad=False)
    return upsample_tensor(to_nhwc(means), 4, get_full_window(tensor))


def _normalize_local_contrast(pair: Tensor) -> Tensor:
    detail = to_nhwc(pair) - _compute_local_mean(to_nhwc(pair))
    contrast = _compute_local_mean(detail.abs().unflatten(3, (2, 3)).mean(4)) + MIN_CONTRAST
    return to_nchw(detail / (3 * contrast).repeat_interleave(3, 3))


class FlowNet(FlowNetwork):
    """An encoder-decoder on the concatenated frames that predicts flow at every decoder stage."""

    architecture: Architecture

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.stages = nn.ModuleList()
        self.upsamplers = nn.ModuleList()
        self.flow_upsamplers = nn.ModuleList()
        self.output_convs = nn.ModuleList()
        encoder_widths = [6]
        for channels, kernel_size, has_second_conv in ENCODER_STAGES:
            width = round(channels * architecture.width)
            stage = _build_block(Conv(encoder_widths[-1], width, kernel_size, 2))
            self.stages.append(stage + _build_block(Conv(width, width, 3)) if has_second_conv else stage)
            encoder_widths.append(width)
        in_channels = encoder_widths.pop()
        for channels in DECODER_CHANNELS:
            width = round(channels * architecture.width)
            self.output_convs.append(nn.Conv2d(in_channels, 2, 3, padding=1))
            self.upsamplers.append(_build_block(nn.ConvTranspose2d(in_channels, width, 4, 2, 1)))
            self.flow_upsamplers.append(nn.ConvTranspose2d(2, 2, 4, 2, 1, bias=False))
            in_channels = encoder_widths.pop() + width + 2
        if architecture.head == "bilinear":
            self.output_convs.append(nn.Conv2d(in_channels, 2, 3, padding=1))
        else:
            self.output_convs.append(
                nn.ConvTranspose2d(in_channels, 2, 2 * FINEST_STRIDE, FINEST_STRIDE, FINEST_STRIDE // 2)
            )
        for parameter in self.output_convs.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def get_output_layers(self) -> list[nn.Module]:
        return list(self.output_convs)

    def forward(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """Return each decoder stage's flow (B, 2, h, w) in full-resolution pixels, from coarse to fine.

        `first` and `second` are (B, 3, H, W) in [0, 1]. The flows cover them padded to a multiple of `COARSEST_STRIDE`.
        """
        x = preprocess_image(torch.cat([first, second], 1), COARSEST_STRIDE)
        if self.architecture.local_contrast:
            x = _normalize_local_contrast(x)
        else:
            x = x - x.mean((2, 3), keepdim=True).view(-1, 2, 3, 1, 1).mean(1).repeat(1, 2, 1, 1)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        flows = []
        decoder_stages = zip(self.output_convs, self.upsamplers, self.flow_upsamplers, skips[-2::-1], strict=False)
        for output_conv, upsampler, flow_upsampler, skip in decoder_stages:
            flows.append(output_conv(x))
            x = torch.cat([skip, upsampler(x), flow_upsampler(flows[-1])], 1)
        flows.append(self.output_convs[-1](x))
        return [flow.float() * FLOW_SCALE for flow in flows]

    def _run_pass(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the flow (B, H, W, 2) of frames (B, H, W, 3) from one forward pass."""
        flow = to_nhwc(self(to_nchw(first), to_nchw(second))[-1])
        window = get_full_window(first)
        if self.architecture.head == "bilinear":
            return upsample_tensor(flow, FINEST_STRIDE, window)
        return window.crop_tensor(flow)

    def _estimate_flow(self, first: Tensor, second: Tensor, steps: int) -> Tensor:
        """Run `steps` passes, each at twice the resolution of the last, on `second` warped by the flow so far."""
        if steps == 1 or min(first.shape[1:3]) < COARSEST_STRIDE:
            return self._run_pass(first, second)
        coarse_flow = self._estimate_flow(downsample_tensor(first, 2), downsample_tensor(second, 2), steps - 1)
        flow = upsample_tensor(coarse_flow * 2, 2, get_full_window(first))
        return flow + self._run_pass(first, warp_image(second, flow))
