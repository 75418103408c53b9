"""The suites that score models on a standard test set, such as `mvfi bench vimeo90k`."""

from collections.abc import Sequence
from pathlib import Path

from mvfi_cli.bench.evaluation.evaluators import average_scores
from mvfi_cli.bench.evaluation.predictions import locate_predictions
from mvfi_cli.bench.evaluation.scoring import ModelRecord, Scorer
from mvfi_cli.bench.evaluation.test_sets import TEST_SETS, count_samples, read_samples
from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_cli.bench.reporting import papers
from mvfi_cli.bench.reporting.results import BenchmarkResult, Row, Table
from mvfi_cli.common.reporting import ProgressCallback

DEFAULT_DATA_DIRECTORY = Path("data")
SUBSET_METRICS = {"interpolation": ("psnr", "ssim", "lpips", "vmaf"), "flow": ("epe", "f1")}
PAPER_CONDITIONS = {
    "interpolation": "The paper's rows are its published results: on the complete set, trained on Vimeo90K, timed on "
    "a 2080 Ti.",
    "flow": "The paper's rows are its published results, after training on 2,000 pairs of FlyingChairs and half of "
    "Sintel with augmentation. On Sintel they are for the other half of the clean pass.",
}


def _average_by_subset(record: ModelRecord, metric_names: Sequence[str]) -> Row:
    """Return the column SUBSET_METRIC for each named subset and each of `metric_names` that was measured."""
    means = {name: average_scores(metrics) for name, metrics in record.metrics_by_subset.items() if name}
    return {
        f"{name}_{metric}": scores[metric]
        for name, scores in means.items()
        for metric in metric_names
        if metric in scores
    }


def score_test_set(
    suite: str,
    root: Path | None,
    model_names: Sequence[str],
    prediction_directories: Sequence[Path],
    device: str | None,
    metric_options: MetricOptions,
    on_progress: ProgressCallback,
) -> BenchmarkResult:
    """Score `model_names` and `prediction_directories` on `TEST_SETS[suite]` in `root`, which defaults to data/NAME.

    Raises `MvfiError` if `root` does not contain the test set, or if a file is missing or unreadable.
    """
    test_set = TEST_SETS[suite]
    root = root or DEFAULT_DATA_DIRECTORY / suite.removesuffix("-flow")
    subsets = test_set.open_subsets(root)
    sample_count = count_samples(subsets)
    target_paths = {name: subset.target_paths for name, subset in subsets.items()}
    predictions = {str(directory): locate_predictions(directory, target_paths) for directory in prediction_directories}
    scorer = Scorer(model_names, device, test_set.purpose, metric_options, predictions)
    scorer.score_samples(read_samples(subsets, root), sample_count, on_progress)

    subset_scores = [_average_by_subset(record, SUBSET_METRICS[test_set.purpose]) for record in scorer.records]
    rows = [record.build_row(scores) for record, scores in zip(scorer.records, subset_scores, strict=True)]
    hidden_columns: tuple[str, ...] = ()
    if suite == "snu-film":  # conventionally reported by difficulty level only
        hidden_columns = (*SUBSET_METRICS[test_set.purpose], "ie")
    elif len(subsets) == 1:  # the subset's columns would repeat the overall means
        hidden_columns = tuple(subset_scores[0])
    title = test_set.format_label(sample_count)
    if "" not in subsets:
        title += f" ({', '.join(subsets)})"

    paper_rows = papers.ROWS_BY_SUITE.get(suite, [])
    result = scorer.build_result(suite, [Table(title, rows + paper_rows, hidden_columns)])
    if paper_rows:
        result.notes.append(PAPER_CONDITIONS[test_set.purpose])
    result.metadata |= {"whole_set": test_set.sample_count, "partial": sample_count < test_set.sample_count}
    return result
