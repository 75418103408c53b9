"""KITTI 2015 (Menze and Geiger): `training/image_2/000000_10.png`, `_11.png` and `training/flow_occ/000000_10.png`."""

from pathlib import Path

from mvfi_cli.datasets.files import glob_visible, resolve_subdirectory
from mvfi_cli.datasets.flow.pairs import FlowPairs, PairFiles


def list_kitti_pairs(root: Path) -> FlowPairs:
    """Return the pairs under `root`, with the flow of occluded pixels. KITTI 2012 has its images in `colored_0`."""
    directory = resolve_subdirectory(root, "training")
    image_directory = directory / ("colored_0" if (directory / "colored_0").is_dir() else "image_2")
    return FlowPairs(
        PairFiles(image_directory / path.name, image_directory / path.name.replace("_10.", "_11."), path)
        for path in glob_visible(directory / "flow_occ", "*_10.png")
    )
