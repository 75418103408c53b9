import json

import pytest

from mvfi_cli.main import main


@pytest.fixture
def run_bench(capsys):
    """A function that runs `mvfi bench --json` and parses its entire standard output."""

    def run_command(*arguments):
        capsys.readouterr()
        assert main(["bench", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.fixture
def capture_error(capsys):
    """A function that runs `mvfi bench`, asserts that it fails with a one-line message, and returns the message."""

    def run_command(*arguments):
        capsys.readouterr()
        assert main(["bench", *map(str, arguments)]) == 1
        stdout, stderr = capsys.readouterr()
        assert not stdout
        assert len(stderr.splitlines()) == 1
        return stderr

    return run_command
