"""Distinguishing a corrupt timestamp from a long pause."""

from fractions import Fraction

import numpy as np

_MIN_GAP_SECONDS = 3600
_MIN_GAP_RATIO = 100  # to the duration of everything before the gap
_MAX_OUTLIER_COUNT = 2
_MIN_VALID_COUNT = 3
_DAY_SECONDS = 24 * 3600
MAX_PAUSE_SECONDS = 7 * _DAY_SECONDS


def is_implausible_gap(gap_seconds: Fraction, content_seconds: Fraction | float) -> bool:
    """Return whether `gap_seconds` is too long for a pause.

    `content_seconds` is the duration of the video before the gap, or of the audio if that is longer.
    """
    return gap_seconds > MAX_PAUSE_SECONDS or gap_seconds > max(_MIN_GAP_SECONDS, _MIN_GAP_RATIO * content_seconds)


def count_valid_timestamps(timestamps: np.ndarray, time_base: Fraction, audio_seconds: float) -> int:
    """Return how many of the sorted `timestamps` precede the first gap that no recording would have."""
    (gap_indices,) = np.nonzero(np.diff(timestamps.astype(np.float64)) * float(time_base) > _MIN_GAP_SECONDS)
    for index in gap_indices.tolist():
        valid_count = index + 1
        gap_seconds = (int(timestamps[valid_count]) - int(timestamps[index])) * time_base
        video_seconds = (int(timestamps[index]) - int(timestamps[0])) * time_base
        is_isolated = len(timestamps) - valid_count <= _MAX_OUTLIER_COUNT or gap_seconds > _DAY_SECONDS
        is_implausible = is_implausible_gap(gap_seconds, max(video_seconds, Fraction(audio_seconds)))
        if gap_seconds > MAX_PAUSE_SECONDS or (valid_count >= _MIN_VALID_COUNT and is_isolated and is_implausible):
            return valid_count
    return len(timestamps)
