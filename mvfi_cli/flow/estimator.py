"""Running a flow network on NumPy images."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

import mvfi_models
from mvfi_models.errors import MvfiError

if TYPE_CHECKING:
    from mvfi_models.flow.estimator import FlowNetwork

DEFAULT_VIDEO_MAX_SIDE = 1280


@dataclass
class FlowEstimator:
    """A flow network and its settings. It is loaded on first use, so invalid input fails before torch is imported."""

    model: str = "auto"
    device: str | None = None
    steps: int | None = None
    max_side: int | None = None
    """Frames with a longer side, in pixels, are downscaled for inference."""

    @cached_property
    def network(self) -> "FlowNetwork":
        """The loaded network. Loading also tunes the process's allocator; see `configure_allocator`."""
        from mvfi_models.runtime import configure_allocator

        configure_allocator()
        return mvfi_models.load(self.model, self.device, purpose="flow")

    def estimate_flow(self, first: np.ndarray, second: np.ndarray, max_side: float = math.inf) -> np.ndarray:
        """Return the flow (H, W, 2) between two RGB images (H, W, 3), in pixels of their original size.

        `max_side` further limits the inference size for this call. Raises MvfiError if the flow is not finite.
        """
        size = first.shape[1::-1]
        scale = min(max_side, self.max_side or math.inf) / max(size)
        if scale < 1:
            inference_size = [max(1, round(side * scale)) for side in size]
            first = cv2.resize(first, inference_size, interpolation=cv2.INTER_AREA)
            second = cv2.resize(second, inference_size, interpolation=cv2.INTER_AREA)
        flow = self.network.estimate_arrays(first, second, self.steps)
        if not np.isfinite(flow).all():
            raise MvfiError(f"the model {self.network.name} returned a flow that is not finite")
        if scale < 1:
            flow = cv2.resize(flow * np.divide(size, flow.shape[1::-1], dtype=np.float32), size)
        return flow
