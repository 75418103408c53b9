"""Choosing the output size for a clip whose frame size changes, before any frame is interpolated."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import pairwise

import av

from mvfi_cli.common.options import check_frame_size
from mvfi_cli.media.decode.source import DEFAULT_RATE
from mvfi_cli.media.frames.libav import get_time_base, to_fraction
from mvfi_cli.media.frames.properties import FrameSize

# A size is a candidate if it lasts for this fraction of the clip or for this many seconds, which excludes glitches.
MIN_DURATION_FRACTION = Fraction(1, 10)
MIN_DURATION_SECONDS = Fraction(5)

_HEADER_BYTES = 4096
# The bytes of a keyframe that hold its size. Keyframes that agree in them need not be decoded again.
_SIZE_HEADERS = {
    "vp8": re.compile(rb"\x9d\x01\x2a.{4}", re.DOTALL),
    "vp9": re.compile(rb"^.{10}", re.DOTALL),
    "mpeg1video": re.compile(rb"\0\0\x01\xb3.{4}", re.DOTALL),
    "mpeg2video": re.compile(rb"\0\0\x01\xb3.{4}", re.DOTALL),
    "mjpeg": re.compile(rb"\xff[\xc0-\xc2]\0.{6}", re.DOTALL),
    "png": re.compile(rb"IHDR.{8}", re.DOTALL),
}
_START_CODE = b"\0\0\x01"
_SPS_BYTES = 32
_OTHER_RESIZABLE_CODECS = {"av1", "mpeg4", "h263", "flv1", "vp6f"}


def choose_size(runs: Iterable[tuple[FrameSize, Fraction]], first: FrameSize) -> FrameSize:
    """Return the largest size that `runs` of (size, seconds) hold for a substantial time, and at least `first`."""
    durations: dict[FrameSize, Fraction] = {}
    for size, seconds in runs:
        durations[size] = durations.get(size, Fraction(0)) + seconds
    threshold = min(MIN_DURATION_SECONDS, MIN_DURATION_FRACTION * sum(durations.values(), Fraction(0)))
    candidates = [size for size, seconds in durations.items() if seconds >= threshold]
    return max([first, *candidates], key=lambda size: size.width * size.height)


def describe_resizing(width: int, height: int) -> str:
    """Return the warning for an input whose frames are fitted to `width` x `height`."""
    return f"the input changes its size; every frame is fitted to {width}x{height}"


class FrameSizeTracker:
    """Tracks the frame size of `stream`, decoding only the keyframes that may change it. `name` is for messages."""

    def __init__(self, stream: av.VideoStream, name: str) -> None:
        self._name = name
        self._decoder_name = stream.codec_context.name
        self._codec = stream.codec_context.codec.canonical_name
        self._extradata = stream.codec_context.extradata or b""
        self._time_base = get_time_base(stream)
        self._sizes_by_header: dict[tuple[bytes, bytes], FrameSize | None] = {}
        self._changes: list[tuple[Fraction, FrameSize | None]] = []
        """Seconds from the first packet, and the size from then on. None is the size of the first keyframe."""
        self._first_dts: int | None = None
        self._last_dts: int | None = None
        self._packet_count = 0

    def add_packet(self, packet: av.Packet) -> None:
        """Process the stream's next `packet`. Raises MvfiError if its frame size exceeds the limits."""
        self._packet_count += 1
        if packet.dts is not None:
            self._last_dts = packet.dts
        if self._first_dts is None:
            self._first_dts = packet.dts
        if packet.has_sidedata("new_extradata"):
            self._extradata = bytes(packet.get_sidedata("new_extradata"))
        header = self._extract_size_header(packet) if packet.is_keyframe else b""
        if not header:
            return
        key = (self._extradata, header)
        if key not in self._sizes_by_header:
            is_first = self._packet_count == 1
            size = None if is_first else self._decode_size(packet)
            if size is None and not is_first:
                return
            self._sizes_by_header[key] = size
        size = self._sizes_by_header[key]
        if not self._changes or self._changes[-1][1] != size:
            self._changes.append((self._get_elapsed_seconds(), size))

    def list_runs(
        self, first: FrameSize, start: Fraction | None, end: Fraction | None
    ) -> list[tuple[FrameSize, Fraction]]:
        """Return (size, seconds) for each run of one size from `start` to `end` seconds, beginning with `first`."""
        elapsed = self._get_elapsed_seconds()
        total = elapsed * self._packet_count / max(1, self._packet_count - 1)
        runs = []
        for (run_start, size), (run_end, _) in pairwise([(Fraction(0), None), *self._changes, (total, None)]):
            seconds = min(run_end, end or total) - max(run_start, start or 0)
            if seconds > 0:
                runs.append((size or first, seconds))
        return runs

    def _get_elapsed_seconds(self) -> Fraction:
        if self._first_dts is None or self._last_dts is None:
            return (self._packet_count - 1) / DEFAULT_RATE
        return (self._last_dts - self._first_dts) * self._time_base

    def _extract_size_header(self, packet: av.Packet) -> bytes:
        """Return empty bytes if the keyframe cannot change the size."""
        data = bytes(memoryview(packet)[:_HEADER_BYTES])
        if self._codec in ("h264", "hevc"):
            has_new_extradata = not self._changes or packet.has_sidedata("new_extradata")
            parameter_sets = filter(self._is_sequence_parameter_set, self._split_nal_units(data))
            return next(parameter_sets, b"extradata" if has_new_extradata else b"")
        if self._codec in _SIZE_HEADERS:
            return b"".join(_SIZE_HEADERS[self._codec].findall(data))
        return data[:_SPS_BYTES] if self._codec in _OTHER_RESIZABLE_CODECS else b""

    def _split_nal_units(self, data: bytes) -> Iterator[bytes]:
        """Yield the first bytes of each NAL unit, from Annex B or from 4-byte length prefixes."""
        if self._extradata[:1] != b"\x01":
            yield from (nal[:_SPS_BYTES] for nal in data.split(_START_CODE)[1:])
            return
        offset = 0
        while offset + 4 < len(data):
            length = int.from_bytes(data[offset : offset + 4])
            yield data[offset + 4 : offset + 4 + min(length, _SPS_BYTES)]
            offset += 4 + length

    def _is_sequence_parameter_set(self, nal: bytes) -> bool:
        return bool(nal) and (nal[0] & 0x1F == 7 if self._codec == "h264" else nal[0] >> 1 == 33)

    def _decode_size(self, packet: av.Packet) -> FrameSize | None:
        decoder = av.CodecContext.create(self._decoder_name, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata = self._extradata or None
        decoder.thread_count = 1
        try:
            frames = decoder.decode(av.Packet(bytes(packet))) + decoder.decode(None)
        except av.FFmpegError:  # `decode_stream` reports the corruption
            return None
        if not frames:
            return None
        check_frame_size(frames[0].width, frames[0].height, self._name)
        return FrameSize(frames[0].width, frames[0].height, to_fraction(decoder.sample_aspect_ratio))
