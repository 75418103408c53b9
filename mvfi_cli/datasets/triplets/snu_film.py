"""SNU-FILM (Choi et al.): `test-easy.txt` and three more lists, each line of which has the paths of a triplet.

The lists are in the root or in `eval_modes/`.
"""

from pathlib import Path

from mvfi_cli.datasets.files import read_list_file, resolve_subdirectory
from mvfi_cli.datasets.triplets.sequence import Triplets
from mvfi_models.errors import MvfiError

LEVELS = "easy", "medium", "hard", "extreme"


def list_snu_triplets(root: Path, level: str) -> Triplets:
    """Return the triplets of `level`, one of `LEVELS`. Raises `MvfiError` if its list is malformed."""
    root = resolve_subdirectory(root, "SNU-FILM")
    candidates = [directory / f"test-{level}.txt" for directory in (root, root / "eval_modes")]
    list_path = next(filter(Path.is_file, candidates), None)
    if list_path is None:
        return Triplets([])
    has_test_directory = (root / "test").is_dir()  # some copies omit this directory level
    triplets = []
    for line in read_list_file(list_path):
        names = [name.removeprefix("data/SNU-FILM/") for name in line.split()]
        if len(names) != 3:
            raise MvfiError(f"{list_path} must have three paths on each line, not {line!r}")
        triplets.append(tuple(root / (name if has_test_directory else name.removeprefix("test/")) for name in names))
    return Triplets(triplets)
