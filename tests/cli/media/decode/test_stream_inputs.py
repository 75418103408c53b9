"""Stream selection, pauses and discontinuities, corrupt timestamps, and frame sizes that change."""

from fractions import Fraction
from pathlib import Path

import av
import pytest
from av.stream import Disposition

from mvfi_cli.common.options import Options
from mvfi_cli.interpolation.job import Job
from mvfi_models.errors import MvfiError
from tests.support.clips import (
    AudioTrack,
    make_panning_frames,
    read_frame_times,
    read_frames,
    read_packet_times,
    run_interpolation,
    to_video_frame,
    write_clip,
)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("tracks", "expected_width"),
    [
        ([(32, 12, True), (64, 2, False)], 32),
        ([(64, 12, False), (32, 12, True)], 32),
        ([(64, 2, True), (32, 12, False)], 32),
        ([(32, 12, True), (64, 12, True)], 64),
    ],
)
def test_default_video_stream_is_interpolated(name, tracks, expected_width):
    with av.open(name, "w") as output:
        streams = [output.add_stream("libx264", 25, width=width, height=32) for width, _, _ in tracks]
        for stream, (_, _, is_default) in zip(streams, tracks, strict=True):
            stream.disposition = Disposition.default.value if is_default else 0
        for stream, (width, frame_count, _) in zip(streams, tracks, strict=True):
            for array in make_panning_frames(frame_count, width, 32):
                output.mux(stream.encode(to_video_frame(array, "yuv420p")))
            output.mux(stream.encode(None))
    frames = read_frames(run_interpolation(name).output)
    assert (frames[0].width, len(frames)) == (expected_width, 24)


def get_source_frame_offsets(output):
    times = read_frame_times(output)
    return [float(time - times[0]) for time in times[::2]]


@pytest.mark.parametrize("b_frames", ["0", "3"])
@pytest.mark.parametrize(
    "times",
    [[index / 25 + (12 if index >= 10 else 0) for index in range(21)], [15 * index for index in range(21)]],
    ids=["pause", "time-lapse"],
)
def test_pause_in_a_transport_stream_is_preserved(times, b_frames):
    report = run_interpolation(
        write_clip("a.ts", make_panning_frames(20), times=times, options={"bf": b_frames}), "b.mp4"
    )
    assert get_source_frame_offsets(report.output) == pytest.approx(times[:-1], abs=1e-3)
    assert report.notes == []


@pytest.mark.parametrize(("suffix", "offset"), [("ts", 0), ("ts", 100), ("m2ts", 100), ("ts", 20000)])
def test_discontinuity_between_recordings_is_removed_and_reported(suffix, offset):
    parts = []
    for start in (0, offset):
        times = [1 + start + index / 25 for index in range(26)]
        audio = AudioTrack(0.96, "ac3", start=1 + start)
        parts.append(write_clip(f"part.{suffix}", make_panning_frames(25), times=times, tracks=[audio]).read_bytes())
    Path(f"a.{suffix}").write_bytes(b"".join(parts))
    report = run_interpolation(f"a.{suffix}", "b.mkv")
    assert get_source_frame_offsets(report.output) == pytest.approx([index / 25 for index in range(50)])
    assert read_packet_times(report.output, audio=0)[-1][1] < 2.1
    (warning,) = report.notes
    assert "discontinuous at 0:0" in warning


@pytest.mark.parametrize("last_time", [10**5, 10**9, 10**15])
@pytest.mark.parametrize(("options", "frame_count"), [({}, 20), ({"fps": 60}, 24)])
def test_corrupt_last_timestamp_is_repaired_and_reported(last_time, options, frame_count):
    with av.open(write_clip("valid.mkv", make_panning_frames(10))) as source, av.open("a.mkv", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        packets[-1].pts = packets[-1].dts = 1000 * last_time
        for packet in packets:
            packet.stream = stream
            output.mux(packet)
    report = run_interpolation("a.mkv", "b.mp4", **options)
    assert report.frames == frame_count
    assert read_frame_times("b.mp4")[-1] < Fraction(2, 5)
    assert "corrupt timestamps" in report.notes[0]


def test_output_frame_count_is_bounded():
    write_clip("a.mkv", make_panning_frames(6), times=[0, 1, 2, 9000, 9001, 9002, 9003])
    with pytest.raises(MvfiError, match="would have 540180; the limit is 20000"):
        run_interpolation("a.mkv", fps=60)


def write_joined_clip(name, codec, parts):
    """Remux separately encoded parts of (width, height, frame count) into one stream."""
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    suffix = "ts" if codec in ("libx264", "libx265", "mpeg2video") else "mkv"
    options = {"x265-params": "log-level=none"} if codec == "libx265" else None
    frame_offset = 0
    with av.open(name, "w") as output:
        for width, height, frame_count in parts:
            part = write_clip(
                f"part.{suffix}", make_panning_frames(frame_count, width, height), 25, codec, pix_fmt, options=options
            )
            with av.open(part) as source:
                if not frame_offset:
                    stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
                shift = round(frame_offset / 25 / float(source.streams.video[0].time_base))
                shift -= source.streams.video[0].start_time
                for packet in (packet for packet in source.demux() if packet.size):
                    packet.pts += shift
                    packet.dts += shift
                    packet.stream = stream
                    output.mux(packet)
            frame_offset += frame_count


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.ts", "libx264"),
        ("a.mp4", "libx264"),
        ("a.ts", "libx265"),
        ("a.ts", "mpeg2video"),
        ("a.webm", "libvpx"),
        ("a.webm", "libvpx-vp9"),
        ("a.mkv", "libsvtav1"),
        ("a.mkv", "mjpeg"),
    ],
)
def test_largest_substantial_size_is_chosen_before_work_starts(name, codec):
    write_joined_clip(name, codec, [(64, 64, 20), (128, 72, 15), (256, 144, 3)])
    plan = Job([name], "b.mkv", Options()).plan
    assert (plan.properties.width, plan.properties.height) == (128, 72)
    assert "the input changes its size; every frame is fitted to 128x72" in plan.source.warnings
    assert Job([name], "b.mkv", Options.from_keywords(end=0.5)).plan.properties.width == 64
