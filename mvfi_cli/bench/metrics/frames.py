"""The input of the optional metrics."""

from typing import NamedTuple

import numpy as np

_BT709_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)


class ScoredFrames(NamedTuple):
    """An interpolated frame with its two inputs and its ground truth, each uint8 RGB (H, W, 3)."""

    first: np.ndarray
    second: np.ndarray
    predicted: np.ndarray
    target: np.ndarray


def compute_luma(image: np.ndarray) -> np.ndarray:
    """Return the BT.709 luma of the uint8 RGB `image`, as float32 (H, W) from 0 to 255."""
    return image @ _BT709_WEIGHTS
