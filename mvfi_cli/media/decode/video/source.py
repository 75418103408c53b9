"""Decoding a video file into frames with valid timestamps."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from mvfi_cli.common.options import check_frame_size
from mvfi_cli.common.timeline import Interval
from mvfi_cli.common.windows import iter_windows
from mvfi_cli.media.decode.source import Source, TimedFrame
from mvfi_cli.media.decode.video.alpha_track import merge_alpha
from mvfi_cli.media.decode.video.discontinuities import DiscontinuityCorrector
from mvfi_cli.media.decode.video.soft_telecine import equalize_pulldown_times
from mvfi_cli.media.decode.video.timestamps import repair_timestamps
from mvfi_cli.media.frames.libav import open_input, read_packets, to_fraction
from mvfi_cli.media.frames.properties import FrameSize

# The number of frames that are buffered to sort their timestamps.
_VALID_PTS_LOOKAHEAD = 4
_INVALID_PTS_LOOKAHEAD = 16  # the maximum reordering depth of H.264
# FFmpeg's native decoders ignore the alpha channel that WebM stores as side data.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class DecodedFrame(NamedTuple):
    """A frame as the decoder returns it. `pts` is in the stream's time base and has not been repaired."""

    frame: av.VideoFrame
    pts: int | None
    sample_aspect_ratio: Fraction | None
    is_corrupt: bool

    @property
    def size(self) -> FrameSize:
        return FrameSize(self.frame.width, self.frame.height, self.sample_aspect_ratio)


class SeekPoint(NamedTuple):
    """A keyframe at which decoding may begin if the requested start is at least `min_start` seconds."""

    min_start: Fraction
    packet_index: int


@dataclass(kw_only=True)
class VideoSource(Source):
    """One video stream of a file. `probe_video` creates it."""

    stream_index: int
    time_base: Fraction | None
    """None if the frames' timestamps are unusable."""
    has_valid_pts: bool
    """Whether every packet has a unique PTS, so that frame times do not depend on where decoding began."""
    seek_points: list[SeekPoint]
    is_truncated: bool
    """Whether the scan detected truncation or other corruption, so that a read error only ends the stream."""
    timestamp_offsets: list[Fraction]
    """The `DiscontinuityCorrector.offsets` of the stream."""
    play_count: int
    """How often an animation is played; 0 means indefinitely."""
    max_timestamp: int | None = None
    """Greater timestamps are corrupt and are treated as missing."""
    alpha_stream_index: int | None = None
    """The index of a separate stream that holds the alpha channel."""
    equalizes_pulldown: bool = False
    """Whether to space the frames evenly wherever a variable rate alternates between two and three fields."""

    def decode_frames(self, start: Fraction) -> Iterator[TimedFrame]:
        timing = self.timing
        usable_count = bisect_right(self.seek_points, start, key=lambda point: point.min_start)
        first_packet_index = self.seek_points[usable_count - 1].packet_index if usable_count else 0
        frames = decode_stream(self.files[0], self.stream_index, self.is_truncated, first_packet_index)
        if self.alpha_stream_index is not None:
            alpha_frames = decode_stream(self.files[0], self.alpha_stream_index, self.is_truncated)
            frames = _merge_alpha_frames(frames, alpha_frames)
        lookahead = _VALID_PTS_LOOKAHEAD if self.has_valid_pts or not self.time_base else _INVALID_PTS_LOOKAHEAD
        unrepaired = ((self._to_seconds(decoded.pts), decoded) for decoded in frames)
        repaired = repair_timestamps(unrepaired, timing.frame_duration, lookahead)
        if self.equalizes_pulldown:
            repaired = equalize_pulldown_times(repaired)
        for current, following in iter_windows(repaired, 0, 1):
            assert current
            time, decoded = current
            interval = Interval(time, following[0] if following else self._compute_end_time(time))
            precedes_gap = self.has_valid_pts and timing.is_constant_rate and interval.duration > timing.frame_duration
            yield TimedFrame(decoded.frame, interval, interval, decoded.size, decoded.is_corrupt or precedes_gap)

    def _to_seconds(self, pts: int | None) -> Fraction | None:
        if pts is None or self.time_base is None:
            return None
        if self.max_timestamp is not None and pts > self.max_timestamp:
            return None
        time = pts * self.time_base
        timing = self.timing
        if not timing.is_constant_rate:
            return time
        # Undo the container's rounding; otherwise no output time at 48 fps would equal a source time at 24 fps.
        frame_index = round((time - timing.first_frame_time) / timing.frame_duration)
        return timing.first_frame_time + frame_index * timing.frame_duration

    def _compute_end_time(self, last_frame_time: Fraction) -> Fraction:
        """Return the end of the last decoded frame, which is held for the duration of any undecodable packets."""
        end = self.timing.first_frame_time + (self.timing.duration or 0)
        return end if self.has_valid_pts and end > last_frame_time else last_frame_time + self.timing.frame_duration


def has_alpha_side_data(stream: av.VideoStream) -> bool:
    """Return whether `stream` is VP8 or VP9 with an alpha channel in its packets' side data."""
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    return tags.get("alpha_mode") == "1" and stream.codec_context.name in _ALPHA_DECODERS


def decode_stream(
    path: Path, stream_index: int, is_truncated: bool, first_packet_index: int = 0
) -> Iterator[DecodedFrame]:
    """Yield every decodable frame of stream `stream_index` of `path`, from packet `first_packet_index` on.

    An undecodable packet marks the next frame as corrupt, or the last frame if none follows. A read error is raised,
    or ends the iteration if `is_truncated`.
    """
    with open_input(path) as container:
        stream = container.streams[stream_index]
        assert isinstance(stream, av.VideoStream)
        decoder = stream.codec_context
        if has_alpha_side_data(stream):
            decoder = _create_alpha_decoder(decoder)
        decoder.thread_type = "AUTO"
        has_only_dts = container.format.name == "avi"  # FFmpeg synthesizes the PTS
        has_error = False
        pending_frame = None
        packets = islice(_read_corrected_packets(container, stream, is_truncated), first_packet_index, None)
        for packet in chain(packets, [None]):
            try:
                frames = decoder.decode(packet)
            except av.error.MemoryError:
                raise
            except av.FFmpegError:
                has_error = True
                continue
            for frame in frames:
                check_frame_size(frame.width, frame.height, path.name)
                pts = frame.dts if frame.pts is None or has_only_dts else frame.pts
                if pending_frame:
                    yield pending_frame
                aspect_ratio = to_fraction(decoder.sample_aspect_ratio)
                pending_frame = DecodedFrame(frame, pts, aspect_ratio, has_error or frame.is_corrupt)
                has_error = False
        if pending_frame:
            yield pending_frame._replace(is_corrupt=pending_frame.is_corrupt or has_error)


def _create_alpha_decoder(native_decoder: av.VideoCodecContext) -> av.VideoCodecContext:
    """Return a libvpx decoder with the color tags that `native_decoder` received from the container."""
    decoder = av.CodecContext.create(_ALPHA_DECODERS[native_decoder.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(decoder, tag, getattr(native_decoder, tag))
    return decoder


def _merge_alpha_frames(frames: Iterator[DecodedFrame], alpha_frames: Iterator[DecodedFrame]) -> Iterator[DecodedFrame]:
    for decoded in frames:
        alpha = next(alpha_frames, None)
        if alpha is None:
            yield decoded._replace(is_corrupt=True)
        else:
            merged = merge_alpha(decoded.frame, alpha.frame)
            yield decoded._replace(frame=merged, is_corrupt=decoded.is_corrupt or alpha.is_corrupt)


def _read_corrected_packets(
    container: InputContainer, stream: av.VideoStream, is_truncated: bool
) -> Iterator[av.Packet]:
    corrector = DiscontinuityCorrector(stream)
    for packet in read_packets(container, is_truncated):
        corrector.correct_packet(packet)
        if packet.stream_index == stream.index:
            yield packet
