"""The help pages."""

import pytest

from mvfi_cli.main import main
from mvfi_models.training.recipe import list_bundled_recipes


@pytest.fixture
def read_help(capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 1000)
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)

    def run_help(command):
        assert main([*command.split(), "--help"]) == 0
        return capsys.readouterr().out

    return run_help


@pytest.mark.parametrize("command", ["", "interpolate", "flow", "train", "bench", "bench clips"])
def test_help_has_no_python_type_names(read_help, command):
    text = read_help(command)
    assert not [marker for marker in ("<bool>", "<str>", "<list", "{") if marker in text]


def test_help_names_the_models_and_recipes(read_help):
    text = read_help("interpolate")
    assert "mvfi interpolate [OPTIONS] INPUT... " in text
    assert "draft, fast, s or l" in text
    assert ", ".join(list_bundled_recipes()) in read_help("train")
