"""Checking the structure of a container for corruption that FFmpeg's demuxers skip without an error."""

import re
import struct
import zlib
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

import av

from mvfi_cli.media.formats import transport_stream
from mvfi_cli.media.formats.image_headers import iterate_png_chunks, iterate_riff_chunks, map_file
from mvfi_cli.media.formats.tiff import Buffer

_ZERO_RUN = bytes(16)
_NONZERO_BYTE = re.compile(rb"[^\0]")
_NAL_CODECS = ("h264", "hevc", "vvc")
_RAW_STREAM_FORMATS = (*_NAL_CODECS, "m4v")
_MAX_PACK_PADDING_BYTES = 64  # Video CD follows each audio pack with 20 zeros
_MXF_KEY_PREFIX = b"\x06\x0e\x2b\x34"
_MXF_FOOTER_KEY = bytes.fromhex("060e2b34020501010d0102010104")
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_OGG_END_OF_STREAM = 0x04
_GIF_IMAGE = 0x2C
_GIF_EXTENSION = 0x21
_GIF_TRAILER = 0x3B


class Corruption(StrEnum):
    """The values complete the sentence "the input ..."."""

    TRUNCATED = "is truncated"
    CORRUPT = "is corrupt or truncated"


def find_structural_corruption(path: Path, stream: av.VideoStream, byte_limit: int | None = None) -> Corruption | None:
    """Check the container structure of `path`, the file of `stream`. Return None if it is intact or has no check.

    `byte_limit` is the offset at which a job with --end stops reading. If it is set, truncation is not reported.
    """
    format_name = stream.container.format.name.split(",")[0]
    with map_file(path) as data:
        if format_name == "mpegts":
            corruption = _check_transport_stream(data, stream.id, byte_limit)
        elif format_name in _RAW_STREAM_FORMATS:
            has_zeroed_tail = data[-len(_ZERO_RUN) :] == _ZERO_RUN
            corruption = Corruption.CORRUPT if has_zeroed_tail and byte_limit is None else None
        elif format_name in _CHECKS_BY_FORMAT:
            try:
                corruption = _CHECKS_BY_FORMAT[format_name](data)
            except (IndexError, struct.error):
                corruption = Corruption.TRUNCATED
        else:
            corruption = None
    return None if corruption is Corruption.TRUNCATED and byte_limit is not None else corruption


def has_zeroed_range(packet: av.Packet, codec_context: av.VideoCodecContext) -> bool:
    """Return whether a run of zeros interrupts a NAL unit of `packet`. Escaping allows one only before a start code."""
    if codec_context.codec.canonical_name not in _NAL_CODECS:
        return False
    data = bytes(packet)
    offset = data.find(_ZERO_RUN)
    while offset >= 0 and (nonzero_match := _NONZERO_BYTE.search(data, offset)):
        if nonzero_match[0] != b"\x01":
            return "Intra" not in (codec_context.profile or "")  # AVC-Intra pads its NAL units to a fixed size
        offset = data.find(_ZERO_RUN, nonzero_match.end())
    return False


def _check_transport_stream(data: Buffer, pid: int, byte_limit: int | None) -> Corruption | None:
    if not transport_stream.is_intact(data, pid, byte_limit):
        return Corruption.CORRUPT
    return Corruption.TRUNCATED if transport_stream.has_partial_packet(data) else None


def _check_ivf(data: Buffer) -> Corruption | None:
    offset, declared_length = struct.unpack_from("<6xH16xI", data)
    timestamps = []
    while offset < len(data):
        size, timestamp = struct.unpack_from("<Iq", data, offset)
        if not size and not timestamp:
            return Corruption.CORRUPT
        timestamps.append(timestamp)
        offset += 12 + size
    if offset > len(data):
        return Corruption.TRUNCATED
    # Writers state the length in frames or in time base units, or leave it unset.
    duration = (timestamps[-1] - timestamps[0]) * len(timestamps) / max(1, len(timestamps) - 1)
    is_complete = declared_length in (0, 0xFFFFFFFF) or declared_length <= max(len(timestamps), duration + 0.5)
    return None if is_complete else Corruption.TRUNCATED


def _check_gif(data: Buffer) -> Corruption | None:
    offset = 13 + _get_color_table_bytes(data[10])
    while (introducer := data[offset]) != _GIF_TRAILER:
        if introducer == _GIF_IMAGE:
            offset += 11 + _get_color_table_bytes(data[offset + 9])
        elif introducer == _GIF_EXTENSION:
            offset += 2
        elif data[offset : offset + 2] in (b"\0\x21", b"\0\x2c", b"\0\x3b"):  # some writers add a second terminator
            offset += 1
            continue
        else:
            return Corruption.CORRUPT
        while block_size := data[offset]:
            offset += 1 + block_size
        offset += 1
    has_frame_after_trailer = data.find(b"\0\x21\xf9\x04", offset) >= 0
    return Corruption.CORRUPT if has_frame_after_trailer else None


def _get_color_table_bytes(flags: int) -> int:
    return 3 * (2 << (flags & 0x07)) if flags & 0x80 else 0


def _check_apng(data: Buffer) -> Corruption | None:
    missing_frame_count = 0
    for chunk_type, start, end in iterate_png_chunks(data):
        if struct.unpack_from(">I", data, end)[0] != zlib.crc32(data[start - 4 : end]):
            return Corruption.CORRUPT
        if chunk_type == b"acTL":
            missing_frame_count += int.from_bytes(data[start : start + 4])
        elif chunk_type == b"fcTL":
            missing_frame_count -= 1
        elif chunk_type == b"IEND":
            return Corruption.CORRUPT if missing_frame_count > 0 else None
    return Corruption.TRUNCATED


def _check_webp(data: Buffer) -> Corruption | None:
    declared_size = 8 + int.from_bytes(data[4:8], "little")
    if declared_size > len(data):
        return Corruption.TRUNCATED
    for chunk_type, _, end in iterate_riff_chunks(data):
        if not _is_fourcc(chunk_type) or end > declared_size:
            return Corruption.CORRUPT
        if end + 1 >= declared_size:
            break
    return None


def _check_fragmented_mp4(data: Buffer) -> Corruption | None:
    """Accept any unfragmented MP4: its index reveals missing samples, and cameras append private data to it."""
    offset = 0
    box_types: list[bytes] = []
    is_fragmented = False
    while offset < len(data):
        header = data[offset : offset + 16]
        box_type = header[4:8]
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(header[8:])
        elif size == 0:
            size = len(data) - offset
        if len(header) < 8 or size < 8 or not _is_fourcc(box_type):
            return Corruption.CORRUPT if is_fragmented and b"mfra" not in box_types[-1:] else None
        is_fragmented |= box_type == b"moov" and data.find(b"mvex", offset, offset + size) >= 0
        box_types.append(box_type)
        offset += size
    is_complete = offset == len(data) and box_types[-1] not in (b"moof", b"styp", b"sidx")
    return None if is_complete or not is_fragmented else Corruption.TRUNCATED


def _check_flv(data: Buffer) -> Corruption | None:
    offset = int.from_bytes(data[5:9]) + 4
    while offset < len(data):
        if not data[offset]:
            return Corruption.CORRUPT
        offset += 11 + int.from_bytes(data[offset + 1 : offset + 4]) + 4
    return Corruption.TRUNCATED if offset > len(data) + 4 else None  # the last tag's size field is optional


def _check_program_stream(data: Buffer) -> Corruption | None:
    offset = data.find(b"\0\0\x01\xba")
    if data[:4] == b"RIFF" or offset < 0:  # raw Video CD sectors, or bare PES packets
        return None
    while offset < len(data):
        nonzero_match = _NONZERO_BYTE.search(data, offset)
        start = len(data) if nonzero_match is None else nonzero_match.start() - 2
        if start - offset > _MAX_PACK_PADDING_BYTES:
            return Corruption.CORRUPT
        if nonzero_match is None:
            return None
        if start < offset or nonzero_match[0] != b"\x01" or data[start + 3] < 0xB9:
            return Corruption.CORRUPT
        if data[start + 3] == 0xB9:  # end code
            offset = start + 4
        elif data[start + 3] == 0xBA:  # pack header of MPEG-2 or MPEG-1
            offset = start + (14 + (data[start + 13] & 0x07) if data[start + 4] & 0x40 else 12)
        else:
            offset = start + 6 + int.from_bytes(data[start + 4 : start + 6])
    return Corruption.TRUNCATED if offset > len(data) else None


def _check_avi(data: Buffer) -> Corruption | None:
    offset = 0
    riff_end = 0
    while offset < riff_end or data[offset : offset + 4] == b"RIFF":
        chunk_type, size = struct.unpack_from("<4sI", data, offset)
        if not _is_fourcc(chunk_type):
            return Corruption.CORRUPT
        if chunk_type == b"RIFF":
            riff_end = min(offset + 8 + size, len(data)) - 7  # less than a chunk header is padding
        if chunk_type in (b"RIFF", b"LIST"):
            offset += 12
        else:
            offset += 8 + size + size % 2
    return Corruption.TRUNCATED if offset > len(data) + 1 else None


def _check_mxf(data: Buffer) -> Corruption | None:
    offset = data.find(_MXF_KEY_PREFIX)
    while offset < len(data):
        if data[offset : offset + 4] != _MXF_KEY_PREFIX:
            return Corruption.CORRUPT
        size = data[offset + 16]
        offset += 17
        if size & 0x80:  # BER long form
            size_bytes = size & 0x7F
            size = size_bytes + int.from_bytes(data[offset : offset + size_bytes])
        offset += size
    return Corruption.TRUNCATED if offset > len(data) or data.rfind(_MXF_FOOTER_KEY) < 0 else None


def _check_asf(data: Buffer) -> Corruption | None:
    data_offset = int.from_bytes(data[16:24], "little")
    data_size = int.from_bytes(data[data_offset + 16 : data_offset + 24], "little")
    data_end = data_offset + data_size
    if data_end > len(data):
        return Corruption.TRUNCATED
    properties_offset = data.find(_ASF_FILE_PROPERTIES_GUID, 0, data_offset)
    min_packet_size, packet_size = struct.unpack_from("<II", data, properties_offset + 92)
    if properties_offset < 0 or not packet_size or packet_size != min_packet_size:
        return None
    packet_offsets = range(data_offset + 50, data_end, packet_size)
    return Corruption.CORRUPT if any(data[offset : offset + 8] == bytes(8) for offset in packet_offsets) else None


def _check_ogg(data: Buffer) -> Corruption | None:
    offset = max(0, data.find(b"OggS"))
    is_last_page = False
    while data[offset : offset + 4] == b"OggS":
        is_last_page = bool(data[offset + 5] & _OGG_END_OF_STREAM)
        payload_offset = offset + 27 + data[offset + 26]
        offset = payload_offset + sum(data[offset + 27 : payload_offset])
    if data.find(b"OggS", offset) >= 0:
        return Corruption.CORRUPT
    return None if is_last_page and offset <= len(data) else Corruption.TRUNCATED


def _check_mjpeg(data: Buffer) -> Corruption | None:
    has_end_marker = b"\xff\xd9" in data[-64:]  # padding may follow the end-of-image marker
    return None if has_end_marker else Corruption.TRUNCATED


def _is_fourcc(name: bytes) -> bool:
    return all(0x20 <= byte < 0x7F for byte in name)


_CHECKS_BY_FORMAT: dict[str, Callable[[Buffer], Corruption | None]] = {
    "apng": _check_apng,
    "asf": _check_asf,
    "avi": _check_avi,
    "flv": _check_flv,
    "gif": _check_gif,
    "ivf": _check_ivf,
    "jpeg_pipe": _check_mjpeg,
    "mjpeg": _check_mjpeg,
    "mov": _check_fragmented_mp4,
    "mpeg": _check_program_stream,
    "mxf": _check_mxf,
    "ogg": _check_ogg,
    "webp_anim": _check_webp,
}
