"""Atomic file writes."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def write_file_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, so that a crash leaves the old file or the new one. An existing file's mode stays."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):  # FAT and some network file systems have no modes
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
