"""Detecting that an input was moved, deleted or modified while a job reads it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mvfi_models.errors import MvfiError


class InputWatch:
    """Records the size and modification time of `files` at construction."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._versions = {file: _get_version(file) for file in files}

    def check_unchanged(self) -> None:
        """Raise MvfiError if a file was moved, deleted or modified."""
        for file, expected in self._versions.items():
            try:
                actual = _get_version(file)
            except (FileNotFoundError, NotADirectoryError):
                raise MvfiError(f"the input {file} was moved or deleted during the run") from None
            except OSError as error:
                raise MvfiError(f"cannot read {file}: {error.strerror}") from error
            if actual != expected:
                raise MvfiError(f"{file} changed while it was being read")

    @contextmanager
    def attribute_errors(self) -> Iterator[None]:
        """Report a changed input instead of the block's resulting error, which may name the output."""
        self.check_unchanged()
        try:
            yield
        except Exception:
            self.check_unchanged()
            raise


def _get_version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
