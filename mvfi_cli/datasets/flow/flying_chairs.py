"""FlyingChairs (Dosovitskiy et al.): `data/00001_img1.ppm`, `_img2.ppm` and `_flow.flo`, and a list of the splits."""

from pathlib import Path
from typing import Literal

from mvfi_cli.datasets.files import glob_visible, read_list_file, resolve_subdirectory
from mvfi_cli.datasets.flow.pairs import FlowPairs, PairFiles
from mvfi_models.errors import MvfiError

SPLIT_LIST = "FlyingChairs_train_val.txt"  # line N is the split label of pair N
SPLIT_LABELS = {"train": "1", "validation": "2"}


def list_chairs_pairs(root: Path, split: Literal["train", "validation"] = "train") -> FlowPairs:
    """Return the pairs of `split` under `root`. Raises `MvfiError` if `SPLIT_LIST` is malformed.

    That list is a separate download. Without it, all pairs are training pairs.
    """
    directory = resolve_subdirectory(root, "data")
    numbers = [flow_path.name[:5] for flow_path in glob_visible(directory, f"{'[0-9]' * 5}_flow.flo")]
    candidate_paths = (parent / SPLIT_LIST for parent in (directory, directory.resolve().parent, root))
    list_path = next(filter(Path.is_file, candidate_paths), None)
    if numbers and list_path:
        labels = read_list_file(list_path)
        if len(labels) < int(numbers[-1]) or not set(labels) <= set(SPLIT_LABELS.values()):
            raise MvfiError(f"{list_path} must have a line with 1 or 2 for each of {int(numbers[-1])} pairs")
        numbers = [number for number in numbers if labels[int(number) - 1] == SPLIT_LABELS[split]]
    elif split != "train":
        numbers = []
    names = "img1.ppm", "img2.ppm", "flow.flo"
    return FlowPairs(PairFiles(*(directory / f"{number}_{name}" for name in names)) for number in numbers)
