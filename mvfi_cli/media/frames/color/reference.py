"""The conversions of `converter.py` in torch, so that only integer planes are transferred to and from a GPU."""

import numpy as np
import torch
import torch.nn.functional as F

from mvfi_cli.media.frames.color.cpu import MIN_ALPHA
from mvfi_cli.media.frames.layout import Layout
from mvfi_models.runtime import upload_tensor


def to_pixels(planes: list[np.ndarray], layout: Layout, affine: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `planes` as premultiplied RGBA, float32 (1, H, W, 4) on `device`. `affine` maps samples to RGB."""
    luma, *other_planes = (_upload_plane(plane, device) for plane in planes)
    height, width = luma.shape
    chroma = [
        _upsample_vertically(_upsample_vertically(plane, layout.shift_y).T, layout.shift_x).T[:height, :width]
        for plane in other_planes[:2]
    ]
    alpha = other_planes[2] / ((1 << layout.bit_depth) - 1) if layout.has_alpha else torch.ones_like(luma)
    colors = [(_mix_channels([luma, *chroma], row) + row[3]) * alpha for row in affine[:3].tolist()]
    return torch.stack([*colors, alpha], dim=-1)[None]


def to_planes(pixels: torch.Tensor, layout: Layout, affine: np.ndarray, planes: list[np.ndarray]) -> None:
    """Fill `planes` from `pixels`, premultiplied RGBA shaped (1, H, W, 4). `affine` maps RGB to samples."""
    *colors, alpha = pixels[0].unbind(-1)
    max_level = (1 << layout.bit_depth) - 1
    weight = alpha.clamp(min=MIN_ALPHA) if layout.has_alpha else torch.ones_like(alpha)
    for index, (plane, row) in enumerate(zip(planes, affine.tolist(), strict=False)):
        if index == 3:
            levels = alpha * max_level
        else:
            block_size = (1 << layout.shift_y, 1 << layout.shift_x) if index else (1, 1)
            stacked = torch.stack([_mix_channels(colors, row), weight])
            mean_value, mean_weight = F.avg_pool2d(stacked, block_size, ceil_mode=True)
            levels = mean_value / mean_weight + row[3]
        samples = (levels + 0.5).clamp(0, max_level).to(torch.int32)
        plane[:] = samples.to(torch.uint8 if layout.bit_depth == 8 else torch.int16).cpu().numpy().view(plane.dtype)


def _upload_plane(plane: np.ndarray, device: torch.device) -> torch.Tensor:
    if plane.dtype == np.uint8:
        return upload_tensor(plane, device).float()
    return (upload_tensor(plane.view(np.int16), device).int() & 0xFFFF).float()  # few devices support uint16


def _mix_channels(channels: list[torch.Tensor], weights: list[float]) -> torch.Tensor:
    """Return the weighted sum of `channels`. A GPU may round a matrix product to 10 bits, so none is used."""
    return torch.stack([channel * weight for channel, weight in zip(channels, weights, strict=False)]).sum(0)


def _upsample_vertically(plane: torch.Tensor, shift: int) -> torch.Tensor:
    if not shift:
        return plane
    factor = 1 << shift
    slope = torch.zeros_like(plane)
    slope[1:-1] = (plane[2:] - plane[:-2]) / 2
    offsets = (torch.arange(factor, device=plane.device) + 0.5) / factor - 0.5
    return (plane[:, None] + offsets[:, None] * slope[:, None]).flatten(0, 1)
