"""Error metrics for optical flow. Flows are (..., 2) in pixels, and NaN marks unknown ground truth."""

from typing import NamedTuple

import numpy as np

from mvfi_models.errors import MvfiError

# KITTI's outlier: an error above this many pixels, and above this fraction of the ground truth's magnitude.
OUTLIER_PIXELS = 3.0
OUTLIER_FRACTION = 0.05


class Scores(NamedTuple):
    """The errors of one flow. The field names are keys of the JSON report."""

    epe: float  # the mean end-point error, in pixels
    f1: float  # the percentage of outliers
    under_1px: float  # the percentages of pixels with an error below 1, 3 and 5 pixels
    under_3px: float
    under_5px: float
    known: int  # the number of pixels with valid ground truth


def compute_magnitudes(flow: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of each vector of `flow` (..., 2)."""
    return np.hypot(flow[..., 0], flow[..., 1])


def _compute_percentage(mask: np.ndarray) -> float:
    return 100 * float(mask.mean())


def score_flow(flow: np.ndarray, ground_truth: np.ndarray) -> Scores:
    """Return the errors of `flow` where `ground_truth` is valid. Raises `MvfiError` if it is valid nowhere."""
    magnitudes = compute_magnitudes(ground_truth)
    valid_mask = np.isfinite(magnitudes)
    if not valid_mask.any():
        raise MvfiError("the ground-truth flow is unknown at every pixel")
    errors = compute_magnitudes(flow - ground_truth)[valid_mask]
    # Negated so that a NaN error counts as an outlier.
    outlier_mask = ~(errors <= np.maximum(OUTLIER_PIXELS, OUTLIER_FRACTION * magnitudes[valid_mask]))
    return Scores(
        epe=float(errors.mean(dtype=np.float64)),
        f1=_compute_percentage(outlier_mask),
        under_1px=_compute_percentage(errors < 1),
        under_3px=_compute_percentage(errors < 3),
        under_5px=_compute_percentage(errors < 5),
        known=len(errors),
    )
