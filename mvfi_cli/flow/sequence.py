"""Writing one flow file for each pair of consecutive frames of a clip."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from mvfi_cli.common.options import InputOptions
from mvfi_cli.common.output_paths import validate_output_paths
from mvfi_cli.common.reporting import ProgressCallback, describe_corruption
from mvfi_cli.flow.estimator import FlowEstimator
from mvfi_cli.flow.files import FLOW_ENCODERS
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.decode.source import Source, TimedFrame
from mvfi_cli.media.formats.paths import ImageSequence, summarize_names
from mvfi_cli.media.frames.layout import Layout
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.output.publishing import list_leftover_frames
from mvfi_cli.media.output.timing import TimeRange, find_time_range
from mvfi_models.errors import MvfiError, UsageError
from mvfi_models.files import write_file_atomically
from mvfi_models.flow.scores import compute_magnitudes


@dataclass(frozen=True)
class SequenceReport:
    """The summary of a clip's flow files. The field names are the keys that `--json` prints; motion is in pixels."""

    outputs: list[str]
    pairs: int
    mean_motion: float
    largest_motion: float
    seconds: float
    device: str
    model: str
    notes: list[str]


def parse_flow_patterns(outputs: Sequence[str]) -> list[ImageSequence]:
    """Return the sequences of flow files that `outputs` denote, or none if no output has a flow file's suffix.

    Raises UsageError if only some have one, or if one lacks a `%d` specifier.
    """
    paths = [Path(output) for output in outputs]
    if not any(path.suffix.lower() in FLOW_ENCODERS for path in paths):
        return []
    sequences = []
    for path in paths:
        if path.suffix.lower() not in FLOW_ENCODERS:
            raise UsageError(f"-o {path} cannot be combined with flow files; write the visualization in a separate run")
        sequence = ImageSequence.parse_pattern(path, FLOW_ENCODERS)
        if sequence is None:
            example = path.with_suffix("") / f"%06d{path.suffix}"
            raise UsageError(f"a video has one flow file per pair, so -o must be a pattern such as {example}")
        sequences.append(sequence)
    return sequences


def _decode_range(clip: Source, time_range: TimeRange) -> Iterator[TimedFrame]:
    """Yield the frames that start in `time_range`, upright and in 8-bit RGB."""
    start, stop = time_range
    with wrap_io_errors(f"cannot read {clip.name}"):
        frames = takewhile(lambda frame: stop is None or frame.display_interval.start < stop, clip.decode_frames(start))
        frames_in_range = (frame for frame in frames if frame.display_interval.start >= start)
        target = clip.properties.to_upright().convert_layout(Layout("rgb"))
        yield from normalize_frames(frames_in_range, clip.properties, target)


def _estimate_pair_count(clip: Source, time_range: TimeRange) -> int | None:
    timing = clip.timing
    if not (timing.duration and timing.frame_count):
        return None
    start, stop = time_range
    duration = (timing.first_frame_time + timing.duration if stop is None else stop) - start
    return round(timing.frame_count * duration / timing.duration) - 1


def write_flow_files(
    clip: Source,
    input_options: InputOptions,
    sequences: Sequence[ImageSequence],
    estimator: FlowEstimator,
    *,
    backward: bool,
    overwrite: bool,
    on_progress: ProgressCallback,
) -> SequenceReport:
    """Write the flow of each pair of `clip` to each of `sequences`. Every file is written atomically.

    File N is the flow from frame N to frame N + 1, or with `backward` the reverse; the range's first frame is 1.
    Raises MvfiError for an invalid input or output.
    """
    start_time = time.monotonic()
    with wrap_io_errors(f"cannot read {clip.name}"):
        time_range = find_time_range(clip, input_options)
    expected_count = _estimate_pair_count(clip, time_range)
    input_paths = [*clip.files, Path(estimator.model)]
    for sequence in sequences:
        if not overwrite and (existing_files := sequence.list_files()):
            raise MvfiError(f"{existing_files[0]} exists; use --overwrite to replace it")
    network = estimator.network  # an invalid model must fail before anything is written

    corruption_times: list[float] = []

    def iter_images() -> Iterator[np.ndarray]:
        for timed_frame in _decode_range(clip, time_range):
            if timed_frame.is_corrupt:
                corruption_times.append(float(timed_frame.display_interval.start - clip.timing.zero_time))
            yield timed_frame.frame.to_ndarray(format="rgb24")

    pair_count = 0
    motion_sum = 0.0
    max_motion = 0.0
    for first, second in pairwise(iter_images()):
        on_progress(pair_count, expected_count)
        pair_count += 1
        paths = [sequence.directory / sequence.format_name(pair_count) for sequence in sequences]
        for path in paths:
            with wrap_io_errors(f"cannot create {path.parent}"):
                path.parent.mkdir(parents=True, exist_ok=True)
        validate_output_paths(paths, input_paths, overwrite)
        flow = estimator.estimate_flow(second, first) if backward else estimator.estimate_flow(first, second)
        for path in paths:
            with wrap_io_errors(f"cannot write {path}"):
                write_file_atomically(Path(os.path.realpath(path)), FLOW_ENCODERS[path.suffix.lower()](flow))
        magnitudes = compute_magnitudes(flow)
        motion_sum += float(magnitudes.mean(dtype=np.float64))
        max_motion = max(max_motion, float(magnitudes.max()))
    if not pair_count:
        raise MvfiError(f"{clip.name} has fewer than two frames in the selected range")
    on_progress(pair_count, pair_count)

    warnings = list(clip.warnings)
    if corruption_times:
        warnings.append(describe_corruption(corruption_times))
    for sequence in sequences:
        if leftover_files := list_leftover_frames(sequence, pair_count):
            names = summarize_names(leftover_files)
            warnings.append(f"{sequence.directory} also contains {names}, which this run did not write or delete")
    return SequenceReport(
        outputs=[str(sequence.pattern) for sequence in sequences],
        pairs=pair_count,
        mean_motion=motion_sum / pair_count,
        largest_motion=max_motion,
        seconds=round(time.monotonic() - start_time, 3),
        device=str(network.device),
        model=network.name,
        notes=warnings,
    )
