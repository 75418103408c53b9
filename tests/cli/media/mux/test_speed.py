"""Audio, subtitles and chapters under `--speed`, and `--mute`."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
import pytest

from mvfi_cli.common.speed_ramp import SpeedPoint, SpeedRamp
from mvfi_cli.media.mux.stream_copier import Retiming
from mvfi_cli.media.mux.time_stretcher import TimeStretcher
from tests.support.clips import (
    SAMPLE_RATE,
    AudioTrack,
    SubtitleTrack,
    make_panning_frames,
    open_container,
    read_audio,
    read_packet_times,
    run_interpolation,
    write_clip,
)

RAMP = "0:1,1:0.125,1.6:2"
CLICK_TIMES = [0.12, 0.48, 0.8, 1, 1.2, 1.52, 1.88]


def compute_output_times(source_times):
    """Integrate RAMP numerically, as a reference that is independent of SpeedRamp."""
    output_times = np.linspace(0, 4, 40_001)
    first_duration = 1 / ((1 + 0.125) / 2)
    second_duration = 0.6 / ((0.125 + 2) / 2)
    first = np.clip(output_times / first_duration, 0, 1)
    second = np.clip((output_times - first_duration) / second_duration, 0, 1)
    speeds = 1 - 0.875 * first**2 * (3 - 2 * first) + 1.875 * second**2 * (3 - 2 * second)
    return np.interp(source_times, np.cumsum(speeds) * output_times[1], output_times)


@dataclass
class ClickTrack(AudioTrack):
    """Clicks of 2 ms at CLICK_TIMES, over a quiet tone."""

    def create_packets(self, stream):
        samples = 0.05 * np.sin(2 * np.pi * 220 * np.arange(round(self.seconds * SAMPLE_RATE)) / SAMPLE_RATE)
        click = 0.8 * np.cos(np.arange(96) / 2) * np.linspace(1, 0, 96)
        for time in CLICK_TIMES:
            samples[round(time * SAMPLE_RATE) :][: len(click)] += click
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = 0
        return stream.encode(frame) + stream.encode(None)


def read_click_times(path):
    start, samples, sample_rate = read_audio(path)
    indices = np.flatnonzero(np.abs(samples) > 0.25)
    return float(start) + indices[np.diff(indices, prepend=-sample_rate) > sample_rate / 200] / sample_rate


def write_click_clip(path, codec="flac", **options):
    return write_clip(path, make_panning_frames(50, 16, 16), tracks=[ClickTrack(2, codec)], **options)


@pytest.mark.parametrize(
    ("name", "codec", "start"), [("a.mkv", "flac", 0), ("a.mp4", "aac", 0), ("a.mov", "pcm_s16le", 0.6)]
)
def test_each_click_sounds_once_at_its_ramped_time(tmp_path, name, codec, start):
    report = run_interpolation(write_click_clip(tmp_path / name, codec), speed=RAMP, start=start)
    origin, end = compute_output_times([start, 2])
    expected = compute_output_times([time for time in CLICK_TIMES if time > start]) - origin
    assert read_click_times(report.output) == pytest.approx(expected, abs=0.002)
    assert float(read_packet_times(report.output, audio=0)[-1][1]) == pytest.approx(end - origin, abs=0.025)
    assert (report.frames, report.notes) == (np.ceil(25 * (end - origin)), [])


@pytest.mark.parametrize("speed", [0.4, 2])
def test_clicks_follow_a_constant_speed(tmp_path, speed):
    output = run_interpolation(write_click_clip(tmp_path / "a.mkv"), speed=speed, fps=24).output
    assert read_click_times(output) == pytest.approx(np.array(CLICK_TIMES) / speed, abs=0.002)


def test_subtitles_and_chapters_follow_the_ramp(tmp_path):
    def add_chapter(output, stream):
        output.set_chapters([{"id": 1, "start": 500, "end": 1800, "time_base": Fraction(1, 1000), "metadata": {}}])

    tracks = [SubtitleTrack([(0.3, 0.9, "one"), (1.1, 1.9, "two")])]
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(50, 16, 16), tracks=tracks, prepare=add_chapter)
    output = run_interpolation(clip, speed=RAMP).output
    cue_times = np.array(read_packet_times(output, subtitles=0), float).ravel()
    assert cue_times == pytest.approx(compute_output_times([0.3, 0.9, 1.1, 1.9]), abs=0.001)
    with open_container(output) as container:
        (chapter,) = container.chapters()
    chapter_times = [chapter[key] * float(chapter["time_base"]) for key in ("start", "end")]
    assert chapter_times == pytest.approx(compute_output_times([0.5, 1.8]), abs=0.001)


@pytest.mark.parametrize("speed", [Fraction(1, 16), Fraction(3, 4), Fraction(8)])
def test_stretcher_keeps_pitch_level_and_exact_length(speed):
    sample_rate = 8000
    tone = np.sin(2 * np.pi * 440 * np.arange(sample_rate, dtype=np.float32) / sample_rate)
    retiming = Retiming(
        Fraction(0),
        Fraction(1),
        False,
        None,
        SpeedRamp([SpeedPoint(Fraction(0), Fraction(1)), SpeedPoint(Fraction(1), speed)]),
    )
    stretcher = TimeStretcher(retiming, sample_rate, 2, start_index=0)
    chunks = np.stack([tone, -tone], axis=1).reshape(-1, 100, 2)
    blocks = [block for index, chunk in enumerate(chunks) for block in stretcher.push_samples(100 * index, chunk)]
    samples = np.concatenate([block for _, block in [*blocks, *stretcher.flush_samples()]])
    assert len(samples) == round(sample_rate * 2 / (1 + speed))
    assert np.array_equal(samples[:, 0], -samples[:, 1])
    assert np.abs(np.fft.rfft(samples[:, 0], 2 * sample_rate)).argmax() / 2 == pytest.approx(440, abs=3)
    envelope = np.lib.stride_tricks.sliding_window_view(np.abs(samples[:, 0]), 20).max(axis=1)
    assert envelope.min() > 0.95


@pytest.mark.parametrize("suffix", [".mkv", ".y4m"])
def test_mute_drops_only_audio_and_without_a_warning(tmp_path, suffix):
    tracks = [AudioTrack(0.2), AudioTrack(0.2, "flac"), SubtitleTrack([(0, 0.1, "one")])]
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(5), tracks=tracks)
    report = run_interpolation(clip, tmp_path / f"b{suffix}", mute=True)
    with open_container(report.output) as container:
        assert [stream.type for stream in container.streams] == ["video", "subtitle"][: 2 if suffix == ".mkv" else 1]
    assert not any("audio" in warning for warning in report.notes)


@pytest.mark.parametrize("options", [{"slow": True}, {"speed": "0:1,1:0.5"}, {"speed": 3}])
def test_converted_audio_is_muxed_into_a_time_base_of_one_packet(tmp_path, options):
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(25), tracks=[AudioTrack(1), AudioTrack(1, "flac")])
    report = run_interpolation(clip, tmp_path / "b.avi", start=0.2, end=0.8, **options)
    for index in range(2):
        with open_container(report.output) as container:
            seconds = sum(frame.samples / frame.sample_rate for frame in container.decode(audio=index))
        assert seconds == pytest.approx(report.frames / 25, abs=0.04)


@pytest.mark.parametrize(("video_start", "audio_start"), [(0, 0.3), (0.3, 0)])
@pytest.mark.parametrize("speed", [1, 0.5])
def test_audio_offset_is_kept_in_a_container_without_timestamps(tmp_path, video_start, audio_start, speed):
    times = [video_start + index / 25 for index in range(26)]
    tracks = [AudioTrack(1, "pcm_s16le", start=audio_start, silent_until=0.5)]
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(25, 16, 16), times=times, tracks=tracks)
    output = run_interpolation(clip, tmp_path / "b.avi", speed=speed).output
    expected_onset = (audio_start + 0.5 - video_start) / speed
    assert read_click_times(output)[0] == pytest.approx(expected_onset, abs=0.02)
