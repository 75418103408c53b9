"""A lazily read sequence of image pairs with ground-truth flow."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mvfi_cli.datasets.files import read_rgb_image
from mvfi_cli.flow.files import read_flow
from mvfi_models.errors import MvfiError
from mvfi_models.training.flow.augmentation import FlowSample


class PairFiles(NamedTuple):
    """The paths of one `FlowSample`."""

    first: Path
    second: Path
    flow: Path


class FlowPairs(Sequence[FlowSample]):
    """Datasets are listed by their flow files, so a missing image raises `MvfiError` only when its pair is read."""

    def __init__(self, paths: Iterable[PairFiles]) -> None:
        self.paths = list(paths)

    @property
    def target_paths(self) -> list[Path]:
        """The ground-truth file of each pair."""
        return [paths.flow for paths in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> FlowSample:  # type: ignore[override]
        first_path, second_path, flow_path = self.paths[index]
        sample = FlowSample(read_rgb_image(first_path), read_rgb_image(second_path), read_flow(flow_path))
        if len({array.shape[:2] for array in sample}) > 1:
            raise MvfiError(f"{flow_path} and its two images differ in size")
        return sample
