"""No run changes or deletes a file other than its named output, and an interrupted run can be repeated."""

import json
import os
import random
import shutil
import stat
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation import api
from mvfi_cli.interpolation.job import Job
from mvfi_cli.main import main
from mvfi_cli.media.output import publishing, workspace
from mvfi_models.errors import MvfiError
from mvfi_models.files import write_file_atomically
from tests.support.clips import make_panning_frames, run_interpolation, write_clip, write_image
from tests.support.fake_model import CrossFadeModel


@pytest.fixture(autouse=True)
def _use_fake_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "load_model", lambda model, device: CrossFadeModel() if model == "auto" else model)


def write_sequence(directory, frame_count, seed=0):
    for number, frame in enumerate(make_panning_frames(frame_count, 16, 16, seed=seed), 1):
        write_image(Path(directory, f"{number:06}.png"), frame)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def snapshot_files():
    """Map every file and link under the working directory to its content or link target."""
    paths = (path.absolute() for path in Path().rglob("*") if path.is_symlink() or path.is_file())
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}


def test_batch_writes_each_sequence_to_a_separate_directory():
    write_sequence("A", 6)
    write_sequence("B", 3)
    assert main(["interpolate", "A", "B", "-o", "out/", "--overwrite"]) == 0
    assert {name: len(list_names(f"out/{name}")) for name in list_names("out")} == {"A.x2": 12, "B.x2": 6}


def test_batch_does_not_write_into_an_input_directory():
    write_sequence("A", 6)
    write_sequence("B", 3)
    files_before = snapshot_files()
    assert main(["interpolate", "A", "B", "-o", "B", "--overwrite"]) == 1
    assert snapshot_files() == files_before


def test_overwrite_keeps_and_reports_other_numbered_images():
    write_sequence("in", 3)
    run_interpolation("in", "out", factor=3)
    Path("out/20240131.png").write_text("photo")
    with pytest.raises(MvfiError, match="exists"):
        run_interpolation("in", "out")
    (warning,) = run_interpolation("in", "out", overwrite=True).notes
    assert "000007.png, 000008.png, 000009.png and 1 more" in warning
    assert list_names("out") == [*(f"{number:06}.png" for number in range(1, 10)), "20240131.png"]


def test_numbers_outside_the_sequence_need_no_overwrite():
    write_sequence("in", 3)
    Path("IMG_0040.jpg").write_text("photo")
    assert "IMG_0040.jpg" in run_interpolation("in", "IMG_%04d.jpg").notes[-1]
    assert Path("IMG_0040.jpg").read_text() == "photo"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX modes")
def test_replaced_files_keep_their_mode():
    write_sequence("in", 3)
    Path("out").mkdir()
    files = [Path("a.mkv"), Path("out/000002.png"), Path("a.flo")]
    for file in files:
        file.touch()
        file.chmod(0o640)
    run_interpolation("in", "a.mkv", overwrite=True)
    run_interpolation("in", "out", overwrite=True)
    write_file_atomically(Path("a.flo"), b"flow")
    assert [(stat.S_IMODE(file.stat().st_mode), file.stat().st_size > 0) for file in files] == [(0o640, True)] * 3


@pytest.mark.parametrize("output", ["b.mkv", "frames"])
def test_finished_preview_keeps_the_segments_of_an_interrupted_job(output):
    write_sequence("in", 12)
    with pytest.raises(KeyboardInterrupt):
        run_interpolation("in", output, CrossFadeModel(fail_after=9), segment_frames=8)
    assert "is kept in" in run_interpolation("in", output, end=0.2).notes[-1]
    report = Job(["in"], output, Options.from_keywords(segment_frames=8), overwrite=True).run(CrossFadeModel())
    assert (report.frames, report.resumed_frames) == (24, 16)
    assert not list(Path().rglob("*.mvfi"))


def interrupt_publishing(monkeypatch, **options):
    original_replace = Path.replace

    def replace_or_interrupt(path, target):
        if path.parent.name == "output" and path.name == "000004.png":
            raise KeyboardInterrupt
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_interpolation("in", "out", **options)


def test_interrupted_publishing_restores_the_replaced_frames(monkeypatch):
    write_sequence("in", 3)
    write_sequence("out", 5, seed=1)
    files_before = snapshot_files()
    interrupt_publishing(monkeypatch, overwrite=True)
    assert {path: content for path, content in snapshot_files().items() if path.suffix == ".png"} == files_before


@pytest.mark.parametrize("is_killed", [False, True])
def test_same_command_completes_interrupted_publishing(monkeypatch, is_killed):
    write_sequence("in", 3)
    Path("out").mkdir()
    with monkeypatch.context() as patch:
        if is_killed:
            patch.setattr(publishing, "roll_back_sequence", lambda *_: None)
        interrupt_publishing(patch)
    assert len(list(Path("out").glob("*.png"))) == (3 if is_killed else 0)
    assert run_interpolation("in", "out").resumed_frames == 6
    assert list_names("out") == [f"{number:06}.png" for number in range(1, 7)]


def test_work_directory_is_removed_if_an_open_lock_file_cannot_be_deleted(monkeypatch):
    locks = []
    original_unlink = os.unlink

    def create_lock(path):
        locks.append(FileLock(path))
        return locks[-1]

    def unlink_unless_locked(path, **options):
        if Path(path).name == "lock" and locks[-1].is_locked:
            raise PermissionError
        original_unlink(path, **options)

    write_sequence("in", 3)
    monkeypatch.setattr(workspace, "FileLock", create_lock)
    monkeypatch.setattr(os, "unlink", unlink_unless_locked)
    run_interpolation("in", "out")
    assert list_names(".") == ["in", "out"]


def test_input_moved_during_the_run_is_reported_and_the_job_resumes():
    clip = write_clip("a.mp4", make_panning_frames(4))
    with pytest.raises(MvfiError, match=r"the input a\.mp4 was moved or deleted"):
        run_interpolation(
            clip, on_progress=lambda frame_count, total_count: frame_count == total_count and clip.rename("moved.mp4")
        )
    Path("moved.mp4").rename(clip)
    assert run_interpolation(clip).resumed_frames == 8


@pytest.fixture(scope="module")
def file_tree(tmp_path_factory):
    """Inputs with colliding names, earlier outputs and unrelated files."""
    root = tmp_path_factory.mktemp("tree")
    for seed, directory in enumerate(["A", "B", "A.x2", "sub", "sub/A", "out"]):
        write_sequence(root / directory, 3, seed)
    for seed, name in enumerate(["a.y4m", "a.x2.y4m", "sub/a.y4m", "b.y4m", "out/b.x2.y4m"]):
        write_clip(root / name, make_panning_frames(2, 16, 16, seed=seed))
    for name in ["out/000000.png", "out/000007.png", "out/20240131.png", "A.x2/000040.png", "out/notes.txt"]:
        shutil.copy(root / "B/000001.png", root / name)
    return root


INPUTS = ["A", "B", "A.x2", "sub/A", "A/%06d.png", "a.y4m", "a.x2.y4m", "sub/a.y4m", "b.y4m", "link", "link.y4m"]
BATCH_OUTPUTS = [None, None, ".", "out", "new/", "B", "sub", "link"]
SINGLE_OUTPUTS = [*BATCH_OUTPUTS, "out/%06d.png", "A/%06d.png", "a.y4m", "b.y4m", "link.y4m"]
FILE_LINKS = ["link.y4m", "b.x2.y4m", "out/a.x2.y4m", "out/000004.png", "A.x2/000005.png"]
DIRECTORY_LINKS = ["link", "B.x2", "out/A.x2"]


def create_links(rng):
    for name in DIRECTORY_LINKS:
        if name == "link" or rng.random() < 0.4:
            Path(name).symlink_to(Path(rng.choice(["A", "B", "out", "sub/A"])).absolute(), target_is_directory=True)
    for name in FILE_LINKS:
        targets = ["A/000001.png", "B/000002.png"] if name.endswith(".png") else ["a.y4m", "b.y4m", "sub/a.y4m"]
        if name == "link.y4m" or rng.random() < 0.4:
            rng.choice([os.symlink, os.link])(Path(rng.choice(targets)).absolute(), name)


def list_written_files(report):
    output = Path(report["output"])
    if output.is_dir():
        return [output.resolve() / f"{number:06}.png" for number in range(1, report["frames"] + 1)]
    return [output.resolve()]


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege on Windows")
@pytest.mark.parametrize("seed", range(60))
def test_only_named_outputs_change(file_tree, capsys, seed):
    rng = random.Random(seed)
    shutil.copytree(file_tree, ".", dirs_exist_ok=True)
    create_links(rng)
    inputs = rng.sample(INPUTS, rng.randint(1, 3))
    output = rng.choice(BATCH_OUTPUTS if len(inputs) > 1 else SINGLE_OUTPUTS)
    overwrite = rng.random() < 0.75
    input_paths = [Path(name.removesuffix("/%06d.png")) for name in inputs]
    input_files = [file for path in input_paths for file in (path.glob("*.png") if path.is_dir() else [path])]
    input_contents = [file.read_bytes() for file in input_files]
    files_before = snapshot_files()
    arguments = ["interpolate", *inputs, "--json"]
    if output:
        arguments += ["-o", output]
    if overwrite:
        arguments.append("--overwrite")

    exit_code = main(arguments)

    reports = [report for report in map(json.loads, capsys.readouterr().out.splitlines()) if "error" not in report]
    written_files = [file for report in reports for file in list_written_files(report)]
    files_after = snapshot_files()
    changed_files = {path for path in files_before if files_after.get(path) != files_before[path]}
    assert (exit_code == 0) == (len(reports) == len(inputs))
    assert len(written_files) == len(set(written_files))
    assert changed_files <= (set(written_files) if overwrite else set())
    assert files_after.keys() == files_before.keys() | set(written_files)
    assert [file.read_bytes() for file in input_files] == input_contents
