"""Console messages, logging and progress display. All go to standard error, and no text is parsed as Rich markup."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mvfi_cli.common.reporting import ProgressCallback, escape_unprintable

PROGRESS_LINE_INTERVAL_SECONDS = 10
COMPILATION_MESSAGE = "compiling kernels; this happens once for each model and pixel format, and can take a minute"
EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
_LOGGER_NAMES = "mvfi_cli", "mvfi_models"


def print_message(text: str) -> None:
    """Print `text` to standard error as one line."""
    print(escape_unprintable(text), file=sys.stderr, flush=True)


def print_error(error: object) -> None:
    """Print `error` to standard error as one line, prefixed with the program name."""
    print_message(f"mvfi: {error}")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or the regular plural."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class _ConsoleHandler(logging.Handler):
    """Unlike `StreamHandler`, looks up `sys.stderr` for each record, because a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(self.format(record))


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the log records of both packages from level INFO up, and restore the loggers on exit."""
    handler = _ConsoleHandler()
    with ExitStack() as stack:
        for name in _LOGGER_NAMES:
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            stack.callback(setattr, logger, "propagate", logger.propagate)
            stack.callback(logger.removeHandler, handler)
            logger.addHandler(handler)
            logger.propagate = False  # a root handler that a library installs would print each record again
        set_log_level(logging.INFO)
        yield


def set_log_level(level: int) -> None:
    """Set the loggers of both packages to `level`."""
    for name in _LOGGER_NAMES:
        logging.getLogger(name).setLevel(level)


@contextmanager
def show_progress(label: str, item_name: str = "frames", quiet: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise prints a line periodically.

    `item_name` is the plural of what is counted. With `quiet`, the callback does nothing. Kernel compilation is
    announced, and its time is excluded from the throughput.
    """
    if quiet:
        yield lambda completed, total: None
        return
    from numba.core import event

    from mvfi_cli.commands.compilation import CompilationTimer

    timer = CompilationTimer(_announce_compilation)
    formatter = _ProgressFormatter(item_name, timer.read_clock)
    with event.install_listener("numba:compile", timer):
        if sys.stderr.isatty():
            with _show_progress_bar(escape_unprintable(label), formatter) as on_progress:
                yield on_progress
        else:
            yield _create_line_printer(label, formatter)


def _announce_compilation() -> None:
    print_error(COMPILATION_MESSAGE)


class _ProgressFormatter:
    """Measures throughput from the first update, whose count may include items resumed from an earlier run."""

    def __init__(self, item_name: str, read_clock: Callable[[], float]) -> None:
        self._item_name = item_name
        self._read_clock = read_clock
        self._first_update: tuple[float, int] | None = None

    def format_progress(self, completed: int, total: int | None) -> str:
        now = self._read_clock()
        if self._first_update is None:
            self._first_update = now, completed
        start_time, initial_count = self._first_update
        counts = f"{completed}/{max(completed, total)}" if total else str(completed)
        text = f"{counts} {self._item_name}"
        if completed <= initial_count or now <= start_time:
            return text
        throughput = (completed - initial_count) / (now - start_time)
        text += f", {throughput:.1f} {self._item_name}/s"
        if not total:
            return text
        minutes, seconds = divmod(round(max(0, total - completed) / throughput), 60)
        return f"{text}, {minutes // 60}:{minutes % 60:02}:{seconds:02} left"


def _create_line_printer(label: str, formatter: _ProgressFormatter) -> ProgressCallback:
    last_print_time = time.monotonic()

    def print_progress(completed: int, total: int | None) -> None:
        nonlocal last_print_time
        text = formatter.format_progress(completed, total)
        if time.monotonic() - last_print_time >= PROGRESS_LINE_INTERVAL_SECONDS:
            last_print_time = time.monotonic()
            print_message(f"{label}: {text}")

    return print_progress


@contextmanager
def _show_progress_bar(label: str, formatter: _ProgressFormatter) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    # Standard output may carry the video, so Rich must not redirect it.
    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(max_width=30, no_wrap=True)),
        BarColumn(None),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
    )
    task = bar.add_task(label, total=None, status="")

    def update_bar(completed: int, total: int | None) -> None:
        bar.update(task, completed=completed, total=total, status=formatter.format_progress(completed, total))

    with bar:
        yield update_bar
