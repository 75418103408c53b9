"""Predictions that another program saved for a test set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mvfi_cli.datasets.files import glob_visible, read_rgb_image
from mvfi_cli.flow.files import read_flow
from mvfi_cli.flow.images import format_size
from mvfi_models.errors import MvfiError
from mvfi_models.ops import to_nchw


class SavedPrediction:
    """Substitutes for a network on one sample. Its methods raise `MvfiError` if the file is not a valid result."""

    device = torch.device("cpu")

    def __init__(self, path: Path) -> None:
        self._path = path

    def _validate_size(self, array: np.ndarray, height: int, width: int) -> None:
        if array.shape[:2] != (height, width):
            raise MvfiError(f"{self._path} is {format_size(array)}, but its ground truth is {width}x{height}")

    def interpolate(
        self, first: Tensor, second: Tensor, *, before: Tensor | None = None, after: Tensor | None = None
    ) -> Tensor:
        """Return the saved image as (1, 3, H, W) in [0, 1]."""
        image = read_rgb_image(self._path)
        self._validate_size(image, *first.shape[2:])
        return to_nchw(torch.from_numpy(image)[None]) / 255

    def estimate_arrays(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the saved flow (H, W, 2)."""
        flow = read_flow(self._path)
        self._validate_size(flow, *first.shape[:2])
        if np.isnan(flow).any():
            raise MvfiError(f"{self._path} has invalid pixels, but a predicted flow must be dense")
        return flow


def _resolve_file(path: Path) -> Path:
    """Return `path`; or if it is missing, the file that differs only in its suffix, or the directory's only file."""
    if path.is_file():
        return path
    files = [file for file in glob_visible(path.parent, "*") if file.is_file()]
    matches = [file for file in files if file.stem == path.stem] or files
    return matches[0] if len(matches) == 1 else path


def _locate_subset(directory: Path, target_paths: Sequence[Path]) -> list[Path]:
    """Return the predictions' paths for the number of trailing path components that finds the most files."""
    depths = range(1, max(len(path.parts) for path in target_paths))
    layouts = [[directory.joinpath(*path.parts[1:][-depth:]) for path in target_paths] for depth in depths]
    layouts = [paths for paths in layouts if len(set(paths)) == len(set(target_paths))]
    resolved_layouts = ([_resolve_file(path) for path in paths] for paths in layouts)
    return max(resolved_layouts, key=lambda paths: sum(path.is_file() for path in set(paths)))


def locate_predictions(directory: Path, target_paths: Mapping[str, Sequence[Path]]) -> dict[str, list[Path]]:
    """Return the prediction in `directory` for each ground-truth file in `target_paths`, by subset name.

    A prediction's path is the end of its ground truth's, below `directory` or the subdirectory named after the
    subset. Raises `MvfiError` if one is missing, or would serve two subsets or two ground truths.
    """
    if not directory.is_dir():
        raise MvfiError(f"--predictions {directory} is not a directory")
    paths_by_subset = {}
    samples_by_path: dict[Path, tuple[str, Path]] = {}
    for subset_name, subset_targets in target_paths.items():
        subset_directory = directory / subset_name if (directory / subset_name).is_dir() else directory
        paths = _locate_subset(subset_directory, [path.absolute() for path in subset_targets])
        for path, target_path in zip(paths, subset_targets, strict=True):
            if not path.is_file():
                raise MvfiError(f"the prediction for {target_path} is missing: expected {path}")
            other_subset_name, other_target_path = samples_by_path.setdefault(path, (subset_name, target_path))
            if other_subset_name != subset_name:
                raise MvfiError(
                    f"{path} would be a prediction for both {other_subset_name} and {subset_name}; "
                    "save each subset in a subdirectory of that name"
                )
            if other_target_path != target_path:
                raise MvfiError(f"{path} would be the prediction for both {other_target_path} and {target_path}")
        paths_by_subset[subset_name] = paths
    return paths_by_subset
