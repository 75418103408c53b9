"""Runs the documentation's code blocks and the example programs.

Blocks marked `text` are skipped, because they require external data or hardware. A block with a title is saved
under that file name.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from mvfi_cli.main import main
from mvfi_models.training.factory import build_initial_network
from mvfi_models.training.recipe import read_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "weights/README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _copy_examples_to_working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.x[0-9]*", "*.flow.*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # `mvfi bench --model MODULE:CALLABLE` extends it


def run_example(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(f"examples/{sys.argv[0]}")


def read_rgb_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_links_resolve_and_code_blocks_run(page):
    text = page.read_text("utf-8")
    for link_target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link_target).exists()
    for language, file_name, block in re.findall(r'```(\w+)(?: title="(\S+)")?\n(.*?)```', text, re.DOTALL):
        if file_name:
            Path(file_name).write_text(block)
        elif language == "sh":
            for line in re.findall(r"^mvfi (.*)", block, re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line
        elif language == "python":
            exec(block, {})
        elif language == "toml":
            Path("recipe.toml").write_text(block)
            build_initial_network(read_recipe("recipe.toml"))


def test_slow_motion_example_quadruples_video_and_audio_duration(monkeypatch, capsys):
    run_example("slow_motion.py examples/clip.mp4 output.mp4", monkeypatch)
    assert "output.mp4: 96 frames, 69 of them interpolated" in capsys.readouterr().out
    with av.open("output.mp4") as container:
        assert container.streams.video[0].average_rate == 12
        durations = {stream.type: float(stream.duration * stream.time_base) for stream in container.streams}
    assert durations == pytest.approx({"video": 8, "audio": 8}, abs=0.1)

    input_frames = read_rgb_frames("examples/clip.mp4")
    output_frames = read_rgb_frames("output.mp4")
    assert len(output_frames) == 4 * len(input_frames)
    for expected, actual in zip(input_frames, output_frames[::4], strict=True):
        assert cv2.PSNR(actual, expected) > 32
    # An interpolated frame differs from the preceding input frame, but by less than the next input frame does.
    first, middle, second = output_frames[40:45:2]
    assert cv2.PSNR(first, second) < cv2.PSNR(first, middle) < 32


def test_between_images_example_interpolates_at_one_third(monkeypatch, capsys):
    panorama = cv2.imread("examples/first.png")
    first, expected, second = (np.ascontiguousarray(panorama[:128, left : left + 192]) for left in (0, 2, 6))
    cv2.imwrite("first.png", first)
    cv2.imwrite("second.png", second)
    run_example("between_images.py first.png second.png output.png", monkeypatch)
    mean_magnitude = float(re.search(r"([\d.]+) px", capsys.readouterr().out)[1])
    assert mean_magnitude == pytest.approx(6, abs=1)
    assert cv2.PSNR(cv2.imread("output.png"), expected) > max(35, cv2.PSNR(first, expected) + 5)
