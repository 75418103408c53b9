"""Logging a run to TensorBoard."""

import logging
from collections import defaultdict
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from mvfi_models.training.task import ValidationResult

logger = logging.getLogger(__name__)


class MetricsLogger:
    """Writes TensorBoard events to `directory`, discarding those after `start_step`. Only rank 0 creates one."""

    def __init__(self, directory: Path, start_step: int) -> None:
        self._writer = SummaryWriter(directory, purge_step=start_step + 1)
        self._pending_scalars: dict[str, list[float]] = defaultdict(list)

    def accumulate_scalars(self, scalars: dict[str, float]) -> None:
        """Add one step's `scalars`, by tag, to the next means."""
        for tag, value in scalars.items():
            self._pending_scalars[tag].append(value)

    def log_means(self, step: int) -> dict[str, float]:
        """Write and return the mean of each scalar since the previous call."""
        means = {tag: sum(values) / len(values) for tag, values in self._pending_scalars.items()}
        self._pending_scalars.clear()
        for tag, mean in means.items():
            self._writer.add_scalar(tag, mean, step)
        return means

    def log_validation(self, result: ValidationResult, step: int) -> None:
        """Write the metrics and images of `result`, and log the metrics as a message."""
        for name, value in result.metrics.items():
            self._writer.add_scalar(f"validation/{name}", value, step)
        for tag, image in result.images.items():
            self._writer.add_image(tag, image, step)
        logger.info("Step %d: %s", step, ", ".join(f"{name} {value:.3f}" for name, value in result.metrics.items()))

    def flush_events(self) -> None:
        """Write buffered events to disk."""
        self._writer.flush()

    def close(self) -> None:
        """Flush and close the event file."""
        self._writer.close()
