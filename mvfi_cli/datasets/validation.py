"""Validation samples from footage."""

from collections.abc import Sequence

import numpy as np

CROP_SIZE = 512
MAX_VALIDATION_SAMPLES = 48


def extract_validation_samples(shots: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Return up to `MAX_VALIDATION_SAMPLES` center crops of the middle frame of `shots`, with the inputs around it.

    A shot gives a 5-frame sample with inputs 2 frames apart and one with inputs 4 frames apart, as far as its length
    allows. A shot that is too short for either gives a triplet.
    """
    samples = []
    for shot in shots:
        top, left = (max(0, (extent - CROP_SIZE) // 2) for extent in shot.shape[1:3])
        crops = shot[:, top : top + CROP_SIZE, left : left + CROP_SIZE]
        offset_lists = [[step * offset for offset in (-3, -1, 0, 1, 3)] for step in (1, 2) if len(shot) > 6 * step]
        for offsets in offset_lists or [[-1, 0, 1]]:
            samples.append([crops[len(shot) // 2 + offset] for offset in offsets])
    indices = np.linspace(0, len(samples) - 1, min(MAX_VALIDATION_SAMPLES, len(samples))).round().astype(int)
    return [samples[index] for index in indices]
