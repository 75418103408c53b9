"""FlyingThings3D (Mayer et al.).

frames_cleanpass/TRAIN/A/0000/left/0006.png
optical_flow/TRAIN/A/0000/into_future/left/OpticalFlowIntoFuture_0006_L.pfm
"""

from pathlib import Path
from typing import Literal

from mvfi_cli.datasets.files import glob_visible
from mvfi_cli.datasets.flow.pairs import FlowPairs, PairFiles

FRAME_NUMBERS = range(6, 16)  # of every scene; the dataset also has the flows that point outside this range
DIRECTION_OFFSETS = {"into_future": 1, "into_past": -1}


def list_things_pairs(
    root: Path, split: Literal["TRAIN", "TEST"] = "TRAIN", render_pass: str | None = None
) -> FlowPairs:
    """Return the pairs of both cameras and directions. `render_pass` is "clean" (the default if present) or "final"."""
    render_pass = render_pass or ("clean" if (root / "frames_cleanpass").is_dir() else "final")
    flow_directory = root / "optical_flow" / split
    pairs = []
    for flow_path in glob_visible(flow_directory, f"*/*/into_*/*/OpticalFlowInto*_{'[0-9]' * 4}_[LR].pfm"):
        subset, scene, direction, camera, name = flow_path.relative_to(flow_directory).parts
        if direction not in DIRECTION_OFFSETS:
            continue
        directory = root / f"frames_{render_pass}pass" / split / subset / scene / camera
        first_number = int(name.split("_")[-2])
        second_number = first_number + DIRECTION_OFFSETS[direction]
        if second_number in FRAME_NUMBERS:
            first_path, second_path = (directory / f"{number:04}.png" for number in (first_number, second_number))
            pairs.append(PairFiles(first_path, second_path, flow_path))
    return FlowPairs(pairs)
