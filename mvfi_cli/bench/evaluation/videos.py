"""`mvfi bench videos`: scoring from file to file, so that any program can be compared with mvfi.

Each clip is converted to 8-bit 4:2:0, and every `gap`th frame is written to a lossless file. Each method doubles the
frame rate of that file, and its new frames are compared with the dropped frames that lie midway.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import cast

import av
import cv2
import numpy as np
import torch
from av.video.reformatter import Interpolation

from mvfi_cli.bench.evaluation.external import ExternalModel, PipelineAdapter
from mvfi_cli.bench.evaluation.scoring import load_models
from mvfi_cli.bench.metrics.frames import ScoredFrames
from mvfi_cli.bench.metrics.metric_set import MetricSet
from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_cli.bench.peers import parse_peer, run_command
from mvfi_cli.bench.reporting.results import BenchmarkResult, Row, Table
from mvfi_cli.common.options import InputOptions
from mvfi_cli.common.reporting import ProgressCallback
from mvfi_cli.datasets.files import glob_visible
from mvfi_cli.datasets.footage import find_clips
from mvfi_cli.interpolation.api import interpolate_video
from mvfi_cli.interpolation.model import Model
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.frames.layout import Layout, get_planes
from mvfi_cli.media.frames.libav import open_output, wrap_io_errors
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_models.devices import select_device
from mvfi_models.errors import MvfiError

LAYOUT = Layout("yuv", shift_x=1, shift_y=1)
FRAME_RATE = 25
# Input frames after the last scored pair: curved motion reads one, and some filters drop their last two intervals.
EXTRA_FRAME_COUNT = 2
MIN_SQUARED_ERROR = 0.01  # limits PSNR to 68 dB, so that one static frame does not dominate a mean
_RGB_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True)
class Excerpt:
    """After `skip_count` frames, inputs are an even `gap` apart, and up to `frame_count` frames are scored."""

    skip_count: int
    gap: int
    frame_count: int


class _Clip:
    """A video or an image sequence, read upright and in `LAYOUT`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.path = paths[0] if len(paths) == 1 else paths[0].parent
        with wrap_io_errors(f"cannot read {self.path}"):
            self._source = open_source([str(path) for path in paths], InputOptions())
        self.properties = self._source.properties.to_upright().convert_layout(LAYOUT)

    def decode_frames(self, start: int, stop: int, step: int) -> Iterator[av.VideoFrame]:
        source = self._source
        with wrap_io_errors(f"cannot read {self.path}"):
            frames = source.decode_frames(source.timing.first_frame_time)
            for timed_frame in islice(normalize_frames(frames, source.properties, self.properties), start, stop, step):
                yield timed_frame.frame


# Takes the original clip's path, the file of its input frames and a free path. Returns the doubled clip's path.
type _Method = Callable[[Path, Path, Path], Path]


def _run_model(model: Model, clip_path: Path, input_path: Path, output_path: Path) -> Path:
    interpolate_video(input_path, output_path, 2, lossless=True, model=model)
    return output_path


def _run_peer(name: str, command: Sequence[str], clip_path: Path, input_path: Path, output_path: Path) -> Path:
    run_command(name, command, input_path, output_path)
    return output_path


def _find_prediction(root: Path, clip_path: Path, input_path: Path, output_path: Path) -> Path:
    """Return the entry of `root` that is named like `clip_path` up to a dot, or `root` itself if it is one clip."""
    if not root.exists():
        raise MvfiError(f"--predictions {root} does not exist")
    stem = clip_path.resolve().name if clip_path.is_dir() else clip_path.stem
    entries = glob_visible(root, "*") if root.is_dir() else []
    matches = [path for path in entries if f"{path.name}.".startswith(f"{stem}.")]
    matches = [path for path in matches if stem in (path.stem, path.name)] or matches
    if len(matches) == 1:
        return matches[0]
    if not matches and len(find_clips(root)) == 1:
        return root
    raise MvfiError(f"{root} must contain one video or directory of frames named {stem}, not {len(matches)}")


def _write_inputs(clip: _Clip, excerpt: Excerpt, path: Path) -> int:
    """Write the input frames to `path` losslessly, and return their count."""
    stop = excerpt.skip_count + excerpt.gap * (excerpt.frame_count + EXTRA_FRAME_COUNT) + 1
    frame_count = 0
    with wrap_io_errors(f"cannot write {path}"), open_output(path, "matroska") as container:
        stream = container.add_stream("ffv1", FRAME_RATE)
        stream.codec_context.width = clip.properties.width
        stream.codec_context.height = clip.properties.height
        stream.codec_context.pix_fmt = LAYOUT.pixel_format
        clip.properties.write_color_tags(stream.codec_context)
        for frame in clip.decode_frames(excerpt.skip_count, stop, excerpt.gap):
            frame.pts = frame_count
            frame.time_base = Fraction(1, FRAME_RATE)
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
            frame_count += 1
        container.mux(stream.encode())
    return frame_count


def _compute_squared_error(first: av.VideoFrame, second: av.VideoFrame) -> float:
    """Return the mean squared difference of the luma planes."""
    return cv2.norm(get_planes(first)[0], get_planes(second)[0], cv2.NORM_L2SQR) / (first.width * first.height)


def _to_rgb(frame: av.VideoFrame, properties: VideoProperties) -> np.ndarray:
    """Convert `frame` with the color tags of `properties`, since a peer may not have preserved them."""
    properties.write_color_tags(frame)
    return frame.reformat(format="rgb24", interpolation=_RGB_FLAGS).to_ndarray()


def _score_result(
    name: str, result: _Clip, clip: _Clip, excerpt: Excerpt, metrics: MetricSet
) -> Iterator[dict[str, float]]:
    """Yield the scores of each new frame of `result`, the output of the method `name` for `excerpt` of `clip`."""
    sizes = [f"{properties.width}x{properties.height}" for properties in (result.properties, clip.properties)]
    if sizes[0] != sizes[1]:
        raise MvfiError(f"the output of {name} is {sizes[0]}, but {clip.path} is {sizes[1]}")
    stop = excerpt.skip_count + excerpt.gap * excerpt.frame_count + 1
    expected_frames = clip.decode_frames(excerpt.skip_count, stop, excerpt.gap // 2)
    actual_frames = result.decode_frames(0, 2 * excerpt.frame_count, 1)
    first = next(expected_frames)
    for target, second in zip(expected_frames, expected_frames, strict=False):
        copied = next(actual_frames, None)
        predicted = next(actual_frames, None)
        if copied is None or predicted is None:
            raise MvfiError(f"the output of {name} for {clip.path} has fewer than {2 * excerpt.frame_count} frames")
        if _compute_squared_error(copied, first) > 2 * _compute_squared_error(copied, second) + MIN_SQUARED_ERROR:
            raise MvfiError(
                f"the output of {name} is not aligned with {clip.path}: its even frames must be the input frames"
            )
        squared_error = max(_compute_squared_error(predicted, target), MIN_SQUARED_ERROR)
        frames = ScoredFrames(*(_to_rgb(frame, clip.properties) for frame in (first, second, predicted, target)))
        yield {"luma_psnr": 10 * math.log10(255**2 / squared_error), **metrics.compute_scores(frames)}
        first = second


def _average_scores(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(item[key] for item in scores) for key in scores[0]}


def _list_methods(
    model_names: Sequence[str], peers: Sequence[str], prediction_roots: Sequence[Path], device: torch.device
) -> list[tuple[str, _Method]]:
    peer_commands = [parse_peer(peer) for peer in peers]
    methods: list[tuple[str, _Method]] = []
    for name, model in load_models(model_names, device, "interpolation").items():
        pipeline_model = PipelineAdapter(model) if isinstance(model, ExternalModel) else cast(Model, model)
        methods.append((name, partial(_run_model, pipeline_model)))
    methods += [(name, partial(_run_peer, name, command)) for name, command in peer_commands]
    return methods + [(str(root), partial(_find_prediction, root)) for root in prediction_roots]


def score_videos(
    roots: Sequence[Path],
    excerpt: Excerpt,
    model_names: Sequence[str],
    peers: Sequence[str],
    prediction_roots: Sequence[Path],
    device_name: str | None,
    metric_options: MetricOptions,
    on_progress: ProgressCallback,
) -> BenchmarkResult:
    """Score `model_names`, the NAME=COMMAND `peers` and the saved `prediction_roots` on the clips under `roots`.

    Raises `MvfiError` if a clip is unreadable or too short, or if a method fails.
    """
    clips = [_Clip(paths) for root in roots for paths in find_clips(root)]
    if not clips:
        raise MvfiError(f"{', '.join(map(str, roots))}: no video or directory of frames")
    device = select_device(device_name)
    metrics = MetricSet(metric_options, device)
    methods = _list_methods(model_names, peers, prediction_roots, device)
    scores_by_method: list[list[dict[str, float]]] = [[] for _ in methods]
    clip_rows: list[Row] = []
    sample_count = 0
    for clip in clips:
        with tempfile.TemporaryDirectory() as directory:
            input_path = Path(directory, "in.mkv")
            pair_count = _write_inputs(clip, excerpt, input_path) - 1
            if pair_count < 1:
                raise MvfiError(f"{clip.path} has fewer than {excerpt.skip_count + excerpt.gap + 1} frames")
            clip_excerpt = replace(excerpt, frame_count=min(pair_count, excerpt.frame_count))
            sample_count += clip_excerpt.frame_count
            for (name, run_method), method_scores in zip(methods, scores_by_method, strict=True):
                on_progress(len(clip_rows), len(clips) * len(methods))
                output_path = Path(directory, "out.mkv")
                result = _Clip([run_method(clip.path, input_path, output_path)])
                method_scores.append(_average_scores(list(_score_result(name, result, clip, clip_excerpt, metrics))))
                clip_rows.append({"model": name, "clip": str(clip.path), **method_scores[-1]})
                output_path.unlink(missing_ok=True)

    rows: list[Row] = [
        {"model": name, **_average_scores(scores)} for (name, _), scores in zip(methods, scores_by_method, strict=True)
    ]
    tables = [Table(f"{sample_count} frames, inputs {excerpt.gap} frames apart, from file to file", rows)]
    if len(clips) > 1:
        tables.append(Table("By clip", clip_rows))
    return BenchmarkResult("videos", tables, metadata={"samples": sample_count, "device": str(device)})
