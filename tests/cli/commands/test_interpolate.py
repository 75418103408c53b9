"""The `mvfi interpolate` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mvfi_cli.commands import console
from mvfi_cli.interpolation import api
from mvfi_cli.main import main
from tests.support.clips import are_frames_equal, make_panning_frames, read_frames, write_clip, write_image
from tests.support.fake_model import CrossFadeModel

REPOSITORY_ROOT = Path(__file__).parents[3]
SLOW_MODULES = ["torch", "av", "numba", "numpy", "matplotlib"]
# Runs the command with a model that exits the process after CRASH_AFTER rendered frames.
SUBPROCESS_PROGRAM = """
import os, sys
from mvfi_cli.main import main
from mvfi_cli.interpolation import api
from tests.support.fake_model import CrossFadeModel

class CrashingModel(CrossFadeModel):
    def render_frame(self, *arguments, **options):
        if str(len(self.render_calls)) == os.environ.get("CRASH_AFTER"):
            os._exit(9)
        return super().render_frame(*arguments, **options)

api.load_model = lambda *_: CrashingModel()
sys.exit(main())
"""


def run_subprocess(*arguments, stdin=b"", **environment):
    command = [sys.executable, "-c", SUBPROCESS_PROGRAM, "interpolate", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, cwd=REPOSITORY_ROOT, env=os.environ | environment, check=False
    )


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip("a.mp4", make_panning_frames(4))


@pytest.fixture
def run_command(capfd, monkeypatch):
    """A function that runs the command and returns its exit status, stdout lines and stderr lines."""
    load_model = api.load_model
    monkeypatch.setattr(console, "PROGRESS_LINE_INTERVAL_SECONDS", float("inf"))
    monkeypatch.setattr(
        api, "load_model", lambda name, device: CrossFadeModel() if name == "auto" else load_model(name, device)
    )

    def call_main(*arguments):
        capfd.readouterr()
        exit_status = main(["interpolate", *map(str, arguments)])
        stdout, stderr = capfd.readouterr()
        return exit_status, stdout.splitlines(), stderr.splitlines()

    return call_main


@pytest.mark.parametrize(
    ("arguments", "expected_text", "slow_modules"),
    [
        (["--help"], "Commands", [*SLOW_MODULES, "pydantic"]),
        (["interpolate", "--help"], "Examples", SLOW_MODULES),  # Typer itself imports Pydantic for a subcommand
    ],
)
def test_help_imports_no_slow_module(arguments, expected_text, slow_modules):
    code = f"import sys; from mvfi_cli.main import main; main({arguments}); print(sorted(sys.modules))"
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert expected_text in stdout
    assert not [name for name in slow_modules if repr(name) in stdout]


def test_summary_reports_frame_counts_and_device(run_command, clip):
    exit_status, (summary,), stderr = run_command(clip, "--x4")
    assert (exit_status, stderr) == (0, [])
    assert summary.startswith("a.x4.mp4: 16 frames at 100 fps (9 new), 0 cuts, ")
    assert " s on cpu " in summary


def test_bundled_model_prints_json_report(run_command, clip):
    exit_status, (line,), _ = run_command(clip, "--model", "fast", "--device", "cpu", "--json")
    report = json.loads(line)
    assert (exit_status, report["frames"], report["interpolated_frames"], report["device"]) == (0, 8, 3, "cpu")


def test_quiet_prints_only_warnings(run_command, clip):
    assert run_command(clip, "--quiet") == (0, [], [])
    truncated_clip = write_clip("b.y4m", make_panning_frames(4))
    truncated_clip.write_bytes(truncated_clip.read_bytes()[:-9])
    exit_status, stdout, (warning,) = run_command(truncated_clip, "--quiet")
    assert (exit_status, stdout) == (0, [])
    assert warning.startswith("b.y4m: note: ")
    assert "truncated" in warning


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["[bold]no\nfile.mp4"], "[bold]no\\nfile.mp4 does not exist"),
        (["a.mp4", "--x2", "--fps", "60"], "only one of"),
        (["a.mp4", "--factor", "many"], "--factor"),
        (["a.mp4", "--frobnicate"], "--frobnicate"),
        (["a.mp4", "--model", "a.mp4"], "a.mp4"),
        (["a.mp4", "--model", "fast", "--device", "abacus"], "abacus"),
        (["a.mp4", "a.mp4", "-o", "b.mp4"], "must name a directory"),
    ],
)
def test_error_prints_one_line_and_writes_no_file(run_command, clip, arguments, message):
    exit_status, stdout, (line,) = run_command(*arguments)
    assert exit_status != 0
    assert not stdout
    assert line.startswith("mvfi: ")
    assert message in line
    assert list(Path().iterdir()) == [clip]


def test_batch_continues_after_invalid_input(run_command, clip):
    Path("bad.mp4").write_text("no")
    other_clip = write_clip("c.mkv", make_panning_frames(2))
    exit_status, stdout, stderr = run_command(clip, "bad.mp4", other_clip, "-o", "out/", "--json")
    assert (exit_status, len(stderr)) == (1, 1)
    assert ["error" in json.loads(line) for line in stdout] == [False, True, False]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.x2.mp4", "c.x2.mkv"]


def test_output_does_not_replace_another_input(run_command, clip):
    expected_content = write_clip("a.x2.mp4", make_panning_frames(3)).read_bytes()
    assert run_command(clip, "a.x2.mp4", "--overwrite")[0] == 1
    assert Path("a.x2.mp4").read_bytes() == expected_content


def test_image_arguments_are_one_clip(run_command, clip):
    paths = [write_image(f"{index}.png", image) for index, image in enumerate(make_panning_frames(3))]
    assert run_command(*paths, "-o", "b.gif", "--input-fps", "10", "--loop")[0] == 0
    assert len(read_frames("b.gif")) == 6


def test_keyboard_interrupt_exits_with_status_130(run_command, clip, monkeypatch):
    monkeypatch.setattr(api, "load_model", lambda *_: CrossFadeModel(fail_after=1))
    exit_status, _, stderr = run_command(clip)
    assert exit_status == 130
    assert stderr[-1].startswith("mvfi: interrupted")
    assert list(Path().iterdir()) == [clip]


def test_progress_is_printed_as_lines_without_a_terminal(run_command, clip, monkeypatch):
    monkeypatch.setattr(console, "PROGRESS_LINE_INTERVAL_SECONDS", 0)
    _, _, stderr = run_command(clip)
    assert stderr[-1].startswith("a.mp4: 8/8 frames, ")
    assert stderr[-1].endswith(" left")


def test_y4m_streams_from_stdin_to_stdout(tmp_path):
    clip = write_clip(tmp_path / "a.y4m", make_panning_frames(5), pix_fmt="yuv444p")
    result = run_subprocess("-", "--json", stdin=clip.read_bytes() + b"FRAME\nhalf")
    (tmp_path / "b.y4m").write_bytes(result.stdout)
    assert (result.returncode, result.stdout[:26]) == (0, b"YUV4MPEG2 W64 H48 F50:1 Ip")
    assert are_frames_equal(read_frames(tmp_path / "b.y4m")[::2], read_frames(clip))
    assert "truncated" in json.loads(result.stderr.splitlines()[-1])["notes"][0]


def test_same_command_resumes_after_a_crash(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(240, 32, 32))
    assert run_subprocess(clip, CRASH_AFTER="200").returncode == 9
    assert not (tmp_path / "a.x2.mp4").exists()
    report = json.loads(run_subprocess(clip, "--json").stdout)
    assert (report["frames"], report["resumed_frames"]) == (480, 240)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "a.x2.mp4"]
