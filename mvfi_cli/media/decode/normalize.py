"""Converting decoded frames to the job's size, layout and orientation. Frames that already match pass through."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby

import av
import numpy as np

from mvfi_cli.common.timeline import Interval
from mvfi_cli.media.decode.fields import FIELD_FILTERS, flag_interlaced_frames
from mvfi_cli.media.decode.source import TimedFrame
from mvfi_cli.media.frames.float_frames import create_planar_frame, encode_srgb, fit_frame
from mvfi_cli.media.frames.layout import get_layout, get_planes
from mvfi_cli.media.frames.libav import Filter, build_video_buffer_filter, filter_frames
from mvfi_cli.media.frames.properties import BT601, BT709, BT2020, FrameSize, Orientation, VideoProperties

# Without the last three flags, swscale darkens frames when it converts between YUV and RGB.
_SCALER_FLAGS = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp"
_MATRIX_NAMES = {BT709: "bt709", 4: "fcc", BT601: "bt470", 6: "smpte170m", 7: "smpte240m", BT2020: "bt2020"}
# A frame whose display aspect ratio differs from the stream's by less than this fraction is stretched, not padded.
_ASPECT_RATIO_TOLERANCE = 0.03


def normalize_frames(
    frames: Iterable[TimedFrame], source: VideoProperties, target: VideoProperties
) -> Iterator[TimedFrame]:
    """Yield `frames`, which a stream with the properties `source` holds, converted to `target`.

    Interlaced frames are split into fields, and frames of another size are fitted to that of `source`. The crop and
    the display matrix of `source` are applied if `target` has none.
    """
    if source.layout.is_float:
        frames = (_normalize_float_frame(frame, source, target) for frame in frames)
        if target.layout.is_float:
            yield from frames
            return
        source = replace(source, layout=replace(source.layout, bit_depth=16, is_float=False))
    for (_, _, is_interlaced), flagged_frames in groupby(flag_interlaced_frames(frames), _get_filter_key):
        group: Iterator[TimedFrame] = (frame for frame, _ in flagged_frames)
        first = next(group)
        group = chain([first], group)
        filters = _build_filters(first, source, target)
        if is_interlaced:
            filters = [*FIELD_FILTERS, *filters]
        elif first.frame.interlaced_frame:  # otherwise x264 encodes it as interlaced
            filters.insert(0, ("setfield", "prog"))
        if filters:
            yield from _apply_filters(group, build_video_buffer_filter(first.frame), filters, 2 if is_interlaced else 1)
        else:
            yield from group


def _get_filter_key(flagged_frame: tuple[TimedFrame, bool]) -> tuple[FrameSize, str, bool]:
    """Return a key that is equal for frames that can use the same filter graph."""
    timed_frame, is_interlaced = flagged_frame
    return timed_frame.decoded_size, timed_frame.frame.format.name, is_interlaced


def _normalize_float_frame(timed_frame: TimedFrame, source: VideoProperties, target: VideoProperties) -> TimedFrame:
    """Return the final frame for a float `target`, or 16-bit sRGB for the filters of an integer one."""
    frame = timed_frame.frame
    if not target.layout.is_float:
        return replace(timed_frame, frame=encode_srgb(frame))
    canvas_size = (source.width, source.height)
    has_canvas_size = (frame.width, frame.height) == canvas_size
    if frame.format.name != target.layout.pixel_format or not has_canvas_size:
        size = canvas_size if has_canvas_size else _compute_fitted_size(timed_frame.decoded_size, source)
        frame = fit_frame(frame, target.layout, size, canvas_size)
    crop = source.crop
    if crop and target.crop is None:
        window = np.s_[crop.top : source.height - crop.bottom, crop.left : source.width - crop.right]
        frame = create_planar_frame([plane[window] for plane in get_planes(frame)], target.layout)
    if source.display_matrix is not None and target.display_matrix is None:
        planes = [_orient_plane(plane, source.orientation) for plane in get_planes(frame)]
        frame = create_planar_frame(planes, target.layout)
    return replace(timed_frame, frame=frame)


def _orient_plane(plane: np.ndarray, orientation: Orientation) -> np.ndarray:
    if orientation.transpose:
        plane = plane.T
    if orientation.flip_horizontal:
        plane = plane[:, ::-1]
    if orientation.flip_vertical:
        plane = plane[::-1]
    return plane


def _apply_filters(
    frames: Iterable[TimedFrame], buffer_filter: Filter, filters: list[Filter], outputs_per_frame: int
) -> Iterator[TimedFrame]:
    """Yield the output of `filters`. The `outputs_per_frame` outputs of each frame divide its interval evenly."""
    pending_outputs: deque[TimedFrame] = deque()

    def iterate_inputs() -> Iterator[av.VideoFrame]:
        for frame_index, timed_frame in enumerate(frames):
            start = timed_frame.frame_interval.start
            duration = timed_frame.frame_interval.duration / outputs_per_frame
            for output_index in range(outputs_per_frame):
                interval = Interval(start + output_index * duration, start + (output_index + 1) * duration)
                pending_outputs.append(replace(timed_frame, display_interval=interval))
            timed_frame.frame.pts = frame_index
            yield timed_frame.frame

    for frame in filter_frames(iterate_inputs(), buffer_filter, filters):
        yield replace(pending_outputs.popleft(), frame=frame)


def _build_filters(timed_frame: TimedFrame, source: VideoProperties, target: VideoProperties) -> list[Filter]:
    """Return the filters that convert `timed_frame` to `target`; an empty list if it already matches."""
    frame = timed_frame.frame
    pixel_format = target.layout.pixel_format
    needs_orientation = source.display_matrix is not None and target.display_matrix is None
    crop = source.crop if target.crop is None else None
    has_source_size = (frame.width, frame.height) == (source.width, source.height)
    has_target_colors = source.is_full_range == target.is_full_range and source.assumed_matrix == target.assumed_matrix
    has_negative_stride = frame.planes[0].line_size < 0
    has_target_format = frame.format.name == pixel_format and has_source_size and has_target_colors
    if has_target_format and not (needs_orientation or crop or has_negative_stride):
        return []

    filters: list[Filter] = []
    if source.layout.has_alpha and not target.layout.has_alpha:  # otherwise transparent pixels become visible
        filters.append(("premultiply", "inplace=1"))
    canvas_size = (source.width, source.height)
    width, height = canvas_size if has_source_size else _compute_fitted_size(timed_frame.decoded_size, source)
    filters.append(("scale", f"{width}:{height}:{_SCALER_FLAGS}{_format_color_arguments(frame, source, target)}"))
    filters.append(("format", pixel_format))
    if (width, height) != canvas_size:
        size = f"{source.width}:{source.height}"
        filters += [("pad", f"{size}:-1:-1"), ("scale", f"{size}:{_SCALER_FLAGS}")]  # pad rounds an odd size down
    if crop:
        filters.append(crop.build_filter())
    orientation = source.orientation if needs_orientation else Orientation()
    if orientation.transpose:
        filters.append(("transpose", "cclock_flip"))
    if orientation.flip_horizontal:
        filters.append(("hflip", ""))
    if orientation.flip_vertical:
        filters.append(("vflip", ""))
    filters.append(("format", pixel_format))
    # The copy is contiguous and has a positive stride; vflip and some decoders only negate the stride.
    if orientation.flip_vertical or crop or has_negative_stride:
        filters.append(("copy", ""))
    return filters


def _format_color_arguments(frame: av.VideoFrame, source: VideoProperties, target: VideoProperties) -> str:
    """Return the range and matrix arguments of the `scale` filter that converts `frame` to `target`."""
    frame_properties = replace(source, layout=get_layout(frame.format.name))
    if frame_properties.layout.color_model != source.layout.color_model:  # an image sequence may mix color models
        frame_properties = replace(frame_properties, matrix=int(frame.colorspace), range=int(frame.color_range))
    arguments = ""
    for prefix, properties in (("in", frame_properties), ("out", target)):
        if properties.layout.color_model != "rgb":
            arguments += f":{prefix}_range={'pc' if properties.is_full_range else 'tv'}"
        if properties.layout.color_model == "yuv":
            arguments += f":{prefix}_color_matrix={_MATRIX_NAMES.get(properties.assumed_matrix, 'bt709')}"
    return arguments


def _compute_fitted_size(size: FrameSize, source: VideoProperties) -> tuple[int, int]:
    """Return the (width, height) at which a frame of `size` fits into `source` and keeps its display aspect ratio."""
    frame_aspect_ratio = size.width * (size.sample_aspect_ratio or source.sample_aspect_ratio or 1) / size.height
    source_aspect_ratio = source.width * (source.sample_aspect_ratio or 1) / source.height
    ratio = frame_aspect_ratio / source_aspect_ratio
    if abs(float(ratio) - 1) < _ASPECT_RATIO_TOLERANCE:
        return source.width, source.height
    width, height = (source.width, source.height / ratio) if ratio > 1 else (source.width * ratio, source.height)
    return min(source.width, max(2, int(width) & ~1)), min(source.height, max(2, int(height) & ~1))
