"""Middlebury (Baker et al.): `other-data/SCENE/frame10.png`, `frame11.png` and `other-gt-flow/SCENE/flow10.flo`."""

from pathlib import Path

from mvfi_cli.datasets.files import glob_visible
from mvfi_cli.datasets.flow.pairs import FlowPairs, PairFiles


def list_middlebury_pairs(root: Path) -> FlowPairs:
    """Return the pairs under `root` that have public ground-truth flow."""
    pairs = []
    for flow_path in glob_visible(root / "other-gt-flow", "*/flow10.flo"):
        directory = root / "other-data" / flow_path.parent.name
        pairs.append(PairFiles(directory / "frame10.png", directory / "frame11.png", flow_path))
    return FlowPairs(pairs)
