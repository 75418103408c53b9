"""Flow files for each frame pair of a video, and `--backward`."""

import json
from pathlib import Path

import numpy as np
import pytest

from mvfi_cli.flow.estimator import FlowEstimator
from mvfi_cli.flow.files import read_flow
from mvfi_cli.main import main
from tests.support.clips import read_frames, write_clip
from tests.support.flow_pairs import write_image

LEVELS = [10, 11, 13, 13, 200]  # with a repeat and a cut


@pytest.fixture(autouse=True)
def _create_clip_and_fake_estimator(tmp_path, monkeypatch):
    """The horizontal flow of a pair is the difference between the levels of its frames."""

    def subtract_levels(self, first, second, max_side=None):
        return np.dstack([second[..., 0].astype(np.float32) - first[..., 0], np.zeros(first.shape[:2], np.float32)])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FlowEstimator, "estimate_flow", subtract_levels)
    frames = [np.full((48, 64, 3), level, np.uint8) for level in LEVELS]
    write_clip("clip.mkv", frames, rate=10, codec="ffv1", pix_fmt="bgr0")
    write_image(Path("a.png"), frames[0])
    write_image(Path("b.png"), frames[2])


def read_horizontal_flows(pattern):
    return {path.name: read_flow(path)[..., 0].mean() for path in sorted(Path().glob(pattern))}


def test_each_pair_is_written_in_each_format(capsys):
    assert main(["flow", "clip.mkv", "-o", "out/%02d.flo", "-o", "out/%d.npy", "--json"]) == 0
    assert read_horizontal_flows("out/*.flo") == {"01.flo": 1, "02.flo": 2, "03.flo": 0, "04.flo": 187}
    np.testing.assert_array_equal(np.load("out/2.npy"), read_flow(Path("out/02.flo")))
    assert np.load("out/2.npy").shape == (48, 64, 2)
    report = json.loads(capsys.readouterr().out)
    assert (report["pairs"], report["mean_motion"], report["largest_motion"]) == (4, 47.5, 187)


def test_overwrite_replaces_only_pairs_in_range(capsys):
    assert main(["flow", "clip.mkv", "-o", "%d.flo"]) == 0
    command = ["flow", "clip.mkv", "-o", "%d.flo", "--backward", "--start", "0.1", "--end", "0.3"]
    assert main(command) == 1
    assert "1.flo exists; use --overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert read_horizontal_flows("*.flo") == {"1.flo": -2, "2.flo": 2, "3.flo": 0, "4.flo": 187}
    assert "also contains 2.flo, 3.flo, 4.flo" in capsys.readouterr().err


def test_backward_reverses_image_pair_and_visualization():
    assert main(["flow", "a.png", "b.png", "--backward", "-o", "pair.flo"]) == 0
    assert read_horizontal_flows("pair.flo") == {"pair.flo": -3}
    assert main(["flow", "clip.mkv", "--backward", "--scale", "1", "--no-legend"]) == 0
    red, _, blue = read_frames("clip.flow.backward.mp4")[0].to_ndarray(format="rgb24")[24, 32]
    assert red < 50 < 200 < blue  # rightward motion is red


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["-o", "out.flo"], 2, "a pattern such as out/%06d.flo"),
        (["-o", "out/%d.flo", "-o", "out.mp4"], 2, "cannot be combined with flow files"),
        (["-o", "out/%d.flo", "--arrows"], 2, "--arrows requires a visualization"),
        (["-o", "out/%d.flo", "--end", "0.1"], 1, "fewer than two frames"),
        (["-o", "out/%d.flo", "--model", "fast"], 1, "is for interpolation"),
        (["-o", "a.png/%d.flo"], 1, "cannot create a.png"),
    ],
)
def test_invalid_request_writes_nothing(capsys, options, status, message):
    assert main(["flow", "clip.mkv", *options]) == status
    assert message in capsys.readouterr().err
    assert not list(Path().glob("out*"))
