"""A finished segment on disk: `N.packets` holds its packets, and `N.json`, written last, their CRC-32 and statistics.

No container format is used, because none preserves packets, side data and exact timestamps for every codec.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

# PTS, DTS, duration, keyframe flag, then the sizes of the payload and of each of `_SIDE_DATA_TYPES`.
_PACKET_HEADER = struct.Struct("<qqq?III")
_SIDE_DATA_TYPES: Final = ("matroska_block_additional", "new_extradata")  # VP9's alpha and APNG's header
_READ_BLOCK_BYTES = 1 << 20
# The keys are part of the stored format: unfinished jobs resume only if they stay the same.
_STATS_KEY = "tally"
_STATS_FIELDS_BY_KEY = {
    "frames": "frame_count",
    "interpolated": "interpolated_count",
    "cuts": "cut_times",
    "damage": "corruption_times",
    "resized": "is_resized",
    "events": "event_counts",
}


@dataclass
class SegmentStats:
    """The counts and events of one segment. Times are source seconds."""

    frame_count: int = 0
    interpolated_count: int = 0
    cut_times: list[float] = field(default_factory=list)
    corruption_times: list[float] = field(default_factory=list)
    is_resized: bool = False
    """Whether any source frame was scaled to the job's frame size."""
    event_counts: dict[str, int] = field(default_factory=dict)
    """What the cadence stage found."""


@dataclass(frozen=True)
class SegmentFile:
    """The two files of segment `index` in `directory`."""

    directory: Path
    index: int

    @property
    def _packets_path(self) -> Path:
        return self.directory / f"{self.index:06}.packets"

    @property
    def _record_path(self) -> Path:
        return self.directory / f"{self.index:06}.json"

    def write_packets(self, packets: Iterable[av.Packet], stats: SegmentStats) -> None:
        """Write `packets`, then `stats`, which may therefore be updated while `packets` is consumed."""
        checksum = 0
        with self._packets_path.open("wb") as file:
            for packet in packets:
                for chunk in _serialize_packet(packet):
                    file.write(chunk)
                    checksum = zlib.crc32(chunk, checksum)
            file.flush()
            os.fsync(file.fileno())
        stored_stats = {key: getattr(stats, name) for key, name in _STATS_FIELDS_BY_KEY.items()}
        self._record_path.write_text(json.dumps({"crc32": checksum, _STATS_KEY: stored_stats}))

    def move_to_directory(self, directory: Path) -> None:
        """Move both files to `directory`, the record last."""
        for path in (self._packets_path, self._record_path):
            path.replace(directory / path.name)

    def read_stats(self) -> SegmentStats | None:
        """Return the stored statistics, or None for a missing file, a malformed record or a CRC-32 mismatch."""
        try:
            record = json.loads(self._record_path.read_bytes())
            if self._compute_checksum() != record["crc32"]:
                return None
            stored_stats = dict(record[_STATS_KEY])
            return SegmentStats(**{_STATS_FIELDS_BY_KEY[key]: value for key, value in stored_stats.items()})
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield the stored packets, with timestamps in the encoding's time base. The checksum is not verified."""
        with self._packets_path.open("rb") as file:
            while header := file.read(_PACKET_HEADER.size):
                pts, dts, duration, is_keyframe, payload_size, *side_data_sizes = _PACKET_HEADER.unpack(header)
                packet = av.Packet(payload_size)
                packet.update(file.read(payload_size))
                packet.pts = pts
                packet.dts = dts
                packet.duration = duration
                packet.is_keyframe = is_keyframe
                for type_name, size in zip(_SIDE_DATA_TYPES, side_data_sizes, strict=True):
                    if size:
                        side_data = PacketSideData(packet_sidedata_type_from_literal(type_name), size)  # type: ignore
                        side_data.update(file.read(size))
                        packet.set_sidedata(side_data)
                yield packet

    def _compute_checksum(self) -> int:
        checksum = 0
        with self._packets_path.open("rb") as file:
            while block := file.read(_READ_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        return checksum


def has_legacy_segments(directory: Path) -> bool:
    """Return whether `directory` has a record of mvfi 0.1.0, which counted no events."""
    for path in directory.glob("[0-9]*.json"):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            if "events" not in json.loads(path.read_bytes())[_STATS_KEY]:
                return True
    return False


def _serialize_packet(packet: av.Packet) -> list[bytes]:
    """Return the header, the payload and the side data of `packet`."""
    chunks = [bytes(packet)]
    for type_name in _SIDE_DATA_TYPES:
        chunks.append(bytes(packet.get_sidedata(type_name)) if packet.has_sidedata(type_name) else b"")
    dts = packet.pts if packet.dts is None else packet.dts
    return [_PACKET_HEADER.pack(packet.pts, dts, packet.duration, packet.is_keyframe, *map(len, chunks)), *chunks]
