"""Validation of the paths that a command is about to write."""

import os
from collections.abc import Sequence
from pathlib import Path

from mvfi_models.errors import MvfiError


def validate_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path], overwrite: bool) -> None:
    """Raise `MvfiError` unless `output_paths` are distinct, writable, and none of them is one of `input_paths`.

    An existing file is an error unless `overwrite` is set. Symbolic links are followed.
    """
    resolved_paths = [Path(os.path.realpath(path)) for path in output_paths]
    for path, resolved_path in zip(output_paths, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise MvfiError(f"{path} is named as two outputs")
        if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
            raise MvfiError(f"{path} is an input; choose another output")
        validate_replaceable_file(path, overwrite)
        if not resolved_path.parent.is_dir():
            raise MvfiError(f"the directory {path.parent} does not exist")
        if not os.access(resolved_path.parent, os.W_OK):
            raise MvfiError(f"cannot write into the directory {path.parent}")


def validate_replaceable_file(path: Path, overwrite: bool) -> None:
    """Raise `MvfiError` if `path` exists, unless it is a regular file and `overwrite` is set."""
    if path.exists() and not path.is_file():
        raise MvfiError(f"{path} is not a file that can be replaced")
    if os.path.lexists(path) and not overwrite:
        raise MvfiError(f"{path} exists; use --overwrite to replace it")
