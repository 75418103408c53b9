"""Detecting corruption that FFmpeg reports only in its log."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av

from mvfi_cli.media.frames.libav import open_input

# Opening a file already reads its first packets. These demuxers log no error for the header of an intact file.
_QUIET_DEMUXERS = ("matroska,webm", "ogg", "nut", "asf")
# These have no framing or timestamps that would reveal a lost frame, so only the decoder can detect it.
_UNFRAMED_FORMATS = ("h264", "hevc", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe", "obu", "av1", "gif")
_H264_LOST_FRAME_MESSAGE = "Frame num gap"  # logged at debug level


@contextmanager
def capture_errors(logger_name: str) -> Iterator[list[str]]:
    """Yield a list that holds, after the block, this thread's error messages from the demuxer `logger_name`."""
    messages: list[str] = []
    with _capture_logs(av.logging.ERROR) as logs:
        yield messages
    messages += [message for _, name, message in logs if name == logger_name]


@contextmanager
def _capture_logs(level: int) -> Iterator[list[tuple[int, str, str]]]:
    previous_level = av.logging.get_level()
    av.logging.set_level(level)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as logs:
            yield logs
    finally:
        av.logging.set_level(previous_level)


def has_logged_errors(path: Path, stream: av.VideoStream, packet_count: int) -> bool:
    """Return whether the first `packet_count` packets of `stream` log an error, reopening `path` if necessary."""
    format_name = stream.container.format.name
    if format_name in _QUIET_DEMUXERS:
        with capture_errors(format_name) as messages:
            open_input(path).close()
        return bool(messages)
    if format_name in _UNFRAMED_FORMATS:
        return _has_decoding_errors(path, stream.index, packet_count)
    return False


def _has_decoding_errors(path: Path, stream_index: int, packet_count: int) -> bool:
    with open_input(path) as container:
        stream = container.streams[stream_index]
        assert isinstance(stream, av.VideoStream)
        decoder = stream.codec_context
        decoder.thread_count = 1  # only this thread's messages are captured
        decoder.options = {"err_detect": "explode+crccheck+bitstream+buffer"}
        try:
            return any(
                _has_packet_error(packet, decoder.name) for packet in islice(container.demux(stream), packet_count)
            )
        except av.error.MemoryError:
            raise
        except av.FFmpegError:
            return True


def _has_packet_error(packet: av.Packet, decoder_name: str) -> bool:
    with _capture_logs(av.logging.DEBUG) as logs:
        packet.decode()
    return any(
        level <= av.logging.ERROR or message.startswith(_H264_LOST_FRAME_MESSAGE)
        for level, name, message in logs
        if name == decoder_name
    )
