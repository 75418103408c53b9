"""Audio that is re-encoded, under `--slow` or for another container, keeps its channels and its PCM format."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest

from tests.support.clips import make_panning_frames, open_container, run_interpolation, write_clip

LFE_FREQUENCY = 60


@dataclass
class MultitoneTrack:
    """An audio track with a different frequency in each channel."""

    layout: str
    codec: str = "pcm_s16le"
    sample_rate: int = 48000
    seconds: float = 0.1

    def get_frequencies(self):
        channels = av.AudioLayout(self.layout).channels
        return [LFE_FREQUENCY if channel.name == "LFE" else 300 + 120 * index for index, channel in enumerate(channels)]

    def add_stream(self, output):
        return output.add_stream(self.codec, self.sample_rate, layout=self.layout)

    def create_packets(self, stream):
        times = np.arange(round(self.seconds * self.sample_rate)) / self.sample_rate
        samples = 0.3 * np.sin(2 * np.pi * np.outer(times, self.get_frequencies()))
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1).astype(np.float32), "flt", self.layout)
        frame.sample_rate = self.sample_rate
        frame.time_base = Fraction(1, self.sample_rate)
        frame.pts = 0
        return stream.encode(frame) + stream.encode(None)


def analyze_channels(path):
    """Return the codec name, the layout, and each channel's dominant frequency (None for silence)."""
    with open_container(path) as container:
        codec_name = container.streams.audio[0].codec_context.codec.canonical_name
        frames = [frame for packet in container.demux(audio=0) if packet.size for frame in packet.decode()]
    layout = frames[0].layout
    resampler = av.AudioResampler("flt")
    blocks = [block.to_ndarray() for frame in frames for block in resampler.resample(frame)]
    samples = np.concatenate(blocks, axis=1).reshape(-1, layout.nb_channels)
    peaks = np.abs(np.fft.rfft(samples, axis=0)).argmax(axis=0) * frames[0].sample_rate / len(samples)
    is_audible = samples.std(axis=0) > 0.05
    frequencies = [60 * round(peak / 60) if is_audible[index] else None for index, peak in enumerate(peaks)]
    return codec_name, layout, frequencies


def get_speaker_frequencies(layout, frequencies):
    names = [channel.name for channel in layout.channels]
    if "BL" not in names:
        names = [{"SL": "BL", "SR": "BR"}.get(name, name) for name in names]
    return {name: frequency for name, frequency in zip(names, frequencies, strict=True) if frequency}


@pytest.mark.parametrize(
    ("layout", "suffix"),
    [
        *product(["2.1", "quad"], [".mp4", ".mkv", ".webm", ".m2ts"]),
        *product(["4.0", "5.1(side)", "6.1"], [".webm"]),
        *product(["7.1"], [".mkv", ".ts", ".m2ts"]),
        ("5.1", ".flv"),
    ],
)
def test_each_channel_keeps_its_speaker_position(tmp_path, layout, suffix):
    track = MultitoneTrack(layout)
    clip = write_clip(tmp_path / "a.mov", make_panning_frames(5), tracks=[track])
    _, output_layout, frequencies = analyze_channels(run_interpolation(clip, tmp_path / f"b{suffix}", slow=True).output)
    if output_layout.name == f"{output_layout.nb_channels} channels":  # Matroska stores no layout for PCM
        assert layout in ("5.1(side)", "7.1")
        assert frequencies == track.get_frequencies()
    else:
        expected = get_speaker_frequencies(av.AudioLayout(layout), track.get_frequencies())
        assert get_speaker_frequencies(output_layout, frequencies) == expected


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize("layout", ["hexadecagonal", "16 channels"])
def test_discrete_channels_keep_their_order(tmp_path, layout, suffix):
    track = MultitoneTrack(layout)
    clip = write_clip(tmp_path / "a.mov", make_panning_frames(5), tracks=[track])
    assert (
        analyze_channels(run_interpolation(clip, tmp_path / f"b{suffix}", slow=True).output)[2]
        == track.get_frequencies()
    )


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mov", "pcm_s24be"), ("a.mkv", "pcm_f32le"), ("a.avi", "pcm_s16le"), ("a.mp4", "pcm_s16be"), ("a.mp4", "alac")],
)
def test_slow_motion_keeps_a_lossless_codec(tmp_path, name, codec):
    track = MultitoneTrack("stereo", codec)
    report = run_interpolation(write_clip(tmp_path / name, make_panning_frames(5), tracks=[track]), slow=True)
    assert analyze_channels(report.output)[::2] == (codec, track.get_frequencies())
    assert report.notes == []


def test_layout_change_is_reported(tmp_path):
    clip = write_clip(tmp_path / "a.mov", make_panning_frames(5), tracks=[MultitoneTrack("2.1")])
    (warning,) = run_interpolation(clip, tmp_path / "b.webm").notes
    assert "2.1 layout is padded to 5.1" in warning


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize("sample_rate", [1, 10])
def test_slow_motion_accepts_very_low_sample_rates(tmp_path, sample_rate, suffix):
    track = MultitoneTrack("mono", sample_rate=sample_rate, seconds=2)
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(4), rate=2, tracks=[track])
    with open_container(run_interpolation(clip, tmp_path / f"b{suffix}", slow=True).output) as container:
        seconds = sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))
    assert seconds == pytest.approx(4, abs=0.2)


def test_track_that_changes_from_stereo_to_surround_keeps_all_channels(tmp_path):
    tracks = [MultitoneTrack("stereo", "ac3", seconds=0.4), MultitoneTrack("5.1(side)", "ac3", seconds=1.2)]
    parts = [
        write_clip(tmp_path / "part.ts", make_panning_frames(round(25 * track.seconds)), tracks=[track]).read_bytes()
        for track in tracks
    ]
    clip = tmp_path / "a.ts"
    clip.write_bytes(b"".join(parts))
    assert analyze_channels(run_interpolation(clip, tmp_path / "b.webm").output)[2] == tracks[1].get_frequencies()
