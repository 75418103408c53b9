"""Parsing the image file directories (IFDs) of TIFF and BigTIFF files. No pixels are decoded here."""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 16: "Q"}
_REDUCED_RESOLUTION = 1
# FFmpeg needs these to decode strips. In strict mode it rejects most other tags, although they are valid.
_DECODING_TAGS = {256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 282, 283, 284, 292, 293, 317, 320, 530, 34675}

type Buffer = bytes | mmap.mmap


class Tag(IntEnum):
    """The TIFF tags that the image decoder inspects."""

    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    ORIENTATION = 274
    TILE_WIDTH = 322
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339


@dataclass(frozen=True)
class Page:
    """One image of a TIFF file, as described by its IFD."""

    index: int
    """The position in the file's chain of IFDs."""
    is_big_tiff: bool
    entries: dict[int, bytes]
    """The raw IFD entry of each tag."""
    values: dict[int, int]
    """The first value of each integer tag."""

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self.values.get(Tag.WIDTH, 0), self.values.get(Tag.HEIGHT, 0)


def list_pages(data: Buffer) -> list[Page]:
    """Return all pages with the size of the first. Raises ValueError if an IFD lies outside `data`."""
    try:
        pages = list(_parse_pages(data))
    except (struct.error, OverflowError) as error:
        raise ValueError("truncated TIFF directory") from error
    full_pages = [page for page in pages if not page.values.get(Tag.SUBFILE_TYPE, 0) & _REDUCED_RESOLUTION] or pages
    if not full_pages:
        raise ValueError("TIFF without a directory")
    return [page for page in full_pages if page.size == full_pages[0].size]


def extract_page(data: Buffer, page: Page, keep_orientation: bool) -> bytes:
    """Return a classic TIFF whose only IFD holds the tags of `page` that FFmpeg needs."""
    byte_order = _get_byte_order(data)
    tags = (_DECODING_TAGS | {Tag.ORIENTATION}) if keep_orientation else _DECODING_TAGS
    entries = [entry for tag, entry in page.entries.items() if tag in tags]
    header = data[:4] + struct.pack(f"{byte_order}I", len(data))
    return b"".join([header, data[8:], struct.pack(f"{byte_order}H", len(entries)), *entries, bytes(4)])


def _get_byte_order(data: Buffer) -> str:
    return "<" if data[:2] == b"II" else ">"


def _parse_pages(data: Buffer) -> Iterator[Page]:
    byte_order = _get_byte_order(data)
    is_big_tiff = b"+" in data[2:4]
    offset_code = "Q" if is_big_tiff else "I"
    offset_struct = struct.Struct(byte_order + offset_code)
    count_struct = struct.Struct(byte_order + ("Q" if is_big_tiff else "H"))
    entry_struct = struct.Struct(f"{byte_order}HH{offset_code}{offset_struct.size}s")
    (offset,) = offset_struct.unpack_from(data, offset_struct.size)
    visited: set[int] = set()
    while offset and offset not in visited:
        page = Page(len(visited), is_big_tiff, {}, {})
        visited.add(offset)
        (entry_count,) = count_struct.unpack_from(data, offset)
        offset += count_struct.size
        for _ in range(entry_count):
            tag, value_type, value_count, value_bytes = entry_struct.unpack_from(data, offset)
            page.entries[tag] = data[offset : offset + entry_struct.size]
            offset += entry_struct.size
            if value_type not in _INTEGER_FORMATS:
                continue
            value_struct = struct.Struct(byte_order + _INTEGER_FORMATS[value_type])
            if value_count * value_struct.size <= len(value_bytes):
                (page.values[tag],) = value_struct.unpack_from(value_bytes)
            else:
                (page.values[tag],) = value_struct.unpack_from(data, offset_struct.unpack(value_bytes)[0])
        (offset,) = offset_struct.unpack_from(data, offset)
        yield page
