"""RAFT (Teed and Deng, 2020), small and full."""

from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from mvfi_models.config import Range
from mvfi_models.flow.estimator import FlowArchitecture, FlowNetwork, preprocess_image
from mvfi_models.flow.raft.correlation import LEVEL_COUNT, CorrelationPyramid
from mvfi_models.flow.raft.encoder import Encoder, NormType
from mvfi_models.flow.raft.update import (
    CELL_SIZE,
    ConvGru,
    MotionEncoder,
    PredictionHead,
    upsample_bilinear,
    upsample_convex,
)
from mvfi_models.ops import (
    blur_tensor,
    downsample_tensor,
    get_full_window,
    get_launcher,
    to_nchw,
    to_nhwc,
    upsample_tensor,
    warp_image,
)

# The largest all-pairs volume that is precomputed, in elements. With the custom kernels, on-demand lookup is cheaper
# than all but a small volume. Without them it is slow, so a volume of up to 1 GiB is faster.
MAX_VOLUME_WITH_KERNELS = 2**16
MAX_VOLUME_WITHOUT_KERNELS = 2**28
MIN_HALVED_SIDE = 128  # pixels
PRIOR_BLUR_SCALE = 32  # pixels


class Architecture(FlowArchitecture):
    """The hyperparameters of `Raft`. The field names are keys of recipes and weights files."""

    small: bool = True
    feature_norm: NormType = "instance"
    context_norm: NormType = "none"
    convex_upsampling: bool = False  # learned upsampling instead of bilinear
    replicate_padding: bool = False  # of the flow in convex upsampling; as published, the padding is zero
    steps: Annotated[int, Range(1, 100)] = 12
    scale_count: Annotated[int, Range(1, 8)] = 1  # image pyramid levels at inference; as published, 1


PRESETS = {"raft-s": Architecture(), "raft": Architecture(small=False, context_norm="batch", convex_upsampling=True)}


class RaftState(NamedTuple):
    """The inputs and outputs of the update operator."""

    correlation: CorrelationPyramid
    context_terms: list[Tensor]  # the output of each GRU's `context_conv`
    hidden: Tensor
    flow: Tensor  # (B, 2, H / 8, W / 8), in cells


class Raft(FlowNetwork):
    """Recurrent all-pairs field transforms. Training calls `initialize_state`, `update_state` and `upsample_flow`."""

    architecture: Architecture

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        small = architecture.small
        feature_channels = 128 if small else 256
        head_width = 128 if small else 256
        self.hidden_channels = 96 if small else 128
        self.context_channels = 64 if small else 128
        self.radius = 3 if small else 4
        self.precompute_volume: bool | None = None  # see `CorrelationPyramid`; None decides by the frame size
        self.feature_encoder = Encoder(feature_channels, architecture.feature_norm, small)
        self.context_encoder = Encoder(self.hidden_channels + self.context_channels, architecture.context_norm, small)
        self.motion_encoder = MotionEncoder(LEVEL_COUNT * (2 * self.radius + 1) ** 2, small)
        kernel_sizes = [(3, 3)] if small else [(1, 5), (5, 1)]
        self.grus = nn.ModuleList(
            ConvGru(self.hidden_channels, self.context_channels, self.motion_encoder.out_channels, kernel_size)
            for kernel_size in kernel_sizes
        )
        self.flow_head = PredictionHead(self.hidden_channels, head_width, 2, 3)
        self.mask_head: PredictionHead | None = None
        if architecture.convex_upsampling:
            self.mask_head = PredictionHead(self.hidden_channels, head_width, 9 * CELL_SIZE * CELL_SIZE, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def get_output_layers(self) -> list[nn.Module]:
        return [head.output_conv for head in (self.flow_head, self.mask_head) if head is not None]

    def initialize_state(self, first: Tensor, second: Tensor) -> RaftState:
        """Encode `first` and `second`, (B, 3, H, W) in [0, 1], and return the state with zero flow."""
        min_side = CELL_SIZE << (LEVEL_COUNT - 1)
        first, second = (preprocess_image(image, CELL_SIZE, min_side) for image in (first, second))
        if self.training:  # batch statistics must be the same for both frames
            features = self.feature_encoder(torch.cat([first, second])).chunk(2)
        else:  # sequentially, in half the memory
            features = self.feature_encoder(first), self.feature_encoder(second)
        hidden, context = self.context_encoder(first).split([self.hidden_channels, self.context_channels], 1)
        context = context.relu()
        batch_size, _, height, width = hidden.shape
        precompute_volume = self.precompute_volume
        if precompute_volume is None:
            max_volume = MAX_VOLUME_WITH_KERNELS if get_launcher(first.device) else MAX_VOLUME_WITHOUT_KERNELS
            precompute_volume = batch_size * (height * width) ** 2 <= max_volume
        return RaftState(
            correlation=CorrelationPyramid(to_nhwc(features[0]), to_nhwc(features[1]), self.radius, precompute_volume),
            context_terms=[gru.get_submodule("context_conv")(context) for gru in self.grus],
            hidden=hidden.tanh(),
            flow=to_nchw(first.new_zeros(batch_size, height, width, 2)),
        )

    def update_state(self, state: RaftState) -> RaftState:
        """Return `state` after one step of the update operator."""
        flow = state.flow.detach()  # as published, no gradient passes through the lookup coordinates
        motion = self.motion_encoder(to_nchw(state.correlation.sample_windows(to_nhwc(flow))), flow)
        hidden = state.hidden
        for gru, context_term in zip(self.grus, state.context_terms, strict=True):
            hidden = gru(hidden, context_term, motion)
        return state._replace(hidden=hidden, flow=flow + self.flow_head(hidden))

    def upsample_flow(self, state: RaftState) -> Tensor:
        """Return the flow of `state` in pixels, (B, 2, H, W) for the padded frames."""
        if self.mask_head is None:
            return upsample_bilinear(state.flow)
        return upsample_convex(state.flow, self.mask_head(state.hidden), self.architecture.replicate_padding)

    def _estimate_flow(self, first: Tensor, second: Tensor, steps: int) -> Tensor:
        return self._estimate_multiscale_flow(first, second, steps, self.architecture.scale_count)

    def _estimate_multiscale_flow(self, first: Tensor, second: Tensor, steps: int, scale_count: int) -> Tensor:
        """Return the flow (B, H, W, 2) of frames (B, H, W, 3), refined over up to `scale_count` resolutions.

        The half-size flow warps `second`, so the network sees only the residual motion, without most of any zoom or
        perspective. That flow is blurred first, because its edges would cause discontinuities in the warped frame.
        """
        if scale_count == 1 or min(first.shape[1:3]) < MIN_HALVED_SIDE:
            return self._iterate_updates(first, second, steps)
        coarse_flow = self._estimate_multiscale_flow(
            downsample_tensor(first, 2), downsample_tensor(second, 2), steps, scale_count - 1
        )
        prior = upsample_tensor(coarse_flow * 2, 2, get_full_window(first))
        prior = blur_tensor(blur_tensor(prior, PRIOR_BLUR_SCALE), PRIOR_BLUR_SCALE)
        residual = self._iterate_updates(first, warp_image(second, prior), steps)
        return residual + warp_image(prior, residual)

    def _iterate_updates(self, first: Tensor, second: Tensor, steps: int) -> Tensor:
        state = self.initialize_state(to_nchw(first), to_nchw(second))
        for _ in range(steps):
            state = self.update_state(state)
        return get_full_window(first).crop_tensor(to_nhwc(self.upsample_flow(state)))
