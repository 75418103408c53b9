"""The `mvfi flow` command."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mvfi_cli.commands.address_space import check_address_space
from mvfi_cli.commands.console import format_count, show_progress
from mvfi_cli.commands.options import declare_option
from mvfi_cli.common.options import InputOptions
from mvfi_cli.common.reporting import escape_unprintable
from mvfi_cli.media.formats.paths import expand_wildcards, is_still_image
from mvfi_models.errors import UsageError

if TYPE_CHECKING:
    from mvfi_cli.flow.pair import PairReport
    from mvfi_cli.flow.sequence import SequenceReport
    from mvfi_cli.flow.video import VideoReport

logger = logging.getLogger(__name__)

EXAMPLES = "\n\n".join(
    [
        "Examples:",
        "mvfi flow a.png b.png",
        "mvfi flow a.png b.png --arrows -o arrows.png -o motion.flo",
        "mvfi flow a.png b.png --truth true.flo",
        "mvfi flow clip.mp4",
        "mvfi flow clip.mp4 -o flow/%06d.flo",
    ]
)
MAX_STEP_COUNT = 100
MIN_INFERENCE_SIDE = 64
_output_option = partial(declare_option, "Output")
_style_option = partial(declare_option, "Visualization")
_evaluation_option = partial(declare_option, "Evaluation")
_video_option = partial(declare_option, "Video")
_inference_option = partial(declare_option, "Inference")


def run_flow_estimation(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="A B | VIDEO", help="Two images; or a video, a directory of images, or - for stdin."),
    ],
    outputs: Annotated[
        list[str] | None,
        _output_option(
            "Image, .flo, .npy or .pfm file (repeatable). For a video: one video, or patterns such as flow/%06d.flo. "
            "Default: A.flow.png.",
            "-o",
            "--output",
            metavar="OUT",
        ),
    ] = None,
    kitti: Annotated[Path | None, _output_option("Write the flow as a 16-bit KITTI PNG.", metavar="OUT")] = None,
    backward: Annotated[
        bool, _output_option("Estimate the flow from the later frame to the earlier one.", "--backward")
    ] = False,
    overwrite: Annotated[bool, _output_option("Replace existing outputs.", "--overwrite")] = False,
    as_json: Annotated[bool, _output_option("Print the summary as one line of JSON.", "--json")] = False,
    arrows: Annotated[bool, _style_option("Draw arrows on the frame instead of a color map.", "--arrows")] = False,
    scale: Annotated[float | None, _style_option("Flow magnitude at full saturation.", metavar="PIXELS")] = None,
    no_legend: Annotated[bool, _style_option("Omit the legend.", "--no-legend")] = False,
    ground_truth: Annotated[
        Path | None, _evaluation_option("Ground-truth flow: .flo, KITTI PNG, .npy or .pfm.", "--truth", metavar="FILE")
    ] = None,
    error_map: Annotated[
        Path | None, _evaluation_option("Image of the end-point error. Default: OUT.error.png.", metavar="OUT")
    ] = None,
    start: Annotated[str | None, _video_option("Start time, in seconds or HH:MM:SS.", metavar="TIME")] = None,
    end: Annotated[str | None, _video_option("End time, in seconds or HH:MM:SS.", metavar="TIME")] = None,
    input_fps: Annotated[
        str | None, _video_option("Frame rate of images or a raw stream. Default: 25.", metavar="RATE")
    ] = None,
    model: Annotated[
        str, _inference_option("raft-s (default), raft-large, flownet-s, or a weights file.", metavar="NAME")
    ] = "auto",
    steps: Annotated[
        int | None,
        _inference_option("RAFT iterations (default: 12) or FlowNet passes.", metavar="N", min=1, max=MAX_STEP_COUNT),
    ] = None,
    max_side: Annotated[
        int | None,
        _inference_option(
            "Downscale frames to at most N pixels per side. Default: 1280 for a video output.",
            metavar="N",
            min=MIN_INFERENCE_SIDE,
        ),
    ] = None,
    device: Annotated[
        str | None, _inference_option("cpu, cuda, cuda:N or mps. Default: best available.", metavar="NAME")
    ] = None,
) -> None:
    """Estimate the optical flow between two images, or between the frames of a video."""
    if scale is not None and not (math.isfinite(scale) and scale > 0):
        raise UsageError(f"--scale must be a positive number of pixels, got {scale:g}")
    check_address_space()
    from mvfi_cli.flow.estimator import DEFAULT_VIDEO_MAX_SIDE, FlowEstimator
    from mvfi_cli.flow.rendering import FlowStyle

    inputs = expand_wildcards(inputs)
    outputs = outputs or []
    style = FlowStyle(arrows, not no_legend, scale)
    if len(inputs) == 2 and all(is_still_image(Path(name)) for name in inputs):
        from mvfi_cli.flow.pair import write_pair_flow

        _reject_options({"--start": start, "--end": end, "--input-fps": input_fps}, "a video")
        first_name, second_name = reversed(inputs) if backward else inputs
        pair_report = write_pair_flow(
            first_name,
            second_name,
            FlowEstimator(model, device, steps, max_side),
            style,
            outputs=outputs,
            kitti_path=kitti,
            ground_truth_path=ground_truth,
            error_map_path=error_map,
            overwrite=overwrite,
        )
        typer.echo(_format_pair_json(pair_report) if as_json else _format_pair_summary(pair_report))
        return
    from mvfi_cli.flow.sequence import parse_flow_patterns, write_flow_files
    from mvfi_cli.flow.video import FlowVideo, open_flow_input

    _reject_options({"--kitti": kitti, "--truth": ground_truth, "--error-map": error_map}, "two images")
    sequences = parse_flow_patterns(outputs)
    if sequences:
        style_options = {"--arrows": arrows or None, "--scale": scale, "--no-legend": no_legend or None}
        _reject_options(style_options, "a visualization as the output")
    elif len(outputs) > 1:
        raise UsageError(f"a video input accepts one -o, got {len(outputs)}")
    input_options = InputOptions.from_keywords(start=start, end=end, input_fps=input_fps)
    clip, input_options = open_flow_input(inputs, input_options)
    if sequences:
        estimator = FlowEstimator(model, device, steps, max_side)
        with show_progress(Path(inputs[0]).name, "pairs") as on_progress:
            sequence_report = write_flow_files(
                clip,
                input_options,
                sequences,
                estimator,
                backward=backward,
                overwrite=overwrite,
                on_progress=on_progress,
            )
        _log_warnings(inputs[0], sequence_report.notes)
        typer.echo(json.dumps(asdict(sequence_report)) if as_json else _format_sequence_summary(sequence_report))
        return
    estimator = FlowEstimator(model, device, steps, max_side or DEFAULT_VIDEO_MAX_SIDE)
    output = outputs[0] if outputs else None
    video = FlowVideo(clip, output, input_options, estimator, style, overwrite, [Path(model)], backward)
    with show_progress(Path(inputs[0]).name) as on_progress:
        report = video.write_output(on_progress)
    _log_warnings(inputs[0], report.notes)
    summary = json.dumps(asdict(report)) if as_json else _format_video_summary(report)
    typer.echo(summary, err=video.plan.destination.is_streamed)


def _log_warnings(input_name: str, warnings: list[str]) -> None:
    for warning in warnings:
        logger.warning("%s: note: %s", input_name, warning)


def _reject_options(values_by_flag: Mapping[str, object], required_input: str) -> None:
    """Raise UsageError if any of the options is set, because they apply only to `required_input`."""
    for flag, value in values_by_flag.items():
        if value is not None:
            raise UsageError(f"{flag} requires {required_input}")


def _format_statistics(report: "PairReport | SequenceReport | VideoReport") -> str:
    motion = f"mean motion {report.mean_motion:.2f} px, largest {report.largest_motion:.2f} px"
    return f"{motion}; {report.seconds:.1f} s on {report.device} with {report.model}"


def _format_pair_json(report: "PairReport") -> str:
    return json.dumps(asdict(report) | {"scores": report.scores and report.scores._asdict()})


def _format_pair_summary(report: "PairReport") -> str:
    summary = escape_unprintable(f"{', '.join(report.outputs)}: {_format_statistics(report)}")
    scores = report.scores
    if scores:
        valid_pixels = format_count(scores.known, "pixel")
        summary += f"\nend-point error {scores.epe:.3f} px, F1 {scores.f1:.2f}%, over {valid_pixels}"
    return summary


def _format_sequence_summary(report: "SequenceReport") -> str:
    pairs = format_count(report.pairs, "pair")
    return escape_unprintable(f"{', '.join(report.outputs)}: {pairs}, {_format_statistics(report)}")


def _format_video_summary(report: "VideoReport") -> str:
    frames = f"{format_count(report.frames, 'frame')} with full saturation at {report.scale:g} px"
    return escape_unprintable(f"{report.output}: {frames}, {_format_statistics(report)}")
