"""The default names of previews and image sequences."""

from pathlib import Path

import pytest

from mvfi_models.errors import MvfiError
from tests.support.clips import (
    are_frames_equal,
    make_panning_frames,
    read_frames,
    run_interpolation,
    write_clip,
    write_image,
)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_sequence(pattern, first_number, pix_fmt="rgb24", codec="png"):
    for number, frame in enumerate(make_panning_frames(3, 16, 16), first_number):
        write_image(Path("in", pattern.format(number)), frame, pix_fmt, codec)


def test_preview_name_has_its_range_and_leaves_the_full_name_free():
    clip = write_clip("a.mp4", make_panning_frames(4))
    ranges = [{"start": 0.04}, {"end": "0:00.08"}, {"start": 0.04, "end": 10}, {}]
    outputs = [run_interpolation(clip, **time_range).output for time_range in ranges]
    assert outputs == ["a.x2.0.04s-end.mp4", "a.x2.0s-0.08s.mp4", "a.x2.0.04s-10s.mp4", "a.x2.mp4"]


@pytest.mark.parametrize(
    ("pattern", "first_number", "pix_fmt", "codec"),
    [
        ("shot_{}.exr", 1001, "gbrpf32le", "exr"),
        ("v2.plate.{:05}.dpx", 86400, "gbrp10le", "dpx"),
        ("{:03}_50%d.TIF", 0, "rgb48le", "tiff"),
        ("f{}.tga", 8, "bgr24", "targa"),
        ("f{}.ppm", 1, "rgb24", "ppm"),
    ],
)
def test_sequence_keeps_its_format_name_padding_and_first_number(pattern, first_number, pix_fmt, codec):
    write_sequence(pattern, first_number, pix_fmt, codec)
    assert Path(run_interpolation("in").output).name == "in.x2"
    names = [pattern.format(first_number + index) for index in range(6)]
    assert {path.name for path in Path("in.x2").iterdir()} == set(names)
    (actual,) = read_frames(Path("in.x2", names[2]))
    (expected,) = read_frames(Path("in", names[1]))
    assert actual.format.name == expected.format.name
    assert are_frames_equal([actual], [expected])
    with pytest.raises(MvfiError, match="exists"):
        run_interpolation("in")


def test_lossless_output_of_jpeg_frames_is_png_with_the_same_names():
    write_sequence("f{:02}.jpg", 7, "yuvj420p", "mjpeg")
    run_interpolation("in", "out", lossless=True)
    assert min(Path("out").iterdir()).name == "f07.png"


def test_sequence_does_not_replace_its_input():
    write_sequence("shot_{}.png", 1001)
    with pytest.raises(MvfiError, match="is the input"):
        run_interpolation("in", "in", overwrite=True)
