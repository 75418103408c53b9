"""Aligning PCM audio with the video for MXF.

MXF has no timestamps: each edit unit holds one frame and the next samples of every audio track. FFmpeg's muxer
discards the frames for which a track has no samples, so each track is padded with silence to the video's length.
"""

import heapq
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from math import ceil

import av

from mvfi_cli.media.frames.libav import get_time_base

_SAMPLE_BYTES_BY_CODEC = {"pcm_s16le": 2, "pcm_s24le": 3}
_MAX_JITTER_SECONDS = Fraction(1, 200)  # Matroska rounds timestamps to a millisecond


class _PcmTrack:
    """Rewrites the packets of `stream` as contiguous samples from `start` seconds."""

    def __init__(self, stream: av.AudioStream, start: Fraction) -> None:
        codec_context = stream.codec_context
        self._stream = stream
        self._start = start
        self._sample_rate = codec_context.sample_rate
        self._sample_bytes = (
            _SAMPLE_BYTES_BY_CODEC[codec_context.codec.canonical_name] * codec_context.layout.nb_channels
        )
        self._sample_count = 0

    def align_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        """Yield silence for a gap before `packet`, then its samples without those that overlap earlier ones."""
        time = _get_time(packet)
        gap_seconds = time - self._start - Fraction(self._sample_count, self._sample_rate)
        samples = bytes(packet)
        if gap_seconds > _MAX_JITTER_SECONDS:
            yield from self.pad_until(time)
        elif gap_seconds < -_MAX_JITTER_SECONDS:
            samples = samples[round(-gap_seconds * self._sample_rate) * self._sample_bytes :]
        if samples:
            yield self._create_packet(samples)

    def pad_until(self, time: Fraction) -> Iterator[av.Packet]:
        """Yield silence up to `time` seconds, at most one second per packet."""
        while (missing_count := ceil((time - self._start) * self._sample_rate) - self._sample_count) > 0:
            yield self._create_packet(bytes(min(missing_count, self._sample_rate) * self._sample_bytes))

    def _create_packet(self, samples: bytes) -> av.Packet:
        packet = av.Packet(samples)
        packet.stream = self._stream
        packet.time_base = Fraction(1, self._sample_rate)
        packet.pts = self._sample_count
        packet.dts = self._sample_count
        packet.duration = len(samples) // self._sample_bytes
        self._sample_count += packet.duration
        return packet


def interleave_edit_units(
    video_packets: Iterable[av.Packet],
    track_packets: Iterable[av.Packet],
    audio_streams: Iterable[av.AudioStream],
    video_start: Fraction,
) -> Iterator[av.Packet]:
    """Merge the packets, with the audio cut or padded to begin at `video_start` seconds and to cover the video.

    Raises ValueError if one of `audio_streams` is not 16-bit or 24-bit PCM.
    """
    tracks = {}
    for stream in audio_streams:
        if stream.codec_context.codec.canonical_name not in _SAMPLE_BYTES_BY_CODEC:
            raise ValueError(f"MXF cannot store {stream.codec_context.codec.canonical_name} audio")
        tracks[stream.index] = _PcmTrack(stream, video_start)
    has_audio_ended = False

    def iter_track_packets() -> Iterator[av.Packet]:
        nonlocal has_audio_ended
        yield from track_packets
        has_audio_ended = True

    def pad_tracks(time: Fraction) -> Iterator[av.Packet]:
        return chain.from_iterable(track.pad_until(time) for track in tracks.values())

    video_end = video_start
    for packet in heapq.merge(video_packets, iter_track_packets(), key=_get_time):
        assert packet.stream is not None
        if packet.stream.index in tracks:
            yield from tracks[packet.stream.index].align_packet(packet)
            continue
        if packet.stream.type == "video":
            video_end = max(video_end, ((packet.pts or 0) + (packet.duration or 0)) * get_time_base(packet))
        yield packet
        if has_audio_ended:  # the muxer would otherwise queue all remaining frames
            yield from pad_tracks(video_end)
    yield from pad_tracks(video_end)


def _get_time(packet: av.Packet) -> Fraction:
    return (packet.dts or 0) * get_time_base(packet)
