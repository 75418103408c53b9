"""The location and format of an output, and of its work directory."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvfi_cli.media.encode.containers import Container
from mvfi_cli.media.formats.paths import ImageSequence

DEFAULT_DIGIT_COUNT = 6
_DEFAULT_FRAME_PATTERNS = (f"%0{DEFAULT_DIGIT_COUNT}d.png", f"%0{DEFAULT_DIGIT_COUNT}d.exr")
_MAX_WORK_NAME_CHARACTERS = 40  # keeps the work directory's name within the limit of 255 bytes
_SAMPLE_FRAME_NUMBERS = tuple(10**exponent for exponent in range(7))  # one of each digit count


@dataclass(frozen=True)
class Destination:
    """An output file, image sequence or stream."""

    path: Path
    """For a sequence, its directory and file name pattern."""
    container: Container
    sequence: ImageSequence | None = None
    is_streamed: bool = False
    """Whether it is standard output or a named pipe, which is written as the frames are encoded."""
    creates_directory: bool = False
    """Whether the user named an output directory, which is then created if it is missing."""
    has_derived_pattern: bool = False
    """Whether the file names of a sequence come from the input, and not from `-o`."""

    @property
    def is_single_image(self) -> bool:
        """Whether the output is one image, halfway between two input images."""
        return self.container.is_image and not self.sequence

    @property
    def name(self) -> str:
        """The path shown in messages and reports. For a sequence with a default pattern it is the directory."""
        if self.sequence and (self.has_derived_pattern or self.path.name in _DEFAULT_FRAME_PATTERNS):
            return str(self.sequence.directory)
        return str(self.path)

    @property
    def first_file(self) -> Path:
        sequence = self.sequence
        return sequence.directory / sequence.format_name(sequence.first_number) if sequence else self.path

    @property
    def work_parent(self) -> Path:
        """The parent of a new work directory. It is on the output's file system, so that renames are atomic."""
        if not self.sequence:
            return resolve_links(self.path).parent
        directory = resolve_links(self.sequence.directory)
        return directory if directory.is_dir() else directory.parent

    @property
    def work_directory(self) -> Path:
        """The hidden directory for this output's segments and lock."""
        output_name = resolve_links(Path(self.name)).name
        digest = hashlib.sha256(os.fsencode(output_name)).hexdigest()[:6]
        work_name = f".{output_name[:_MAX_WORK_NAME_CHARACTERS]}-{digest}.mvfi"
        if self.sequence:  # a job that began before the sequence's directory existed keeps its work in the parent
            outer_directory = resolve_links(self.sequence.directory).parent / work_name
            if outer_directory.is_dir() and outer_directory.stat().st_dev == self.work_parent.stat().st_dev:
                return outer_directory
        return self.work_parent / work_name

    @cached_property
    def _resolved_path(self) -> Path:
        """`path` with symbolic links resolved. A frame of a sequence replaces a link instead of following it."""
        if self.sequence:
            return resolve_links(self.sequence.directory) / self.path.name
        return resolve_links(self.path)

    def list_missing_directories(self) -> list[Path]:
        """Return `work_parent` and its ancestors, innermost first, as far as they do not exist."""
        directory = self.work_parent
        return [path for path in (directory, *directory.parents) if not os.path.lexists(path)]

    def overlaps_with(self, other: "Destination") -> bool:
        """Return whether this output and `other` could write the same file."""
        if self._resolved_path == other._resolved_path:
            return True
        if self._resolved_path.parent != other._resolved_path.parent:
            return False
        if not self.sequence:
            return other.sequence is not None and other.overlaps_with(self)
        if other.sequence:
            other_names = [other.sequence.format_name(number) for number in _SAMPLE_FRAME_NUMBERS]
        else:
            other_names = [other._resolved_path.name]
        return any(self.sequence.parse_number(name) is not None for name in other_names)


def resolve_links(path: Path) -> Path:
    """Return the absolute `path` with symbolic links resolved. Unlike Python 3.12's `resolve`, it allows link loops."""
    return Path(os.path.realpath(path))
