"""Copying an input stream other than the interpolated video to the output, with its timestamps mapped."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream

from mvfi_cli.common.speed_ramp import NO_RAMP, SpeedRamp
from mvfi_cli.common.timeline import round_half_up
from mvfi_cli.media.encode.containers import MILLISECOND
from mvfi_cli.media.frames.libav import get_time_base

_COVER_FILE_TYPES = {"png": ("png", "image/png"), "mjpeg": ("jpg", "image/jpeg")}  # extension and MIME type by codec


@dataclass(frozen=True)
class Retiming:
    """The mapping from source seconds to output seconds."""

    zero_time: Fraction
    """The source time that maps to output time 0."""
    stretch: Fraction
    """Output seconds per source second: above 1 in slow motion."""
    is_start_trimmed: bool
    """Whether packets before `zero_time` are dropped. If not, they are encoder priming and must be kept."""
    stop: Fraction | None
    """The source time at which the output ends, or None for the end of the input."""
    ramp: SpeedRamp = NO_RAMP
    """A changing speed, which applies in addition to `stretch`."""
    requires_aligned_start: bool = False
    """Whether the container stores no offsets, as AVI does not, so that every track must begin at `zero_time`."""

    @property
    def changes_speed(self) -> bool:
        return self.stretch != 1 or self.ramp != NO_RAMP

    @cached_property
    def _playback_zero_time(self) -> Fraction:
        return self.ramp.to_playback_time(self.zero_time)

    def to_output_time(self, source_time: Fraction) -> Fraction:
        """Return the output time of `source_time`. It is negative before `zero_time`."""
        return (self.ramp.to_playback_time(source_time) - self._playback_zero_time) * self.stretch

    def to_source_time(self, output_time: Fraction) -> Fraction:
        """Return the source time of `output_time`."""
        return self.ramp.to_source_time(self._playback_zero_time + output_time / self.stretch)

    def is_past_stop(self, source_time: Fraction) -> bool:
        """Return whether `source_time` is at or after the end of the output."""
        return self.stop is not None and source_time >= self.stop

    def clamp_to_stop(self, source_time: Fraction) -> Fraction:
        """Return the earlier of `source_time` and `stop`."""
        return source_time if self.stop is None else min(source_time, self.stop)

    def map_interval(self, start: Fraction, end: Fraction) -> tuple[Fraction, Fraction] | None:
        """Return a subtitle's or chapter's interval, clipped, in output seconds; None if it is outside the output."""
        if (start < self.zero_time and end <= self.zero_time) or self.is_past_stop(start):
            return None
        clipped_start = max(start, self.zero_time)
        clipped_end = max(start, self.clamp_to_stop(end))
        return self.to_output_time(clipped_start), self.to_output_time(clipped_end)


class PacketStamper:
    """Assigns packets to one output stream and gives them timestamps that its muxer accepts."""

    def __init__(self, output_stream: Stream) -> None:
        self._output_stream = output_stream
        # All muxers reject a decreasing DTS, and all but Matroska's a repeated one.
        self._min_dts_increment = 0 if output_stream.container.format.name in ("matroska", "webm") else 1
        self._last_dts: int | None = None

    def retime_packet(
        self, packet: av.Packet, start: Fraction, end: Fraction, decode_delay: Fraction = Fraction(0)
    ) -> av.Packet:
        """Modify and return `packet`. All times are output seconds; the DTS is `decode_delay` before `start`."""
        time_base = get_time_base(self._output_stream)
        dts = round_half_up((start - decode_delay) / time_base)
        if self._last_dts is not None:
            dts = max(dts, self._last_dts + self._min_dts_increment)
        start_pts = round_half_up(start / time_base)
        packet.stream = self._output_stream
        packet.time_base = time_base
        packet.pts = max(start_pts, dts)
        packet.dts = dts
        packet.duration = round_half_up(end / time_base) - start_pts
        self._last_dts = dts
        return packet


def get_reorder_delay(packet: av.Packet) -> int:
    """Return the PTS of `packet` minus its DTS, or 0 if either is unset."""
    return 0 if packet.pts is None or packet.dts is None else packet.pts - packet.dts


class StreamCopier:
    """Copies the packets of `input_stream` to `output_stream`. Subclasses transcode them."""

    def __init__(self, input_stream: Stream, output_stream: Stream, retiming: Retiming) -> None:
        self.output_stream = output_stream
        self.has_written_packets = False
        self.has_decode_errors = False
        self._input_stream = input_stream
        self._retiming = retiming
        self._stamper = PacketStamper(output_stream)
        self._next_start = retiming.zero_time
        """The source time that is assumed for a packet or frame without a timestamp."""

    def process_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Yield the output packets for one input `packet`. None flushes the stream."""
        if packet is None:
            return
        start, end = self._read_packet_interval(packet)
        retiming = self._retiming
        if self._input_stream.type == "subtitle":
            if display_interval := retiming.map_interval(start, end):
                yield self._stamper.retime_packet(packet, *display_interval)
            return
        is_trimmed = retiming.is_start_trimmed or retiming.requires_aligned_start
        is_before_start = is_trimmed and (start + end) / 2 < retiming.zero_time
        if is_before_start or retiming.is_past_stop(start):
            return
        output_start = retiming.to_output_time(start)
        decode_time = retiming.to_output_time(start - get_reorder_delay(packet) * get_time_base(packet))
        yield self._stamper.retime_packet(
            packet, output_start, retiming.to_output_time(end), output_start - decode_time
        )

    def _read_packet_interval(self, packet: av.Packet) -> tuple[Fraction, Fraction]:
        """Return the start and end of `packet` in source seconds, and advance `_next_start`."""
        time_base = get_time_base(packet)
        timestamp = packet.dts if packet.pts is None else packet.pts
        start = self._next_start if timestamp is None else timestamp * time_base
        self._next_start = start + (packet.duration or 0) * time_base
        return start, self._next_start


class SubtitleConverter(StreamCopier):
    """Transcodes text subtitles with the subtitle encoder named `encoder`."""

    def __init__(self, input_stream: Stream, output: OutputContainer, encoder: str, retiming: Retiming) -> None:
        output_stream = output.add_stream(encoder)
        assert isinstance(input_stream, SubtitleStream) and isinstance(output_stream, SubtitleStream)
        self._decoder = input_stream.codec_context
        self._encoder = output_stream.codec_context
        self._decoder.open(strict=False)
        self._encoder.subtitle_header = self._decoder.subtitle_header
        self._encoder.time_base = MILLISECOND
        output_stream.time_base = MILLISECOND
        super().__init__(input_stream, output_stream, retiming)

    def process_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is None:
            return
        display_interval = self._retiming.map_interval(*self._read_packet_interval(packet))
        if display_interval is None:
            return
        try:
            if subtitle := self._decoder.decode2(packet):
                yield self._stamper.retime_packet(self._encoder.encode_subtitle(subtitle), *display_interval)
        except av.FFmpegError:
            self.has_decode_errors = True


class CoverCopier(StreamCopier):
    """Copies cover art as MP4 stores it: a stream of one image without a duration."""

    _is_copied = False

    def process_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is not None and not self._is_copied:
            self._is_copied = True
            yield self._stamper.retime_packet(packet, Fraction(0), Fraction(0))


def attach_cover(input_stream: Stream, image: bytes, output: OutputContainer) -> None:
    """Add cover art as an attachment, as Matroska stores it. As a stream it would become a second video track."""
    assert input_stream.codec_context
    extension, mime_type = _COVER_FILE_TYPES.get(input_stream.codec_context.name, _COVER_FILE_TYPES["mjpeg"])
    tags = {"filename": f"cover.{extension}", "mimetype": mime_type} | dict(input_stream.metadata)
    output.add_attachment(tags["filename"], tags["mimetype"], image).metadata.update(tags)
