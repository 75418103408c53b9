"""Moving a finished output from the work directory to its final path without affecting other files.

A file, or a sequence whose directory does not exist yet, takes one atomic rename. A sequence that goes into an existing
directory takes one rename per frame. An exception rolls these back. After a kill, the journal in the work directory
identifies the frames that were already moved, so that the next run can remove them.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from mvfi_cli.media.formats.paths import ImageSequence, summarize_names
from mvfi_cli.media.output.destination import Destination, resolve_links

JOURNAL_NAME = "publishing.json"
_BACKUP_DIRECTORY_NAME = "replaced"


def publish_output(destination: Destination, staged_path: Path, frame_count: int) -> list[str]:
    """Move `staged_path`, a file or a directory of `frame_count` frames, to `destination`. Return any warnings."""
    sequence = destination.sequence
    if not sequence:
        _publish_file(staged_path, resolve_links(destination.path))
        return []
    leftover_frames = list_leftover_frames(sequence, frame_count)
    _publish_sequence(staged_path, resolve_links(sequence.directory))
    if not leftover_frames:
        return []
    return [
        f"{sequence.directory} also contains {summarize_names(leftover_frames)}, which this run did not write or "
        "delete; other programs may read them as frames of the sequence"
    ]


def list_leftover_frames(sequence: ImageSequence, frame_count: int | None) -> list[Path]:
    """Return the files that match the pattern of `sequence` but are not among its first `frame_count`."""
    frame_numbers = range(
        sequence.first_number, sys.maxsize if frame_count is None else sequence.first_number + frame_count
    )
    return [path for path in sequence.list_files() if sequence.parse_number(path.name) not in frame_numbers]


def _publish_file(staged_file: Path, output_path: Path) -> None:
    with staged_file.open("rb+") as file:
        os.fsync(file.fileno())
    _copy_mode(output_path, staged_file)
    staged_file.replace(output_path)


def _publish_sequence(staged_directory: Path, output_directory: Path) -> None:
    """Move the frames in `staged_directory`, a subdirectory of the work directory, into `output_directory`."""
    if not output_directory.exists():
        staged_directory.rename(output_directory)
        return
    work_directory = staged_directory.parent
    journal = work_directory / JOURNAL_NAME
    backup_directory = work_directory / _BACKUP_DIRECTORY_NAME
    backup_directory.mkdir()
    staged_frames = sorted(staged_directory.iterdir())
    journal.write_text(json.dumps({frame.name: _get_file_version(frame) for frame in staged_frames}))
    try:
        for frame in staged_frames:
            output_path = output_directory / frame.name
            if os.path.lexists(output_path):
                _copy_mode(output_path, frame)
                output_path.replace(backup_directory / frame.name)
            frame.replace(output_path)
    except BaseException:
        roll_back_sequence(work_directory, output_directory)
        raise
    journal.unlink()
    shutil.rmtree(backup_directory)


def list_partial_frames(work_directory: Path, output_directory: Path) -> list[Path]:
    """Return the unmodified frames that an interrupted `publish_output` moved into `output_directory`."""
    try:
        versions = dict(json.loads((work_directory / JOURNAL_NAME).read_bytes()))
        return [
            path
            for path in output_directory.iterdir()
            if path.name in versions and _get_file_version(path) == versions[path.name]
        ]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def roll_back_sequence(work_directory: Path, output_directory: Path) -> None:
    """Undo an interrupted `publish_output`: remove its frames and restore the files that they replaced."""
    journal = work_directory / JOURNAL_NAME
    backup_directory = work_directory / _BACKUP_DIRECTORY_NAME
    for frame in list_partial_frames(work_directory, output_directory):
        frame.unlink()
    if journal.exists() and output_directory.is_dir():
        for backup in backup_directory.glob("*"):
            if not os.path.lexists(output_directory / backup.name):
                backup.replace(output_directory / backup.name)
    journal.unlink(missing_ok=True)
    shutil.rmtree(backup_directory, ignore_errors=True)


def _get_file_version(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _copy_mode(replaced_path: Path, replacement_path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # FAT and some network file systems have no modes
        shutil.copymode(replaced_path, replacement_path)
