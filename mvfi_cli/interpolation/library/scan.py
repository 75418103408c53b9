"""Finding the videos of a library, and the output directory and label of each. No file is opened as a video."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mvfi_cli.media.decode.images.sequences import has_image_sequence
from mvfi_cli.media.formats.paths import STANDARD_STREAM, VIDEO_SUFFIXES, get_natural_sort_key
from mvfi_cli.media.output.destination import resolve_links
from mvfi_models.errors import UsageError

_NUMBER = r"\d+(\.\d+)?"
_FACTOR = rf"x(?!26[456]){_NUMBER}"  # x264 in a name is an encoder
_SPEED = rf"speed{_NUMBER}"
_POSITION = rf"({_NUMBER}[sf]|[\d_]+|end)"
_MODIFIERS = rf"(\.({_SPEED}|ramp))?(\.slow)?(\.compare)?(\.{_POSITION}-{_POSITION})?"
_UNAMBIGUOUS_LABEL = re.compile(rf"({_FACTOR}|{_SPEED}){_MODIFIERS}")
_AMBIGUOUS_LABEL = re.compile(rf"({_NUMBER}fps|ramp|flow){_MODIFIERS}")  # people also name files this way


@dataclass(frozen=True)
class LibraryEntry:
    """A video of a library, or a subdirectory that could not be searched."""

    path: Path
    output_directory: Path
    label: str
    """The text between the stem and the suffix of the output's name."""
    is_mvfi_output: bool = False
    skip_reason: str | None = None
    error: str | None = None


def is_library(name: str) -> bool:
    """Return whether the input `name` is a directory that is not an image sequence and has a video at any depth."""
    try:
        if not name or not Path(name).is_dir() or has_image_sequence(Path(name)):
            return False
        return any(_is_video(directory / file) for directory, _, files in _walk_visible(Path(name)) for file in files)
    except OSError:  # the job for this input reports it
        return False


def scan_library(input_names: Sequence[str], output: str | None, label: str) -> list[LibraryEntry]:
    """Return the entries of `input_names`, which are libraries and video files. Raise UsageError for any other input.

    Without `output`, each output is next to its input. With several inputs, each library is a subdirectory of `output`.
    """
    output_root = _parse_output_directory(output)
    entries = []
    files = []
    for name in dict.fromkeys(input_names):
        path = Path(name)
        if _is_video(path):
            files.append(path)
        elif not is_library(name):
            raise UsageError(f"{name} is not a video or a directory of videos, so it cannot be combined with one")
        elif output_root is None or len(input_names) == 1:
            entries += _scan_directory(path, output_root or path, output_root, label)
        else:
            mirror_root = output_root / Path(os.path.abspath(path)).name  # noqa: PTH100
            entries += _scan_directory(path, mirror_root, output_root, label)
    return [*_build_entries(files, output_root, label), *entries]


def _parse_output_directory(output: str | None) -> Path | None:
    if output is None:
        return None
    path = Path(output)
    names_file = output == STANDARD_STREAM or (
        path.suffix.lower() in VIDEO_SUFFIXES and not output.endswith(("/", os.sep))
    )
    if not path.is_dir() and (names_file or os.path.lexists(path)):
        raise UsageError(f"for a directory of videos, -o must name a directory, got {output!r}")
    return path


def _scan_directory(root: Path, mirror_root: Path, output_root: Path | None, label: str) -> list[LibraryEntry]:
    excluded_directory = output_root and resolve_links(output_root)
    entries = []
    errors: list[OSError] = []
    for directory, subdirectories, files in _walk_visible(root, errors):
        subdirectories[:] = [name for name in subdirectories if resolve_links(directory / name) != excluded_directory]
        paths = [directory / name for name in files]
        output_directory = mirror_root / directory.relative_to(root)
        entries += _build_entries(list(filter(_is_video, paths)), output_directory, label)
        for link in filter(Path.is_dir, paths):
            entries.append(LibraryEntry(link, output_directory, label, skip_reason="a link to a directory"))
    for error in errors:
        message = f"cannot read {error.filename}: {error.strerror}"
        entries.append(LibraryEntry(Path(error.filename), mirror_root, label, error=message))
    return entries


def _walk_visible(root: Path, errors: list[OSError] | None = None) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `Path.walk`, in natural order and without hidden names. A link to a directory is listed as a file."""
    for directory, subdirectories, files in root.walk(on_error=None if errors is None else errors.append):
        for names in (subdirectories, files):
            names[:] = sorted((name for name in names if not name.startswith(".")), key=get_natural_sort_key)
        yield directory, subdirectories, files


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def _build_entries(videos: Sequence[Path], output_directory: Path | None, label: str) -> list[LibraryEntry]:
    """Return entries for `videos`. Equal stems get their suffix in the label, since the container may change."""
    base_names = {name for video in videos for name in (video.stem, video.name)}
    stem_counts = Counter(video.stem.casefold() for video in videos)
    entries = []
    for video in videos:
        has_unique_stem = stem_counts[video.stem.casefold()] == 1
        video_label = label if has_unique_stem else f"{video.suffix[1:]}.{label}"
        is_mvfi_output = _is_mvfi_output(video.stem, base_names, label)
        skip_reason = "an output of mvfi" if is_mvfi_output else None
        entries.append(LibraryEntry(video, output_directory or video.parent, video_label, is_mvfi_output, skip_reason))
    return entries


def _is_mvfi_output(stem: str, base_names: set[str], current_label: str) -> bool:
    """Return whether `stem` ends with an output label. An ambiguous one also needs its input among `base_names`."""
    for dot in re.finditer(r"\.", stem):
        base_name = stem[: dot.start()]
        label = stem[dot.end() :]
        if label == current_label or _UNAMBIGUOUS_LABEL.fullmatch(label):
            return True
        if base_name in base_names and _AMBIGUOUS_LABEL.fullmatch(label):
            return True
    return False
