"""Flow videos from `mvfi flow` and from an interpolation job."""

import json
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from mvfi_cli.common.options import Options
from mvfi_cli.flow.video import FlowVideo
from mvfi_cli.interpolation.job import Job
from mvfi_cli.main import main
from mvfi_models import MvfiError
from tests.support.clips import are_frames_equal, read_frame_times, read_frames, run_interpolation, write_clip
from tests.support.fake_model import CrossFadeModel
from tests.support.flow_pairs import make_rgb_image, write_image

OFFSETS = 0, 2, 4, 6, 12, 18, 24, 26, 28  # horizontal, in pixels


def make_translated_frames():
    texture = make_rgb_image(64, 140)
    return [np.ascontiguousarray(texture[:, 30 - offset :][:, :96]) for offset in OFFSETS]


def read_magnitudes(path, scale):
    """Recover the magnitude of rightward motion from the saturation of each frame."""
    return [scale * (1 - np.median(frame.to_ndarray(format="rgb24")[..., 1:]) / 255) for frame in read_frames(path)]


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mkv", make_translated_frames(), rate=10)


def test_color_scale_is_constant(clip, capsys):
    assert main(["flow", str(clip), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["output"].endswith("clip.flow.mp4")
    assert read_frame_times(report["output"]) == read_frame_times(clip)
    assert report["mean_motion"] == pytest.approx(28 / 8, abs=0.3)
    assert read_magnitudes(report["output"], report["scale"]) == pytest.approx([*np.diff(OFFSETS), 2], abs=0.7)
    assert main(["flow", str(clip)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert sorted(path.name for path in clip.parent.iterdir()) == ["clip.flow.mp4", "clip.mkv"]


def test_range_and_scale_options_are_applied(clip, tmp_path):
    output = tmp_path / "f.mkv"
    assert main(["flow", str(clip), "--start", "0.2", "--end", "0.5", "--scale", "12", "-o", str(output)]) == 0
    assert read_magnitudes(output, 12) == pytest.approx([2, 6, 6], abs=0.7)


def test_flow_of_rotated_clip_is_in_display_orientation(tmp_path):
    frames = [np.ascontiguousarray(np.rot90(frame, -1)) for frame in make_translated_frames()[:3]]
    clip = write_clip(tmp_path / "clip.mp4", frames, prepare=lambda _, stream: stream.set_display_rotation(90))
    assert main(["flow", str(clip), "--scale", "4"]) == 0
    image = read_frames(tmp_path / "clip.flow.mp4")[0].to_ndarray(format="rgb24")
    assert image.shape == (64, 96, 3)
    assert np.median(image, (0, 1)) == pytest.approx([255, 128, 128], abs=30)


def test_variable_frame_rate_is_preserved(tmp_path):
    times = [Fraction(centiseconds, 100) for centiseconds in (0, 4, 15, 19, 23)]
    clip = write_clip(tmp_path / "clip.mkv", make_translated_frames()[:4], times=times)
    assert main(["flow", str(clip)]) == 0
    assert read_frame_times(tmp_path / "clip.flow.mp4") == times[:4]


def test_image_directory_is_written_as_image_sequence(tmp_path):
    for index, frame in enumerate(make_translated_frames()[:3]):
        write_image(tmp_path / "in" / f"{index}.png", frame)
    assert main(["flow", str(tmp_path / "in"), "--arrows", "-o", str(tmp_path / "out/%d.png")]) == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["1.png", "2.png", "3.png"]


def test_flow_video_streams_to_stdout(clip, tmp_path, capsysbinary):
    assert main(["flow", str(clip), "--scale", "12", "-o", "-"]) == 0
    (tmp_path / "f.y4m").write_bytes(capsysbinary.readouterr().out)
    assert read_magnitudes(tmp_path / "f.y4m", 12) == pytest.approx([*np.diff(OFFSETS), 2], abs=0.7)


def test_interpolation_writes_the_same_flow_video_in_a_single_pass(clip, tmp_path, monkeypatch):
    assert main(["flow", str(clip), "-o", str(tmp_path / "expected.mkv")]) == 0
    monkeypatch.setattr(FlowVideo, "write_output", None)  # a second pass would call it
    report = run_interpolation(clip, flow=tmp_path / "actual.mkv")
    assert len(read_frames(report.output)) == 2 * len(OFFSETS)
    assert are_frames_equal(read_frames(report.flow), read_frames(tmp_path / "expected.mkv"))


def test_resumed_job_writes_a_complete_flow_video(clip, tmp_path):
    create_job = partial(Job, [str(clip)], str(tmp_path / "b.mkv"), Options.from_keywords(segment_frames=4))
    with pytest.raises(MvfiError, match="two outputs"):
        create_job(flow_output=str(tmp_path / "b.mkv"))
    with pytest.raises(KeyboardInterrupt):
        create_job(flow_output=str(tmp_path / "f.mkv")).run(CrossFadeModel(fail_after=6))
    assert not list(tmp_path.glob("?.mkv"))
    report = create_job(flow_output=str(tmp_path / "f.mkv")).run(CrossFadeModel())
    assert report.resumed_frames
    assert read_frame_times(report.flow) == read_frame_times(clip)
