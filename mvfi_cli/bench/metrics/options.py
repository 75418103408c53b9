"""The selection of optional metrics. This module is on the `--help` path and must load neither torch nor PyAV."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mvfi_models.errors import UsageError

METRIC_NAMES = "lpips", "vmaf", "flicker"


@dataclass(frozen=True)
class MetricOptions:
    """The names of the optional metrics, and the settings of LPIPS. Raises `UsageError` if they are invalid."""

    names: Sequence[str] = ()
    lpips_weights: Path | None = None
    vgg_weights: str | None = None
    lpips_crop: int | None = None

    def __post_init__(self) -> None:
        for name in self.names:
            if name not in METRIC_NAMES:
                raise UsageError(f"--metric must be one of {', '.join(METRIC_NAMES)}, got {name!r}")
        if "lpips" not in self.names and (self.lpips_weights or self.vgg_weights or self.lpips_crop):
            raise UsageError("--lpips-weights, --vgg-weights and --lpips-crop require --metric lpips")
