"""Metadata tags, chapters and the timecode, adapted to the output."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from mvfi_cli.common.timecode import Timecode, get_nominal_rate
from mvfi_cli.common.timeline import round_half_up
from mvfi_cli.media.mux.stream_copier import Retiming

# Stream statistics, and tags that describe the muxer or encoder of the input.
_STALE_TAG = re.compile(
    r"(bps|duration|number_of_\w+|_statistics_\w+)(-\w+)?|encoder|major_brand|minor_version|compatible_brands|"
    r"alpha_mode|variant_bitrate|vendor_id|"
    # MXF's identifiers of the file and of its writer
    r"(generation_|product_)?uid|(material|file)_package_umid|operational_pattern_ul|company_name|"
    r"product_(name|version|version_num)|toolkit_version_num|application_platform|modification_date",
    re.IGNORECASE,
)
_CHAPTER_TIME_BASE = Fraction(1, 1000)


def filter_copyable_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the `tags` that remain valid in the output. The timecode is excluded, because it must be converted."""
    return {key: value for key, value in tags.items() if not _STALE_TAG.fullmatch(key) and key.lower() != "timecode"}


def retime_chapters(chapters: list[Any], retiming: Retiming) -> list[Any]:
    """Return those of PyAV's chapter dictionaries that overlap the output, clipped and in output time."""
    output_chapters = []
    for chapter in chapters:
        time_base = Fraction(chapter["time_base"].numerator, chapter["time_base"].denominator)
        if interval := retiming.map_interval(chapter["start"] * time_base, chapter["end"] * time_base):
            start, end = (round_half_up(time / _CHAPTER_TIME_BASE) for time in interval)
            output_chapters.append(chapter | {"start": start, "end": end, "time_base": _CHAPTER_TIME_BASE})
    return output_chapters


def find_timecode(tag_sets: Iterable[Mapping[str, str]]) -> str | None:
    """Return the first timecode tag in `tag_sets`, or None."""
    return next((value for tags in tag_sets for key, value in tags.items() if key.lower() == "timecode"), None)


def convert_timecode(timecode: str, source_rate: Fraction, output_rate: Fraction, offset_seconds: Fraction) -> str:
    """Return `timecode` advanced by `offset_seconds`, with its frames counted at `output_rate`.

    A drop-frame timecode stays one if `output_rate` allows it. A malformed `timecode` is returned unchanged.
    """
    start = Timecode.from_text(timecode)
    if start is None:
        return timecode
    source_index = start.to_frame_index(source_rate) + round_half_up(offset_seconds * source_rate)
    output_index = source_index * get_nominal_rate(output_rate) // get_nominal_rate(source_rate)
    return str(Timecode.from_frame_index(output_index, output_rate, start.is_drop_frame))
