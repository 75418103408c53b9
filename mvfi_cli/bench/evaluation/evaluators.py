"""Evaluation of one network, or of the baseline, on one sample."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from mvfi_cli.bench.evaluation.external import ExternalModel
from mvfi_cli.bench.evaluation.predictions import SavedPrediction
from mvfi_cli.bench.metrics.frames import ScoredFrames
from mvfi_cli.flow.rendering import FlowStyle, compute_motion_range, round_scale
from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.flow.scores import score_flow
from mvfi_models.interpolation.mvfi_net import MvfiNet
from mvfi_models.metrics import compute_interpolation_error, compute_psnr, compute_ssim
from mvfi_models.ops import to_nhwc
from mvfi_models.training.interpolation.task import unpack_sample
from mvfi_models.weights import Purpose

FIRST_FRAME_LABEL = "First frame"
GROUND_TRUTH_LABEL = "Ground truth"
PREDICTION_LABEL = "Prediction"

SampleArrays = Sequence[np.ndarray]
"""Three or five consecutive uint8 RGB frames (H, W, 3) with the target in the middle, or a `FlowSample`."""
LabeledImages = dict[str, np.ndarray]


class SampleMetrics(NamedTuple):
    """The measurements of one network on one sample."""

    scores: dict[str, float]
    weight: float
    """The sample's weight in averages over pixels: its number of valid pixels for flow, 1 for interpolation."""
    inference_seconds: float


class Evaluation(NamedTuple):
    """A sample's metrics, and a function that visualizes the prediction and keeps its arrays in memory."""

    metrics: SampleMetrics
    render_images: Callable[[], LabeledImages]
    frames: ScoredFrames | None = None
    """The input of the optional metrics; None for flow."""


def _blend_frames(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    # Half of all means lie midway between two 8-bit levels. The offset rounds them up, as integer arithmetic does.
    return (first + second) / 2 + 0.25 / 255


def _to_rgb_array(image: torch.Tensor) -> np.ndarray:
    return (to_nhwc(image)[0].clamp(0, 1) * 255).round().byte().cpu().numpy()


def evaluate_interpolation(
    network: MvfiNet | ExternalModel | SavedPrediction | None, frames: SampleArrays
) -> Evaluation:
    """Predict and score the middle one of `frames`. If `network` is None, predict the mean of the adjacent frames."""
    device = torch.device("cpu") if network is None else network.device
    (first, target, second), before, after = unpack_sample(frames, device)
    start_time = time.perf_counter()
    if network is None:
        predicted = _blend_frames(first, second)
    else:
        predicted = network.interpolate(first, second, before=before, after=after)
    predicted[0, 0, 0, 0].item()  # synchronizes with the device
    inference_seconds = time.perf_counter() - start_time

    def render_images() -> LabeledImages:
        return {
            "Overlaid inputs": _to_rgb_array((first + second) / 2),
            GROUND_TRUTH_LABEL: _to_rgb_array(target),
            PREDICTION_LABEL: _to_rgb_array(predicted),
            "Error x 4": _to_rgb_array((predicted - target).abs() * 4),
        }

    scores = {
        "psnr": compute_psnr(predicted, target).item(),
        "ssim": compute_ssim(predicted, target).item(),
        "ie": compute_interpolation_error(predicted, target).item(),
    }
    scored_frames = ScoredFrames(*map(_to_rgb_array, (first, second, predicted, target)))
    return Evaluation(SampleMetrics(scores, 1, inference_seconds), render_images, scored_frames)


def evaluate_flow(network: FlowNetwork | ExternalModel | SavedPrediction | None, sample: SampleArrays) -> Evaluation:
    """Estimate and score the flow of `sample`. If `network` is None, predict zero flow."""
    first, second, ground_truth = sample
    start_time = time.perf_counter()
    predicted = np.zeros_like(ground_truth) if network is None else network.estimate_arrays(first, second)
    inference_seconds = time.perf_counter() - start_time

    def render_images() -> LabeledImages:
        style = FlowStyle(legend=False)
        finite_ground_truth = np.nan_to_num(ground_truth)
        scale = round_scale(compute_motion_range(finite_ground_truth))
        return {
            FIRST_FRAME_LABEL: first,
            GROUND_TRUTH_LABEL: style.draw_flow(first, finite_ground_truth, scale),
            PREDICTION_LABEL: style.draw_flow(first, predicted, scale),
            "Error": FlowStyle().draw_error(predicted, ground_truth),
        }

    scores = score_flow(predicted, ground_truth)._asdict()
    valid_pixel_count = scores.pop("known")
    return Evaluation(SampleMetrics(scores, valid_pixel_count, inference_seconds), render_images)


class Evaluator(NamedTuple):
    """The evaluation method for the networks of one purpose."""

    evaluate_sample: Callable[..., Evaluation]
    """Takes a network of that purpose, or None for the baseline, and `SampleArrays`."""
    baseline_name: str
    primary_metric: str
    """The key of the score by which samples are ranked."""
    is_higher_better: bool


EVALUATORS: dict[Purpose, Evaluator] = {
    "interpolation": Evaluator(evaluate_interpolation, "mean of the two frames", "psnr", is_higher_better=True),
    "flow": Evaluator(evaluate_flow, "no motion", "epe", is_higher_better=False),
}


def average_scores(sample_metrics: Sequence[SampleMetrics]) -> dict[str, float]:
    """Return the mean of each score. As in KITTI, EPE is averaged over samples, and percentages over valid pixels."""
    weights = [metrics.weight for metrics in sample_metrics]
    means = {}
    for key in sample_metrics[0].scores:
        values = [metrics.scores[key] for metrics in sample_metrics]
        means[key] = float(np.average(values, weights=None if key == "epe" else weights))
    return means
