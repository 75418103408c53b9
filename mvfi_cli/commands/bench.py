"""`mvfi bench`. The suites are imported on demand, because they load torch."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_cli.bench.reporting import text_formats
from mvfi_cli.bench.reporting.results import BenchmarkResult
from mvfi_cli.commands.console import print_message, show_progress
from mvfi_cli.commands.options import declare_option
from mvfi_cli.common.options import MAX_FACTOR
from mvfi_cli.common.output_paths import validate_output_paths
from mvfi_models.errors import MvfiError, UsageError
from mvfi_models.files import write_file_atomically

if TYPE_CHECKING:
    from mvfi_cli.bench.studies.study import Study

EXAMPLES = "\n\n".join(
    [
        "Examples:",
        "mvfi bench clips --data clip.mp4 --report clips.html",
        "mvfi bench middlebury --data middlebury --model fast --json",
        "mvfi bench vimeo90k --model my_net:interpolate --predictions results --metric lpips",
        "mvfi bench speed --size 1080p",
    ]
)
# The help text of each test set's command, grouped by help panel.
TEST_SET_COMMANDS = {
    "Interpolation": {
        "vimeo90k": "Score on Vimeo90K's test triplets.",
        "ucf101": "Score on UCF101's triplets.",
        "middlebury": "Score on Middlebury's triplets.",
        "snu-film": "Score on SNU-FILM's four difficulty levels.",
    },
    "Flow": {
        "sintel": "Score on Sintel's training pairs.",
        "kitti": "Score on KITTI 2015's training pairs.",
        "middlebury-flow": "Score on Middlebury's pairs with ground-truth flow.",
    },
}
DATA_PANEL = "Data"
NETWORK_PANEL = "Network"
METRICS_PANEL = "Metrics"
OUTPUT_PANEL = "Output"
BUDGET_PANEL = "Budget of each run (overrides the recipe's)"

ModelsOption = Annotated[
    list[str] | None,
    declare_option(NETWORK_PANEL, "A model name or file; repeatable (all bundled).", "--model", metavar="NAME"),
]
ScoredModelsOption = Annotated[
    list[str] | None,
    declare_option(
        NETWORK_PANEL, "A model name, a file, or MODULE:CALLABLE; repeatable (all bundled).", "--model", metavar="NAME"
    ),
]
TestSetOption = Annotated[
    Path | None,
    declare_option(DATA_PANEL, "The test set's root, in its official layout (data/NAME).", "--data", metavar="DIR"),
]
PredictionsOption = Annotated[
    list[Path] | None,
    declare_option(NETWORK_PANEL, "Also score saved predictions; repeatable.", "--predictions", metavar="DIR"),
]
ClipsOption = Annotated[
    list[Path], declare_option(DATA_PANEL, "A video, or a directory of videos or frames.", "--data", metavar="PATH")
]
GapOption = Annotated[
    int,
    declare_option(DATA_PANEL, "Keep every Nth frame, and interpolate the middle one (2).", metavar="N", min=2, max=16),
]
ScoredFramesOption = Annotated[
    int, declare_option(DATA_PANEL, "The maximum number to score per clip (8).", "--frames", metavar="N", min=1)
]
MetricsOption = Annotated[
    list[str] | None,
    declare_option(METRICS_PANEL, "Add lpips, vmaf or flicker; repeatable.", "--metric", metavar="NAME"),
]
LpipsWeightsOption = Annotated[
    Path | None, declare_option(METRICS_PANEL, "LPIPS's linear layers (those of the lpips package).", metavar="FILE")
]
VggWeightsOption = Annotated[
    str | None, declare_option(METRICS_PANEL, "VGG-16 as safetensors (downloaded from Hugging Face).", metavar="FILE")
]
LpipsCropOption = Annotated[
    int | None, declare_option(METRICS_PANEL, "Limit LPIPS to the central N x N pixels.", metavar="N", min=16)
]
DeviceOption = Annotated[
    str | None, declare_option(NETWORK_PANEL, "cpu, cuda, cuda:N or mps (the best available).", metavar="NAME")
]
RunDirectoryOption = Annotated[
    Path | None,
    declare_option(OUTPUT_PANEL, "The directory of the runs; they resume (runs/STUDY).", "--out", metavar="DIR"),
]
FullScaleOption = Annotated[
    bool, declare_option(NETWORK_PANEL, "Use the paper's networks and schedule: weeks without a GPU.", "--full")
]
MinutesOption = Annotated[float | None, declare_option(BUDGET_PANEL, "Train for N minutes.", metavar="N")]
StepsOption = Annotated[int | None, declare_option(BUDGET_PANEL, "Train for N steps.", metavar="N")]

SuiteFunction = Callable[..., BenchmarkResult]

app = typer.Typer(help="Score and time the networks, and reproduce the papers' tables.", epilog=EXAMPLES)


@dataclass(frozen=True)
class OutputOptions:
    """The options that every suite accepts. Raises `MvfiError` if they conflict or `report_path` is not writable."""

    as_json: Annotated[bool, declare_option(OUTPUT_PANEL, "Print JSON.", "--json")] = False
    as_csv: Annotated[bool, declare_option(OUTPUT_PANEL, "Print CSV.", "--csv")] = False
    as_markdown: Annotated[bool, declare_option(OUTPUT_PANEL, "Print Markdown.", "--markdown")] = False
    report_path: Annotated[
        Path | None,
        declare_option(OUTPUT_PANEL, "Also write a page with plots and images.", "--report", metavar="FILE.html"),
    ] = None
    overwrite: Annotated[bool, declare_option(OUTPUT_PANEL, "Replace an existing report.", "--overwrite")] = False

    def __post_init__(self) -> None:
        if sum((self.as_json, self.as_csv, self.as_markdown)) > 1:
            raise MvfiError("--json, --csv and --markdown are mutually exclusive")
        if self.report_path:
            if self.report_path.suffix.lower() not in (".html", ".htm"):
                raise MvfiError(f"--report must end in .html, got {str(self.report_path)!r}")
            validate_output_paths([self.report_path], (), self.overwrite)

    def write_result(self, result: BenchmarkResult) -> None:
        """Print `result` in the selected format, and write the HTML report if one is requested."""
        if self.as_json:
            typer.echo(text_formats.format_json(result))
        elif self.as_csv:
            typer.echo(text_formats.format_csv(result))
        elif self.as_markdown:
            typer.echo(text_formats.format_markdown(result))
        else:
            text_formats.print_tables(result)
        if self.report_path:
            from mvfi_cli.bench.reporting.html_report import render_html  # imports Matplotlib

            write_file_atomically(self.report_path.resolve(), render_html(result))
            print_message(f"Wrote {self.report_path}")


def _register_suite(name: str, panel: str, help_text: str | None = None) -> Callable[[SuiteFunction], SuiteFunction]:
    """Return a decorator that registers the command `name`, with the function's options followed by `OutputOptions`."""
    output_parameters = inspect.signature(OutputOptions).parameters

    def register_function(run_suite: SuiteFunction) -> SuiteFunction:
        @functools.wraps(run_suite)
        def run_command(**arguments: object) -> None:
            # The output options are validated first, because a suite can run for hours.
            output = OutputOptions(**{key: arguments.pop(key) for key in output_parameters})  # type: ignore[arg-type]
            output.write_result(run_suite(**arguments))

        # Typer derives a command's options from its signature.
        parameters = [*inspect.signature(run_suite).parameters.values(), *output_parameters.values()]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app.command(name=name, help=help_text, rich_help_panel=panel)(run_command)
        return run_suite

    return register_function


def _score_test_set(
    ctx: typer.Context,
    root: Path | None,
    model_names: list[str] | None,
    prediction_directories: list[Path] | None,
    device: str | None,
    metric_options: MetricOptions,
) -> BenchmarkResult:
    """Score on the test set that the invoked command is named after."""
    from mvfi_cli.bench.evaluation.suite import score_test_set

    suite = str(ctx.info_name)
    with show_progress(suite, "samples") as on_progress:
        return score_test_set(
            suite, root, model_names or [], prediction_directories or [], device, metric_options, on_progress
        )


def run_interpolation_test_set(
    ctx: typer.Context,
    root: TestSetOption = None,
    model_names: ScoredModelsOption = None,
    prediction_directories: PredictionsOption = None,
    device: DeviceOption = None,
    metric_names: MetricsOption = None,
    lpips_weights: LpipsWeightsOption = None,
    vgg_weights: VggWeightsOption = None,
    lpips_crop: LpipsCropOption = None,
) -> BenchmarkResult:
    """Score on a set of triplets."""
    metric_options = MetricOptions(metric_names or (), lpips_weights, vgg_weights, lpips_crop)
    return _score_test_set(ctx, root, model_names, prediction_directories, device, metric_options)


def run_flow_test_set(
    ctx: typer.Context,
    root: TestSetOption = None,
    model_names: ScoredModelsOption = None,
    prediction_directories: PredictionsOption = None,
    device: DeviceOption = None,
) -> BenchmarkResult:
    """Score on a set of pairs with ground-truth flow."""
    return _score_test_set(ctx, root, model_names, prediction_directories, device, MetricOptions())


for _panel, _run_suite in (("Interpolation", run_interpolation_test_set), ("Flow", run_flow_test_set)):
    for _name, _help_text in TEST_SET_COMMANDS[_panel].items():
        _register_suite(_name, _panel, _help_text)(_run_suite)


def _validate_gap(gap: int) -> None:
    if gap % 2:
        raise UsageError(f"--gap must be even, so that a ground-truth frame lies midway, got {gap}")


@_register_suite("clips", "Interpolation")
def run_clips_suite(
    roots: ClipsOption,
    gap: GapOption = 2,
    max_frame_count: ScoredFramesOption = 8,
    model_names: ScoredModelsOption = None,
    device: DeviceOption = None,
    metric_names: MetricsOption = None,
    lpips_weights: LpipsWeightsOption = None,
    vgg_weights: VggWeightsOption = None,
    lpips_crop: LpipsCropOption = None,
) -> BenchmarkResult:
    """Score on your own videos, by dropping frames and interpolating them."""
    _validate_gap(gap)
    metric_options = MetricOptions(metric_names or (), lpips_weights, vgg_weights, lpips_crop)
    from mvfi_cli.bench.evaluation.clips import score_clips

    with show_progress("clips") as on_progress:
        return score_clips(roots, model_names or [], device, gap, max_frame_count, metric_options, on_progress)


@_register_suite("videos", "Interpolation")
def run_videos_suite(
    roots: ClipsOption,
    gap: GapOption = 2,
    max_frame_count: ScoredFramesOption = 8,
    skip_count: Annotated[
        int, declare_option(DATA_PANEL, "Skip the first N frames of each clip (0).", "--skip", metavar="N", min=0)
    ] = 0,
    model_names: ScoredModelsOption = None,
    peers: Annotated[
        list[str] | None,
        declare_option(
            NETWORK_PANEL,
            "Also score a command that doubles the frame rate of {in} and writes {out}; repeatable.",
            "--peer",
            metavar="NAME=COMMAND",
        ),
    ] = None,
    prediction_roots: PredictionsOption = None,
    device: DeviceOption = None,
    metric_names: MetricsOption = None,
    lpips_weights: LpipsWeightsOption = None,
    vgg_weights: VggWeightsOption = None,
    lpips_crop: LpipsCropOption = None,
) -> BenchmarkResult:
    """Score from file to file on your own videos, beside other programs or their saved outputs."""
    _validate_gap(gap)
    metric_options = MetricOptions(metric_names or (), lpips_weights, vgg_weights, lpips_crop)
    from mvfi_cli.bench.evaluation.videos import Excerpt, score_videos

    excerpt = Excerpt(skip_count, gap, max_frame_count)
    with show_progress("videos", "rows") as on_progress:
        return score_videos(
            roots, excerpt, model_names or [], peers or [], prediction_roots or [], device, metric_options, on_progress
        )


@_register_suite("speed", "Speed")
def run_speed_suite(
    size_names: Annotated[
        list[str] | None,
        declare_option(DATA_PANEL, "480p, 720p, 1080p, 4k or 8k (480p, 1080p, 4k).", "--size", metavar="NAME"),
    ] = None,
    factors: Annotated[
        list[int] | None,
        declare_option(
            DATA_PANEL, "The frame rate multiplier (2 and 4).", "--factor", metavar="N", min=2, max=MAX_FACTOR
        ),
    ] = None,
    frame_count: Annotated[
        int, declare_option(DATA_PANEL, "The clip's frame count (30).", "--frames", metavar="N", min=2)
    ] = 30,
    source_path: Annotated[
        Path | None,
        declare_option(DATA_PANEL, "The video to scale to each size (a synthetic one).", "--data", metavar="FILE"),
    ] = None,
    peers: Annotated[
        list[str] | None,
        declare_option(
            DATA_PANEL,
            "Also time a command that doubles the frame rate of {in} and writes {out}.",
            "--peer",
            metavar="NAME=COMMAND",
        ),
    ] = None,
    network_only: Annotated[
        bool, declare_option(NETWORK_PANEL, "Skip the file-to-file timing.", "--network-only")
    ] = False,
    model_names: ModelsOption = None,
    device: DeviceOption = None,
) -> BenchmarkResult:
    """Time each model: the network alone, and from file to file."""
    from mvfi_cli.bench.speed.suite import SpeedConfig, measure_speed

    config = SpeedConfig(
        size_names=[name.lower() for name in size_names or ("480p", "1080p", "4k")],
        factors=factors or (2, 4),
        frame_count=frame_count,
        source_path=source_path,
        peers=peers or (),
        network_only=network_only,
    )
    with show_progress("speed", "rows") as on_progress:
        return measure_speed(model_names or [], device, config, on_progress)


def _create_study(
    output_directory: Path, is_full_scale: bool, device: str | None, minutes: float | None, steps: int | None
) -> "Study":
    from mvfi_cli.bench.studies.study import Study
    from mvfi_cli.commands.train_callback import monitor_training

    budget = {key: amount for key, amount in (("minutes", minutes), ("steps", steps)) if amount is not None}
    return Study(
        output_directory,
        is_full_scale,
        budget,
        device,
        monitor_run=lambda run_name: monitor_training(run_name, quiet=False, prefix=f"{run_name}: "),
    )


@_register_suite("ablation", "Studies")
def run_ablation_suite(
    data_paths: Annotated[
        list[Path] | None,
        declare_option(DATA_PANEL, "Vimeo90K or footage to train on (synthetic).", "--data", metavar="DIR"),
    ] = None,
    test_paths: Annotated[
        list[Path] | None, declare_option(DATA_PANEL, "A test set to score on (synthetic).", "--test", metavar="DIR")
    ] = None,
    minutes: MinutesOption = None,
    steps: StepsOption = None,
    is_full_scale: FullScaleOption = False,
    device: DeviceOption = None,
    output_directory: RunDirectoryOption = None,
) -> BenchmarkResult:
    """Train and score the rows of the interpolation paper's Tables 3 to 6."""
    from mvfi_cli.bench.studies.ablation import run_ablation

    study = _create_study(output_directory or Path("runs/ablation"), is_full_scale, device, minutes, steps)
    return run_ablation(study, data_paths or [], test_paths or [])


@_register_suite("flow-study", "Studies")
def run_flow_study_suite(
    data_paths: Annotated[
        list[Path] | None,
        declare_option(DATA_PANEL, "FlyingChairs, Sintel, KITTI, FlyingThings3D (synthetic).", "--data", metavar="DIR"),
    ] = None,
    minutes: MinutesOption = None,
    steps: StepsOption = None,
    is_full_scale: FullScaleOption = False,
    device: DeviceOption = None,
    output_directory: RunDirectoryOption = None,
) -> BenchmarkResult:
    """Train and score the rows of the flow paper's Tables 2 to 6."""
    from mvfi_cli.bench.studies.flow_study import run_flow_study

    study = _create_study(output_directory or Path("runs/flow-study"), is_full_scale, device, minutes, steps)
    return run_flow_study(study, data_paths or [])
