"""The hidden work directory that stores a job's finished segments and locks its output.

.NAME-HASH.mvfi/
    lock
    state.json      {"format": 1}
    JOB_KEY/        the segments of one input, model and set of options, named by a hash of those (job_key.py)
    output          the muxed output, until it is complete
    publishing.json, replaced/    only while a sequence is moved into an existing directory
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mvfi_cli.media.output.destination import Destination
from mvfi_cli.media.output.publishing import JOURNAL_NAME, roll_back_sequence
from mvfi_models.errors import MvfiError

FORMAT_VERSION = 1
_LOCK_NAME = "lock"
_STATE_NAME = "state.json"


class Workspace:
    """The paths of the job `job_key` within `work_directory`."""

    def __init__(self, work_directory: Path, job_key: str) -> None:
        self.segment_directory = work_directory / job_key
        self.staged_output = work_directory / "output"
        self._work_directory = work_directory

    def has_other_jobs(self) -> bool:
        """Return whether the work directory contains finished segments of a job with another key."""
        return any(record.parent != self.segment_directory for record in self._work_directory.glob("*/[0-9]*.json"))

    def remove_staged_output(self) -> None:
        """Delete `staged_output`, which is a file or a directory of frames, if it exists."""
        if self.staged_output.is_dir():
            shutil.rmtree(self.staged_output)
        self.staged_output.unlink(missing_ok=True)


@contextmanager
def open_workspace(destination: Destination, job_key: str, resumable: bool) -> Iterator[Workspace]:
    """Create and lock the work directory of `destination`. Raise MvfiError if another run holds the lock.

    If the job is `resumable`, its segments are kept on entry and after an exception. On exit the directory is removed,
    unless it contains the segments of an unfinished job.
    """
    work_directory = destination.work_directory
    created_directories = destination.list_missing_directories()
    work_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work_directory / _LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise MvfiError(f"another run is writing {destination.name}") from None
    remove_after_unlock = False
    try:
        with lock:
            _check_format_version(work_directory / _STATE_NAME)
            workspace = Workspace(work_directory, job_key)
            segment_directory = workspace.segment_directory
            keep_segments = resumable
            try:
                (work_directory / _STATE_NAME).write_text(json.dumps({"format": FORMAT_VERSION}))
                if destination.sequence:
                    roll_back_sequence(work_directory, destination.sequence.directory)
                if not resumable:
                    shutil.rmtree(segment_directory, ignore_errors=True)
                segment_directory.mkdir(exist_ok=True)
                workspace.remove_staged_output()
                yield workspace
                keep_segments = False
            finally:
                workspace.remove_staged_output()
                if not (keep_segments and any(segment_directory.glob("*.json"))):
                    shutil.rmtree(segment_directory, ignore_errors=True)
                has_journal = (work_directory / JOURNAL_NAME).exists()
                if not (segment_directory.exists() or workspace.has_other_jobs() or has_journal):
                    shutil.rmtree(work_directory, ignore_errors=True)
                    remove_after_unlock = work_directory.exists()
    finally:
        with suppress(OSError):  # another run has begun to use the directory, or it contains the output
            if remove_after_unlock:  # Windows cannot delete the lock file while it is open
                (work_directory / _LOCK_NAME).unlink(missing_ok=True)
                work_directory.rmdir()
            for directory in created_directories:
                directory.rmdir()


def _check_format_version(state_path: Path) -> None:
    try:
        version = json.loads(state_path.read_bytes())["format"]
        is_newer = version > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return  # each segment is still verified by its checksum
    if is_newer:
        raise MvfiError(
            f"{state_path.parent} contains a job of a newer mvfi (format {version}); "
            "finish it with that version, or delete the directory"
        )
