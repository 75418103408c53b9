"""Detecting which flow dataset a directory holds."""

from pathlib import Path

from mvfi_cli.datasets.flow.flying_chairs import list_chairs_pairs
from mvfi_cli.datasets.flow.flying_things import list_things_pairs
from mvfi_cli.datasets.flow.kitti import list_kitti_pairs
from mvfi_cli.datasets.flow.middlebury import list_middlebury_pairs
from mvfi_cli.datasets.flow.pairs import FlowPairs
from mvfi_cli.datasets.flow.sintel import list_sintel_pairs
from mvfi_models.errors import MvfiError


def detect_flow_pairs(root: Path) -> FlowPairs | None:
    """Return the training pairs of the dataset in its official layout under `root`, or None if there is none.

    Raises `MvfiError` if its images, which are often a separate download, are missing.
    """
    for list_pairs in list_chairs_pairs, list_things_pairs, list_sintel_pairs, list_kitti_pairs, list_middlebury_pairs:
        if pairs := list_pairs(root):
            if not any(files.first.is_file() for files in pairs.paths):
                raise MvfiError(f"{root} holds flows but not their images, such as {pairs.paths[0].first}")
            return pairs
    return None
