"""Validating during a run, and tracking the best score and plateaus."""

import math

from mvfi_models.training.distributed import DistributedContext
from mvfi_models.training.state import TrainingProgress, TrainingState
from mvfi_models.training.task import Task, ValidationResult


class Validator:
    """Validates the EMA network on rank 0. `patience` validations without a better score count as a plateau."""

    def __init__(self, task: Task, patience: int, distributed: DistributedContext) -> None:
        self._task = task
        self._patience = patience
        self._distributed = distributed

    def validate_state(self, state: TrainingState) -> tuple[ValidationResult | None, bool]:
        """Update `state.progress`. Return the result (None except on rank 0), and whether its score is the best.

        Every rank must call this.
        """
        result = self._task.validate_network(state.ema_network) if self._distributed.is_primary else None
        score = result.score if result and math.isfinite(result.score) else -math.inf
        [score] = self._distributed.reduce_max(score)
        return result, self._record_score(state.progress, score)

    def _record_score(self, progress: TrainingProgress, score: float) -> bool:
        if progress.best_score is None or score > progress.best_score:
            progress.best_score = score
            progress.stale_validation_count = 0
            return True
        progress.stale_validation_count += 1
        if progress.stale_validation_count >= self._patience:
            progress.stale_validation_count = 0
            progress.plateau_count += 1
        return False
