"""Loading the `TrainingData` of a run from the paths passed to `mvfi train`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

from mvfi_cli.datasets.flow.detection import detect_flow_pairs
from mvfi_cli.datasets.pack import PACK_SUFFIX, read_pack
from mvfi_cli.datasets.triplets import vimeo90k
from mvfi_cli.datasets.validation import MAX_VALIDATION_SAMPLES, extract_validation_samples
from mvfi_models.errors import MvfiError
from mvfi_models.training.task import Sample, TrainingData

logger = logging.getLogger(__name__)

VALIDATION_SPLIT_INTERVAL = 10  # without validation data, at most one in this many shots or samples is split off


@dataclass
class _PathContents:
    shots: list[np.ndarray] = field(default_factory=list)
    datasets: list[Sequence[Sample]] = field(default_factory=list)
    pack_validation_shots: list[np.ndarray] = field(default_factory=list)
    decoder_version: int | None = None

    @property
    def samples(self) -> Sequence[Sample]:
        if not self.datasets:
            return ()
        return cast(Sequence[Sample], ConcatDataset(cast(list[Dataset], self.datasets)))


def _read_paths(roots: Sequence[Path], excerpt_count: int, for_flow: bool) -> _PathContents:
    contents = _PathContents()
    for root in roots:
        if root.suffix == PACK_SUFFIX:
            training_shots, validation_shots = read_pack(root)
            contents.shots += training_shots
            contents.pack_validation_shots += validation_shots
        elif (root / vimeo90k.TRAIN_LIST).is_file():
            if for_flow:
                raise MvfiError(f"{root} is Vimeo90K, which has no ground-truth flow")
            triplets = vimeo90k.list_vimeo_triplets(root, vimeo90k.TRAIN_LIST)
            if not triplets:
                raise MvfiError(f"{root / vimeo90k.TRAIN_LIST} is empty")
            contents.datasets.append(triplets)
        elif (root / vimeo90k.TEST_LIST).is_file():  # reading it as footage would train on the test set
            raise MvfiError(f"{root} looks like Vimeo90K but has no {vimeo90k.TRAIN_LIST}")
        elif for_flow and (pairs := detect_flow_pairs(root)) is not None:
            contents.datasets.append(pairs)
        else:
            from mvfi_cli.datasets import footage  # only this branch needs PyAV

            contents.shots += footage.read_footage([root], excerpt_count)
            contents.decoder_version = footage.CACHE_VERSION
    return contents


def _split_validation_set[Item](items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
    """Return lazy views of the training items and the validation items."""
    interval = max(VALIDATION_SPLIT_INTERVAL, len(items) // MAX_VALIDATION_SAMPLES)
    validation_indices = range(VALIDATION_SPLIT_INTERVAL - 1, len(items), interval)
    training_indices = [index for index in range(len(items)) if index not in validation_indices]
    dataset = cast(Dataset, items)
    training_items = cast(Sequence[Item], Subset(dataset, training_indices))
    return training_items, cast(Sequence[Item], Subset(dataset, validation_indices))


def _read_validation_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Read an evenly spaced subset of `samples` into memory, skipping unreadable ones."""
    readable_samples = []
    for index in range(0, len(samples), max(1, len(samples) // MAX_VALIDATION_SAMPLES)):
        try:
            readable_samples.append(samples[index])
        except MvfiError as error:
            logger.warning("Skipped a sample: %s", error)
    if len(samples) > VALIDATION_SPLIT_INTERVAL and not readable_samples:
        raise MvfiError("none of the validation samples can be read")
    return readable_samples


def load_training_data(
    data_paths: Sequence[Path], validation_paths: Sequence[Path], excerpt_count: int, for_flow: bool
) -> TrainingData:
    """Load footage, datasets and packs, with up to `excerpt_count` excerpts per clip. Raises `MvfiError`.

    Without `validation_paths` or a pack's validation shots, part of the data is split off. With too little data for
    that, the validation set is empty and the task uses synthetic scenes. `for_flow` selects a flow network's data.
    """
    training = _read_paths(data_paths, excerpt_count, for_flow)
    validation = _read_paths(validation_paths, 1, for_flow)
    samples = training.samples
    validation_samples = validation.samples
    shots = training.shots
    validation_shots = validation.shots or training.pack_validation_shots
    if for_flow and validation_shots and validation_paths:
        raise MvfiError("a flow network can only be validated on a dataset with ground-truth flow")
    if not (validation_paths or validation_shots):
        if len(samples):
            samples, validation_samples = _split_validation_set(samples)
        elif not for_flow:
            shots, validation_shots = map(list, _split_validation_set(shots))
    validation_set = _read_validation_samples(validation_samples)
    if not for_flow:
        validation_set += extract_validation_samples(validation_shots)
    return TrainingData(shots, samples, validation_set, training.decoder_version or validation.decoder_version)
