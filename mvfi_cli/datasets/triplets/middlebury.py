"""Middlebury (Baker et al.): `other-data/SCENE/frame10.png`, `frame11.png`, `other-gt-interp/SCENE/frame10i11.png`."""

from pathlib import Path

from mvfi_cli.datasets.files import glob_visible
from mvfi_cli.datasets.triplets.sequence import Triplets


def list_middlebury_triplets(root: Path) -> Triplets:
    """Return the triplets under `root` that have a public ground-truth frame."""
    triplets = []
    for target_directory in filter(Path.is_dir, glob_visible(root / "other-gt-interp", "*")):
        directory = root / "other-data" / target_directory.name
        triplets.append((directory / "frame10.png", target_directory / "frame10i11.png", directory / "frame11.png"))
    return Triplets(triplets)
