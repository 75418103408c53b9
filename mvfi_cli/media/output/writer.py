"""Writing the encoded packets of an interpolation or flow video to their destination."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import av

from mvfi_cli.media.decode.input_watch import InputWatch
from mvfi_cli.media.encode.containers import APNG, WEBP
from mvfi_cli.media.encode.webp import write_animated_webp
from mvfi_cli.media.formats.paths import STANDARD_STREAM
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.mux.muxer import mux_streams
from mvfi_cli.media.output.plan import Plan
from mvfi_cli.media.output.publishing import publish_output
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_cli.media.output.validation import check_destination
from mvfi_cli.media.output.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class OutputWriter:
    """Writes the output of `plan`, and replaces neither the input nor any of `protected_paths`.

    A pipe is written with `open_stream` and `write_stream`. Any other output is encoded into segment files within
    `open_workspace`, then muxed by `stage_output` and moved to its final path by `publish_output`.
    """

    plan: Plan
    input_watch: InputWatch
    overwrite: bool
    protected_paths: Sequence[Path]

    def check_destination(self, frame_count: int | None) -> None:
        """Raise MvfiError unless an output of `frame_count` frames (None if unknown) may be written."""
        check_destination(self.plan.destination, self.plan.source, self.overwrite, self.protected_paths, frame_count)

    @contextmanager
    def open_stream(self) -> Iterator[BinaryIO]:
        """Open the named pipe or standard output, and flush it on success. I/O errors become MvfiError."""
        path = self.plan.destination.path
        with (
            self._wrap_write_errors(),
            nullcontext(sys.stdout.buffer) if str(path) == STANDARD_STREAM else path.open("wb") as stream,
        ):
            yield stream
            stream.flush()

    def write_stream(self, packets: Iterable[av.Packet], stream: BinaryIO) -> None:
        """Mux the video `packets` into `stream`."""
        mux_streams(self.plan.mux_config, packets, stream)

    @contextmanager
    def open_workspace(self, job_key: str) -> Iterator[Workspace]:
        """Lock the work directory of the output. I/O errors become MvfiError.

        After a failure, the finished segments are kept under `job_key` if the source has a fingerprint.
        """
        is_resumable = self.plan.source.fingerprint is not None
        with self._wrap_write_errors(), open_workspace(self.plan.destination, job_key, is_resumable) as workspace:
            yield workspace

    def stage_output(self, workspace: Workspace, segments: Sequence[SegmentFile]) -> list[str]:
        """Concatenate `segments` into `workspace` without re-encoding, and return warnings about corrupt tracks."""
        destination = self.plan.destination
        config = self.plan.mux_config
        encoding = config.encoding
        path = workspace.staged_output
        packets = chain.from_iterable(segment.read_packets() for segment in segments)
        if destination.sequence:
            path.mkdir()
            for number, packet in enumerate(packets, destination.sequence.first_number):
                (path / destination.sequence.format_name(number)).write_bytes(packet)
            return []
        if destination.container is WEBP:
            play_count = int(config.muxer_options.get("loop", 0))
            write_animated_webp(path, packets, encoding.time_base, encoding.properties, play_count)
            return []
        muxer_options = dict(config.muxer_options)
        if destination.container.is_mp4:  # with the index first, a browser can play the file while downloading it
            muxer_options["movflags"] = muxer_options.get("movflags", "") + "+faststart"
        if destination.container is APNG:  # its muxer ignores the last packet's duration
            (last_packet,) = deque(segments[-1].read_packets(), maxlen=1)
            muxer_options["final_delay"] = str((last_packet.duration or 1) * encoding.time_base)
        copiers = mux_streams(replace(config, muxer_options=muxer_options), packets, path)
        return [
            f"parts of {track.label} cannot be decoded and are left empty"
            for track in config.tracks
            if track.index in copiers and copiers[track.index].has_decode_errors
        ]

    def check_publishable(self, frame_count: int) -> None:
        """Raise MvfiError if the input changed or the destination became unwritable during the run."""
        self.input_watch.check_unchanged()
        self.check_destination(frame_count)

    def publish_output(self, workspace: Workspace, frame_count: int) -> list[str]:
        """Move the staged output to its final path, and return warnings. Call `check_publishable` first."""
        return publish_output(self.plan.destination, workspace.staged_output, frame_count)

    def _wrap_write_errors(self) -> AbstractContextManager[None]:
        return wrap_io_errors(f"cannot write {self.plan.destination.name}")
