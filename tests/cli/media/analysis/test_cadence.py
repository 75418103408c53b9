"""The cadence stage: telecine, padded rates, holds, unmatched frames, repeats and dropped frames."""

import json
import random
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
import pytest

from mvfi_cli.common.options import Options
from mvfi_cli.media.decode.source import CONTEXT_FRAMES
from mvfi_models.errors import UsageError
from tests.support.cadence import (
    NTSC_RATE,
    apply_pulldown,
    make_frames,
    pad_frames,
    read_positions,
    weave_fields,
    write_interlaced_clip,
)
from tests.support.clips import (
    are_frames_equal,
    make_panning_frames,
    make_texture,
    read_frame_times,
    read_frames,
    read_packet_times,
    run_interpolation,
    write_clip,
)
from tests.support.fake_model import CrossFadeModel, CurvedMotionModel

FILM_RATIO = Fraction(4, 5)


def interpolate_losslessly(clip, name="out.mkv", **options):
    return run_interpolation(clip, clip.with_name(name), lossless=True, **options)


def assert_even_steps(positions, expected_step, tolerance=0.02):
    assert np.diff(positions) == pytest.approx(float(expected_step), abs=tolerance)


def assert_unchanged_by_stage(clip, **options):
    report = interpolate_losslessly(clip, **options)
    reference = interpolate_losslessly(clip, "reference.mkv", cadence=False)
    assert (report.cadence, report.repeats, report.holds, report.drops) == (None, 0, 0, 0)
    assert read_frame_times(report.output) == read_frame_times(reference.output)
    assert are_frames_equal(read_frames(report.output), read_frames(reference.output))


@pytest.mark.parametrize(("capture_rate", "stored_rate"), [(24, 30), (25, 30), (24, 60), (25, 60), (25, 50)])
def test_padded_rate_gives_even_steps_and_twice_the_frames(tmp_path, capture_rate, stored_rate):
    ratio = Fraction(capture_rate, stored_rate)
    frames = pad_frames(make_frames(30), ratio)[:26]
    report = interpolate_losslessly(write_clip(tmp_path / "a.mkv", frames, stored_rate))
    assert (report.cadence, report.cadence_fps, report.frames) == ("padding", capture_rate, 52)
    assert report.repeats == sum(first is second for first, second in pairwise(frames))
    assert_even_steps(read_positions(report.output)[:-6], ratio / 2)


def test_padding_whose_phase_slips_stays_nearly_even(tmp_path):
    ratio = 25 / NTSC_RATE
    pictures = make_frames(42)
    frames = [pictures[int(index * ratio + Fraction(29, 30) + Fraction(1, 80))] for index in range(48)]
    repeat_indices = [index for index in range(1, 48) if frames[index] is frames[index - 1]]
    assert set(np.diff(repeat_indices)) == {6, 7}
    positions = read_positions(interpolate_losslessly(write_clip(tmp_path / "a.mkv", frames, NTSC_RATE)).output)
    assert_even_steps(positions[2:-4], ratio / 2, tolerance=0.04)


@pytest.mark.parametrize(("is_interlaced", "phase"), [(False, 1), (False, 2), *((True, phase) for phase in range(5))])
def test_steps_stay_even_where_the_phase_changes_at_a_cut(tmp_path, is_interlaced, phase):
    first_shot = make_frames(20)
    second_shot = make_frames(20, seed=1, first_index=40)
    if is_interlaced:
        first_parity = phase % 2
        frames = apply_pulldown(first_shot, first_parity)[:23] + apply_pulldown(second_shot, first_parity)[phase:]
        clip = write_interlaced_clip(tmp_path / "a.y4m", frames, first_parity)
    else:
        frames = pad_frames(first_shot, FILM_RATIO)[:23] + pad_frames(second_shot, FILM_RATIO, phase)
        clip = write_clip(tmp_path / "a.mkv", frames, NTSC_RATE)
    report = interpolate_losslessly(clip)
    positions = read_positions(report.output)
    assert report.cadence == ("hard telecine" if is_interlaced else "padding")
    assert (report.cadence_fps, report.frames, len(report.cuts)) == (23.976, 2 * len(frames), 1)
    cut_index = np.argmax(positions > 30)
    assert cut_index in (46, 47)
    assert_even_steps(positions[: cut_index - 4], 0.4)
    assert_even_steps(positions[cut_index:-3], 0.4)


def test_film_between_true_video_is_even_in_both(tmp_path):
    video = weave_fields(make_frames(20, seed=1, first_index=30))
    frames = [*apply_pulldown(make_frames(12)), *video, *apply_pulldown(make_frames(12, seed=2, first_index=60))]
    positions = read_positions(interpolate_losslessly(write_interlaced_clip(tmp_path / "a.y4m", frames)).output)
    assert_even_steps(positions[:27], 0.4)
    assert_even_steps(positions[32:48], 1, tolerance=0.3)
    assert_even_steps(positions[50:-3], 0.4)


def write_soft_telecine(path, field_counts):
    times = [count / (2 * NTSC_RATE) for count in accumulate(field_counts, initial=0)]
    return write_clip(path, make_frames(len(field_counts)), NTSC_RATE, times=times)


def test_soft_telecine_is_film_at_a_constant_rate(tmp_path):
    clip = write_soft_telecine(tmp_path / "a.mkv", [3, 2] * 8)
    report = run_interpolation(clip, tmp_path / "b.mp4")
    assert (report.cadence, report.cadence_fps, report.fps) == ("soft telecine", 23.976, 48000 / 1001)
    assert read_frame_times(report.output) == [Fraction(1001 * index, 48000) for index in range(32)]
    assert run_interpolation(clip, cadence=False).cadence is None


def test_soft_telecine_mixed_with_video_keeps_the_times_of_both(tmp_path):
    clip = write_soft_telecine(tmp_path / "a.mkv", [3, 2] * 6 + [2] * 6 + [3, 2] * 4)
    intervals = 1000 * np.diff(np.array(read_frame_times(run_interpolation(clip).output), float))
    assert intervals == pytest.approx([20.85] * 24 + [16.68] * 12 + [20.85] * 15, abs=1)


@pytest.mark.parametrize("dedup", [False, True])
def test_true_interlaced_video_is_unchanged(tmp_path, dedup):
    assert_unchanged_by_stage(write_interlaced_clip(tmp_path / "a.y4m", weave_fields(make_frames(40))), dedup=dedup)


def test_slow_pan_is_unchanged(tmp_path):
    frames = pad_frames(make_panning_frames(8, speed=1), Fraction(1, 4))
    assert_unchanged_by_stage(write_clip(tmp_path / "a.mp4", frames, 30))


def test_time_lapse_is_unchanged(tmp_path):
    times = list(accumulate([2, 3, 2, 2.5] * 2, initial=0))
    assert_unchanged_by_stage(write_clip(tmp_path / "a.mkv", make_frames(8), times=times))


def write_clip_with_hold(path):
    return write_clip(path, make_frames(6), times=[0, 0.04, 0.08, 2.08, 2.12, 2.16, 2.2])


def test_hold_moves_only_in_its_last_interval_at_a_variable_rate(tmp_path):
    report = interpolate_losslessly(write_clip_with_hold(tmp_path / "a.mkv"), factor=4)
    assert (report.holds, report.frames) == (1, 24)
    assert read_frame_times(report.output)[8:13] == pytest.approx([0.08, 2.05, 2.06, 2.07, 2.08])
    assert_even_steps(read_positions(report.output)[:21], 0.25)


def test_hold_needs_no_inference_at_a_constant_rate(tmp_path):
    report = interpolate_losslessly(write_clip_with_hold(tmp_path / "a.mkv"), fps=50)
    assert (report.holds, report.frames, report.interpolated_frames) == (1, 110, 5)
    assert read_positions(report.output)[4:105] == pytest.approx([2] * 99 + [2.5, 3], abs=0.02)


@pytest.mark.parametrize("level", [0, 255])
def test_frames_next_to_a_blank_frame_are_copies(tmp_path, level):
    frames = make_frames(7)
    frames[3] = np.full_like(frames[3], level)
    report = interpolate_losslessly(write_clip(tmp_path / "a.mkv", frames))
    output_frames = read_frames(report.output)
    assert (report.cuts, report.interpolated_frames) == ([], 4)
    assert are_frames_equal(output_frames[5:8:2], output_frames[4:8:2])


def test_jump_cut_in_one_scene_depends_on_the_threshold(tmp_path):
    frames = [make_texture(0, sigma=3)[:144].copy() for _ in range(10)]
    for index, frame in enumerate(frames):
        frame[30:120, 80:180] = np.roll(make_texture(1 + index // 5, sigma=3), index, axis=1)[:90, :100]
    clip = write_clip(tmp_path / "a.mkv", frames)
    assert run_interpolation(clip).cuts == [0.2]
    assert run_interpolation(clip, overwrite=True, cut_threshold=10).cuts == []
    assert run_interpolation(clip, overwrite=True, cadence=False).cuts == []


@pytest.mark.parametrize("keywords", [{"cut_threshold": value} for value in (0, 11, float("nan"), "2")])
def test_invalid_cut_threshold_is_rejected(keywords):
    with pytest.raises(UsageError, match="--cut-threshold must be"):
        Options.from_keywords(**keywords)


def test_dedup_finds_repeats_under_grain_and_beside_a_counter(tmp_path):
    rng = np.random.default_rng(0)
    frames = []
    for index, picture in enumerate(pad_frames(make_panning_frames(6, 320, 192, speed=6), Fraction(1, 2))):
        frame = np.clip(picture + rng.normal(0, 6, picture.shape), 0, 255).astype(np.uint8)
        frame[8:24, 8:48] = 255 * (index % 2)
        frames.append(frame)
    clip = write_clip(tmp_path / "a.mp4", frames, options={"g": "3"})
    assert run_interpolation(clip, dedup=True, fps=25).repeats == 5


@pytest.mark.parametrize(
    ("indices", "expected_counts", "tolerance"),
    [
        ([*range(14), *range(15, 30)], (0, 1), 0.06),
        ([*range(14), 13, 13, *range(16, 30)], (2, 0), 0.02),
        ([*range(14), 13, 14, 15, *range(17, 30)], (1, 1), 0.06),
    ],
    ids=["drop", "stall and catch-up", "late catch-up"],
)
def test_dedup_repairs_drops_and_stalls_at_the_same_rate(tmp_path, indices, expected_counts, tolerance):
    pictures = make_frames(30)
    clip = write_clip(tmp_path / "a.mkv", [pictures[index] for index in indices])
    report = interpolate_losslessly(clip, dedup=True, fps=25)
    assert (report.repeats, report.drops, report.frames) == (*expected_counts, len(indices))
    assert_even_steps(read_positions(report.output), 1, tolerance)


def test_dedup_gives_periodic_drops_a_constant_speed(tmp_path):
    pictures = [picture for index, picture in enumerate(make_frames(42)) if index % 6 != 5]
    report = interpolate_losslessly(write_clip(tmp_path / "a.mkv", pictures), dedup=True, fps=25)
    assert report.drops == 6
    assert_even_steps(read_positions(report.output)[10:-10], 1.2, tolerance=0.03)


def write_random_clip(directory, seed):
    """Write shots with random cadences and phases, longer in total than the context of a segment."""
    rng = random.Random(seed)
    frames = []
    while len(frames) < CONTEXT_FRAMES + 24:
        pictures = make_frames(rng.randint(4, 24), seed=len(frames) % 7)
        if seed == 0:
            frames += apply_pulldown(pictures)[rng.randrange(5) :]
        elif rng.random() < 0.5:
            frames += pad_frames(pictures, FILM_RATIO, rng.randrange(5))
        else:
            frames += [picture for picture in pictures for _ in range(rng.choice([0, 2, 3, *[1] * 12]))]
    if seed == 0:
        return write_interlaced_clip(directory / "a.y4m", frames)
    durations = [0.5 if seed == 1 and rng.random() < 0.05 else 1 / 30 for _ in frames]
    return write_clip(directory / "a.mkv", frames, 30, times=list(accumulate(durations, initial=0)))


@pytest.mark.parametrize("seed", range(3))
def test_resumed_job_equals_uninterrupted_one_and_keeps_the_length(tmp_path, seed):
    clip = write_random_clip(tmp_path, seed)
    options = {"dedup": seed > 0, "segment_frames": 33}
    expected = interpolate_losslessly(clip, "expected.mkv", model=CurvedMotionModel(), **options)
    with pytest.raises(KeyboardInterrupt):
        interpolate_losslessly(clip, model=CurvedMotionModel(fail_after=expected.interpolated_frames - 2), **options)
    report = interpolate_losslessly(clip, model=CurvedMotionModel(), **options)
    assert report.resumed_frames > 2 * CONTEXT_FRAMES
    assert are_frames_equal(read_frames(report.output), read_frames(expected.output))
    assert (report.repeats, report.holds, report.drops) == (expected.repeats, expected.holds, expected.drops)
    intervals = read_packet_times(report.output, video=0)
    source_intervals = read_packet_times(clip, video=0)
    assert len(intervals) == 2 * len(source_intervals)
    assert all(first[0] < second[0] for first, second in pairwise(intervals))
    assert intervals[-1][1] == pytest.approx(source_intervals[-1][1], abs=0.002)


def test_only_a_job_of_the_previous_release_resumes_without_the_stage(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", pad_frames(make_frames(20), FILM_RATIO), 30)

    def interrupt_job_without_stage(name):
        with pytest.raises(KeyboardInterrupt):
            interpolate_losslessly(clip, name, model=CrossFadeModel(fail_after=12), cadence=False, segment_frames=8)

    interrupt_job_without_stage("new.mkv")
    report = interpolate_losslessly(clip, "new.mkv", segment_frames=8)
    assert (report.resumed_frames, report.cadence) == (0, "padding")

    interrupt_job_without_stage("old.mkv")
    for path in tmp_path.glob(".old.mkv-*/*/*.json"):
        record = json.loads(path.read_text())
        del record["tally"]["events"]
        path.write_text(json.dumps(record))
    report = interpolate_losslessly(clip, "old.mkv", segment_frames=8)
    assert (report.resumed_frames, report.cadence) == (24, None)
