"""The `mvfi flow` command for an image pair."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

from mvfi_cli.flow.files import encode_flo, read_flow
from mvfi_cli.flow.images import read_image
from mvfi_cli.main import main
from tests.support.flow_pairs import make_rgb_image, make_translated_pair, write_image

SAMPLE = make_translated_pair(5, 0, 152, 168)


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(Path("a.png"), SAMPLE.first)
    write_image(Path("b.png"), SAMPLE.second)
    Path("true.flo").write_bytes(encode_flo(SAMPLE.flow))


def test_default_output_is_a_visualization_with_a_legend(capsys):
    assert main(["flow", "a.png", "b.png"]) == 0
    words = capsys.readouterr().out.split()
    assert words[:3] == ["a.flow.png:", "mean", "motion"]
    assert float(words[3]) == pytest.approx(5, abs=0.3)
    image = read_image("a.flow.png").astype(int)
    red, green, blue = image[60, 60]
    assert image.shape == SAMPLE.first.shape
    assert red > 170 and max(green, blue) < 90
    assert (image[-70:, -56:, 1] - image[-70:, -56:, 0]).max() > 200  # only the color wheel contains green


def test_one_run_writes_flow_files_arrows_and_scores(capsys):
    options = ["-o", "x.jpg", "-o", "x.flo", "-o", "x.npy", "--kitti", "k.png", "--truth", "true.flo"]
    assert main(["flow", "a.png", "b.png", *options, "--arrows", "--no-legend", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    flo, npy, kitti = (read_flow(Path(name)) for name in ("x.flo", "x.npy", "k.png"))
    assert np.array_equal(flo, npy)
    assert np.abs(flo - kitti).max() <= 1 / 128
    assert scores["epe"] == pytest.approx(np.linalg.norm(flo - SAMPLE.flow, axis=2).mean(), rel=1e-4)
    assert scores["f1"] == 0
    assert read_image("x.error.png").shape == SAMPLE.first.shape
    assert np.corrcoef(read_image("x.jpg").ravel(), SAMPLE.first.ravel())[0, 1] > 0.5


def test_flow_of_downscaled_frames_is_in_original_pixels():
    assert main(["flow", "a.png", "b.png", "--max-side", "84", "-o", "x.flo"]) == 0
    assert np.abs(read_flow(Path("x.flo")) - SAMPLE.flow).mean() < 0.5


def test_small_image_is_extended_to_fit_the_legend():
    write_image(Path("c.png"), make_rgb_image(5, 7))
    assert main(["flow", "c.png", "c.png"]) == 0
    assert read_image("c.flow.png").shape[0] > 60


def test_read_image_handles_grayscale_16_bit_and_alpha():
    rgb = SAMPLE.first
    gray = rgb[..., 1]
    write_image(Path("gray.png"), gray)
    assert np.array_equal(read_image("gray.png"), np.dstack([gray] * 3))

    rgb48 = rgb.astype(np.uint16) * 256 + 77
    write_image(Path("rgb48.png"), rgb48)
    assert np.array_equal(read_image("rgb48.png"), rgb48)

    alpha = np.full_like(gray, 255)
    alpha[:9] = 0
    write_image(Path("rgba.png"), np.dstack([rgb, alpha]))
    composited = read_image("rgba.png")
    assert np.array_equal(composited[9:], rgb[9:])
    assert not composited[:9].any()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_exif_orientation(orientation):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    jpeg = cv2.imencode(".jpg", SAMPLE.first)[1].tobytes()
    Path("e.jpg").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    assert np.abs(read_image("e.jpg").astype(int) - cv2.imread("e.jpg")[..., ::-1]).mean() < 5


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("a.png small.png", 1, "a.png is 168x152 and small.png is 30x20"),
        ("small.png small.png --truth true.flo", 1, "true.flo is 168x152, but the images are 30x20"),
        ("a.png absent.png", 1, "absent.png does not exist"),
        ("a.png truncated.png", 1, "truncated.png is not an image, or is corrupt"),
        ("a.png", 1, "requires two images"),
        ("a.png b.png -o x.flo -o small.png", 1, "small.png exists; use --overwrite"),
        ("a.png b.png -o b.png --overwrite", 1, "b.png is an input"),
        ("a.png b.png -o true.flo --truth true.flo --overwrite", 1, "true.flo is an input"),
        ("a.png b.png -o x.png --kitti x.png", 1, "named as two outputs"),
        ("a.png b.png -o x.mp4", 2, "must end in .png"),
        ("a.png b.png -o absent/x.png", 1, "the directory absent does not exist"),
        ("a.png b.png --error-map e.png", 2, "requires --truth"),
        ("a.png b.png --scale nan", 2, "--scale must be"),
        ("a.png b.png --start 1", 2, "--start requires a video"),
        ("a.png b.png --model fast", 1, "fast is for interpolation"),
        ("clip.mp4 --truth true.flo", 2, "--truth requires two images"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(capfd, arguments, expected_status, message):
    write_image(Path("small.png"), make_rgb_image(20, 30))
    Path("truncated.png").write_bytes(Path("a.png").read_bytes()[:900])
    expected_files = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["flow", *arguments.split()]) == expected_status
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_files
