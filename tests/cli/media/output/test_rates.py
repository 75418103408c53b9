"""The number and timestamps of the output frames, for each rate and range option."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from mvfi_cli.media.frames.libav import open_output
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    are_frames_equal,
    flatten_samples,
    make_panning_frames,
    open_container,
    read_frame_times,
    read_frames,
    read_packet_times,
    run_interpolation,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel

VARIABLE_RATE_TIMES = [0, 0.04, 0.05, 0.25, 0.29, 1.5, 1.54]
JITTERED_TIMES = [index / 25 + (0.003 if index % 5 == 2 else 0) for index in range(81)]


def is_cross_fade(frame, first_frame, second_frame, timestep):
    expected = (1 - timestep) * flatten_samples(first_frame) + timestep * flatten_samples(second_frame)
    return np.abs(flatten_samples(frame) - expected).max() <= 0.51


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_factor_multiplies_frame_count_and_repeats_last_frame(tmp_path, factor):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(5))
    report = run_interpolation(clip, factor=factor, lossless=True)
    source_frames = read_frames(clip)
    output_frames = read_frames(report.output)
    assert report.output == str(tmp_path / f"a.x{factor}.mkv")
    assert (report.frames, report.interpolated_frames, report.notes) == (5 * factor, 4 * (factor - 1), [])
    assert are_frames_equal(output_frames[::factor], source_frames)
    assert is_cross_fade(output_frames[1], source_frames[0], source_frames[1], 1 / factor)
    assert are_frames_equal(output_frames[-factor:], source_frames[-1:] * factor)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mkv", f"a.x{factor}.mkv"]


def test_ntsc_rate_is_recovered_from_rounded_timestamps(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(300, 16, 16), rate=Fraction(24000, 1001))
    output = run_interpolation(clip, tmp_path / "b.mp4").output
    assert read_frame_times(output) == [index * Fraction(1001, 48000) for index in range(600)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_rate_is_interpolated_between_source_timestamps(tmp_path, suffix):
    clip = write_clip(tmp_path / f"a{suffix}", make_panning_frames(6), times=VARIABLE_RATE_TIMES, options={"bf": "0"})
    model = CrossFadeModel()
    output = run_interpolation(clip, model=model, cadence=False).output
    expected_times = [time for start, end in pairwise(VARIABLE_RATE_TIMES) for time in (start, (start + end) / 2)]
    assert [float(time) for time in read_frame_times(output)] == pytest.approx(expected_times)
    with open_container(output) as container:
        assert container.duration / 1e6 == pytest.approx(VARIABLE_RATE_TIMES[-1], abs=0.002)
    assert model.render_calls[:2] == [(0.5, None, 0.25), (0.5, 4, 20)]


def test_fps_converts_variable_rate_to_constant(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(6), times=VARIABLE_RATE_TIMES)
    output = run_interpolation(clip, tmp_path / "b.mp4", fps=50).output
    assert read_frame_times(output) == [Fraction(index, 50) for index in range(77)]


@pytest.mark.parametrize(
    ("input_rate", "fps"), [(Fraction(24), Fraction(60)), (Fraction(24000, 1001), Fraction(60000, 1001))]
)
def test_24_to_60_fps_renders_exact_timesteps(tmp_path, input_rate, fps):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(12), rate=input_rate)
    model = CrossFadeModel()
    report = run_interpolation(clip, tmp_path / "b.mp4", model, fps=fps, lossless=True)
    assert read_frame_times(report.output) == [index / fps for index in range(30)]
    assert [call.timestep for call in model.render_calls[:4]] == [0.4, 0.8, 0.2, 0.6]
    assert are_frames_equal(read_frames(report.output)[::5], read_frames(clip)[::2])
    assert (model.prepare_count, model.match_count) == (12, 11)


@pytest.mark.parametrize("options", [{"factor": 4}, {"fps": 100}])
def test_slow_motion_keeps_input_rate(tmp_path, options):
    report = run_interpolation(write_clip(tmp_path / "a.mp4", make_panning_frames(5)), slow=True, **options)
    assert read_frame_times(report.output) == [Fraction(index, 25) for index in range(20)]


def test_loop_interpolates_from_last_frame_to_first(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(9, speed=7))
    source_frames = read_frames(clip)
    output_frames = read_frames(run_interpolation(clip, loop=True, lossless=True, segment_frames=4).output)
    assert len(output_frames) == 18
    assert is_cross_fade(output_frames[-1], source_frames[-1], source_frames[0], 0.5)


@pytest.mark.parametrize("times", [None, JITTERED_TIMES])
def test_time_range_equals_slice_of_full_output(tmp_path, times):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(80), times=times, gop_size=10)
    full_output = run_interpolation(clip, tmp_path / "full.mkv", lossless=True).output
    range_output = run_interpolation(clip, tmp_path / "range.mkv", lossless=True, start="0:02.39", end=2.8).output
    assert are_frames_equal(read_frames(range_output), read_frames(full_output)[120:140])
    assert read_frame_times(range_output)[0] == 0


def test_looped_time_range_returns_to_range_start(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(20))
    source_frames = read_frames(clip)
    output_frames = read_frames(run_interpolation(clip, loop=True, lossless=True, start=0.2, end=0.4).output)
    assert len(output_frames) == 10
    assert is_cross_fade(output_frames[-1], source_frames[9], source_frames[5], 0.5)


def test_empty_time_range_is_rejected(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(5))
    with pytest.raises(MvfiError, match=r"--start \(1\) is after the last frame"):
        run_interpolation(clip, start=1)
    with pytest.raises(MvfiError, match=r"no frame between --start \(0\.05\) and --end \(0\.06\)"):
        run_interpolation(clip, start=0.05, end=0.06)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".y4m"])
def test_single_frame_input_is_repeated(tmp_path, suffix):
    output = run_interpolation(write_clip(tmp_path / f"a{suffix}", make_panning_frames(1))).output
    assert read_packet_times(output, video=0) == [(0, Fraction(1, 50)), (Fraction(1, 50), Fraction(1, 25))]


def test_raw_stream_rate_comes_from_bitstream_or_input_fps(tmp_path):
    clip = write_clip(tmp_path / "a.h264", make_panning_frames(9), rate=30)
    assert read_frame_times(run_interpolation(clip).output) == [Fraction(index, 60) for index in range(18)]
    assert run_interpolation(clip, tmp_path / "b.mp4", input_fps=10).fps == 20


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_avi_with_b_frames_is_output_in_display_order(tmp_path, codec):
    clip = write_clip(tmp_path / "a.avi", make_panning_frames(30, speed=1), codec=codec, options={"bf": "3"})
    report = run_interpolation(clip, tmp_path / "b.mkv", lossless=True)
    assert are_frames_equal(read_frames(report.output)[::2], read_frames(clip))
    assert {end - start for start, end in pairwise(read_frame_times(report.output))} == {Fraction(1, 50)}
    assert report.notes == []


def test_duplicate_and_swapped_timestamps_lose_no_frame(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(8))
    corrupt_clip = tmp_path / "b.mkv"
    with open_container(clip) as source, open_output(corrupt_clip, "matroska") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet, pts in zip(source.demux(), [0, 40, 40, 120, 200, 160, 240, 280], strict=False):
            packet.stream = stream
            packet.pts = pts
            packet.dts = 0
            output.mux(packet)
    report = run_interpolation(corrupt_clip, lossless=True)
    assert are_frames_equal(read_frames(report.output)[::2], read_frames(clip))
    assert read_frame_times(report.output) == [Fraction(index, 50) for index in range(16)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": 1}, "changes nothing"),
        ({"factor": 10**9}, "1/128 to 128"),
        ({"factor": 64}, "limit is 1000"),
        ({"factor": 2, "fps": 60}, "not both"),
        ({"fps": 20, "slow": True}, "above the input's 25"),
        ({"start": 2, "end": 1}, "greater than --start"),
        ({"crf": 99}, "0 to 51"),
        ({"preset": "quick"}, "--preset"),
        ({"codec": "divx"}, "--codec"),
        ({"tile": 1}, "--tile"),
    ],
)
def test_invalid_option_is_rejected_without_writing_files(tmp_path, options, message):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(2))
    with pytest.raises(MvfiError, match=message):
        run_interpolation(clip, **options)
    assert list(tmp_path.iterdir()) == [clip]
