"""The console log handler and the progress bar."""

import io
import logging
import sys
import time

import pytest
from numba.core import event

from mvfi_cli.commands import console


@pytest.mark.parametrize("package", ["mvfi_cli", "mvfi_models"])
def test_log_record_is_printed_once_as_one_line(capsys, package):
    logger = logging.getLogger(f"{package}.example")
    for _ in range(2):
        with console.log_to_console():
            logger.debug("hidden")
            logger.info("reading %s", "a\nb.mp4")
            console.set_log_level(logging.WARNING)
            logger.info("hidden")
        assert capsys.readouterr() == ("", "reading a\\nb.mp4\n")
    package_logger = logging.getLogger(package)
    assert (package_logger.handlers, package_logger.level, package_logger.propagate) == ([], logging.NOTSET, True)


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with console.show_progress("[red]a.mp4") as on_progress:
        on_progress(0, 10)
        on_progress(5, 10)
    assert "[red]a.mp4" in terminal.getvalue()
    assert "5/10 frames" in terminal.getvalue()


def test_compilation_is_announced_once_and_excluded_from_the_estimate(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with console.show_progress("a.mp4") as on_progress:
        on_progress(0, 100)
        for _ in range(2):
            with event.trigger_event("numba:compile"), event.trigger_event("numba:compile"):
                clock[0] += 25
        clock[0] += 2
        on_progress(4, 100)
    expected_lines = [f"mvfi: {console.COMPILATION_MESSAGE}", "a.mp4: 4/100 frames, 2.0 frames/s, 0:00:48 left"]
    assert capsys.readouterr().err.splitlines() == expected_lines
