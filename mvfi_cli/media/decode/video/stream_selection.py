"""Choosing which video stream of a file to interpolate."""

from collections import Counter
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from mvfi_cli.media.frames.libav import open_input, read_packets
from mvfi_models.errors import MvfiError

_MAX_COUNTED_PACKETS = 2000
_MAX_STILL_FRAMES = 2
_MIN_FRAME_COUNT_FRACTION = 1 / 4  # of the longest stream; below it, a stream holds previews


def select_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the default video stream of `container`, opened from `path`, as a player would.

    If several streams or none are flagged as default, return the largest that is not a set of still images.
    Raises MvfiError if there is no decodable video stream.
    """
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise MvfiError(f"{path} has {'audio but ' if container.streams.audio else ''}no video")
    decodable = [stream for stream in streams if stream.codec_context]
    if not decodable:
        raise MvfiError(f"{path} uses a video codec that cannot be decoded")
    if len(decodable) == 1:
        return decodable[0]
    frame_counts = _count_frames(path, decodable)
    max_frame_count = max(frame_counts.values())

    def rank_stream(stream: av.VideoStream) -> tuple[bool, bool, bool, int]:
        frame_count = frame_counts[stream.index]
        return (
            frame_count > _MAX_STILL_FRAMES or frame_count == max_frame_count,
            bool(stream.disposition & Disposition.default),
            frame_count >= _MIN_FRAME_COUNT_FRACTION * max_frame_count,
            stream.codec_context.width * stream.codec_context.height,
        )

    return max(decodable, key=rank_stream)


def _count_frames(path: Path, streams: list[av.VideoStream]) -> dict[int, int]:
    """Count the first packets, unless the header has every stream's frame count."""
    if all(stream.frames for stream in streams):
        return {stream.index: stream.frames for stream in streams}
    with open_input(path) as container:
        packets = read_packets(container, is_truncated=True)
        indices = (packet.stream_index for packet in packets if packet.stream and packet.stream.type == "video")
        counts = Counter(islice(indices, _MAX_COUNTED_PACKETS))
    return {stream.index: counts[stream.index] for stream in streams}
