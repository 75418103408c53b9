"""UCF101's triplets (Liu et al.): `ucf101_interp_ours/1/frame_00.png`, `frame_01_gt.png`, `frame_02.png`."""

from pathlib import Path

from mvfi_cli.datasets.files import glob_visible, resolve_subdirectory
from mvfi_cli.datasets.triplets.sequence import Triplets

FRAME_NAMES = "frame_00.png", "frame_01_gt.png", "frame_02.png"


def list_ucf_triplets(root: Path) -> Triplets:
    """Return a triplet for each directory under `root` that has at least one of `FRAME_NAMES`."""
    root = resolve_subdirectory(root, "ucf101_interp_ours")
    directories = {path.parent for name in FRAME_NAMES for path in glob_visible(root, f"*/{name}")}
    return Triplets([tuple(directory / name for name in FRAME_NAMES) for directory in sorted(directories)])
