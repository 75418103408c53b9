"""A lazily read sequence of frame triplets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvfi_cli.datasets.files import read_rgb_image
from mvfi_models.errors import MvfiError


class Triplets(Sequence[list[np.ndarray]]):
    """Each item is [first, target, second], uint8 RGB (H, W, 3). Reading an invalid one raises `MvfiError`."""

    def __init__(self, paths: Sequence[tuple[Path, ...]]) -> None:
        self.paths = paths

    @property
    def target_paths(self) -> list[Path]:
        """The ground-truth file of each triplet."""
        return [paths[1] for paths in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> list[np.ndarray]:  # type: ignore[override]
        frames = [read_rgb_image(path) for path in self.paths[index]]
        if len({frame.shape for frame in frames}) > 1:
            raise MvfiError(f"{self.paths[index][0]} and the other two frames of its triplet differ in size")
        return frames
