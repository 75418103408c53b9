"""Selecting the files that form an image sequence, and assigning a frame index to each."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple

from mvfi_cli.media.formats.paths import (
    VIDEO_SUFFIXES,
    ImageSequence,
    get_natural_sort_key,
    is_still_image,
    list_images,
    summarize_names,
)
from mvfi_models.errors import MvfiError

MAX_MISSING_FRAMES = 3  # consecutive; a longer gap in the numbers is treated as a new shot

_NUMBER = re.compile(r"[0-9]+")
_FLOW_OUTPUT = re.compile(r".+\.flow(\.error)?")
_ANY_OUTPUT = re.compile(r".+\.(flow|error|(x|speed)[0-9.]+|[0-9.]+fps|ramp)(\.slow)?(\.compare)?")
_ARTWORK = re.compile(r"(.*[-_. ])?(poster|fanart|backdrop|banner|cover|folder|thumb|logo|clearart)[-_ ]?[0-9]{0,2}")


class FrameSelection(NamedTuple):
    """The files that are frames, in order, and warnings about the others."""

    files: list[Path]
    warnings: list[str]


class FrameNumbering(NamedTuple):
    """The frame index of each file, and warnings about gaps."""

    frame_indices: list[int]
    warnings: list[str]


def select_directory_frames(directory: Path) -> FrameSelection:
    """Return the frames in `directory` without unrelated images. Raises MvfiError if it holds no single sequence."""
    images = list_images(directory)
    stills = [file for file in images if is_still_image(file)]
    videos = _list_videos(directory) | ({*images} - {*stills})
    visible_videos = sorted((file for file in videos if not file.name.startswith(".")), key=get_natural_sort_key)
    candidates = _exclude_matches(stills, _ANY_OUTPUT)
    sequences = _group_sequences(candidates)
    if visible_videos and all(_is_artwork(sequence) for sequence in sequences):
        raise MvfiError(
            f"{directory} holds the video {summarize_names(visible_videos)} and no numbered images; "
            "pass the video, or list the images"
        )
    if not stills:
        raise MvfiError(f"there are no images in {directory}")
    sequences = [sequence for sequence in sequences if not _is_artwork(sequence)] or sequences
    _check_not_interleaved(directory, sequences, candidates)
    frames = _exclude_unrelated_files(candidates, sequences)
    warnings = _describe_skipped(sorted({*images} - {*frames}, key=get_natural_sort_key))
    if len(sequences) > 1:
        first_files = summarize_names([sequence[0] for sequence in sequences])
        warnings.append(f"the sequences that begin with {first_files} are joined in the order of their names")
    return FrameSelection(frames, warnings)


def has_image_sequence(directory: Path) -> bool:
    """Return whether the images of `directory` are frames, and not the artwork or the thumbnails of videos."""
    video_stems = {file.stem for file in _list_videos(directory)}
    images = [file for file in list_images(directory) if file.stem not in video_stems and not _is_artwork([file])]
    return bool(_group_sequences(images)) if video_stems else len(images) > 1


def _list_videos(directory: Path) -> set[Path]:
    return {file for file in directory.iterdir() if file.suffix.lower() in VIDEO_SUFFIXES}


def select_listed_frames(files: Sequence[Path]) -> FrameSelection:
    """Return `files` without the flow images that a wildcard matched along with their frames."""
    frames = _exclude_matches(files, _FLOW_OUTPUT) if len(files) > 2 else list(files)
    return FrameSelection(frames, _describe_skipped(sorted({*files} - {*frames}, key=get_natural_sort_key)))


def assign_frame_indices(files: Sequence[Path]) -> FrameNumbering:
    """Return the frame index of each of `files`. Short gaps in regularly spaced numbers are kept for interpolation."""
    consecutive = FrameNumbering(list(range(len(files))), [])
    counter_index = _find_counter_index(files)
    if counter_index is None:
        return consecutive
    numbers = [_parse_numbers(file)[counter_index] for file in files]
    differences = [second - first for first, second in pairwise(numbers)]
    increment = min(differences)
    if increment <= 0 or 2 * differences.count(increment) < len(differences):
        return consecutive
    if any(difference % increment for difference in differences) or max(differences) == increment:
        return consecutive
    frame_indices = [0]
    missing: list[Path] = []
    files_before_jump = []
    for file, (number, next_number) in zip(files, pairwise(numbers), strict=False):
        skipped_numbers = range(number + increment, next_number, increment)
        absent = []
        if next_number - number > increment * (MAX_MISSING_FRAMES + 1):
            files_before_jump.append(file)
        else:  # a file that exists but is not in `files` was left out on purpose
            skipped = (_replace_number(file, counter_index, skipped_number) for skipped_number in skipped_numbers)
            absent = [path for path in skipped if not path.exists()]
        missing += absent
        frame_indices.append(frame_indices[-1] + 1 + len(absent))
    warnings = []
    if missing:
        warnings.append(f"the sequence lacks {summarize_names(missing)}; missing frames are interpolated")
    if files_before_jump:
        warnings.append(
            f"the frame numbers jump after {summarize_names(files_before_jump)}; the next file follows without a gap"
        )
    return FrameNumbering(frame_indices, warnings)


def infer_sequence(files: Sequence[Path]) -> ImageSequence | None:
    """Return the pattern and the first number of `files`, or None if their names differ in more than one number."""
    counter_index = _find_counter_index(files, min_file_count=2)
    if counter_index is None:
        return None
    first_file = files[0]
    match = list(_NUMBER.finditer(first_file.stem))[counter_index]
    counters = [_NUMBER.findall(file.stem)[counter_index] for file in files]
    prefix = first_file.name[: match.start()]
    suffix = first_file.name[match.end() :]
    return ImageSequence(first_file.parent, prefix, min(map(len, counters)), suffix, min(map(int, counters)))


def _get_template(file: Path) -> str:
    return _NUMBER.sub("/", file.stem)


def _parse_numbers(file: Path) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(file.stem)))


def _find_counter_index(files: Sequence[Path], min_file_count: int = 3) -> int | None:
    """Return the index of the only number that differs between the names, if they differ in nothing else."""
    if len(files) < min_file_count or len({(file.parent, _get_template(file)) for file in files}) > 1:
        return None
    numbers_by_position = zip(*map(_parse_numbers, files), strict=True)
    varying = [index for index, values in enumerate(numbers_by_position) if len(set(values)) > 1]
    return varying[0] if len(varying) == 1 else None


def _replace_number(file: Path, counter_index: int, number: int) -> Path:
    match = list(_NUMBER.finditer(file.stem))[counter_index]
    return file.with_stem(f"{file.stem[: match.start()]}{number:0{len(match[0])}}{file.stem[match.end() :]}")


def _exclude_matches(files: Sequence[Path], stem_pattern: re.Pattern[str]) -> list[Path]:
    """Drop `files` that match `stem_pattern`, unless they are the only sequence, as in a directory of flow images."""
    others = [file for file in files if not stem_pattern.fullmatch(file.stem)]
    return others if len(others) >= 2 else list(files)


def _is_artwork(files: Sequence[Path]) -> bool:
    return all(_ARTWORK.fullmatch(file.stem.lower()) for file in files)


def _group_sequences(files: Sequence[Path]) -> list[list[Path]]:
    """Return the groups of two or more files whose names differ only in their numbers."""
    has_duplicate_stems = len({file.stem for file in files}) < len(files)
    groups = defaultdict(list)
    for file in files:
        groups[_get_template(file), file.suffix if has_duplicate_stems else ""].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _check_not_interleaved(directory: Path, sequences: Sequence[list[Path]], files: Sequence[Path]) -> None:
    """Reject render passes such as `1.png` beside `1.depth.png`, which sort into one flickering clip."""
    positions = {file: index for index, file in enumerate(files)}
    for first, second in combinations(sequences, 2):
        is_interleaved = positions[second[0]] < positions[first[-1]]
        if is_interleaved and {*map(_parse_numbers, first)} & {*map(_parse_numbers, second)}:
            raise MvfiError(
                f"{directory} holds several sequences, such as {first[0].name} and {second[0].name}; "
                "select one with a pattern such as %04d.png"
            )


def _exclude_unrelated_files(files: Sequence[Path], sequences: Sequence[list[Path]]) -> list[Path]:
    """Drop files outside `sequences`, provided that the sequences hold at least half of the images."""
    members = {file for sequence in sequences for file in sequence}
    if 2 * len(members) < sum(not _is_artwork([file]) for file in files) or not members:
        return list(files)
    member_keys = {_get_leading_key(file) for file in members}
    prefixes = {key[0] for key in member_keys}

    def continues_sequence(file: Path) -> bool:
        """Return True for a name such as `0001_title.png` before `0002.png`."""
        key = _get_leading_key(file)
        return len(key) == 2 and key[0] in prefixes and key not in member_keys

    outliers = {file for sequence in sequences for file in _find_padding_outliers(sequence)}
    return [file for file in files if file not in outliers and (file in members or continues_sequence(file))]


def _get_leading_key(file: Path) -> tuple[int | str, ...]:
    """Return the text before the first number of the name, and that number."""
    return tuple(get_natural_sort_key(file.stem)[:2])


def _find_padding_outliers(sequence: Sequence[Path]) -> list[Path]:
    """Return files such as `20240131.png` after `000006.png`, whose number exceeds the padding after a large jump."""
    counter_index = _find_counter_index(sequence)
    if counter_index is None:
        return []
    counters = [_NUMBER.findall(file.stem)[counter_index] for file in sequence]
    padded_widths = Counter(len(digits) for digits in counters if digits.startswith("0") and len(digits) > 1)
    if 2 * padded_widths.total() <= len(counters):
        return []
    ((width, _),) = padded_widths.most_common(1)
    for index, (previous, digits) in enumerate(pairwise(counters), 1):
        if len(digits) > width and int(digits) > 2 * int(previous):
            return list(sequence[index:])
    return []


def _describe_skipped(files: Sequence[Path]) -> list[str]:
    return [f"skipped {summarize_names(files)}: not part of the sequence"] if files else []
