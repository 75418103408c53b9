"""Writing an animated WebP from frames that were encoded as still WebP images.

FFmpeg's muxer alpha-blends each frame over the previous one, which leaves trails in a transparent animation.
"""

import struct
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.formats.image_headers import iterate_riff_chunks
from mvfi_cli.media.frames.properties import VideoProperties
from mvfi_models.errors import MvfiError

WEBP_MIN_DELAY = Fraction(1, 90)  # seconds; browsers replace a frame delay of 10 ms or less with 100 ms
_ANIMATION_FLAG = 0x02
_ALPHA_FLAG = 0x10
_ICC_FLAG = 0x20
_NO_BLENDING = b"\x02"
_BITSTREAM_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
_MAX_DURATION_MS = (1 << 24) - 1
_MAX_PLAY_COUNT = (1 << 16) - 1
_MAX_FILE_BYTES = (1 << 32) - 2


def is_lossless_webp(source: Source) -> bool:
    """Return whether `source` is lossless WebP. Lossy frames decode to YUV, and lossless ones to RGB."""
    is_webp = source.format == "webp_anim" or (bool(source.files) and source.files[0].suffix.lower() == ".webp")
    return is_webp and source.properties.layout.color_model == "rgb"


def write_animated_webp(
    path: Path, packets: Iterable[av.Packet], time_base: Fraction, properties: VideoProperties, play_count: int
) -> None:
    """Write `packets`, each a still WebP image with timestamps in `time_base`, to `path` as one animation.

    A `play_count` of 0 loops forever. Raises MvfiError if the file exceeds the format's size limit.
    """
    flags = _ANIMATION_FLAG
    if properties.layout.has_alpha:
        flags |= _ALPHA_FLAG
    if properties.icc_profile:
        flags |= _ICC_FLAG
    canvas_size = _pack_uint24(properties.width - 1) + _pack_uint24(properties.height - 1)
    with path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        file.write(_pack_chunk(b"VP8X", struct.pack("<I", flags) + canvas_size))
        if properties.icc_profile:
            file.write(_pack_chunk(b"ICCP", properties.icc_profile))
        file.write(_pack_chunk(b"ANIM", struct.pack("<IH", 0, min(play_count, _MAX_PLAY_COUNT))))
        for packet in packets:
            assert packet.pts is not None and packet.duration
            start_ms = round(1000 * packet.pts * time_base)
            end_ms = round(1000 * (packet.pts + packet.duration) * time_base)
            duration_ms = min(end_ms - start_ms, _MAX_DURATION_MS)
            header = bytes(6) + canvas_size + _pack_uint24(duration_ms) + _NO_BLENDING
            file.write(_pack_chunk(b"ANMF", header + _extract_bitstream(bytes(packet))))
        file_size = file.tell()
        if file_size > _MAX_FILE_BYTES:
            raise MvfiError(f"the animation ({file_size} bytes) exceeds WebP's limit of 4 GiB; write a video instead")
        file.seek(4)
        file.write(struct.pack("<I", file_size - 8))


def _extract_bitstream(image: bytes) -> bytes:
    chunks = (chunk for chunk in iterate_riff_chunks(image) if chunk[0] in _BITSTREAM_CHUNKS)
    return b"".join(_pack_chunk(chunk_type, image[start:end]) for chunk_type, start, end in chunks)


def _pack_uint24(value: int) -> bytes:
    return value.to_bytes(3, "little")


def _pack_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    return struct.pack("<4sI", chunk_type, len(payload)) + payload + bytes(len(payload) % 2)
