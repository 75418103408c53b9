"""Scene cut detection and the handling of repeated frames."""

from itertools import accumulate

import av
import numpy as np
import pytest

from mvfi_cli.media.analysis.scene_cuts import find_scene_cuts
from tests.support.clips import are_frames_equal, make_panning_frames, read_frames, run_interpolation, write_clip
from tests.support.fake_model import CrossFadeModel


def make_shot(seed, frame_count=10, speed=2):
    return make_panning_frames(frame_count, 144, 96, speed, seed)


def blend_frames(frames, target, weights):
    """Blend each of `frames` toward `target`, a level or an array, by its weight."""
    return [
        np.round(frame + weight * (target - frame.astype(float))).astype(np.uint8)
        for frame, weight in zip(frames, weights, strict=True)
    ]


def make_dissolve():
    pairs = zip(make_shot(0), make_shot(1), strict=True)
    return [blend_frames([first], second.astype(float), [index / 9])[0] for index, (first, second) in enumerate(pairs)]


def make_animation(hold_counts, seed=0):
    """Return the frames of a shot, each repeated as often as `hold_counts` specifies."""
    drawings = make_shot(seed, len(hold_counts))
    return [drawing for drawing, hold_count in zip(drawings, hold_counts, strict=True) for _ in range(hold_count)]


def detect_cut_indices(tmp_path, frames):
    report = run_interpolation(write_clip(tmp_path / "a.mkv", frames))
    return [round(25 * time) for time in report.cuts]


def test_frame_before_cut_is_held_and_motion_context_ends_there(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_shot(0, 4) + make_shot(1, 4))
    model = CrossFadeModel()
    report = run_interpolation(clip, model=model, lossless=True)
    output_frames = read_frames(report.output)
    assert report.cuts == [0.16]
    assert are_frames_equal(output_frames[7:8], output_frames[6:7])
    assert [(call.before_gap, call.after_gap) for call in model.render_calls] == [(None, 1), (1, 1), (1, None)] * 2
    assert run_interpolation(clip, tmp_path / "b.mkv", cuts=False).interpolated_frames == 7


def test_detects_adjacent_cuts_in_fast_letterboxed_footage(tmp_path):
    frames = make_shot(0, speed=12) + make_shot(1, 2) + make_shot(2, speed=0) + make_shot(3, speed=9)
    letterboxed_frames = [np.pad(frame, ((17, 17), (0, 0), (0, 0))) for frame in frames]
    assert detect_cut_indices(tmp_path, letterboxed_frames) == [10, 12, 22]


def test_find_scene_cuts_returns_first_index_of_each_later_shot():
    assert find_scene_cuts(make_shot(0) + make_shot(1, 5) + make_shot(2)) == [10, 15]
    assert find_scene_cuts(make_shot(0, 1)) == []
    assert find_scene_cuts([]) == []


@pytest.mark.parametrize(
    "make_frames",
    [
        lambda: make_shot(0, speed=40),
        lambda: make_shot(0, speed=0) + make_shot(0, speed=14),
        lambda: blend_frames(make_shot(0), 255, [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]),
        lambda: blend_frames(make_shot(0), 255, [0, 0, 0, 1, 1, 1, 0, 0, 0, 0]),
        lambda: blend_frames(make_shot(0), 255, [0, 0, 0, 1, 0.8, 0.6, 0.4, 0.2, 0, 0]),
        lambda: blend_frames(make_shot(0, 14), 0, [0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0, 0]),
        lambda: blend_frames(make_shot(0), 0, [0.6] * 5 + [0] * 5),
        make_dissolve,
    ],
    ids=["whip pan", "sudden pan", "flash", "long flash", "fading flash", "fade", "lighting change", "dissolve"],
)
def test_detects_no_cut_in_pans_flashes_and_fades(tmp_path, make_frames):
    assert detect_cut_indices(tmp_path, make_frames()) == []


@pytest.mark.parametrize(("name", "encoder_options"), [("a.mkv", None), ("a.mp4", {"crf": "18"})])
def test_dedup_distributes_motion_over_repeated_frames(tmp_path, name, encoder_options):
    clip = write_clip(tmp_path / name, make_animation([2, 2, 3, 2]), options=encoder_options)
    model = CrossFadeModel()
    assert run_interpolation(clip, model=model, dedup=True).frames == 18
    expected_timesteps = [*[1 / 4, 2 / 4, 3 / 4] * 2, *np.arange(1, 6) / 6]
    assert [call.timestep for call in model.render_calls[:11]] == pytest.approx(expected_timesteps)
    assert model.render_calls[3][1:] == (1, 1.5)


def test_dedup_preserves_long_holds_and_cuts(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", make_animation([9, 2, 2]) + make_animation([2, 2], seed=1))
    report = run_interpolation(clip, dedup=True, lossless=True)
    source_frames = read_frames(clip)
    output_frames = read_frames(report.output)
    assert (report.frames, report.cuts) == (34, [0.52])
    assert are_frames_equal(output_frames[:17], source_frames[:1] * 17)
    assert are_frames_equal(output_frames[22:26], source_frames[11:12] * 4)


def test_small_local_motion_is_not_a_repeat(tmp_path):
    frames = [frame.copy() for frame in make_shot(0, 4, speed=0)]
    for index, frame in enumerate(frames):
        frame[40:44, 40 + 3 * index : 44 + 3 * index] = 255
    clip = write_clip(tmp_path / "a.mkv", frames)
    report = run_interpolation(clip, dedup=True, lossless=True)
    assert are_frames_equal(read_frames(report.output)[::2], read_frames(clip))


def test_motion_context_ends_at_repeated_frame(tmp_path):
    model = CrossFadeModel()
    run_interpolation(write_clip(tmp_path / "a.mkv", make_animation([1, 2, 1])), model=model)
    assert model.render_calls == [(0.5, None, None)] * 2


def test_detects_cuts_in_concatenated_footage_with_fade_and_flash(tmp_path, data_directory):
    # `butterfly_flower` lacks three frames before its last one, which is a jump cut at a constant rate.
    cuts_by_clip = {"tears_of_steel_a": [44, 295], "butterfly_flower": [59]}
    files = sorted((data_directory / "footage" / "validation").iterdir())
    clips = []
    for file in files:
        with av.open(file) as container:
            frames = container.decode(video=0)
            clips.append([frame.reformat(320, 180, "rgb24", interpolation="AREA").to_ndarray() for frame in frames])
    clips[2][10:30] = blend_frames(clips[2][10:30], 0, 1 - np.abs(np.linspace(-1, 1, 21)[:20]))
    clips[4][20:22] = blend_frames(clips[4][20:22], 255, [1, 0.7])
    clip_starts = list(accumulate(map(len, clips), initial=0))
    expected_indices = clip_starts[1:-1]
    for file, start in zip(files, clip_starts, strict=False):
        expected_indices += [start + index for index in cuts_by_clip.get(file.stem, [])]
    assert detect_cut_indices(tmp_path, [frame for clip in clips for frame in clip]) == sorted(expected_indices)
