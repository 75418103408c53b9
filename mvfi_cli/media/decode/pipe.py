"""A y4m stream on standard input or a named pipe as a source."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import IO

import av

from mvfi_cli.common.options import check_frame_size
from mvfi_cli.common.timeline import Interval
from mvfi_cli.media.decode.source import DEFAULT_RATE, Source, StreamTiming, TimedFrame
from mvfi_cli.media.frames.libav import open_input, to_fraction
from mvfi_cli.media.frames.properties import FrameSize, read_video_properties
from mvfi_models.errors import MvfiError


@dataclass(kw_only=True)
class PipeSource(Source):
    """A source that can be read only once, from its first frame."""

    frames: Iterator[av.VideoFrame]

    def decode_frames(self, start: Fraction) -> Iterator[TimedFrame]:
        frame_duration = self.timing.frame_duration
        for index, frame in enumerate(self.frames):
            interval = Interval(index * frame_duration, (index + 1) * frame_duration)
            size = FrameSize(frame.width, frame.height, self.properties.sample_aspect_ratio)
            yield TimedFrame(frame, interval, interval, size)


class _CountingReader:
    """Counts the bytes read from `file`, because FFmpeg reports a partial last frame as a normal end of stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.byte_count = 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.byte_count += len(data)
        return data


def open_pipe(name: str, file: IO[bytes], rate: Fraction | None) -> PipeSource:
    """Open the y4m stream in `file`, called `name` in messages. `rate` overrides the frame rate in its header.

    Raises MvfiError if the stream is not y4m or has no frames.
    """
    reader = _CountingReader(file)
    warnings: list[str] = []
    try:
        container = open_input(reader, "yuv4mpegpipe")  # type: ignore[arg-type]
    except av.FFmpegError as error:
        raise MvfiError(f"{name} is not a y4m stream") from error
    stream = container.streams.video[0]
    check_frame_size(stream.codec_context.width, stream.codec_context.height, name)

    def decode_packets() -> Iterator[av.VideoFrame]:
        last_packet_end = 0
        with container:
            for packet in container.demux(stream):
                last_packet_end = max(last_packet_end, (packet.pos or 0) + packet.size)
                yield from packet.decode()
        if last_packet_end < reader.byte_count:
            warnings.append("the input is truncated within a frame; every complete frame is in the output")

    frames = decode_packets()
    first_frame = next(frames, None)
    if first_frame is None:
        raise MvfiError(f"{name} has no frames")
    return PipeSource(
        name=name,
        files=(),
        properties=read_video_properties(first_frame, to_fraction(stream.sample_aspect_ratio)),
        timing=StreamTiming.from_rate(rate or to_fraction(stream.average_rate) or DEFAULT_RATE, None),
        fingerprint=None,
        format=container.format.name,
        warnings=warnings,
        frames=chain([first_frame], frames),
    )
