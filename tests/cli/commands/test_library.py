"""Converting directories of videos, and `--dry-run`."""

import json
import os
import random
import sys
from fractions import Fraction
from pathlib import Path

import pytest

from mvfi_cli.commands import console
from mvfi_cli.interpolation import api
from mvfi_cli.main import main
from tests.support.cadence import make_frames, pad_frames
from tests.support.clips import SubtitleTrack, make_panning_frames, read_frames, write_clip, write_image
from tests.support.fake_model import CrossFadeModel


@pytest.fixture(autouse=True)
def loaded_models(tmp_path, monkeypatch):
    """The fake models that the command has loaded."""
    models = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "load_model", lambda *_: models.append(CrossFadeModel()) or models[-1])
    return models


@pytest.fixture
def run_command(capsys):
    """A function that runs the command with `--json`, and returns its exit status and its results by input."""

    def call_main(arguments):
        capsys.readouterr()
        exit_status = main(["interpolate", *arguments.split(), "--json"])
        results = map(json.loads, capsys.readouterr().out.splitlines())
        return exit_status, {Path(result["input"]).as_posix(): result for result in results}

    return call_main


def write_videos(*names, frame_count=2, **settings):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_clip(name, make_panning_frames(frame_count, 16, 16), **settings)


def snapshot_files(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_tree_is_mirrored_with_one_model_and_a_rerun_loads_none(run_command, loaded_models):
    write_videos("films/a/1/ep.mkv", "films/b/ep.mkv", "films/c.mp4", "films/.hidden/d.mp4")
    write_videos("films/c.avi", codec="mjpeg", pix_fmt="yuvj420p")
    write_videos("films/smooth.mp4", rate=60)
    for name in ("films/poster.jpg", "films/b/ep.srt"):
        Path(name).write_text("other")
    exit_status, results = run_command("films --fps 60 -o out")
    outputs = snapshot_files("out")
    assert exit_status == 0
    assert outputs.keys() == {"a/1/ep.60fps.mkv", "b/ep.60fps.mkv", "c.avi.60fps.mp4", "c.mp4.60fps.mp4"}
    assert results["films/smooth.mp4"]["skipped"] == "already at 60 fps"

    exit_status, results = run_command("films --fps 60 -o out")
    assert (exit_status, len(loaded_models)) == (0, 1)
    assert ["skipped" in result for result in results.values()] == [True] * 5
    assert snapshot_files("out") == outputs


@pytest.mark.parametrize("arguments", ["--fps 60", "--x2", "--slow --end 0.05", "--speed 0.5", "--x2 -o films/out"])
def test_rerun_does_not_convert_its_own_outputs(run_command, arguments):
    write_videos("films/ep.x264.mkv", "films/shot.25fps.mp4")
    assert run_command(f"films {arguments}")[0] == 0
    files = snapshot_files()
    assert len(files) == 4
    assert run_command(f"films {arguments}")[0] == 0
    assert snapshot_files() == files
    assert run_command("films --x4 -o other")[0] == 0
    assert len(snapshot_files("other")) == 2


def test_interrupted_run_resumes_and_converts_each_video_once(run_command, monkeypatch):
    write_videos("films/1.y4m", "films/3.y4m")
    write_videos("films/2/long.y4m", frame_count=200)
    with monkeypatch.context() as patch:
        patch.setattr(api, "load_model", lambda *_: CrossFadeModel(fail_after=170))
        assert run_command("films -o out")[0] == 130
    exit_status, results = run_command("films -o out")
    assert exit_status == 0
    assert [results[f"films/{name}.y4m"]["skipped"] for name in "13"] == ["finished"] * 2
    assert results["films/2/long.y4m"]["resumed_frames"] == 240
    assert len(read_frames("out/2/long.x2.y4m")) == 400
    assert len(snapshot_files("out")) == 3


def test_table_lists_every_result_after_one_progress_count(capsys, monkeypatch):
    monkeypatch.setattr(console, "PROGRESS_LINE_INTERVAL_SECONDS", 0)
    write_videos("films/[bold]a.mkv", "films/c.mkv", "films/c.x4.mkv")
    Path("films/b.mkv").write_text("corrupt")
    assert main(["interpolate", "films"]) == 1
    stdout, stderr = capsys.readouterr()
    _, *rows, totals = stdout.splitlines()
    assert [row.split()[0] for row in rows] == ["converted", "failed", "converted", "skipped"]
    assert rows[0].endswith("[bold]a.x2.mkv")
    assert totals == "2 converted, 1 failed, 1 skipped"
    assert stderr.splitlines()[-1].startswith("3 videos: 8/8 frames")


def test_other_file_with_the_output_name_is_an_error(run_command):
    write_videos("films/a.mkv")
    Path("films/a.x2.mkv").write_text("notes")
    exit_status, results = run_command("films")
    assert (exit_status, Path("films/a.x2.mkv").read_text()) == (1, "notes")
    assert "exists" in results["films/a.mkv"]["error"]


def test_newer_input_is_reported_and_overwrite_converts_it(run_command):
    write_videos("films/a.mkv")
    run_command("films")
    write_videos("films/a.mkv", frame_count=3)
    os.utime("films/a.x2.mkv", (0, 0))
    assert "newer" in run_command("films")[1]["films/a.mkv"]["skipped"]
    assert run_command("films --overwrite")[1]["films/a.mkv"]["frames"] == 6


def test_colliding_libraries_fail_on_every_run(run_command):
    write_videos("a/films/ep.mkv", "b/films/ep.mkv", "extra.mkv")
    for _ in range(2):
        exit_status, results = run_command("a/films b/films extra.mkv -o out")
        assert exit_status == 1
        assert "error" in results["b/films/ep.mkv"]
        assert snapshot_files("out").keys() == {"films/ep.x2.mkv", "extra.x2.mkv"}


def test_thumbnails_are_not_a_sequence(run_command):
    write_videos("films/ep1.mkv", "films/ep2.mkv")
    for name in ("films/ep1.png", "films/ep2.png"):
        write_image(name, make_panning_frames(1)[0])
    assert run_command("films")[1].keys() == {"films/ep1.mkv", "films/ep2.mkv"}


@pytest.mark.parametrize("arguments", ["-o a.mkv", "-o -", "--flow flow/", "a.png b.png", "--codec unknown"])
def test_invalid_option_writes_nothing(run_command, arguments):
    write_videos("films/a.mkv")
    assert run_command(f"films {arguments}") == (2, {})
    assert len(list(Path().rglob("*"))) == 2


@pytest.mark.parametrize("input_name", ["films", "films/a/ep.mkv"])
def test_dry_run_predicts_the_job_and_writes_nothing(run_command, loaded_models, capsys, input_name):
    write_videos("films/a/ep.mkv", frame_count=5, tracks=[SubtitleTrack([(0, 0.1, "text")])])
    arguments = f"{input_name} --fps 60 --codec png -o out/"
    plan = run_command(f"{arguments} --dry-run")[1]["films/a/ep.mkv"]
    assert main(["interpolate", *arguments.split(), "--dry-run"]) == 0
    text = capsys.readouterr().out
    assert (loaded_models, Path("out").exists()) == ([], False)
    report = run_command(arguments)[1]["films/a/ep.mkv"]
    assert report["notes"]
    for key in ("output", "frames", "encoder", "notes"):
        assert plan[key] == report[key]
    assert all(str(value) in text for value in (report["output"], "12 at 60 fps", "png", *report["notes"]))


@pytest.mark.parametrize(("option", "expected"), [([], "padding of 24 fps"), (["--no-cadence"], "none found")])
def test_dry_run_prints_the_cadence(capsys, option, expected):
    write_clip("a.mkv", pad_frames(make_frames(24), Fraction(24, 30)), 30)
    assert main(["interpolate", "a.mkv", "--dry-run", *option]) == 0
    assert f"cadence: {expected}\n" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege on Windows")
@pytest.mark.parametrize("seed", range(20))
def test_only_reported_outputs_change(run_command, seed):
    rng = random.Random(seed)
    write_videos("in/a.y4m", "in/sub/a.y4m", "in/sub/sub/b.y4m", "out/c.y4m")
    write_videos(*rng.sample(["in/a.x2.y4m", "out/a.x2.y4m", "out/sub/b.x2.y4m", "in/sub/a.y4m.y4m"], 2), frame_count=3)
    if not Path("out/sub").exists():
        Path("out/sub").symlink_to(Path(rng.choice(["in", "in/sub", "out"])).absolute())
    Path("in/loop").symlink_to(Path("in").absolute())
    rng.choice([os.symlink, os.link])(Path("in/a.y4m").absolute(), rng.choice(["in/sub/a.x2.y4m", "in/link.y4m"]))
    output = rng.choice(["", "-o out", "-o in", "-o in/sub", "-o ."])
    overwrite = rng.choice(["", "--overwrite"])
    files_before = snapshot_files()

    _, results = run_command(f"in {output} {overwrite}")

    outputs = [Path(result["output"]).resolve() for result in results.values() if "frames" in result]
    files_after = snapshot_files()
    changed_names = [name for name in files_before if files_after[name] != files_before[name]]
    assert "skipped" in results["in/loop"]
    assert len(outputs) == len(set(outputs))
    assert {Path(name).resolve() for name in files_after.keys() - files_before.keys()} <= set(outputs)
    assert all(overwrite and ".x2." in name and Path(name).resolve() in outputs for name in changed_names)
