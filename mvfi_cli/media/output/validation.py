"""Checking that an output can be written without destroying an input or an unrelated file."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mvfi_cli.common.output_paths import validate_replaceable_file
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.formats.paths import STANDARD_STREAM
from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.publishing import list_leftover_frames, list_partial_frames
from mvfi_models.errors import MvfiError

_STDIN_DESCRIPTOR = 0


def check_destination(
    destination: Destination,
    source: Source,
    overwrite: bool,
    protected: Sequence[Path] = (),
    frame_count: int | None = None,
) -> None:
    """Raise MvfiError unless `destination` can be written.

    It must not be a file of `source` or of `protected`, and may replace other files only with `overwrite`. A sequence
    replaces `frame_count` frames, or all its frames if that is None.
    """
    if destination.is_streamed:
        if str(destination.path) == STANDARD_STREAM:
            _check_standard_output()
        return
    sequence = destination.sequence
    existing_files = sequence.list_files() if sequence else [destination.path]
    _check_not_input(destination, existing_files, source, protected)
    retained_files: set[Path] = set()
    if sequence and sequence.directory.exists():
        if not sequence.directory.is_dir():
            raise MvfiError(f"{sequence.directory} is not a directory")
        retained_files.update(list_leftover_frames(sequence, frame_count))
        retained_files.update(list_partial_frames(destination.work_directory, sequence.directory))
    for path in existing_files:
        if path not in retained_files:
            validate_replaceable_file(path, overwrite)
    required_directory = destination.work_parent
    if destination.creates_directory and (missing_directories := destination.list_missing_directories()):
        required_directory = missing_directories[-1].parent
    if not required_directory.is_dir():
        raise MvfiError(f"the directory {required_directory} does not exist")


def _check_standard_output() -> None:
    if sys.stdout is None:
        raise MvfiError("cannot write y4m to standard output: it is closed")
    if sys.stdout.isatty():
        raise MvfiError("-o - writes y4m to standard output; pipe it into a program or a file")


def _check_not_input(
    destination: Destination, output_files: Sequence[Path], source: Source, protected: Sequence[Path]
) -> None:
    """Compare files by device and inode, which also detects links and case-insensitive names."""
    output_ids = _collect_file_ids(output_files)
    if not output_ids:
        return
    if output_ids & {_get_file_id(file) for file in source.files or [_STDIN_DESCRIPTOR]}:
        raise MvfiError(f"{destination.name} is the input; choose another output")
    if output_ids & _collect_file_ids(protected):
        raise MvfiError(f"{destination.name} is also another input or output of this call")


def _collect_file_ids(paths: Sequence[Path]) -> set[tuple[int, int]]:
    # Unlike Python 3.12's Path.exists, os.path.exists returns False for a name that is too long.
    return {_get_file_id(path) for path in paths if os.path.exists(path)}  # noqa: PTH110


def _get_file_id(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino
