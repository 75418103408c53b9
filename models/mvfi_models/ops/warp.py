"""Backward warping and its adjoint, splatting."""

from typing import Any

import torch
from torch import Tensor

from mvfi_models.ops.dispatch import Launcher, get_launcher
from mvfi_models.ops.geometry import require_shape


def compute_endpoints(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y coordinates, each (B, H, W), of every pixel displaced by `flow` (B, H, W, 2)."""
    y, x = (torch.arange(size, device=flow.device) for size in flow.shape[1:3])
    return flow[..., 0] + x, flow[..., 1] + y[:, None]


def gather_pixels(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Return the pixels (B, ..., C) of `image` at the integer coordinates `y` and `x` (B, ...), clamped to its size."""
    batch_indices = torch.arange(len(image), device=image.device).view(-1, *[1] * (x.ndim - 1))
    return image[batch_indices, y.clamp(0, image.shape[1] - 1), x.clamp(0, image.shape[2] - 1)]


def _compute_bilinear_taps(flow: Tensor, height: int, width: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return the y, x and weight of each of the four pixels around the endpoints of `flow`."""
    x, y = compute_endpoints(flow)
    x = x.nan_to_num(-1).clamp(-1, width)
    y = y.nan_to_num(-1).clamp(-1, height)
    left = x.floor().long()
    top = y.floor().long()
    x_fraction = (x - left)[..., None]
    y_fraction = (y - top)[..., None]
    return [
        ((top + i).clamp(0, height - 1), (left + j).clamp(0, width - 1), y_weight * x_weight)
        for i, y_weight in enumerate((1 - y_fraction, y_fraction))
        for j, x_weight in enumerate((1 - x_fraction, x_fraction))
    ]


def _compute_reference_warp(image: Tensor, flow: Tensor) -> Tensor:
    taps = _compute_bilinear_taps(flow, *image.shape[1:3])
    top_left, top_right, bottom_left, bottom_right = (gather_pixels(image, y, x) * weight for y, x, weight in taps)
    return top_left + top_right + bottom_left + bottom_right


def _compute_reference_splat(values: Tensor, flow: Tensor) -> Tensor:
    height, width = flow.shape[1:3]
    x, y = compute_endpoints(flow)
    values = values * ((x > -0.7) & (x < width - 0.3) & (y > -0.7) & (y < height - 0.3))[..., None]
    batch_indices = torch.arange(len(values), device=values.device).view(-1, 1, 1)
    output = torch.zeros_like(values)
    for y, x, weight in _compute_bilinear_taps(flow, height, width):
        output = output.index_put((batch_indices, y, x), values * weight, accumulate=True)
    return output


def _launch_warp(launch: Launcher, image: Tensor, flow: Tensor, bounded: bool) -> Tensor:
    output = image.new_empty(*flow.shape[:3], image.shape[3])
    launch("warp_image", {"channels": image.shape[3], "bounded": bounded}, image, flow, output)
    return output


def _launch_splat(launch: Launcher, values: Tensor, flow: Tensor, output_shape: torch.Size, bounded: bool) -> Tensor:
    output = values.new_zeros(output_shape)
    launch("splat_values", {"channels": output_shape[3], "bounded": bounded}, values, flow, output)
    return output


class _WarpFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launcher, image: Tensor, flow: Tensor) -> Tensor:
        ctx.launch = launch
        ctx.save_for_backward(image, flow)
        return _launch_warp(launch, image, flow, bounded=False)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        image, flow = ctx.saved_tensors
        grad_image = grad_flow = None
        if ctx.needs_input_grad[1]:
            grad_image = _launch_splat(ctx.launch, grad_output, flow, image.shape, bounded=False)
        if ctx.needs_input_grad[2]:
            grad_flow = flow.new_empty(flow.shape)
            constants = {"channels": image.shape[3], "bounded": False}
            ctx.launch("compute_flow_gradient", constants, image, flow, grad_output, grad_flow)
        return None, grad_image, grad_flow


class _SplatFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launcher, values: Tensor, flow: Tensor) -> Tensor:
        ctx.launch = launch
        ctx.save_for_backward(flow)
        return _launch_splat(launch, values, flow, values.shape, bounded=True)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, Tensor, None]:
        (flow,) = ctx.saved_tensors
        return None, _launch_warp(ctx.launch, grad_output, flow, bounded=True), None


def warp_image(image: Tensor, flow: Tensor) -> Tensor:
    """Sample `image` (B, H, W, C) bilinearly at each pixel plus `flow` (B, h, w, 2: x, y). Return float32 (B, h, w, C).

    Borders are replicated. A NaN coordinate reads the first row or column.
    """
    require_shape("image", image, None, None, None, None)
    require_shape("flow", flow, len(image), None, None, 2)
    image = image.float().contiguous()
    flow = flow.float().contiguous()
    if launch := get_launcher(image.device):
        return _WarpFunction.apply(launch, image, flow)
    return _compute_reference_warp(image, flow)


def splat_values(values: Tensor, flow: Tensor) -> Tensor:
    """Accumulate `values` (B, H, W, C) bilinearly at each pixel plus `flow` (B, H, W, 2: x, y), in float32.

    Values whose endpoint lies outside the frame are discarded. `flow` receives no gradient.
    """
    require_shape("values", values, None, None, None, None)
    require_shape("flow", flow, *values.shape[:3], 2)
    flow = flow.detach().float().contiguous()
    if launch := get_launcher(values.device):
        return _SplatFunction.apply(launch, values.float(), flow)
    return _compute_reference_splat(values.float(), flow)
