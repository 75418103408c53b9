"""Flicker: how much an interpolated frame differs from its inputs in statistics that motion leaves unchanged."""

import cv2
import numpy as np

from mvfi_cli.bench.metrics.frames import ScoredFrames, compute_luma

MIN_DETAIL = 1.0  # in 8-bit levels; rounding alone gives a flat image about this much


def measure_flicker(frames: ScoredFrames) -> dict[str, float]:
    """Compare the prediction with the mean of its inputs' statistics. The ground truth is not used.

    `detail_flicker` is the change in the standard deviation of the luma's Laplacian, in percent. `brightness_flicker`
    is the change in the mean luma, in 8-bit levels.
    """
    lumas = [compute_luma(image) for image in (frames.predicted, frames.first, frames.second)]
    detail, *input_details = (cv2.Laplacian(luma, cv2.CV_32F).std(dtype=np.float64) for luma in lumas)
    brightness, *input_brightnesses = (luma.mean(dtype=np.float64) for luma in lumas)
    input_detail = float(np.mean(input_details))
    return {
        "detail_flicker": float(100 * abs(detail - input_detail) / max(input_detail, MIN_DETAIL)),
        "brightness_flicker": float(abs(brightness - np.mean(input_brightnesses))),
    }
