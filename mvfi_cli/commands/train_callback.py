"""Displaying a training run's progress, and stopping it at a checkpoint on SIGINT or SIGTERM."""

import copy
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mvfi_cli.commands.console import show_progress
from mvfi_cli.common.reporting import ProgressCallback
from mvfi_models.training.trainer import TrainingCallback


class _ConsoleCallback(TrainingCallback):
    def __init__(self, update_progress: ProgressCallback) -> None:
        self._update_progress = update_progress
        self._is_stop_requested = False

    def on_progress(self, step: int, budget_fraction: float, loss: float) -> None:
        self._update_progress(step, round(step / budget_fraction))

    def should_stop(self) -> bool:
        return self._is_stop_requested

    def handle_signal(self, *_: object) -> None:
        if self._is_stop_requested:  # a second signal does not wait for the checkpoint
            raise KeyboardInterrupt
        self._is_stop_requested = True


@contextmanager
def monitor_training(label: str, quiet: bool, prefix: str = "") -> Iterator[TrainingCallback]:
    """Yield a callback that shows progress under `label`, unless `quiet`, and requests a stop on SIGINT or SIGTERM.

    `prefix` is prepended to the log messages of `mvfi_models` until the context exits.
    """

    def add_prefix(record: logging.LogRecord) -> logging.LogRecord:
        prefixed_record = copy.copy(record)
        prefixed_record.msg = prefix + record.getMessage()
        prefixed_record.args = None
        return prefixed_record

    with ExitStack() as stack:
        callback = _ConsoleCallback(stack.enter_context(show_progress(label, "steps", quiet)))
        for signal_number in signal.SIGINT, signal.SIGTERM:
            previous_handler = signal.signal(signal_number, callback.handle_signal)
            stack.callback(signal.signal, signal_number, previous_handler)
        for handler in logging.getLogger("mvfi_models").handlers:
            handler.addFilter(add_prefix)
            stack.callback(handler.removeFilter, add_prefix)
        yield callback
