"""One pass over a file's packets, without decoding, that collects timestamps and detects missing data."""

import zlib
from array import array
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from mvfi_cli.common.timeline import format_timestamp
from mvfi_cli.media.decode.frame_sizes import FrameSizeTracker
from mvfi_cli.media.decode.video.discontinuities import DiscontinuityCorrector
from mvfi_cli.media.decode.video.error_logs import capture_errors, has_logged_errors
from mvfi_cli.media.formats.integrity import Corruption, find_structural_corruption, has_zeroed_range
from mvfi_cli.media.frames.libav import get_time_base

# How far past the requested end packets are read: streams are loosely interleaved, and analysis needs later frames.
READ_AHEAD_SECONDS = 30
# For other formats, FFmpeg only estimates the duration.
_FORMATS_WITH_DURATION = ("matroska", "mov", "flv", "asf", "mxf")
_DURATION_TOLERANCE_SECONDS = 0.5  # audio may end after the video


class Keyframe(NamedTuple):
    """`packet_index` counts the non-empty packets of the stream."""

    pts: int
    packet_index: int


@dataclass(frozen=True)
class PacketScan:
    """A summary of the video stream's packets. Timestamps are in the stream's time base and in file order."""

    packet_count: int
    """Without packets outside the edit list."""
    pts: np.ndarray
    dts: np.ndarray
    keyframes: list[Keyframe]
    last_duration: int
    """The duration of the packet with the greatest PTS."""
    checksum: int
    """The CRC-32 of the packets and their PTS. Stored job keys depend on it."""
    corruption: str | None
    """A phrase that completes "the input ...", or None if the file is intact."""
    timestamp_offsets: list[Fraction]
    discontinuity_times: list[Fraction]
    size_tracker: FrameSizeTracker
    audio_seconds: float
    """The duration of the longest audio stream."""


def scan_packets(container: InputContainer, stream: av.VideoStream, path: Path, end: Fraction | None) -> PacketScan:
    """Read `container`, opened from `path`, to its end or to READ_AHEAD_SECONDS past `end` seconds of `stream`."""
    time_bases = [float(get_time_base(any_stream)) for any_stream in container.streams]
    max_seconds = np.inf if end is None else end + READ_AHEAD_SECONDS
    corrector = DiscontinuityCorrector(stream)
    size_tracker = FrameSizeTracker(stream, path.name)
    audio_seconds = {audio_stream.index: 0.0 for audio_stream in container.streams.audio}
    pts = array("q")
    dts = array("q")
    keyframes = []
    last_pts_and_duration = (-np.inf, 0)
    packet_count = 0
    displayed_count = 0
    checksum = 0
    bytes_read = 0
    end_seconds = 0.0
    is_corrupt = False
    is_full_scan = True
    with capture_errors(container.format.name) as logged_errors:
        try:
            for packet in container.demux():
                duration = packet.duration or 0
                if packet.pts is not None:
                    end_seconds = max(end_seconds, (packet.pts + duration) * time_bases[packet.stream_index])
                if packet.stream_index in audio_seconds:
                    audio_seconds[packet.stream_index] += duration * time_bases[packet.stream_index]
                corrector.correct_packet(packet)
                if not packet.size or packet.stream_index != stream.index:
                    continue
                # Stop only at a keyframe, where no reordered frame is outstanding.
                if packet.is_keyframe and dts and (dts[-1] - dts[0]) * time_bases[stream.index] > max_seconds:
                    is_full_scan = False
                    break
                checksum = zlib.crc32(packet, checksum)
                # MPEG-TS flags packets at every harmless concatenation; `find_structural_corruption` checks it.
                is_corrupt |= packet.is_corrupt and container.format.name != "mpegts"
                is_corrupt |= has_zeroed_range(packet, stream.codec_context)
                size_tracker.add_packet(packet)
                bytes_read = max(bytes_read, (packet.pos or 0) + packet.size)
                packet_count += 1
                if packet.is_discard:  # outside the edit list
                    continue
                displayed_count += 1
                if packet.dts is not None:
                    dts.append(packet.dts)
                if packet.pts is not None:
                    pts.append(packet.pts)
                    last_pts_and_duration = max(last_pts_and_duration, (packet.pts, duration))
                    if packet.is_keyframe:
                        keyframes.append(Keyframe(packet.pts, packet_count - 1))
        except av.FFmpegError:
            is_corrupt = True
    corruption = None
    if is_full_scan:
        corruption = _detect_truncation(container, stream, path, packet_count, end_seconds, bytes_read)
    corruption = corruption or find_structural_corruption(path, stream, None if is_full_scan else bytes_read)
    if not corruption and (is_corrupt or logged_errors or has_logged_errors(path, stream, packet_count)):
        corruption = Corruption.CORRUPT
    return PacketScan(
        packet_count=displayed_count,
        pts=np.array(pts),
        dts=np.array(dts),
        keyframes=keyframes,
        last_duration=last_pts_and_duration[1],
        checksum=zlib.crc32(pts, checksum),
        corruption=corruption,
        timestamp_offsets=corrector.offsets,
        discontinuity_times=corrector.discontinuity_times,
        size_tracker=size_tracker,
        audio_seconds=max(audio_seconds.values(), default=0.0),
    )


def _detect_truncation(
    container: InputContainer,
    stream: av.VideoStream,
    path: Path,
    packet_count: int,
    end_seconds: float,
    bytes_read: int,
) -> str | None:
    """Compare a full scan with the file's headers. Return a `PacketScan.corruption` if data is missing."""
    format_name = container.format.name.split(",")[0]
    declared_seconds = (container.duration or 0) / av.time_base
    ends_early = declared_seconds > end_seconds + _DURATION_TOLERANCE_SECONDS
    if format_name in _FORMATS_WITH_DURATION and ends_early and packet_count != stream.frames:
        times = f"{format_timestamp(end_seconds)} of {format_timestamp(declared_seconds)}"
        return f"{Corruption.TRUNCATED}: it ends at {times}"
    file_size = path.stat().st_size
    match format_name:
        case "mov":
            is_truncated = packet_count < len(stream.index_entries)
        case "avi":
            with path.open("rb") as file:
                is_truncated = file_size < int.from_bytes(file.read(8)[4:], "little")
        case "yuv4mpegpipe":
            is_truncated = bytes_read < file_size
        case _:
            is_truncated = False
    return Corruption.TRUNCATED if is_truncated else None
