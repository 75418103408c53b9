"""The progress callback type, and message formatting that several layers use."""

from collections.abc import Callable, Sequence

from mvfi_cli.common.timeline import format_timestamp

ProgressCallback = Callable[[int, int | None], None]
"""Receives the completed count and the total count, which is None if unknown."""

_MAX_LISTED_TIMESTAMPS = 5


def escape_unprintable(text: str) -> str:
    """Return `text` as one line, with control characters and undecodable file name bytes escaped."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def describe_corruption(times: Sequence[float]) -> str:
    """Return the warning for corrupt input frames at `times`, in seconds."""
    return f"the input is corrupt near {_format_times(times)}; the gaps are filled from adjacent frames"


def describe_discontinuities(times: Sequence[float]) -> str:
    """Return the warning for timestamp discontinuities at `times`, in seconds."""
    return f"the input's timestamps are discontinuous at {_format_times(times)}; the parts are concatenated"


def _format_times(times: Sequence[float]) -> str:
    timestamps = list(dict.fromkeys(format_timestamp(max(0, time)) for time in sorted(times)))
    text = ", ".join(timestamps[:_MAX_LISTED_TIMESTAMPS])
    omitted_count = len(timestamps) - _MAX_LISTED_TIMESTAMPS
    return f"{text} and {omitted_count} more positions" if omitted_count > 0 else text
