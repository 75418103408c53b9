"""Resumable training and scoring of a study's runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mvfi_cli.bench.evaluation.evaluators import EVALUATORS, SampleArrays, average_scores
from mvfi_cli.bench.reporting.results import Point
from mvfi_models.devices import select_device
from mvfi_models.network import Network
from mvfi_models.training.distributed import DistributedContext
from mvfi_models.training.recipe import read_recipe
from mvfi_models.training.task import TrainingData
from mvfi_models.training.trainer import TrainingCallback, train_network
from mvfi_models.weights import Purpose

REPEAT_SEED = 1  # each study repeats one run with this seed, to estimate the run-to-run variation
MAX_LOSS_POINTS = 500


@dataclass(frozen=True)
class Study:
    """The settings that all runs of a study have in common."""

    output_directory: Path
    is_full_scale: bool
    """Whether to use the paper's networks and schedule instead of reduced ones."""
    budget: dict[str, float]
    """`minutes` and `steps` for each run. If not empty, it replaces the recipe's budget."""
    device: str | None
    monitor_run: Callable[[str], AbstractContextManager[TrainingCallback]]
    """Takes a run's name and provides its callback."""

    def train_run(self, run_name: str, recipe_name: str, data: TrainingData, **overrides: object) -> Path:
        """Train or resume the run in the subdirectory `run_name`, and return the path of its last weights.

        A finished run is not trained again. The best weights are not used, because selecting them would leak a test
        set into the result. Raises `KeyboardInterrupt` if the callback stops the run.
        """
        if self.budget:
            overrides["budget"] = self.budget
        recipe = read_recipe(recipe_name, **overrides)
        with self.monitor_run(run_name) as callback:
            distributed = DistributedContext(select_device(self.device))
            result = train_network(recipe, data, self.output_directory / run_name, callback, distributed)
        if not result.is_finished:
            raise KeyboardInterrupt
        return result.last_weights_path

    def read_loss_curve(self, run_name: str) -> list[Point]:
        """Return (step, loss) points from the TensorBoard log of `run_name`."""
        events = EventAccumulator(str(self.output_directory / run_name), {"scalars": MAX_LOSS_POINTS}).Reload()
        return [(event.step, event.value) for event in events.Scalars("loss/total")]

    def describe_scale(self, reduced_scale_description: str) -> str:
        """Return a sentence that states the scale and the budget."""
        description = "At the paper's scale" if self.is_full_scale else reduced_scale_description
        if not self.budget:
            return f"{description}."
        limits = ", ".join(f"{amount:g} {key}" for key, amount in self.budget.items())
        return f"{description}, with a budget of {limits} per run."


def compute_mean_scores(network: Network | None, samples: Sequence[SampleArrays], purpose: Purpose) -> dict[str, float]:
    """Return the mean scores of `network` on `samples`, or those of the baseline if `network` is None."""
    return average_scores([EVALUATORS[purpose].evaluate_sample(network, sample).metrics for sample in samples])
