"""The MPEG-TS packet layer, which FFmpeg does not expose: sync bytes, continuity counters and discontinuity flags."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvfi_cli.media.formats.image_headers import map_file
from mvfi_cli.media.formats.tiff import Buffer

_SYNC_BYTE = 0x47
_PACKET_BYTES = 188
_PACKET_STRIDES = (188, 192, 204)  # plain, with Blu-ray's timestamp, with DVB's parity
_M2TS_PREFIX_BYTES = 4
_SYNC_CHECK_PACKETS = 8
_BLOCK_PACKETS = 1 << 15
_PAT_PID = 0
_MAX_INITIAL_COUNTER = 1


class PacketHeaders(NamedTuple):
    """TS packet header fields, with one array element per packet."""

    is_synchronized: np.ndarray
    pid: np.ndarray
    counter: np.ndarray
    has_payload: np.ndarray
    is_payload_start: np.ndarray
    is_discontinuous: np.ndarray


def is_intact(data: Buffer, pid: int, byte_limit: int | None) -> bool:
    """Return whether every packet before `byte_limit` has its sync byte and no packet of `pid` is lost.

    Concatenated recordings count as intact.
    """
    grid = _find_packet_grid(data, 0)
    if grid is None:
        return False
    previous_counter = np.empty(0, np.uint8)
    for headers in _iterate_header_blocks(data, *grid, byte_limit or len(data)):
        if not headers.is_synchronized.all():
            return False
        selected = (headers.pid == pid) & headers.has_payload
        counters = headers.counter[selected]
        may_restart = headers.is_discontinuous | (headers.is_payload_start & (headers.counter <= _MAX_INITIAL_COUNTER))
        is_break = _find_counter_breaks(np.concatenate([previous_counter, counters]))
        if (is_break & ~may_restart[selected][len(counters) - len(is_break) :]).any():
            return False
        previous_counter = counters[-1:] if len(counters) else previous_counter
    return True


def has_partial_packet(data: Buffer) -> bool:
    """Return whether `data` ends within a packet."""
    offset, stride = _find_packet_grid(data, 0) or (0, _PACKET_BYTES)
    has_prefix = stride == _PACKET_BYTES + _M2TS_PREFIX_BYTES and offset > 0
    return (len(data) - offset + (_M2TS_PREFIX_BYTES if has_prefix else 0)) % stride != 0


def is_clock_restart(path: Path, position: int, pid: int) -> bool:
    """Return whether the frame of `pid` at byte `position` is flagged as a discontinuity or begins a new recording."""
    with map_file(path) as data:
        grid = _find_packet_grid(data, position)
        if grid is None:
            return False
        offset, stride = grid
        earlier_count = min(offset // stride, _BLOCK_PACKETS)
        headers = _parse_headers(data[offset - earlier_count * stride : offset + _PACKET_BYTES], stride)
    (video_indices,) = np.nonzero((headers.pid == pid) & headers.has_payload & headers.is_synchronized)
    if len(video_indices) < 2:
        return False
    if (headers.is_discontinuous & headers.is_synchronized)[video_indices[-2] + 1 :].any():
        return True
    # A new recording restarts every counter. One of them continues by chance in one case of 16, so two are checked.
    video_counters = headers.counter[video_indices[-2:]]
    table_counters = headers.counter[(headers.pid == _PAT_PID) & headers.is_synchronized][-2:]
    has_break = any((np.diff(counters) % 16 != 1).any() for counters in (video_counters, table_counters))
    return has_break and video_counters[-1] <= _MAX_INITIAL_COUNTER


def _find_counter_breaks(counters: np.ndarray) -> np.ndarray:
    return np.diff(counters) % 16 > 1  # the standard allows a duplicate packet


def _find_packet_grid(data: Buffer, start: int) -> tuple[int, int] | None:
    """Return the offset of the first packet at or after `start`, and the distance between packets."""
    for offset in range(start, min(start + max(_PACKET_STRIDES), len(data))):
        for stride in _PACKET_STRIDES:
            if set(data[offset : offset + _SYNC_CHECK_PACKETS * stride : stride]) == {_SYNC_BYTE}:
                return offset, stride
    return None


def _iterate_header_blocks(data: Buffer, offset: int, stride: int, end: int) -> Iterator[PacketHeaders]:
    block_bytes = _BLOCK_PACKETS * stride
    for start in range(offset, end, block_bytes):
        yield _parse_headers(data[start : min(start + block_bytes, end)], stride)


def _parse_headers(block: bytes, stride: int) -> PacketHeaders:
    packet_count = (len(block) + stride - _PACKET_BYTES) // stride
    header_bytes = [np.frombuffer(block, np.uint8)[index::stride][:packet_count] for index in range(6)]
    has_flags = (header_bytes[3] & 0x20 > 0) & (header_bytes[4] > 0)
    return PacketHeaders(
        is_synchronized=header_bytes[0] == _SYNC_BYTE,
        pid=(header_bytes[1] & 0x1F).astype(np.uint16) << 8 | header_bytes[2],
        counter=header_bytes[3] & 0x0F,
        has_payload=header_bytes[3] & 0x10 > 0,
        is_payload_start=header_bytes[1] & 0x40 > 0,
        is_discontinuous=has_flags & (header_bytes[5] & 0x80 > 0),
    )
