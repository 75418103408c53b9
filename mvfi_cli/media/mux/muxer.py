"""Muxing the encoded video packets and the input's other streams into one file."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from mvfi_cli.common.timeline import round_half_up
from mvfi_cli.media.decode.video.discontinuities import DiscontinuityCorrector
from mvfi_cli.media.decode.video.scan import READ_AHEAD_SECONDS
from mvfi_cli.media.decode.video.source import VideoSource
from mvfi_cli.media.encode.edit_units import interleave_edit_units
from mvfi_cli.media.encode.encoding import Encoding
from mvfi_cli.media.frames.libav import get_time_base, open_input, open_output, read_packets
from mvfi_cli.media.mux.audio import AudioConverter
from mvfi_cli.media.mux.stream_copier import (
    CoverCopier,
    PacketStamper,
    Retiming,
    StreamCopier,
    SubtitleConverter,
    attach_cover,
    get_reorder_delay,
)
from mvfi_cli.media.mux.tags import filter_copyable_tags, retime_chapters
from mvfi_cli.media.mux.tracks import StreamAction, Track, TrackType

_PROBE_PACKETS_PER_STREAM = 4


@dataclass(frozen=True)
class MuxConfig:
    """Everything that determines the output file, except the video packets."""

    encoding: Encoding
    retiming: Retiming
    video_start: Fraction
    """The time of the first video frame, in output seconds."""
    source: VideoSource | None = None
    """The input from which tracks, tags and chapters are copied."""
    tracks: list[Track] = field(default_factory=list)
    timecode: str | None = None
    muxer_options: dict[str, str] = field(default_factory=dict)
    """These override the container's defaults."""


def mux_streams(
    config: MuxConfig, packets: Iterable[av.Packet], file: Path | IO[bytes], probe_packet_count: int | None = None
) -> dict[int, StreamCopier]:
    """Write the video `packets` and the tracks of `config` to `file`. Return the copiers by input stream index.

    With `probe_packet_count`, only about that many input packets are read, and no audio is encoded.
    """
    container = config.encoding.container
    with ExitStack() as stack:
        input_container = stack.enter_context(open_input(config.source.files[0])) if config.source else None
        output = stack.enter_context(open_output(file, container.muxer, container.muxer_options | config.muxer_options))
        video_stream = config.encoding.add_stream(output, with_side_data=True)
        copiers = {}
        track_packets: Iterable[av.Packet] = ()
        if input_container:
            _copy_container_metadata(config, input_container, output, video_stream)
            copiers = _add_track_streams(config, input_container, output)
            if copiers:
                track_packets = _process_track_packets(config, input_container, copiers, probe_packet_count)
        output.start_encoding()
        video_packets = _retime_video_packets(config, packets, video_stream)
        merged_packets: Iterable[av.Packet] = heapq.merge(video_packets, track_packets, key=_get_decode_time)
        if container.muxer == "mxf":
            merged_packets = interleave_edit_units(
                video_packets, track_packets, output.streams.audio, config.video_start
            )
        for packet in merged_packets:
            output.mux(packet)
        return copiers


def _get_decode_time(packet: av.Packet) -> Fraction:
    return (packet.dts or 0) * get_time_base(packet)


def _retime_video_packets(
    config: MuxConfig, packets: Iterable[av.Packet], video_stream: av.VideoStream
) -> Iterator[av.Packet]:
    stamper = PacketStamper(video_stream)
    packet_time_base = config.encoding.time_base
    stream_time_base = get_time_base(video_stream)
    offset = round_half_up(config.video_start / stream_time_base) * stream_time_base
    for packet in packets:
        assert packet.pts is not None and packet.duration
        start = offset + packet.pts * packet_time_base
        end = start + packet.duration * packet_time_base
        yield stamper.retime_packet(packet, start, end, get_reorder_delay(packet) * packet_time_base)


def _copy_container_metadata(
    config: MuxConfig, input_container: InputContainer, output: OutputContainer, video_stream: av.VideoStream
) -> None:
    """Copy the tags, chapters and timecode of the file, and the tags of its video stream."""
    assert config.source
    container = config.encoding.container
    output.metadata.update(filter_copyable_tags(input_container.metadata))
    if not container.is_video_only:
        output.set_chapters(retime_chapters(input_container.chapters(), config.retiming))
    _copy_stream_metadata(input_container.streams[config.source.stream_index], video_stream)
    if config.timecode:
        metadata = video_stream.metadata if container.is_mp4 else output.metadata
        metadata["timecode"] = config.timecode


def _copy_stream_metadata(input_stream: Stream, output_stream: Stream) -> None:
    output_stream.metadata.update(filter_copyable_tags(input_stream.metadata))
    output_stream.disposition = input_stream.disposition


def _add_track_streams(
    config: MuxConfig, input_container: InputContainer, output: OutputContainer
) -> dict[int, StreamCopier]:
    """Add each retained track to `output`. Return the copiers of those with packets, by input stream index."""
    assert config.source
    copiers = {}
    for track in sorted(config.tracks, key=lambda track: track.is_attached_file):
        if track.action is StreamAction.DROP:
            continue
        input_stream = input_container.streams[track.index]
        if track.track_type is TrackType.COVER and config.encoding.container.muxer == "matroska":
            attach_cover(input_stream, _read_cover_image(config.source.files[0], track.index), output)
            continue
        copier = _create_copier(config, track, input_stream, output)
        _copy_stream_metadata(input_stream, copier.output_stream)
        if track.track_type is not TrackType.ATTACHMENT:
            copiers[track.index] = copier
    return copiers


def _read_cover_image(path: Path, stream_index: int) -> bytes:
    with open_input(path) as input_container:
        return bytes(next(input_container.demux(input_container.streams[stream_index])))


def _create_copier(config: MuxConfig, track: Track, input_stream: Stream, output: OutputContainer) -> StreamCopier:
    if track.action is StreamAction.COPY:
        copier_class = CoverCopier if track.track_type is TrackType.COVER else StreamCopier
        return copier_class(input_stream, output.add_stream_from_template(input_stream, opaque=True), config.retiming)
    if track.audio_encoding:
        assert isinstance(input_stream, av.AudioStream)
        return AudioConverter(input_stream, output, track.audio_encoding, config.retiming)
    subtitle_encoder = config.encoding.container.subtitle_encoder
    assert subtitle_encoder
    return SubtitleConverter(input_stream, output, subtitle_encoder, config.retiming)


def _process_track_packets(
    config: MuxConfig,
    input_container: InputContainer,
    copiers: dict[int, StreamCopier],
    probe_packet_count: int | None,
) -> Iterator[av.Packet]:
    """Demux `input_container`, and yield the output packets of `copiers` in the input's order."""
    source = config.source
    assert source
    streams = input_container.streams
    correctors = {index: DiscontinuityCorrector(streams[index], source.timestamp_offsets) for index in copiers}
    stop = config.retiming.stop
    input_packets = read_packets(input_container, source.is_truncated)
    if probe_packet_count is not None:
        input_packets = islice(input_packets, probe_packet_count + _PROBE_PACKETS_PER_STREAM * len(streams))
    for packet in input_packets:
        copier = copiers.get(packet.stream_index)
        if copier is None:
            continue
        if probe_packet_count is not None and isinstance(copier, AudioConverter):
            copier.validate_filters(packet)
            continue  # encoding is slow, and `select_audio_encoding` has already tested this encoder and muxer
        correctors[packet.stream_index].correct_packet(packet)
        is_audio = isinstance(packet.stream, av.AudioStream)
        if stop is not None and is_audio and _get_decode_time(packet) > stop + READ_AHEAD_SECONDS:
            break
        for output_packet in copier.process_packet(packet):
            copier.has_written_packets = True
            yield output_packet
    for copier in copiers.values():
        yield from copier.process_packet(None)
