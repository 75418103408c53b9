"""Selecting and opening the type of source that the input names denote."""

import re
import sys
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from mvfi_cli.common.options import InputOptions
from mvfi_cli.media.decode.images.sequences import select_directory_frames, select_listed_frames
from mvfi_cli.media.decode.images.source import open_images
from mvfi_cli.media.decode.pipe import open_pipe
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.decode.video.probe import probe_video
from mvfi_cli.media.formats.image_headers import count_pages
from mvfi_cli.media.formats.paths import STANDARD_STREAM, ImageSequence, is_still_image
from mvfi_models.errors import MvfiError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def open_source(names: Sequence[str], options: InputOptions) -> Source:
    """Open `names`: one video file, pipe, directory or `%d` pattern, or any number of still images.

    Raises MvfiError if the input is missing, unsupported or too corrupt to open.
    """
    if not names:
        raise MvfiError("there is no input")
    name = names[0]
    path = Path(name)
    if len(names) > 1 and not all(is_still_image(Path(input_name)) for input_name in names):
        raise MvfiError("several inputs form one clip only if all are still images; pass videos one at a time")
    if is_still_image(path):
        files, warnings = select_listed_frames([_validate_file(input_name) for input_name in names])
        return open_images(name, files, options.input_fps, warnings)
    if name == STANDARD_STREAM:
        if sys.stdin is None or sys.stdin.isatty():
            raise MvfiError("- denotes a y4m stream on standard input, but nothing is piped in")
        return open_pipe("standard input", _open_unbuffered(sys.stdin.fileno()), options.input_fps)
    if path.is_fifo():
        return open_pipe(name, _open_unbuffered(path), options.input_fps)
    if name and path.is_dir():
        files, warnings = select_directory_frames(path)
        return open_images(name, files, options.input_fps, warnings)
    sequence = None if path.exists() else ImageSequence.parse_pattern(path)
    if sequence:
        files = sequence.list_files()
        if not files:
            raise MvfiError(f"there are no images named {name}")
        return open_images(name, files, options.input_fps)
    _validate_file(name)
    if count_pages(path) > 1:
        return open_images(name, [path], options.input_fps)
    return probe_video(path, options)


def _open_unbuffered(pipe: Path | int) -> FileIO:
    """Open `pipe` without a buffer: Python aborts at exit if a thread is still blocked in a buffered read."""
    return FileIO(pipe, closefd=isinstance(pipe, Path))


def _validate_file(name: str) -> Path:
    """Return `name` as a path. Raises MvfiError unless it is a non-empty regular file."""
    path = Path(name)
    if not name or not path.exists():
        if _URL.match(name):
            raise MvfiError(f"{name} is a URL; mvfi reads local files only")
        raise MvfiError(f"{name} does not exist")
    if not path.is_file():
        raise MvfiError(f"{name} is not a file")
    with path.open("rb") as file:
        if not file.read(1):
            raise MvfiError(f"{name} is empty")
    return path
