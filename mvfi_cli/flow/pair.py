"""Estimating the flow between two image files, and writing it as flow files and visualizations."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mvfi_cli.common.output_paths import validate_output_paths
from mvfi_cli.flow.estimator import FlowEstimator
from mvfi_cli.flow.files import FLOW_ENCODERS, encode_kitti, read_flow
from mvfi_cli.flow.images import format_size, read_image_pair
from mvfi_cli.flow.rendering import FlowStyle, compute_motion_range, round_scale
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_models.errors import MvfiError, UsageError
from mvfi_models.files import write_file_atomically
from mvfi_models.flow.scores import Scores, compute_magnitudes, score_flow

VISUALIZATION_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"


@dataclass(frozen=True)
class PairReport:
    """The summary for an image pair. The field names are the keys that `--json` prints; motion is in pixels."""

    outputs: list[str]
    mean_motion: float
    largest_motion: float
    scale: float
    scores: Scores | None
    seconds: float
    device: str
    model: str


def write_pair_flow(
    first_name: str,
    second_name: str,
    estimator: FlowEstimator,
    style: FlowStyle,
    *,
    outputs: Sequence[str] = (),
    kitti_path: Path | None = None,
    ground_truth_path: Path | None = None,
    error_map_path: Path | None = None,
    overwrite: bool = False,
) -> PairReport:
    """Estimate the flow from the image `first_name` to `second_name`, and write the outputs.

    Each of `outputs` is a flow file, an image or a directory. With `ground_truth_path`, the flow is also scored and
    an error map is written. All paths are validated before inference, and all outputs are encoded before any is
    written. Raises MvfiError for an invalid input or output.
    """
    start_time = time.monotonic()
    if error_map_path and not ground_truth_path:
        raise UsageError("--error-map requires --truth")
    default_path = Path(first_name).with_suffix(".flow.png")
    first, second = read_image_pair(first_name, second_name)
    ground_truth = _read_ground_truth(ground_truth_path, first) if ground_truth_path else None
    flow_paths = [_resolve_output_path(output, default_path.name) for output in outputs]
    if not flow_paths and not kitti_path:
        flow_paths.append(default_path)
    output_paths = list(flow_paths)
    if kitti_path:
        _check_suffix(kitti_path, [".png"])
        output_paths.append(kitti_path)
    if ground_truth_path:
        error_map_path = error_map_path or output_paths[0].with_suffix(".error.png")
        _check_suffix(error_map_path, VISUALIZATION_SUFFIXES)
        output_paths.append(error_map_path)
    input_paths = [Path(name) for name in (first_name, second_name, ground_truth_path, estimator.model) if name]
    validate_output_paths(output_paths, input_paths, overwrite)

    flow = estimator.estimate_flow(first, second)
    scale = style.scale or round_scale(compute_motion_range(flow))
    contents: dict[Path, bytes] = {}
    for path in flow_paths:
        encode_flow = FLOW_ENCODERS.get(path.suffix.lower())
        contents[path] = encode_flow(flow) if encode_flow else _encode_image(style.draw_flow(first, flow, scale), path)
    if kitti_path:
        contents[kitti_path] = encode_kitti(flow)
    scores = None
    if ground_truth is not None and error_map_path:
        scores = score_flow(flow, ground_truth)
        contents[error_map_path] = _encode_image(style.draw_error(flow, ground_truth), error_map_path)

    validate_output_paths(output_paths, input_paths, overwrite)  # a file may have appeared during inference
    for path, content in contents.items():
        with wrap_io_errors(f"cannot write {path}"):
            write_file_atomically(Path(os.path.realpath(path)), content)
    magnitudes = compute_magnitudes(flow)
    return PairReport(
        outputs=[str(path) for path in contents],
        mean_motion=float(magnitudes.mean(dtype=np.float64)),
        largest_motion=float(magnitudes.max()),
        scale=scale,
        scores=scores,
        seconds=round(time.monotonic() - start_time, 3),
        device=str(estimator.network.device),
        model=estimator.network.name,
    )


def _read_ground_truth(path: Path, image: np.ndarray) -> np.ndarray:
    flow = read_flow(path)
    if flow.shape[:2] != image.shape[:2]:
        raise MvfiError(f"the ground truth {path} is {format_size(flow)}, but the images are {format_size(image)}")
    return flow


def _check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}" if len(suffixes) > 1 else suffixes[0]
        raise UsageError(f"the name {str(path)!r} must end in {choices}")


def _resolve_output_path(output: str, default_name: str) -> Path:
    path = Path(output)
    if path.is_dir() or output.endswith(("/", os.sep)):
        return path / default_name
    _check_suffix(path, [*VISUALIZATION_SUFFIXES, *FLOW_ENCODERS])
    return path


def _encode_image(image: np.ndarray, path: Path) -> bytes:
    succeeded, content = cv2.imencode(path.suffix.lower(), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not succeeded:
        raise MvfiError(f"an image of {format_size(image)} cannot be stored as {path.suffix}")
    return content.tobytes()
