"""The interface between an interpolation job and its network. Importing this module does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import mvfi_models

if TYPE_CHECKING:
    import torch

    from mvfi_models.interpolation.motion import Motion, Neighbor, PreparedFrame

DRAFT_MIN_SIDE = 1600  # pixels: the height of a 4K scope frame, where `draft` scores as well as `fast`


class Model(Protocol):
    """An interpolation network, as returned by `mvfi_models.load`."""

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, which is part of the job key."""

    @property
    def device(self) -> torch.device: ...

    def to(self, device: torch.device, /) -> Model:
        """Return the model on `device`."""

    def prepare_frame(self, pixels: torch.Tensor, /) -> PreparedFrame:
        """Compute the per-frame features of `pixels`: float32 (B, H, W, 4), premultiplied RGBA."""

    def match_frames(self, first: PreparedFrame, second: PreparedFrame, /) -> Motion | None:
        """Estimate the motion between two frames, or return None if the network has no matching stage."""

    def render_frame(
        self,
        first: PreparedFrame,
        second: PreparedFrame,
        motion: Motion | None,
        timestep: float,
        /,
        *,
        before: Neighbor | None,
        after: Neighbor | None,
        tile_size: int | None,
    ) -> torch.Tensor:
        """Return the pixels (B, H, W, 4) at `timestep` in (0, 1). `before` and `after` are the adjacent motions."""


def get_model_selector(model: Model) -> str | None:
    """Return the `--model` value that selected a bundled model, or None. The attribute is optional in a `Model`."""
    return getattr(model, "selector", None)


def adapt_model_to_size(model: Model, width: int, height: int) -> Model:
    """Return `draft` if `auto` selected `model`, it is on a CPU and the frames are large. Otherwise return `model`."""
    if min(width, height) < DRAFT_MIN_SIDE or model.device.type != "cpu" or get_model_selector(model) != "auto":
        return model
    draft = mvfi_models.load("draft", model.device, purpose="interpolation")
    draft.selector = "auto"  # so that a job started with `auto` resumes
    return draft
