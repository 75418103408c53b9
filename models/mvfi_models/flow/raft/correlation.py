"""RAFT's correlation pyramid, precomputed for all pairs of cells or computed on demand. Both give the same values."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from mvfi_models.ops import compute_endpoints, correlate_features, to_nchw, to_nhwc

LEVEL_COUNT = 4


def correlate_all_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products (B, H, W, h, w) of all cells of `first` (B, H, W, C) and `second` (B, h, w, C)."""
    with torch.autocast(first.device.type, enabled=False):
        return torch.einsum("bijc,bklc->bijkl", first, second)


def _gather_windows(volume: Tensor, window_size: int, origins: Tensor) -> Tensor:
    """Return the result of `correlate_features` from an all-pairs `volume` with a one-cell border of zeros."""
    height, width = volume.shape[3:]
    x, y = (origins.long()[..., None] + torch.arange(1, window_size + 1, device=volume.device)).unbind(3)
    indices = y.clamp(0, height - 1)[..., None] * width + x.clamp(0, width - 1)[..., None, :]
    return volume.flatten(3).gather(3, indices.flatten(3))


class CorrelationPyramid:
    """The correlation of two frames' features `first` and `second`, (B, H, W, C) each.

    RAFT pools the all-pairs volume to obtain its coarser levels. Pooling `second` is equivalent, and needs no volume.
    So without `precompute_volume`, memory is linear in the pixel count and not quadratic.
    """

    def __init__(self, first: Tensor, second: Tensor, radius: int, precompute_volume: bool) -> None:
        self.first = first.float() / first.shape[3] ** 0.5
        self.second = second.float()
        self.radius = radius
        pooled = [self.second]
        for _ in range(LEVEL_COUNT - 1):
            pooled.append(to_nhwc(F.avg_pool2d(to_nchw(pooled[-1]), 2)))
        self._lookups: list[Callable[[int, Tensor], Tensor]] = [
            partial(_gather_windows, correlate_all_pairs(self.first, F.pad(features, (0, 0, 1, 1, 1, 1))))
            if precompute_volume
            else partial(correlate_features, self.first, features)
            for features in pooled
        ]

    def sample_windows(self, flow: Tensor) -> Tensor:
        """Return the scores around the endpoints of `flow` (B, H, W, 2): (B, H, W, LEVEL_COUNT * (2 radius + 1)^2)."""
        window_size = 2 * self.radius + 2
        endpoints = torch.stack(compute_endpoints(flow), -1)
        endpoints = torch.stack([endpoints / 2**level for level in range(LEVEL_COUNT)], 3)
        cells = endpoints.floor()
        scores = torch.stack(
            [lookup(window_size, cells[..., level, :] - self.radius) for level, lookup in enumerate(self._lookups)], 3
        )
        # The samples of a window have one fractional offset, so bilinear sampling is two blends of shifted windows.
        x_fraction, y_fraction = (endpoints - cells).split(1, -1)
        scores = scores[..., :-1].lerp(scores[..., 1:], x_fraction)
        scores = scores[..., :-window_size].lerp(scores[..., window_size:], y_fraction)
        # Published checkpoints expect the window in column-major order.
        offsets = torch.arange(window_size - 1, device=flow.device)
        indices = (offsets[:, None] + offsets * window_size).flatten()
        return scores.gather(4, indices.expand(*scores.shape[:4], -1)).flatten(3)
