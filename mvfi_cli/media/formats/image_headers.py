"""Parsing image file headers. The format is detected from the content, not from the suffix."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from mvfi_cli.media.formats import tiff
from mvfi_cli.media.formats.tiff import Buffer

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_EXR_MAGIC = b"\x76\x2f\x31\x01"
_EXR_MULTIPART_FLAG = 0x10
_EXR_CHANNEL_FIELD_BYTES = 16
_REC709_CHROMATICITIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)
_MAX_LISTED_CHANNELS = 6
_ANIMATION_HEADER_BYTES = 1 << 16


@contextmanager
def map_file(path: Path) -> Iterator[Buffer]:
    """Map `path` read-only, so that only the pages which a parser touches are read."""
    with path.open("rb") as file:
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def iterate_png_chunks(data: Buffer) -> Iterator[tuple[bytes, int, int]]:
    """Yield (type, payload start offset, payload end offset) for each chunk of the PNG in `data`."""
    offset = len(PNG_MAGIC)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        yield chunk_type, offset + 8, offset + 8 + length
        offset += length + 12


def iterate_riff_chunks(data: Buffer, offset: int = 12) -> Iterator[tuple[bytes, int, int]]:
    """Yield (type, payload start offset, payload end offset) for each RIFF chunk of `data` from `offset` on."""
    while offset + 8 <= len(data):
        chunk_type, length = struct.unpack_from("<4sI", data, offset)
        yield chunk_type, offset + 8, offset + 8 + length
        offset += 8 + length + length % 2


def is_animated(path: Path) -> bool:
    """Return whether `path` is an animated PNG, WebP or AVIF, or a GIF."""
    with map_file(path) as data:
        if data[:8] == PNG_MAGIC:
            chunks = (chunk for chunk in iterate_png_chunks(data) if chunk[0] in (b"acTL", b"IDAT"))
            chunk_type, start, _ = next(chunks, (b"", 0, 0))
            return chunk_type == b"acTL" and int.from_bytes(data[start : start + 4]) > 1
        if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
            return any(chunk_type == b"ANIM" for chunk_type, _, _ in islice(iterate_riff_chunks(data), 4))
        return data[:4] == b"GIF8" or data[4:12] == b"ftypavis"


def read_play_count(path: Path, format_name: str) -> int:
    """Return how often the animation `path`, demuxed as `format_name`, is played; 0 means indefinitely.

    FFmpeg parses the loop count but does not expose it. The result is 0 for a format without one.
    """
    with map_file(path) as data:
        if format_name == "webp_anim":
            starts = (start for chunk_type, start, _ in iterate_riff_chunks(data) if chunk_type == b"ANIM")
            start = next(starts, len(data))
            return int.from_bytes(data[start + 4 : start + 6], "little")
        header = data[:_ANIMATION_HEADER_BYTES] + bytes(16)
    if format_name == "apng":
        offset = header.find(b"acTL")
        return struct.unpack_from(">I", header, offset + 8)[0] if offset >= 0 else 0
    if format_name == "gif":
        offset = header.find(b"NETSCAPE2.0")
        if offset < 0:
            return 1
        (repeat_count,) = struct.unpack_from("<H", header, offset + 13)
        return repeat_count + 1 if repeat_count else 0
    return 0


def count_pages(path: Path) -> int:
    """Return the number of full-size pages if `path` is a TIFF, otherwise 1."""
    with map_file(path) as data:
        try:
            return len(tiff.list_pages(data)) if data[:4] in tiff.MAGICS else 1
        except ValueError:  # the decoder reports the corruption
            return 1


def list_exr_losses(path: Path) -> list[str]:
    """Return a warning for each part of the EXR file `path` that the decoder ignores."""
    with map_file(path) as data:
        if data[:4] != _EXR_MAGIC:
            return []
        attributes = _parse_exr_attributes(data)
        is_multipart = data[5] & _EXR_MULTIPART_FLAG
    warnings = []
    channels = _parse_exr_channel_names(attributes.get(b"channels", b""))
    extra_channels = [name for name in channels if name.upper() not in ("R", "G", "B", "A", "Y")]
    if extra_channels:
        listed_names = ", ".join(extra_channels[:_MAX_LISTED_CHANNELS])
        remainder = " and others" if len(extra_channels) > _MAX_LISTED_CHANNELS else ""
        warnings.append(f"the EXR channels {listed_names}{remainder} are not kept")
    if is_multipart:
        warnings.append("only the first part of the multi-part EXR is kept")
    if attributes.get(b"dataWindow") != attributes.get(b"displayWindow"):
        warnings.append("the EXR data window is cropped or padded to the display window")
    if attributes.get(b"chromaticities") not in (None, struct.pack("<8f", *_REC709_CHROMATICITIES)):
        warnings.append("the EXR chromaticities attribute is not kept; the values stay in the input's primaries")
    return warnings


def _parse_exr_attributes(data: Buffer) -> dict[bytes, bytes]:
    attributes = {}
    offset = 8
    while (name_end := data.find(b"\0", offset)) > offset and (type_end := data.find(b"\0", name_end + 1)) > 0:
        name = data[offset:name_end]
        start = type_end + 5
        offset = start + int.from_bytes(data[type_end + 1 : start], "little")
        attributes[name] = data[start:offset]
    return attributes


def _parse_exr_channel_names(channel_list: bytes) -> list[str]:
    names = []
    offset = 0
    while (name_end := channel_list.find(b"\0", offset)) > offset:
        names.append(channel_list[offset:name_end].decode(errors="replace"))
        offset = name_end + 1 + _EXR_CHANNEL_FIELD_BYTES
    return names
