"""MPI Sintel (Butler et al.): `training/clean/SCENE/frame_0001.png` and `training/flow/SCENE/frame_0001.flo`."""

from pathlib import Path

from mvfi_cli.datasets.files import glob_visible, resolve_subdirectory
from mvfi_cli.datasets.flow.pairs import FlowPairs, PairFiles


def list_sintel_pairs(root: Path, render_pass: str | None = None) -> FlowPairs:
    """Return the pairs under `root`, scene by scene. `render_pass` is "clean" (the default if present) or "final"."""
    directory = resolve_subdirectory(root, "training")
    render_pass = render_pass or ("clean" if (directory / "clean").is_dir() else "final")
    pairs = []
    for flow_path in glob_visible(directory / "flow", f"*/frame_{'[0-9]' * 4}.flo"):
        scene_directory = directory / render_pass / flow_path.parent.name
        number = int(flow_path.stem[-4:])
        first_path, second_path = (scene_directory / f"frame_{number + offset:04}.png" for offset in (0, 1))
        pairs.append(PairFiles(first_path, second_path, flow_path))
    return FlowPairs(pairs)
