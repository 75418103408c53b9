"""Helpers around PyAV: opening files safely, exact rationals, side data and filter graphs."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Protocol, cast

import av
from av.container import InputContainer, OutputContainer
from av.filter import Graph
from av.sidedata.sidedata import Type as SideDataType

from mvfi_models.errors import MvfiError

# Only the image demuxer accepts `pattern_type`.
warnings.filterwarnings("ignore", "The demuxer did not use", module="mvfi_cli")

Filter = tuple[str, str]
"""The name and the argument string of an FFmpeg filter."""


class _Rational(Protocol):
    @property
    def numerator(self) -> int: ...

    @property
    def denominator(self) -> int: ...


def to_fraction(value: _Rational | None) -> Fraction | None:
    """Return the PyAV rational `value` as a Fraction, or None if it is unset."""
    return Fraction(value.numerator, value.denominator) if value else None


def get_time_base(owner: av.stream.Stream | av.Packet | av.frame.Frame) -> Fraction:
    """Return the seconds per timestamp increment of `owner`; one microsecond if it has no time base."""
    return to_fraction(owner.time_base) or Fraction(1, av.time_base)


def read_side_data(frame: av.VideoFrame) -> dict[str, bytes]:
    """Return the side data of `frame` by FFmpeg's type name, such as DISPLAYMATRIX."""
    side_data = frame.side_data
    return {data_type.name: bytes(data) for data_type in SideDataType if (data := side_data.get(data_type)) is not None}


def _to_url(file: Path | IO[bytes]) -> str | IO[bytes]:
    # Without the prefix, FFmpeg parses any text before a colon as a protocol.
    return f"file:{file.absolute()}" if isinstance(file, Path) else file


def open_input(file: Path | IO[bytes], format: str | None = None) -> InputContainer:
    """Open a demuxer on `file` with network protocols and file name patterns disabled. `format` overrides detection."""
    options = {"protocol_whitelist": "file"}
    if "%" in str(file):
        options["pattern_type"] = "none"
    return av.open(_to_url(file), "r", format, container_options=options)


def read_packets(container: InputContainer, is_truncated: bool) -> Iterator[av.Packet]:
    """Yield the non-empty packets of `container`. A read error is raised, or ends the iteration if `is_truncated`."""
    try:
        yield from (packet for packet in container.demux() if packet.size)
    except av.FFmpegError:
        if not is_truncated:
            raise


@contextmanager
def open_output(
    file: Path | IO[bytes], format: str, options: dict[str, str] | None = None
) -> Iterator[OutputContainer]:
    """Open a muxer of `format` on `file`. If the block raises and closing fails too, the block's error is raised."""
    container = av.open(_to_url(file), "w", format, container_options=options)
    try:
        yield container
    except BaseException as cause:
        try:
            container.close()
        except (av.FFmpegError, OSError):
            raise cause from None
        raise
    container.close()


@contextmanager
def wrap_io_errors(message: str) -> Iterator[None]:
    """Convert FFmpeg and operating system errors into a one-line MvfiError that starts with `message`."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise MvfiError(f"{message}: {error.strerror or error}") from error


def filter_frames[FrameT: (av.VideoFrame, av.AudioFrame)](
    frames: Iterable[FrameT], buffer_filter: Filter, filters: Iterable[Filter]
) -> Iterator[FrameT]:
    """Yield the output of `filters` for `frames`, which `buffer_filter` (a `buffer` or an `abuffer`) describes."""
    chain: FilterChain[FrameT] = FilterChain(buffer_filter, filters)
    for frame in frames:
        yield from chain.push_frame(frame)
    yield from chain.push_frame(None)


class FilterChain[FrameT: (av.VideoFrame, av.AudioFrame)]:
    """A linear filter graph for callers that receive frames one at a time. The arguments are as for `filter_frames`."""

    def __init__(self, buffer_filter: Filter, filters: Iterable[Filter]) -> None:
        self._graph = Graph()
        sink_filter = (buffer_filter[0] + "sink", "")
        nodes = [self._graph.add(name, arguments or None) for name, arguments in (buffer_filter, *filters, sink_filter)]
        self._graph.link_nodes(*nodes).configure()

    def push_frame(self, frame: FrameT | None) -> Iterator[FrameT]:
        """Push `frame`, or None to flush, and yield the output frames that are ready."""
        self._graph.push(frame)
        try:
            while True:
                yield cast(FrameT, self._graph.pull())
        except (av.BlockingIOError, av.EOFError):
            return


def build_video_buffer_filter(frame: av.VideoFrame) -> Filter:
    """Return the `buffer` filter that accepts frames with the size, pixel format and color tags of `frame`."""
    geometry = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
    return "buffer", f"{geometry}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}:time_base=1/25"
