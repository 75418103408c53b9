"""A signature of a run's data, by which a checkpoint recognizes it.

It holds sampled pixels and not a hash: the same footage decodes slightly differently on another machine, and must
still match. It is independent of paths and modification times.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from mvfi_models.errors import MvfiError
from mvfi_models.training.task import Sample, TrainingData

GRID_SIZE = 8  # pixels sampled along each axis of a frame
MAX_SAMPLE_COUNT = 64  # per dataset, because its samples are read from disk
TOLERANCE = 2.0  # mean absolute difference per item, in 8-bit levels (or pixels of flow)

# For "shots", "samples" and "validation", one vector per item; None for an unreadable item.
DataSignature = dict[str, list[Tensor | None]]


def compute_data_signature(data: TrainingData) -> DataSignature:
    """Sample pixels of every shot, and of up to `MAX_SAMPLE_COUNT` training and validation samples each."""
    return {
        "shots": [_sample_pixels((shot[0], shot[len(shot) // 2], shot[-1])) for shot in data.shots],
        "samples": _sample_dataset(data.samples),
        "validation": _sample_dataset(data.validation_set),
    }


def find_mismatched_parts(stored: DataSignature, current: DataSignature) -> set[str]:
    """Return the keys of `stored` whose items differ from those of `current` in count or by more than `TOLERANCE`."""
    return {
        part
        for part, vectors in stored.items()
        if len(vectors) != len(current[part]) or not all(map(_match_vectors, vectors, current[part]))
    }


def _match_vectors(stored: Tensor | None, current: Tensor | None) -> bool:
    if stored is None or current is None:
        return True
    return stored.shape == current.shape and (stored - current).abs().mean().item() <= TOLERANCE


def _sample_dataset(samples: Sequence[Sample]) -> list[Tensor | None]:
    vectors: list[Tensor | None] = []
    for index in np.linspace(0, len(samples) - 1, min(len(samples), MAX_SAMPLE_COUNT), dtype=int).tolist():
        try:
            vectors.append(_sample_pixels(samples[index]))
        except MvfiError:  # the sampler reports it
            vectors.append(None)
    return vectors


def _sample_pixels(frames: Iterable[np.ndarray]) -> Tensor:
    values = []
    for frame in frames:
        y, x = ((2 * np.arange(GRID_SIZE) + 1) * extent // (2 * GRID_SIZE) for extent in frame.shape[:2])
        values.append(frame[np.ix_(y, x)].ravel())
    return torch.from_numpy(np.concatenate(values).astype(np.float32)).nan_to_num(0, 0, 0)
