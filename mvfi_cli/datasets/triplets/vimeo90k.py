"""Vimeo90K's triplets (Xue et al.): two lists of names, and `sequences/00001/0389/im1.png` to `im3.png`.

The separate test download, `vimeo_interp_test`, has the same triplets in `target/`.
"""

from pathlib import Path

from mvfi_cli.datasets.files import read_list_file
from mvfi_cli.datasets.triplets.sequence import Triplets

TRAIN_LIST = "tri_trainlist.txt"
TEST_LIST = "tri_testlist.txt"


def find_test_root(directory: Path) -> Path | None:
    """Return the directory with `TEST_LIST`: `directory`, a download inside it, or the parent of an image root."""
    candidates = [directory / "vimeo_triplet", directory / "vimeo_interp_test", directory]
    if directory.resolve().name in ("target", "sequences"):
        candidates.append(directory.resolve().parent)
    return next((root for root in candidates if (root / TEST_LIST).is_file()), None)


def list_vimeo_triplets(root: Path, list_name: str) -> Triplets:
    """Return the triplets in the list `list_name`, which is `TRAIN_LIST` or `TEST_LIST`."""
    is_test_download = (root / "target").is_dir() and not (root / "sequences").is_dir()
    image_root = root / ("target" if is_test_download else "sequences")
    directories = [image_root / name for name in read_list_file(root / list_name)]
    return Triplets([tuple(directory / f"im{number}.png" for number in (1, 2, 3)) for directory in directories])
