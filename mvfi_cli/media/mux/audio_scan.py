"""Finding the widest channel layout of audio tracks that change it, as broadcasts do between programs."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import av

from mvfi_cli.media.decode.video.source import VideoSource
from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.frames.libav import get_time_base, open_input, read_packets
from mvfi_cli.media.mux.audio_encoding import select_audio_encoding
from mvfi_cli.media.mux.tracks import StreamAction, Track

_VARIABLE_LAYOUT_CODECS = {"aac", "aac_latm", "ac3", "eac3", "dts", "mp2", "mp3"}
_PACKET_STRIDE = 16  # about half a second
_MIN_LAYOUT_OCCURRENCES = 2  # a single frame with another layout may be corrupt


def _find_widest_layouts(source: VideoSource, indices: Collection[int], stop: Fraction | None) -> dict[int, str]:
    """Return the layout with the most channels for each stream index, from a sample of the packets before `stop`."""
    packet_counts: Counter[int] = Counter()
    layout_counts: Counter[tuple[int, str]] = Counter()
    with open_input(source.files[0]) as input_container:
        for packet in read_packets(input_container, source.is_truncated):
            index = packet.stream_index
            if index not in indices:
                continue
            if stop is not None and (packet.pts or 0) * get_time_base(packet) > stop:
                break
            packet_counts[index] += 1
            if packet_counts[index] % _PACKET_STRIDE == 0:
                with suppress(av.FFmpegError):  # the conversion reports decode errors
                    layout_counts.update((index, frame.layout.name) for frame in packet.decode())
    layouts = [key for key, count in layout_counts.items() if count >= _MIN_LAYOUT_OCCURRENCES]
    return dict(sorted(layouts, key=lambda key: av.AudioLayout(key[1]).nb_channels))


def widen_converted_tracks(
    tracks: list[Track], source: VideoSource, container: Container, lossless: bool, stop: Fraction | None
) -> list[Track]:
    """Return `tracks`, with each converted audio track encoded in its widest layout before `stop` seconds."""
    indices = {
        track.index
        for track in tracks
        if track.action is StreamAction.CONVERT and track.codec in _VARIABLE_LAYOUT_CODECS
    }
    if not indices:
        return tracks
    encodings = {}
    with open_input(source.files[0]) as input_container:
        decoders = {stream.index: stream.codec_context for stream in input_container.streams.audio}
        for index, layout in _find_widest_layouts(source, indices, stop).items():
            if av.AudioLayout(layout).nb_channels > decoders[index].layout.nb_channels:
                encodings[index] = select_audio_encoding(
                    decoders[index], container, lossless, is_playable=False, layout=layout
                )
    return [replace(track, audio_encoding=encodings.get(track.index) or track.audio_encoding) for track in tracks]
