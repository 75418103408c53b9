"""Exit statuses, closed standard streams and wildcards."""

import subprocess
import sys
from pathlib import Path

import pytest

from mvfi_cli.commands import address_space
from mvfi_cli.interpolation import api
from mvfi_cli.main import main
from tests.support.clips import make_panning_frames, write_clip
from tests.support.fake_model import CrossFadeModel


@pytest.fixture(autouse=True)
def _create_clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_model = api.load_model
    monkeypatch.setattr(
        api, "load_model", lambda name, device: load_model(name, device) if device else CrossFadeModel()
    )
    write_clip("a.mp4", make_panning_frames(2))


@pytest.mark.parametrize(
    "options",
    [
        "--x4 --fps 24",
        "--fps 0.0000001",
        "--input-fps 1/999999999",
        "--factor 1",
        "--start 2 --end 1",
        "--lossless --crf 3",
        "--codec nonsense",
        "--preset nonsense",
        "--crf 99",
        "--device abacus",
        "--cluster nowhere",
        "-o b.docx",
        "a.mp4 -o b.mp4",
    ],
)
def test_invalid_option_exits_with_status_2(capsys, options):
    assert main(["interpolate", "a.mp4", *options.split()]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert list(Path().iterdir()) == [Path("a.mp4")]


@pytest.mark.parametrize(
    ("stream", "arguments", "message"),
    [
        ("stdout", "interpolate a.mp4 -o -", "standard output: it is closed"),
        ("stdout", "flow a.mp4 -o -", "standard output: it is closed"),
        ("stdin", "interpolate - -o b.mp4", "nothing is piped in"),
    ],
)
def test_closed_standard_stream_prints_one_line(capsys, monkeypatch, stream, arguments, message):
    monkeypatch.setattr(sys, stream, None)
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_closed_standard_error_does_not_stop_a_job(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["interpolate", "a.mp4"]) == 0
    sys.stderr.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("limit_mib", [300, 1100])
def test_low_address_space_limit_prints_one_line(limit_mib):
    command = f'ulimit -v {1024 * limit_mib}; exec "$0" -m mvfi_cli.main interpolate a.mp4'
    result = subprocess.run(["sh", "-c", command, sys.executable], capture_output=True, text=True, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"address space limit of {limit_mib} MiB" in line


def test_thread_start_failure_under_a_limit_is_reported_as_out_of_memory(capsys, monkeypatch):
    model = CrossFadeModel(fail_after=0, error=RuntimeError("can't start new thread"))
    monkeypatch.setattr(api, "load_model", lambda *_: model)
    monkeypatch.setattr(address_space, "get_address_space_limit", lambda: 1 << 40)
    assert main(["interpolate", "a.mp4"]) == 1
    assert capsys.readouterr().err.startswith("mvfi: out of memory")
    assert list(Path().iterdir()) == [Path("a.mp4")]


def test_wildcards_are_expanded_without_a_shell():
    write_clip("b[1].mp4", make_panning_frames(2))
    assert main(["interpolate", "a*.mp4", "b[1].mp?", "-o", "out/"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.x2.mp4", "b[1].x2.mp4"]
