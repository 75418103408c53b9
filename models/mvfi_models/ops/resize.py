"""Resampling by an integer factor. The torch operators are slow for tensors with few channels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mvfi_models.ops.dispatch import Launcher, get_launcher
from mvfi_models.ops.geometry import Window, get_full_window, to_nchw, to_nhwc
from mvfi_models.runtime import allocate_tensor


def compute_reference_upsampling(tensor: Tensor, scale: int, window: Window) -> Tensor:
    """Compute `upsample_tensor` with torch operators only."""
    for axis, start, size in ((1, window.top, window.height), (2, window.left, window.width)):
        max_index = tensor.shape[axis] - 1
        position = ((torch.arange(start, start + size, device=tensor.device) + 0.5) / scale - 0.5).clamp(0, max_index)
        low = position.long()
        high = (low + 1).clamp(max=max_index)
        fraction = (position - low).view(-1, *[1] * (3 - axis))
        tensor = tensor.index_select(axis, low).lerp(tensor.index_select(axis, high), fraction)
    return tensor


class _UpsampleFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launcher, tensor: Tensor, scale: int, window: Window) -> Tensor:
        ctx.launch = launch
        ctx.input_shape = tensor.shape
        ctx.constants = {"channels": tensor.shape[3]}
        ctx.grid_arguments = scale, window.top, window.left
        output = allocate_tensor(len(tensor), window.height, window.width, tensor.shape[3], device=tensor.device)
        launch("upsample_tensor", ctx.constants, tensor, output, *ctx.grid_arguments)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, Tensor, None, None]:
        grad_tensor = grad_output.new_zeros(ctx.input_shape)
        ctx.launch("compute_upsample_gradient", ctx.constants, grad_output, grad_tensor, *ctx.grid_arguments)
        return None, grad_tensor, None, None


def upsample_tensor(tensor: Tensor, scale: int, window: Window) -> Tensor:
    """Return `window` of `tensor` (B, h, w, C) upsampled bilinearly by `scale`, in float32.

    `window` is in output pixels and may extend past the borders, which are replicated.
    """
    tensor = tensor.float()
    if launch := get_launcher(tensor.device):
        return _UpsampleFunction.apply(launch, tensor, scale, window)
    return compute_reference_upsampling(tensor, scale, window)


def downsample_tensor(tensor: Tensor, scale: int) -> Tensor:
    """Return the float32 means of the `scale` x `scale` blocks of `tensor` (B, H, W, C).

    Blocks at the right and bottom borders may be partial.
    """
    tensor = tensor.float()
    launch = get_launcher(tensor.device)
    if tensor.requires_grad or not launch:
        return to_nhwc(F.avg_pool2d(to_nchw(tensor), scale, ceil_mode=True))
    grid = get_full_window(tensor).scale_down(scale)
    output = allocate_tensor(len(tensor), grid.height, grid.width, tensor.shape[3], device=tensor.device)
    launch("downsample_tensor", {"channels": tensor.shape[3]}, tensor, output, scale)
    return output


def blur_tensor(tensor: Tensor, scale: int) -> Tensor:
    """Low-pass filter `tensor` (B, H, W, C) by downsampling and upsampling it by `scale`."""
    return upsample_tensor(downsample_tensor(tensor, scale), scale, get_full_window(tensor))
