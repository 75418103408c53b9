"""Deriving an output's path and container from `-o`, or from the input's name by default."""

import os
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from mvfi_cli.common.options import Options, Position
from mvfi_cli.media.decode.images.sequences import infer_sequence
from mvfi_cli.media.decode.images.source import ImageSource
from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.encode.codecs import find_codecs
from mvfi_cli.media.encode.containers import (
    CONTAINERS_BY_SUFFIX,
    GIF_MIN_DELAY,
    IMAGE_CONTAINERS_BY_SUFFIX,
    Y4M,
    Container,
    is_common_family,
)
from mvfi_cli.media.encode.profiles import get_editing_family
from mvfi_cli.media.encode.webp import WEBP_MIN_DELAY
from mvfi_cli.media.formats.paths import STANDARD_STREAM, VIDEO_SUFFIXES, ImageSequence
from mvfi_cli.media.output.destination import DEFAULT_DIGIT_COUNT, Destination
from mvfi_models.errors import MvfiError, UsageError

_MAX_NAME_BYTES = 255
# The input formats that the output keeps by default. AVI is excluded: few AVI players support a modern codec.
_SUFFIXES_BY_DEMUXER = {
    "mov,mp4,m4a,3gp,3g2,mj2": (".mp4", ".m4v", ".mov", ".3gp", ".3g2"),
    "matroska,webm": (".mkv", ".webm"),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "flv": (".flv",),
    "mxf": (".mxf",),
    "gif": (".gif",),
    "webp_anim": (".webp",),
    "apng": (".apng", ".png"),
    "yuv4mpegpipe": (".y4m",),
}
_MIN_DELAYS_BY_SUFFIX = {".gif": GIF_MIN_DELAY, ".webp": WEBP_MIN_DELAY}


def list_destinations(
    source: Source, output: str | None, options: Options, in_batch: bool = False, legacy: bool = False
) -> list[Destination]:
    """Return the destination that `output` names or, for None or a directory, the default ones, best first.

    `in_batch` gives each image sequence a subdirectory of `output`. `legacy` selects the defaults of mvfi 0.1.0.
    Raises MvfiError for an unsupported format.
    """
    if output == STANDARD_STREAM or (output is None and not source.files) or (output and Path(output).is_fifo()):
        return [Destination(Path(output or STANDARD_STREAM), Y4M, is_streamed=True)]
    if output is None:
        return _list_default_destinations(source, None, options, legacy)
    path = Path(output)
    is_directory = path.is_dir() or output.endswith((os.sep, "/"))
    if isinstance(source, ImageSource) and not in_batch and (is_directory or not path.suffix):
        return _list_sequence_destinations(source, path, False, legacy)
    if is_directory:
        return _list_default_destinations(source, path, options, legacy)
    suffix = path.suffix.lower()
    sequence = ImageSequence.parse_pattern(path)
    if suffix == ".exr" and not source.properties.layout.is_float:
        raise MvfiError(f"{output}: EXR output needs floating-point input; write PNG or TIFF instead")
    if suffix in IMAGE_CONTAINERS_BY_SUFFIX and (sequence or _is_single_image_job(source, options)):
        return [Destination(path, IMAGE_CONTAINERS_BY_SUFFIX[suffix], sequence)]
    if suffix in CONTAINERS_BY_SUFFIX:
        return [Destination(path, CONTAINERS_BY_SUFFIX[suffix])]
    if suffix in IMAGE_CONTAINERS_BY_SUFFIX:
        raise UsageError(f"{output} can hold only one frame; for an image sequence use a pattern such as %06d{suffix}")
    raise UsageError(f"cannot infer the format of {output!r}; use one of the suffixes {' '.join(CONTAINERS_BY_SUFFIX)}")


def format_output_label(options: Options) -> str:
    """Return the label of a default name, such as `x2`. That of a preview has its range, as in `x2.12s-15s`."""
    start = options.input.start_frame or options.input.start
    end = options.input.end_frame or options.input.end
    if options.label or not (start or end):
        return options.output_label
    return f"{options.output_label}.{_format_position(start or Fraction(0))}-{_format_position(end) if end else 'end'}"


def list_default_names(input_path: Path, label: str) -> list[str]:
    """Return every file name that the video `input_path` can get by default, whichever container is selected."""
    suffixes = [input_path.suffix, *(suffix for suffix in CONTAINERS_BY_SUFFIX if suffix in VIDEO_SUFFIXES)]
    return [_build_file_name(input_path.stem, label, suffix) for suffix in dict.fromkeys(suffixes)]


def _format_position(position: Position) -> str:
    if isinstance(position, Fraction):
        return f"{float(position):.3f}".rstrip("0").rstrip(".") + "s"
    return re.sub("[:;]", "_", str(position))  # Windows forbids a timecode's colons in a file name


def is_source_container(source: Source, container: Container) -> bool:
    """Return whether `container` is the format of `source`."""
    return container is CONTAINERS_BY_SUFFIX.get(_get_source_suffix(source))


def _is_single_image_job(source: Source, options: Options) -> bool:
    """Return whether the job's only new frame is the midpoint of two input images."""
    timing = options.timing
    is_default_timing = timing.rate_multiplier == 2 and not (timing.is_resampled or timing.loop)
    is_trimmed = options.input.start or options.input.end
    return isinstance(source, ImageSource) and len(source.files) == 2 and is_default_timing and not is_trimmed


def _get_image_suffix(source: Source) -> str:
    return ".exr" if source.properties.layout.is_float else ".png"


def _list_sequence_destinations(
    source: ImageSource, directory: Path, creates_directory: bool, legacy: bool
) -> list[Destination]:
    """Return a sequence in `directory` with the names and format of `source`, then the same as PNG or EXR."""
    fallback_suffix = _get_image_suffix(source)
    sequence = None if legacy else infer_sequence(source.files)
    input_suffix = source.files[0].suffix
    if sequence is None:
        sequence = ImageSequence(directory, "", DEFAULT_DIGIT_COUNT, input_suffix)
    suffixes = [fallback_suffix]
    has_one_format = len(source.files) > 1 and all(file.suffix == input_suffix for file in source.files)
    is_writable = (input_suffix.lower() == ".exr") == source.properties.layout.is_float
    if has_one_format and is_writable and not legacy:
        suffixes.insert(0, input_suffix)
    destinations = []
    for suffix in dict.fromkeys(suffixes):
        output = replace(sequence, directory=directory, suffix=sequence.suffix.removesuffix(input_suffix) + suffix)
        container = IMAGE_CONTAINERS_BY_SUFFIX[suffix.lower()]
        destinations.append(
            Destination(
                output.pattern, container, output, creates_directory=creates_directory, has_derived_pattern=True
            )
        )
    return destinations


def _get_source_suffix(source: Source) -> str:
    """Return the suffix of the format of `source`, or "" if outputs do not keep that format."""
    format_suffixes = _SUFFIXES_BY_DEMUXER.get(source.format, ("",))
    suffix = Path(source.name).suffix.lower()
    return suffix if suffix in format_suffixes else format_suffixes[0]


def _list_default_destinations(
    source: Source, output_directory: Path | None, options: Options, legacy: bool
) -> list[Destination]:
    """Return the candidates that are named after the input, in `output_directory` or else next to the input."""
    input_path = Path(source.name)
    stem = input_path.stem if source.files else "input"
    creates_directory = output_directory is not None
    label = options.output_label if legacy else format_output_label(options)

    def build_path(suffix: str) -> Path:
        return (output_directory or input_path.parent) / _build_file_name(stem, label, suffix)

    if isinstance(source, ImageSource):
        image_suffix = _get_image_suffix(source)
        image_container = IMAGE_CONTAINERS_BY_SUFFIX[image_suffix]
        if input_path.is_file() and _is_single_image_job(source, options) and not options.encoder.codec:
            return [Destination(build_path(image_suffix), image_container, creates_directory=creates_directory)]
        if not input_path.is_file() or len(source.files) > 2:  # a sequence is named after its directory
            input_path = Path(os.path.abspath(source.files[0].parent))  # noqa: PTH100
            stem = input_path.name
        if not options.encoder.codec:
            return _list_sequence_destinations(source, build_path(""), creates_directory, legacy)
    destinations = []
    for suffix in _list_default_suffixes(source, options, legacy):
        # The output keeps the letter case of the input's suffix.
        path = build_path(input_path.suffix if input_path.suffix.lower() == suffix else suffix)
        destinations.append(Destination(path, CONTAINERS_BY_SUFFIX[suffix], creates_directory=creates_directory))
    return destinations


def _list_default_suffixes(source: Source, options: Options, legacy: bool) -> list[str]:
    """Return the suffixes of the candidate containers, best first."""
    source_suffix = _get_source_suffix(source)
    min_delay = _MIN_DELAYS_BY_SUFFIX.get(source_suffix)
    if source_suffix == ".gif" and options.encoder.lossless:
        source_suffix = ".apng"
    elif min_delay and source.timing.frame_duration <= min_delay and not options.timing.is_retimed:
        source_suffix = ""  # the input already has the format's maximum frame rate
    codec = options.encoder.codec
    family = find_codecs(codec)[0].family if codec else None
    if legacy:
        is_editing_codec = codec == "prores"
    elif family:
        is_editing_codec = family in ("prores", "dnxhr")
    else:
        is_editing_codec = get_editing_family(source) is not None and not options.encoder.lossless
    if source_suffix == ".mxf" and (legacy or not is_editing_codec):
        source_suffix = ""
    suffixes = [source_suffix, ".mov" if is_editing_codec else ".mp4", ".mkv", ".mov"]
    if family and not is_common_family(family):
        suffixes.append(".avi")
    return list(dict.fromkeys(filter(None, suffixes)))


def _build_file_name(stem: str, label: str, suffix: str) -> str:
    """Return `STEM.LABEL.SUFFIX`, with `stem` truncated to fit the file system's limit."""
    tail = f".{label}{suffix}"
    while len(os.fsencode(stem + tail)) > _MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + tail
