"""The frames of `--speed`, a fractional `--factor`, ranges in frames, and `--shutter`."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from mvfi_cli.common.options import Options
from mvfi_cli.media.frames.float_frames import create_float_frame, read_rgba
from mvfi_cli.media.frames.layout import get_layout
from mvfi_models.errors import MvfiError, UsageError
from tests.support.clips import (
    add_alpha_channel,
    are_frames_equal,
    make_panning_frames,
    read_frame_times,
    read_frames,
    run_interpolation,
    write_clip,
    write_image,
)
from tests.support.fake_model import CrossFadeModel, CurvedMotionModel

JITTERED_TIMES = [index / 25 + (0.013 if index % 3 == 2 else 0) for index in range(21)]


def write_level_clip(path, levels, rate):
    """Write uniform RGB frames of `levels`, so that a cross-fade's level gives its source time."""
    frames = [np.full((16, 16, 3), level, np.uint8) for level in levels]
    return write_clip(path, frames, rate=rate, pix_fmt="bgr0")


def read_levels(path):
    return [int(frame.to_ndarray(format="rgb24")[8, -1, 0]) for frame in read_frames(path)]


@pytest.mark.parametrize(
    ("options", "label", "rate", "source_frames_per_frame"),
    [
        ({"speed": 0.4, "fps": 24}, "24fps.speed0.4", 24, 1),
        ({"speed": "1/4"}, "speed0.25", 60, 0.25),
        ({"speed": 0.5, "factor": 2}, "x2.speed0.5", 120, 0.25),
        ({"speed": 2.5}, "speed2.5", 60, 2.5),
        ({"factor": 2.5}, "x2.5", 150, 0.4),
        ({"factor": "5/2", "slow": True}, "x2.5.slow", 60, 0.4),
        ({"fps": 24}, "24fps", 24, 2.5),
    ],
)
def test_speed_and_rate_give_exact_source_times(tmp_path, options, label, rate, source_frames_per_frame):
    clip = write_level_clip(tmp_path / "a.mkv", range(0, 200, 20), rate=60)
    report = run_interpolation(clip, lossless=True, cuts=False, **options)
    indices = range(round(10 / source_frames_per_frame))
    assert (Path(report.output).name, report.fps) == (f"a.{label}.mkv", rate)
    assert read_levels(report.output) == [min(180, round(20 * index * source_frames_per_frame)) for index in indices]
    assert [float(time) for time in read_frame_times(report.output)] == pytest.approx(
        np.divide(indices, rate), abs=0.001
    )


def test_ramp_changes_the_step_between_frames(tmp_path):
    clip = write_level_clip(tmp_path / "a.mkv", range(0, 256, 16), rate=25)
    report = run_interpolation(clip, speed="2f:1,7f:0.25,9f:0.25,9f:1", lossless=True, cuts=False)
    steps = np.diff(read_levels(report.output)).tolist()
    assert report.output.endswith("a.ramp.mkv")
    assert steps[:2] + steps[10:] == [16] * 2 + [4] * 8 + [16] * 6
    assert steps[2:10] == sorted(steps[2:10], reverse=True)
    assert sum(steps[2:10]) == 5 * 16


@pytest.mark.parametrize("speed", [[(0, 1), ("1:02.5", "1/8")], {0: 1, 62.5: 0.125}])
def test_ramp_may_be_pairs_or_a_mapping(speed):
    assert Options.from_keywords(speed=speed) == Options.from_keywords(speed="0:1, 1:02.5:0.125")


def test_ramp_outside_the_range_is_reported(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(10))
    (warning,) = run_interpolation(clip, speed="0:1,0.1:0.5", start=0.2).notes
    assert "times in --speed" in warning


@pytest.mark.parametrize(
    "options",
    [
        {"speed": "0.2:1,0.6:0.2,1.2:3", "start": "7f"},
        {"speed": "0:4,1:0.5", "shutter": 360, "end": 1.5},
        {"fps": 10, "shutter": 180, "loop": True},
    ],
)
def test_resumed_job_equals_unbroken_job(tmp_path, options):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(30) + make_panning_frames(20, seed=1))
    options = options | {"lossless": True, "segment_frames": 4}
    model = CurvedMotionModel()
    expected = run_interpolation(clip, tmp_path / "expected.mkv", model, **options)
    with pytest.raises(KeyboardInterrupt):
        run_interpolation(
            clip, tmp_path / "b.mkv", CurvedMotionModel(fail_after=len(model.render_calls) * 2 // 3), **options
        )
    actual = run_interpolation(clip, tmp_path / "b.mkv", CurvedMotionModel(), **options)
    assert 0 < actual.resumed_frames < actual.frames
    assert (actual.cuts, actual.interpolated_frames) == (expected.cuts, expected.interpolated_frames)
    assert read_frame_times(actual.output) == read_frame_times(expected.output)
    assert are_frames_equal(read_frames(actual.output), read_frames(expected.output))


@pytest.mark.parametrize("changed_options", [{"speed": "0:1,8:1,9:0.5"}, {"shutter": 90}])
def test_other_ramp_or_shutter_does_not_resume(tmp_path, changed_options):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(12))
    options = {"speed": "0:1,8:1,9:0.25", "shutter": 180, "segment_frames": 2}
    with pytest.raises(KeyboardInterrupt):
        run_interpolation(clip, model=CrossFadeModel(fail_after=30), **options)
    assert run_interpolation(clip, **options | changed_options).resumed_frames == 0


@pytest.mark.parametrize("times", [None, JITTERED_TIMES])
def test_frame_numbers_select_source_frames(tmp_path, times):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(20), Fraction(24000, 1001), times=times)
    output = run_interpolation(clip, start="5f", end="11f", lossless=True).output
    assert are_frames_equal(read_frames(output)[::2], read_frames(clip)[5:11])


def write_timecode_clip(path, timecode):
    def add_timecode(output, stream):
        if timecode:
            output.metadata["timecode"] = timecode

    return write_clip(path, make_panning_frames(12), Fraction(30000, 1001), prepare=add_timecode)


@pytest.mark.parametrize(
    ("timecode", "start", "end"),
    [
        (None, "00:00:00:03", "00:00:00:09"),
        ("01:00:00:25", "01:00:00:28", "01:00:01:04"),
        ("00:00:59;25", "00:00:59;28", "00:01:00:06"),
        ("23:59:59:25", "23:59:59:28", "00:00:00:04"),
    ],
)
def test_timecodes_count_from_the_start_timecode(tmp_path, timecode, start, end):
    clip = write_timecode_clip(tmp_path / "a.mkv", timecode)
    output = run_interpolation(clip, start=start, end=end, lossless=True).output
    assert are_frames_equal(read_frames(output)[::2], read_frames(clip)[3:9])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "00:00:00:03"}, "before the first frame .* 01:00:00:00"),
        ({"end": "01:00:00:30"}, "below 30"),
        ({"start": "12f"}, r"--start \(12f\) is after the last frame"),
        ({"start": "5f", "end": "5f"}, r"--end \(5f\) must be greater than --start \(5f\)"),
        ({"speed": "9f:1,0.1:0.5"}, "ascending order"),
    ],
)
def test_position_that_the_input_lacks_is_rejected(tmp_path, options, message):
    clip = write_timecode_clip(tmp_path / "a.mkv", "01:00:00:00")
    with pytest.raises(MvfiError, match=message):
        run_interpolation(clip, **options)
    assert list(tmp_path.iterdir()) == [clip]


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"speed": speed}
            for speed in (0, -1, 129, "nan", "", "1:4", "0:1,", "0:1,2:0", "2:1,1:2", "a:1,2:1", [1, 2])
        ),
        *({"shutter": angle} for angle in (-1, 361, "inf")),
        {"speed": 0.5, "slow": True},
        {"factor": 0.5, "slow": True},
        {"factor": "1/0"},
        {"start": "1.5f"},
    ],
)
def test_invalid_value_raises_usage_error_that_names_the_option(options):
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        Options.from_keywords(**options)


@pytest.mark.parametrize(("angle", "compare"), [(180, False), (360, True)])
def test_shutter_averages_linear_light_around_the_frame_time(tmp_path, angle, compare):
    levels = np.random.default_rng(0).integers(0, 256, 20)
    clip = write_level_clip(tmp_path / "a.mkv", levels, rate=60)
    output = run_interpolation(clip, fps=24, shutter=angle, compare=compare, cuts=False, lossless=True).output
    positions = 2.5 * (np.arange(1, 8)[:, None] + np.linspace(-0.5, 0.5, 1001) * angle / 360)
    expected = np.sqrt(np.mean(np.interp(positions, range(20), levels) ** 2, axis=1))
    assert read_levels(output)[1:] == pytest.approx(expected, abs=1.5)
    if compare:
        assert read_frames(output)[2].to_ndarray(format="rgb24")[8, 0, 0] == levels[5]


@pytest.mark.parametrize("cut_index", [10, 11])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuva444p10le"])
def test_shutter_keeps_still_frames_and_does_not_cross_a_cut(tmp_path, cut_index, pix_fmt):
    first, second = (add_alpha_channel(make_panning_frames(1, seed=seed)) for seed in (0, 1))
    clip = write_clip(tmp_path / "a.mkv", first * cut_index + second * (20 - cut_index), rate=60, pix_fmt=pix_fmt)
    report = run_interpolation(clip, fps=24, shutter=360, lossless=True)
    source_frames = read_frames(clip)
    assert report.cuts == [round(cut_index / 60, 3)]
    assert are_frames_equal(read_frames(report.output), [source_frames[index * 5 // 2] for index in range(8)])


def test_shutter_does_not_clamp_floating_point_frames(tmp_path):
    for index in range(4):
        frame = create_float_frame(np.full((16, 16, 4), 12 + index / 10), get_layout("gbrpf32le"))
        write_image(tmp_path / "input" / f"{index}.exr", frame, "gbrpf32le", "exr")
    run_interpolation(tmp_path / "input", tmp_path / "%d.exr", factor=0.5, shutter=360, cuts=False)
    _, second_path = sorted(tmp_path.glob("*.exr"))
    assert read_rgba(read_frames(second_path)[0])[..., :3] == pytest.approx(12.2, abs=0.001)


@pytest.mark.parametrize("shutter", [None, 180])
def test_hold_stays_still_under_a_ramp(tmp_path, shutter):
    times = [index / 25 + (2 if index > 9 else 0) for index in range(21)]
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(20), times=times)
    report = run_interpolation(clip, speed="0.4:1,2.2:2,2.2:0.5", shutter=shutter, lossless=True, segment_frames=8)
    assert (report.frames, report.holds) == (10 + 30 + 30, 1)
    assert are_frames_equal(read_frames(report.output)[10:48], read_frames(clip)[9:10] * 38)
