"""Scoring several models on a stream of samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
import torch

from mvfi_cli.bench.evaluation.evaluators import EVALUATORS, Evaluation, SampleArrays, SampleMetrics, average_scores
from mvfi_cli.bench.evaluation.external import ExternalModel, is_callable_reference
from mvfi_cli.bench.evaluation.predictions import SavedPrediction
from mvfi_cli.bench.metrics.metric_set import MetricSet
from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_cli.bench.reporting.results import BenchmarkResult, Figure, Plot, Point, Row, Table
from mvfi_cli.common.reporting import ProgressCallback
from mvfi_models.cost import PAPER_SIZE, count_multiply_adds
from mvfi_models.devices import select_device
from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.interpolation.mvfi_net import MvfiNet
from mvfi_models.runtime import configure_allocator
from mvfi_models.weights import Purpose, list_bundled_models, load

WORST_SAMPLE_COUNT = 4
MAX_THUMBNAIL_SIDE = 640

type LoadedModel = MvfiNet | FlowNetwork | ExternalModel
# The file of each sample, in the order of scoring, by subset name.
type PredictionPaths = Mapping[str, Sequence[Path]]


class Sample(NamedTuple):
    """One test sample. `subset_name` is its difficulty level, render pass or clip; empty in an undivided set."""

    subset_name: str
    name: str
    arrays: SampleArrays


@dataclass
class ModelRecord:
    """A model and its metrics. `network` is None for saved predictions and for the baseline."""

    name: str
    network: LoadedModel | None
    prediction_paths: PredictionPaths | None = None
    metrics_by_subset: dict[str, list[SampleMetrics]] = field(default_factory=lambda: defaultdict(list))

    @property
    def sample_metrics(self) -> list[SampleMetrics]:
        """The metrics of all subsets."""
        return [metrics for subset in self.metrics_by_subset.values() for metrics in subset]

    def get_next_predictor(self, subset_name: str) -> LoadedModel | SavedPrediction | None:
        """Return what predicts the next sample of `subset_name`."""
        if self.prediction_paths is None:
            return self.network
        return SavedPrediction(self.prediction_paths[subset_name][len(self.metrics_by_subset[subset_name])])

    def build_row(self, subset_scores: Row | None = None) -> Row:
        """Return the mean scores, followed by `subset_scores` and the network's cost."""
        row: Row = {"model": self.name, **average_scores(self.sample_metrics), **(subset_scores or {})}
        if self.network is not None:
            row["seconds"] = median(metrics.inference_seconds for metrics in self.sample_metrics)
        if isinstance(self.network, MvfiNet | FlowNetwork):
            row["parameters"] = sum(parameter.numel() for parameter in self.network.parameters())
            row["gmacs"] = count_multiply_adds(self.network) / 1e9
        return row


def load_models(names: Sequence[str], device: torch.device, purpose: Purpose) -> dict[str, LoadedModel]:
    """Load mvfi's models and `module:callable` references by name. No `names` selects all bundled models."""
    return {
        name: ExternalModel(name, device, purpose) if is_callable_reference(name) else load(name, device, purpose)
        for name in names or list_bundled_models(purpose)
    }


class Scorer:
    """Collects the metrics of models and of the baseline, and images of the first model's worst samples.

    An empty `model_names` selects all bundled models for `purpose`. `records` holds the models, then the saved
    `predictions`, which are keyed by their label, then the baseline.
    """

    def __init__(
        self,
        model_names: Sequence[str],
        device: str | None,
        purpose: Purpose,
        metric_options: MetricOptions,
        predictions: Mapping[str, PredictionPaths] | None = None,
    ) -> None:
        configure_allocator()
        self._device = select_device(device)
        self._evaluator = EVALUATORS[purpose]
        self._optional_metrics = MetricSet(metric_options, self._device)
        self._worst_samples: list[tuple[float, Figure]] = []  # in ascending order of quality
        self.records = [ModelRecord(*item) for item in load_models(model_names, self._device, purpose).items()]
        self.records += [ModelRecord(label, None, paths) for label, paths in (predictions or {}).items()]
        self.records.append(ModelRecord(self._evaluator.baseline_name, None))

    @property
    def sample_count(self) -> int:
        """The number of samples scored so far."""
        return len(self.records[0].sample_metrics)

    def score_samples(self, samples: Iterable[Sample], expected_count: int, on_progress: ProgressCallback) -> None:
        """Evaluate every model on `samples`. `expected_count` is the total that `on_progress` receives."""
        for sample_index, sample in enumerate(samples):
            on_progress(sample_index, expected_count)
            for record in self.records:
                predictor = record.get_next_predictor(sample.subset_name)
                if sample_index == 0:  # warm-up: the first call loads the kernels
                    self._evaluator.evaluate_sample(predictor, sample.arrays)
                evaluation = self._evaluator.evaluate_sample(predictor, sample.arrays)
                if evaluation.frames:
                    evaluation.metrics.scores.update(self._optional_metrics.compute_scores(evaluation.frames))
                record.metrics_by_subset[sample.subset_name].append(evaluation.metrics)
                if record is self.records[0]:
                    self._update_worst_samples(sample.name, evaluation)

    def _update_worst_samples(self, sample_name: str, evaluation: Evaluation) -> None:
        metric_name = self._evaluator.primary_metric
        score = evaluation.metrics.scores[metric_name]
        quality = score if self._evaluator.is_higher_better else -score
        if len(self._worst_samples) < WORST_SAMPLE_COUNT or quality < self._worst_samples[-1][0]:
            caption = f"{self.records[0].name} on {sample_name}: {metric_name.upper()} {score:.2f}"
            thumbnails = {label: _create_thumbnail(image) for label, image in evaluation.render_images().items()}
            self._worst_samples.append((quality, Figure(caption, thumbnails)))
            self._worst_samples.sort(key=lambda item: item[0])
            del self._worst_samples[WORST_SAMPLE_COUNT:]

    def _rank_scores(self, record: ModelRecord) -> list[Point]:
        scores = [metrics.scores[self._evaluator.primary_metric] for metrics in record.sample_metrics]
        return list(enumerate(sorted(scores, reverse=not self._evaluator.is_higher_better), 1))

    def build_result(self, suite: str, tables: list[Table]) -> BenchmarkResult:
        """Return `tables` with a plot of the ranked scores and figures of the worst samples."""
        series = {record.name: self._rank_scores(record) for record in self.records}
        plot = Plot(f"{self._evaluator.primary_metric.upper()} of each sample", "Samples, from worst to best", series)
        height, width = PAPER_SIZE
        cost_description = (
            f"Seconds are the median per sample, on {self._device}. GMAC counts convolutions, at {width}x{height}."
        )
        return BenchmarkResult(
            suite,
            tables,
            notes=[cost_description],
            plots=[plot],
            figures=[figure for _, figure in self._worst_samples],
            metadata={"samples": self.sample_count, "device": str(self._device)},
        )


def _create_thumbnail(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    scale = MAX_THUMBNAIL_SIDE / max(height, width)
    if scale >= 1:
        return np.ascontiguousarray(image)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
