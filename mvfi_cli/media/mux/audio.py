"""Transcoding audio: time-stretched at constant pitch for another speed, or for a container that lacks its codec."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from mvfi_cli.common.timeline import round_half_up
from mvfi_cli.media.frames.libav import Filter, FilterChain, get_time_base
from mvfi_cli.media.mux.audio_encoding import MIN_SAMPLE_RATE, AudioEncoding
from mvfi_cli.media.mux.stream_copier import Retiming, StreamCopier
from mvfi_cli.media.mux.time_stretcher import TimeStretcher

_STRETCHER_FORMAT = "flt"
_RESAMPLER_PADDING_SAMPLES = 128


class _FrameFormat(NamedTuple):
    sample_format: str
    layout: str
    sample_rate: int


class AudioConverter(StreamCopier):
    """Decodes, filters and encodes one audio track. Packets that cannot be decoded become silence."""

    def __init__(
        self, input_stream: av.AudioStream, output: OutputContainer, encoding: AudioEncoding, retiming: Retiming
    ) -> None:
        self._encoding = encoding
        self._decoder = input_stream.codec_context
        self._audio_stream = encoding.add_stream(output)
        super().__init__(input_stream, self._audio_stream, retiming)
        self._first_packet_time: Fraction | None = None
        self._input_format: _FrameFormat | None = None
        self._filter_chain: FilterChain | None = None
        self._filter_origin = Fraction(0)
        """The source time that has PTS 0 in `_filter_chain`."""
        self._is_validated = False
        self._next_sample_index = 0
        """The index of the next filtered sample. These indices count from `retiming.zero_time`, before stretching."""
        self._end_sample_index = 0
        """The index at which the audio that has been decoded so far ends."""
        self._stretcher: TimeStretcher | None = None

    def process_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        retiming = self._retiming
        if self._first_packet_time is None and packet is not None and packet.pts is not None:
            self._first_packet_time = packet.pts * get_time_base(packet)
        for frame in self._decode_packet(packet):
            start = self._next_start if frame.pts is None else frame.pts * get_time_base(self._input_stream)
            end = start + Fraction(frame.samples, frame.sample_rate)
            self._next_start = end
            if end <= retiming.zero_time or retiming.is_past_stop(start):
                continue
            frame_format = _get_frame_format(frame)
            if frame_format != self._input_format:  # broadcasts switch between stereo and surround
                yield from self._flush_filters()
                self._restart_filters(frame_format, start)
            self._end_sample_index = self._to_sample_index(retiming.clamp_to_stop(end))
            frame.pts = round_half_up((start - self._filter_origin) * frame.sample_rate)
            frame.time_base = Fraction(1, frame.sample_rate)
            yield from self._filter_frame(frame)
        if packet is None:
            yield from self._flush_filters()
            if self._stretcher:
                yield from self._encode_blocks(self._stretcher.flush_samples())
            yield from self._encode_frame(None)

    def validate_filters(self, packet: av.Packet) -> None:
        """Raise PyAV's error if the filters reject the track's first decoded frame. Nothing is encoded."""
        if self._is_validated:
            return
        if frames := self._decode_packet(packet):
            self._build_filter_chain(_get_frame_format(frames[0]))
            self._is_validated = True

    def _decode_packet(self, packet: av.Packet | None) -> list[av.AudioFrame]:
        try:
            return self._decoder.decode(packet)
        except av.FFmpegError:
            self.has_decode_errors = True
            return []  # aresample fills the gap with silence

    def _to_sample_index(self, source_time: Fraction) -> int:
        return round_half_up((source_time - self._retiming.zero_time) * self._encoding.sample_rate)

    def _restart_filters(self, frame_format: _FrameFormat, start: Fraction) -> None:
        if self._input_format is None and self._first_packet_time is not None:
            start = min(start, self._first_packet_time)  # a decoder may return no frames for its first packets
        if self._retiming.requires_aligned_start:  # aresample fills the offset with silence
            start = self._retiming.zero_time + Fraction(self._next_sample_index, self._encoding.sample_rate)
        self._filter_origin = max(start, self._retiming.zero_time)
        self._input_format = frame_format
        self._next_sample_index = max(self._next_sample_index, self._to_sample_index(self._filter_origin))
        self._filter_chain = self._build_filter_chain(frame_format)
        if self._retiming.changes_speed and self._stretcher is None:
            channel_count = self._audio_stream.codec_context.layout.nb_channels
            self._stretcher = TimeStretcher(
                self._retiming, self._encoding.sample_rate, channel_count, self._next_sample_index
            )

    def _build_filter_chain(self, frame_format: _FrameFormat) -> FilterChain:
        sample_format, layout, sample_rate = frame_format
        is_rate_too_low = sample_rate < MIN_SAMPLE_RATE
        filters: list[Filter] = []
        if is_rate_too_low:  # aresample discards input that is shorter than its filter kernel
            filters.append(("apad", f"pad_len={_RESAMPLER_PADDING_SAMPLES}"))
        # Fill gaps and drop samples before PTS 0, so that the sample count determines the timestamps.
        filters.append(("aresample", "async=1:min_hard_comp=0.02:first_pts=0"))
        filters += self._encoding.mapping.build_filters(layout)
        if is_rate_too_low:  # short frames let `_filter_frame` trim the padding precisely
            filters += [("aresample", str(MIN_SAMPLE_RATE)), ("asetnsamples", "n=256:p=0")]
        encoder = self._audio_stream.codec_context
        assert encoder.format
        output_format = _STRETCHER_FORMAT if self._retiming.changes_speed else encoder.format.name
        filters.append(("aformat", f"f={output_format}:r={self._encoding.sample_rate}:cl={encoder.layout.name}"))
        buffer_arguments = (
            f"sample_fmt={sample_format}:channel_layout={layout}:sample_rate={sample_rate}:time_base=1/{sample_rate}"
        )
        return FilterChain(("abuffer", buffer_arguments), filters)

    def _flush_filters(self) -> Iterator[av.Packet]:
        if self._filter_chain:
            yield from self._filter_frame(None)

    def _filter_frame(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        """Filter, stretch and encode `frame`. None flushes the filters, and drops the padding that they added."""
        assert self._filter_chain
        for filtered_frame in self._filter_chain.push_frame(frame):
            index = self._next_sample_index
            if frame is None and index + filtered_frame.samples // 2 > self._end_sample_index:
                break
            self._next_sample_index += filtered_frame.samples
            if self._stretcher:
                yield from self._encode_blocks(self._stretcher.push_samples(index, _get_samples(filtered_frame)))
            else:
                filtered_frame.pts = index
                yield from self._encode_frame(filtered_frame)

    def _encode_blocks(self, blocks: Iterable[tuple[int, np.ndarray]]) -> Iterator[av.Packet]:
        """Encode the output of the stretcher. PyAV converts it to the encoder's sample format."""
        for index, samples in blocks:
            frame = av.AudioFrame(_STRETCHER_FORMAT, self._audio_stream.codec_context.layout, len(samples))
            _get_samples(frame)[:] = samples
            frame.sample_rate = self._encoding.sample_rate
            frame.pts = index
            yield from self._encode_frame(frame)

    def _encode_frame(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        """Encode `frame`, whose PTS is an output sample index. None flushes the encoder."""
        if frame is not None:
            frame.time_base = Fraction(1, self._encoding.sample_rate)
        for packet in self._audio_stream.encode(frame):
            # The muxer's time base may be as coarse as one packet, so rounding alone can repeat a DTS.
            start = (packet.pts or 0) * get_time_base(packet)
            yield self._stamper.retime_packet(packet, start, start + (packet.duration or 0) * get_time_base(packet))


def _get_samples(frame: av.AudioFrame) -> np.ndarray:
    """Return a writable view, shaped (samples, channels), of a frame in `_STRETCHER_FORMAT`."""
    value_count = frame.samples * frame.layout.nb_channels
    return np.frombuffer(memoryview(frame.planes[0]), np.float32, value_count).reshape(frame.samples, -1)


def _get_frame_format(frame: av.AudioFrame) -> _FrameFormat:
    return _FrameFormat(frame.format.name, frame.layout.name, frame.sample_rate)
