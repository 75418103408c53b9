"""File suffixes, image sequence patterns and wildcards. This module is on the `--help` path and must not load PyAV."""

import glob
import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mvfi_cli.media.formats.image_headers import count_pages, is_animated

STANDARD_STREAM = "-"
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm", ".tga", ".dpx", ".exr"}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".mxf", ".ogv", ".dv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".y4m", ".ivf", ".h264", ".hevc", ".gif", ".apng"),
}
_SEQUENCE_PATTERN = re.compile(r"(.*)%(0?\d?)d(.*)", re.DOTALL)
_MAX_LISTED_NAMES = 3


@dataclass(frozen=True)
class ImageSequence:
    """A pattern of numbered image files, such as `frames/%04d.png`."""

    directory: Path
    prefix: str
    digit_count: int
    """The width to which the number is padded with zeros."""
    suffix: str
    """All text after the number."""
    first_number: int = 1
    """The number of the first frame of an output."""

    @classmethod
    def parse_pattern(cls, path: Path, suffixes: Container[str] = IMAGE_SUFFIXES) -> Self | None:
        """Return the sequence that `path` denotes, or None if it lacks a `%d` specifier or one of `suffixes`."""
        match = _SEQUENCE_PATTERN.fullmatch(path.name)
        if not match or path.suffix.lower() not in suffixes:
            return None
        return cls(path.parent, match[1], int(match[2] or 0), match[3])

    @property
    def pattern(self) -> Path:
        """The path with a `%d` specifier for the number."""
        return self.directory / f"{self.prefix}%0{self.digit_count}d{self.suffix}"

    def format_name(self, number: int) -> str:
        """Return the file name of frame `number`."""
        return f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"

    def parse_number(self, file_name: str) -> int | None:
        """Return the frame number of `file_name`, or None if the pattern cannot produce that name."""
        digits = file_name[len(self.prefix) : len(file_name) - len(self.suffix)]
        if digits.isascii() and digits.isdecimal() and self.format_name(int(digits)) == file_name:
            return int(digits)
        return None

    def list_files(self) -> list[Path]:
        """Return the existing files that match the pattern, sorted by frame number."""
        files = self.directory.iterdir() if self.directory.is_dir() else ()
        files_by_number = {number: file for file in files if (number := self.parse_number(file.name)) is not None}
        return [files_by_number[number] for number in sorted(files_by_number)]


def get_natural_sort_key(path: str | Path) -> list[int | str]:
    """Return a key under which `2.png` sorts before `10.png`.

    The order determines the fingerprint of an image sequence, and thus the key of a stored job. natsort orders
    non-ASCII names differently, because it normalizes Unicode.
    """
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def summarize_names(files: Sequence[Path]) -> str:
    """Return the names of the first few `files` and the number of the others, for a message."""
    names = ", ".join(file.name for file in files[:_MAX_LISTED_NAMES])
    other_count = len(files) - _MAX_LISTED_NAMES
    return f"{names} and {other_count} more" if other_count > 0 else names


def list_images(directory: Path) -> list[Path]:
    """Return the image files of `directory` in natural order, without hidden files."""
    visible_files = (file for file in directory.iterdir() if not file.name.startswith("."))
    images = (file for file in visible_files if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file())
    return sorted(images, key=get_natural_sort_key)


def is_still_image(path: Path) -> bool:
    """Return whether `path` names a single image. An animation or a multi-page TIFF does not, whatever its suffix."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    if not path.is_file():
        return not path.exists() and ImageSequence.parse_pattern(path) is None
    try:
        return not is_animated(path) and count_pages(path) == 1
    except OSError:  # reported when the file is opened as a source
        return True


def expand_wildcards(inputs: Sequence[str]) -> list[str]:
    """Expand `*` and `?` in `inputs` as a POSIX shell does, since Windows shells leave that to the program.

    A name that exists or matches nothing is kept. Brackets are literal, as everywhere on Windows.
    """
    expanded: list[str] = []
    for name in inputs:
        is_pattern = ("*" in name or "?" in name) and not os.path.lexists(name)
        matches = glob.glob(name.replace("[", "[[]")) if is_pattern else []  # noqa: PTH207
        expanded += sorted(matches, key=get_natural_sort_key) or [name]
    return expanded


def group_inputs(inputs: Sequence[str]) -> list[list[str]]:
    """Return the input names of each job. All still images in `inputs` form one job; any other input is one job."""
    groups: list[list[str]] = []
    still_images: list[str] = []
    for name in inputs:
        if not is_still_image(Path(name)):
            groups.append([name])
            continue
        if not still_images:
            groups.append(still_images)
        still_images.append(name)
    return groups
