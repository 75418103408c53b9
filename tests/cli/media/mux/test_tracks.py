"""Audio, subtitles, attachments, chapters and tags are copied or converted, and stay in sync with the video."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from av.stream import Disposition

from mvfi_cli.media.mux.tracks import StreamAction, Track, TrackType, resolve_stream_actions
from tests.support.clips import (
    AudioTrack,
    SubtitleTrack,
    make_panning_frames,
    open_container,
    read_audio,
    read_frame_times,
    read_packet_times,
    run_interpolation,
    write_clip,
    write_image,
)
from tests.support.fake_model import CrossFadeModel

CUES = [(0.2, 0.6, "un"), (1.0, 1.6, "deux")]
CHAPTER_MILLISECONDS = {"one": (0, 800), "two": (800, 2000)}


@dataclass
class Attachment:
    """An attached file, with the interface of `write_clip`'s tracks."""

    filename: str
    mime_type: str
    content: bytes

    def add_stream(self, output):
        return output.add_attachment(self.filename, self.mime_type, self.content)

    def create_packets(self, stream):
        return []


class StreamSummary(NamedTuple):
    stream_type: str
    language: str | None
    disposition: Disposition
    filename: str | None


def add_tags_and_chapters(output, stream):
    output.metadata.update(title="Été", DIRECTOR="nobody")
    output.set_chapters(
        [
            {"id": number, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for number, (title, (start, end)) in enumerate(CHAPTER_MILLISECONDS.items(), 1)
        ]
    )


@pytest.fixture
def multitrack_clip(tmp_path):
    """A Matroska file of 2 seconds with audio, subtitles, a font, cover art, chapters and tags."""
    cover = write_image(tmp_path / "art" / "cover.png", make_panning_frames(1)[0]).read_bytes()
    tracks = [
        AudioTrack(2),
        AudioTrack(2, "ac3", language="deu"),
        SubtitleTrack(CUES, forced=True),
        SubtitleTrack([], "spa"),
        Attachment("font.ttf", "font/ttf", b"a font"),
        Attachment("cover.png", "image/png", cover),
    ]
    return write_clip(tmp_path / "film.mkv", make_panning_frames(50), tracks=tracks, prepare=add_tags_and_chapters)


def read_chapters(path):
    """Return each chapter's title, start and end, in seconds."""
    chapters = []
    with open_container(path) as container:
        for chapter in container.chapters():
            time_base = Fraction(chapter["time_base"].numerator, chapter["time_base"].denominator)
            start, end = (float(chapter[key] * time_base) for key in ("start", "end"))
            chapters.append((chapter["metadata"]["title"], start, end))
    return chapters


def read_cue_times(path):
    return [(float(start), float(end)) for start, end in read_packet_times(path, subtitles=0)]


def read_audio_payloads(path, track_index=0):
    with open_container(path) as container:
        return [bytes(packet) for packet in container.demux(audio=track_index)]


def summarize_streams(path):
    with open_container(path) as container:
        return [
            StreamSummary(stream.type, stream.language, stream.disposition, stream.metadata.get("filename"))
            for stream in container.streams
        ]


def measure_tone_onset(path):
    """Return the seconds from the first video frame to the beginning of the tone."""
    start, samples, sample_rate = read_audio(path)
    return float(start - read_frame_times(path)[0]) + np.argmax(np.abs(samples) > 0.2) / sample_rate


def measure_pitch(samples, sample_rate):
    return np.abs(np.fft.rfft(samples)).argmax() * sample_rate / len(samples)


def test_matroska_preserves_all_tracks_and_metadata(multitrack_clip):
    report = run_interpolation(multitrack_clip)
    assert report.notes == []
    assert summarize_streams(report.output) == summarize_streams(multitrack_clip)
    for track_index in (0, 1):
        assert read_audio_payloads(report.output, track_index) == read_audio_payloads(multitrack_clip, track_index)
    assert read_cue_times(report.output) == read_cue_times(multitrack_clip)
    assert read_chapters(report.output) == read_chapters(multitrack_clip)
    with open_container(report.output) as container:
        assert (container.metadata["title"], container.metadata["DIRECTOR"]) == ("Été", "nobody")
        assert container.streams.attachments[0].data == b"a font"


def test_mp4_losses_are_reported_before_inference(multitrack_clip, tmp_path):
    model = CrossFadeModel()
    events = []
    report = run_interpolation(
        multitrack_clip, tmp_path / "b.mp4", model, on_note=lambda text: events.append((text, model.prepare_count))
    )
    assert events == [(warning, 0) for warning in report.notes]
    assert any("font.ttf" in warning and "cannot be kept" in warning for warning in report.notes)
    assert any("converted to mov_text" in warning for warning in report.notes)
    assert set(read_cue_times(report.output)) >= {(0.2, 0.6), (1.0, 1.6)}
    assert read_chapters(report.output) == read_chapters(multitrack_clip)
    covers = [stream for stream in summarize_streams(report.output) if stream.disposition & Disposition.attached_pic]
    assert len(covers) == 1


def test_subtitles_and_cover_survive_mp4_round_trip(multitrack_clip, tmp_path):
    mp4_path = run_interpolation(multitrack_clip, tmp_path / "b.mp4").output
    assert run_interpolation(mp4_path).notes == []
    output = run_interpolation(mp4_path, tmp_path / "c.mkv").output
    video_start = float(read_frame_times(output)[0])  # the audio's priming samples may precede it
    assert np.array(read_cue_times(output)) - video_start == pytest.approx(np.array(read_cue_times(multitrack_clip)))
    with open_container(output) as container:
        assert b"deux" in b"".join(map(bytes, container.demux(subtitles=0)))
        assert container.streams.video[1].disposition & Disposition.attached_pic


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.webm", "b.ts", "b.mov"])
@pytest.mark.parametrize(("video_start", "audio_start"), [(0, 0.15), (0.32, 0), (10, 10.15)])
def test_audio_offset_is_preserved(tmp_path, name, video_start, audio_start):
    times = [video_start + index / 25 for index in range(11)]
    tracks = [AudioTrack(0.5, "flac", start=audio_start)]
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(10), times=times, tracks=tracks)
    output = run_interpolation(clip, tmp_path / name).output
    assert measure_tone_onset(output) == pytest.approx(audio_start - video_start, abs=0.003)
    assert read_frame_times(output)[0] < 2


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.webm"])
@pytest.mark.parametrize("slow", [False, True])
def test_audio_stays_in_sync_with_start_option(tmp_path, name, slow):
    clip = write_clip(tmp_path / "a.mp4", make_panning_frames(75), tracks=[AudioTrack(3, silent_until=2.5)])
    output = run_interpolation(clip, tmp_path / name, factor=4, start=1, slow=slow).output
    assert measure_tone_onset(output) == pytest.approx(1.5 * (4 if slow else 1), abs=0.08 if slow else 0.003)


@pytest.mark.parametrize("factor", [2, 8])
def test_slow_motion_stretches_audio_subtitles_and_chapters(multitrack_clip, factor):
    output = run_interpolation(multitrack_clip, factor=factor, slow=True).output
    _, samples, sample_rate = read_audio(output)
    assert len(samples) / sample_rate == pytest.approx(2 * factor, abs=0.05 * factor)
    assert measure_pitch(samples, sample_rate) == pytest.approx(440, abs=3)
    assert read_cue_times(output) == pytest.approx(factor * np.array(read_cue_times(multitrack_clip)))
    assert read_chapters(output)[1] == ("two", 0.8 * factor, 2.0 * factor)
    assert summarize_streams(output) == summarize_streams(multitrack_clip)


def test_time_range_trims_every_track(multitrack_clip):
    output = run_interpolation(multitrack_clip, start=0.4, end=1.2).output
    video_start = float(read_frame_times(output)[0])
    audio_times = read_packet_times(output, audio=0)
    assert np.array(read_cue_times(output)) - video_start == pytest.approx(np.array([(0, 0.2), (0.6, 0.8)]))
    assert read_chapters(output) == [("one", 0, 0.4), ("two", 0.4, 0.8)]
    assert (float(audio_times[0][0]), float(audio_times[-1][1])) == pytest.approx((0, 0.8), abs=0.04)


@pytest.mark.parametrize(("audio_codec", "expected_suffix"), [("mp3", ".mp4"), ("pcm_s16le", ".mkv")])
def test_default_container_is_mp4_unless_tracks_require_mkv(tmp_path, audio_codec, expected_suffix):
    clip = write_clip(tmp_path / "a.avi", make_panning_frames(10), codec="mpeg4", tracks=[AudioTrack(0.4, audio_codec)])
    report = run_interpolation(clip)
    assert (report.output, report.notes) == (str(tmp_path / f"a.x2{expected_suffix}"), [])
    assert b"".join(read_audio_payloads(report.output)) == b"".join(read_audio_payloads(clip))


def test_timecode_is_converted_to_output_rate(tmp_path):
    def set_timecode(output, stream):
        stream.metadata["timecode"] = "01:02:03:10"

    report = run_interpolation(write_clip(tmp_path / "a.mov", make_panning_frames(3), prepare=set_timecode))
    with open_container(report.output) as container:
        assert container.streams.video[0].metadata["timecode"] == "01:02:03:20"
        assert (len(container.streams), report.notes) == (2, [])


def test_concatenated_transport_streams_stay_in_sync(tmp_path):
    part = write_clip(tmp_path / "part.ts", make_panning_frames(25), tracks=[AudioTrack(0.96, "mp2")])
    clip = tmp_path / "a.ts"
    clip.write_bytes(part.read_bytes() * 3)
    output = run_interpolation(clip).output
    frame_times = read_frame_times(output)
    audio_starts = [start for start, _ in read_packet_times(output, audio=0)]
    assert [time - frame_times[0] for time in frame_times] == [Fraction(index, 50) for index in range(150)]
    assert [start - audio_starts[0] for start in audio_starts[:: len(audio_starts) // 3]] == [0, 1, 2]


def test_non_utf8_tag_is_copied_byte_for_byte(tmp_path):
    def set_title(output, stream):
        output.metadata["title"] = "CAFE!"

    latin1_title = b"caf\xe9!"
    clip = write_clip(tmp_path / "a.mkv", make_panning_frames(2), prepare=set_title)
    clip.write_bytes(clip.read_bytes().replace(b"CAFE!", latin1_title))
    report = run_interpolation(clip)
    assert report.notes == []
    with open_container(report.output) as container:
        assert container.metadata["title"].encode("utf-8", "surrogateescape") == latin1_title


def test_gap_in_video_only_is_not_a_discontinuity(tmp_path):
    times = [index / 25 + (12 if index > 4 else 0) for index in range(11)]
    tracks = [AudioTrack(12.4, "mp2")]
    clip = write_clip(tmp_path / "a.ts", make_panning_frames(10), times=times, tracks=tracks, options={"bf": "0"})
    output_times = read_frame_times(run_interpolation(clip).output)
    assert float(output_times[10] - output_times[0]) == pytest.approx(times[5])


def test_resolve_stream_actions_needs_few_probes_for_many_tracks():
    candidate_actions = (StreamAction.COPY, StreamAction.CONVERT, StreamAction.DROP)
    tracks = [Track(index, TrackType.AUDIO, "flac", "", candidate_actions) for index in range(100)]
    probe_count = 0

    def can_mux(candidates):
        nonlocal probe_count
        probe_count += 1
        actions = [track.action for track in candidates]
        return StreamAction.COPY not in actions and actions.count(StreamAction.CONVERT) <= 70

    resolved_actions = [track.action for track in resolve_stream_actions(tracks, can_mux)]
    assert resolved_actions == [StreamAction.CONVERT] * 70 + [StreamAction.DROP] * 30
    assert probe_count < 40


def test_one_corrupt_track_does_not_drop_similar_tracks():
    tracks = [Track(index, TrackType.SUBTITLE, "ass", "", (StreamAction.COPY, StreamAction.DROP)) for index in range(5)]
    resolved_tracks = resolve_stream_actions(tracks, lambda candidates: tracks[1] not in candidates)
    assert [track.index for track in resolved_tracks if track.action is StreamAction.DROP] == [1]
