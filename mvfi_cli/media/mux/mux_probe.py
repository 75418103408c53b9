"""Muxing a one-frame file in memory and reading it back, to detect failures and losses before the job starts."""

from dataclasses import dataclass, replace
from fractions import Fraction
from io import BytesIO

import av
from av.container import InputContainer
from av.stream import Stream

from mvfi_cli.media.encode.encoding import Encoding
from mvfi_cli.media.frames.layout import get_padded_planes
from mvfi_cli.media.frames.libav import open_input, to_fraction
from mvfi_cli.media.mux.muxer import MuxConfig, mux_streams
from mvfi_cli.media.mux.stream_copier import Retiming
from mvfi_cli.media.mux.tracks import StreamAction, Track, TrackType, get_codec_name, get_track_type

_PROBE_PACKET_COUNT = 300
_ASPECT_RATIO_TOLERANCE = 0.01
# PyAV raises ValueError for a codec that the muxer or this FFmpeg build lacks.
PROBE_ERRORS = (av.FFmpegError, ValueError)


@dataclass(frozen=True)
class ProbeResult:
    """What a demuxer finds in the probe file."""

    has_all_tracks: bool
    has_aspect_ratio: bool
    has_timecode: bool
    has_chapters: bool
    tag_names: set[str]
    """The container's tag names, in lower case."""


class MuxProbe:
    """Tests mux configurations against one encoded blank frame."""

    def __init__(self, encoding: Encoding) -> None:
        """Encode the frame. Raise one of `PROBE_ERRORS` if the encoder does not open or rejects it."""
        properties = encoding.properties
        frame = av.VideoFrame(properties.width, properties.height, properties.layout.pixel_format)
        for plane in get_padded_planes(frame):
            plane.fill(0)
        self._packets = list(encoding.encode_frames([(frame, 0, 1)]))

    def probe_config(self, config: MuxConfig) -> ProbeResult:
        """Mux with `config` and report what was preserved. Raise one of `PROBE_ERRORS` if the muxer rejects it."""
        if config.source:  # the first packets represent a track, wherever the requested range begins
            untrimmed_retiming = Retiming(config.source.timing.zero_time, Fraction(1), False, None)
            config = replace(config, retiming=untrimmed_retiming)
        self._reset_timestamps()
        file = BytesIO()
        copiers = mux_streams(config, self._packets, file, _PROBE_PACKET_COUNT)
        written_indices = {index for index, copier in copiers.items() if copier.has_written_packets}
        file.seek(0)
        with open_input(file) as probe_file:
            video_stream = probe_file.streams.video[0]
            expected_ratio = config.encoding.properties.sample_aspect_ratio or 1
            actual_ratio = to_fraction(video_stream.sample_aspect_ratio) or 1
            tag_names = {key.lower() for key in probe_file.metadata}
            return ProbeResult(
                has_all_tracks=_has_copied_tracks(probe_file, config.tracks, written_indices),
                has_aspect_ratio=abs(float(actual_ratio / expected_ratio) - 1) < _ASPECT_RATIO_TOLERANCE,
                has_timecode="timecode" in tag_names or "timecode" in video_stream.metadata,
                has_chapters=bool(probe_file.chapters()),
                tag_names=tag_names,
            )

    def can_mux_tracks(self, config: MuxConfig, tracks: list[Track]) -> bool:
        """Return whether `config` with `tracks` is accepted by the muxer and can be read back."""
        try:
            return self.probe_config(replace(config, tracks=tracks)).has_all_tracks
        except PROBE_ERRORS:
            return False

    def _reset_timestamps(self) -> None:
        """Undo the previous mux, which modified the packets' timestamps."""
        for packet in self._packets:
            packet.pts = 0
            packet.dts = 0
            packet.duration = 1


def _has_copied_tracks(probe_file: InputContainer, tracks: list[Track], written_indices: set[int]) -> bool:
    """Return whether `probe_file` has a stream for each copied track. Tracks without packets cannot be verified.

    Some muxers accept any stream, and write it in a way that no demuxer can read.
    """
    unmatched_streams = [_identify_stream(stream) for stream in probe_file.streams][1:]
    for track in tracks:
        if track.action is StreamAction.COPY and (track.index in written_indices or track.is_attached_file):
            expected_stream = TrackType.COVER if track.track_type is TrackType.COVER else track.codec
            if expected_stream not in unmatched_streams:
                return False
            unmatched_streams.remove(expected_stream)
    return True


def _identify_stream(stream: Stream) -> str:
    return TrackType.COVER if get_track_type(stream) is TrackType.COVER else get_codec_name(stream)
