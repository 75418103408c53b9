"""Loading and computing the selected optional metrics."""

from collections.abc import Callable

import torch

from mvfi_cli.bench.metrics.flicker import measure_flicker
from mvfi_cli.bench.metrics.frames import ScoredFrames
from mvfi_cli.bench.metrics.lpips import Lpips
from mvfi_cli.bench.metrics.options import MetricOptions
from mvfi_models.vgg import DEFAULT_SOURCE


class MetricSet:
    """The metrics that `options` selects. Raises `MvfiError` if one of them is unavailable."""

    def __init__(self, options: MetricOptions, device: torch.device) -> None:
        self._metrics: list[Callable[[ScoredFrames], dict[str, float]]] = []
        if "lpips" in options.names:
            lpips = Lpips(options.lpips_weights, options.vgg_weights or DEFAULT_SOURCE, options.lpips_crop, device)
            self._metrics.append(lpips.measure_distance)
        if "vmaf" in options.names:
            from mvfi_cli.bench.metrics.vmaf import measure_vmaf, validate_vmaf_support  # the only one that needs PyAV

            validate_vmaf_support()
            self._metrics.append(measure_vmaf)
        if "flicker" in options.names:
            self._metrics.append(measure_flicker)

    def compute_scores(self, frames: ScoredFrames) -> dict[str, float]:
        """Return the scores of all metrics, by column key."""
        return {key: score for metric in self._metrics for key, score in metric(frames).items()}
