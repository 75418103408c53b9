"""Fake interpolation models that cross-fade and record their calls."""

from typing import NamedTuple

import torch


class RenderCall(NamedTuple):
    """The timestep and the neighbors' relative durations of one `render_frame` call."""

    timestep: float
    before_gap: float | None
    after_gap: float | None


class CrossFadeModel:
    """Blends linearly. After `fail_after` rendered frames, `render_frame` raises `error`."""

    name = "cross-fade"
    device = torch.device("cpu")

    def __init__(self, fingerprint="0", fail_after=None, error=KeyboardInterrupt):
        self.fingerprint = fingerprint
        self.fail_after = fail_after
        self.error = error
        self.prepare_count = 0
        self.match_count = 0
        self.render_calls = []

    def to(self, device):
        return self

    def prepare_frame(self, pixels):
        assert pixels.dtype == torch.float32 and pixels.is_contiguous() and pixels.shape[::3] == (1, 4)
        self.prepare_count += 1
        return pixels

    def match_frames(self, first, second):
        self.match_count += 1
        return (second - first).abs().mean()

    def render_frame(self, first, second, motion, timestep, before=None, after=None, tile_size=None):
        assert 0 < timestep < 1
        if len(self.render_calls) == self.fail_after:
            raise self.error
        call = RenderCall(timestep, before and before.relative_duration, after and after.relative_duration)
        self.render_calls.append(call)
        return torch.lerp(first, second, timestep)


class CurvedMotionModel(CrossFadeModel):
    """Its output also depends on the neighboring frame pairs, as the real network's does."""

    def render_frame(self, first, second, motion, timestep, before=None, after=None, tile_size=None):
        offset = sum(
            weight * (0.1 + neighbor.motion * neighbor.relative_duration)
            for weight, neighbor in ((1, before), (-0.5, after))
            if neighbor
        )
        return super().render_frame(first, second, motion, timestep, before, after, tile_size) + offset
