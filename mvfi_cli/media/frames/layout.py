"""Planar pixel layouts, the only ones that mvfi computes on, and array views of a frame's planes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import av
import numpy as np

_BIT_DEPTHS = (8, 9, 10, 12, 14, 16)
_SUBSAMPLING_NAMES = {(0, 0): "444", (1, 0): "422", (1, 1): "420", (0, 1): "440", (2, 0): "411", (2, 2): "410"}
_PROBE_SIDE = 16
_FLOAT_SUFFIXES = ("f16le", "f16be", "f32le", "f32be")


@dataclass(frozen=True)
class Layout:
    """Planes of little-endian samples: Y, U, V or G, B, R or gray alone, then alpha."""

    color_model: str
    """`yuv`, `rgb` or `gray`."""
    bit_depth: int = 8
    shift_x: int = 0
    """Chroma has one sample per 2**shift_x pixels horizontally."""
    shift_y: int = 0
    """Chroma has one sample per 2**shift_y pixels vertically."""
    has_alpha: bool = False
    is_float: bool = False
    """Whether samples are linear light as half or single floats, with premultiplied alpha."""

    @property
    def pixel_format(self) -> str:
        """FFmpeg's name for the layout, such as `yuv420p10le`."""
        depth = "" if self.bit_depth == 8 else f"{self.bit_depth}le"
        if self.is_float:
            depth = f"f{depth}"
        alpha = "a" if self.has_alpha else ""
        subsampling = _SUBSAMPLING_NAMES[self.shift_x, self.shift_y]
        prefixes = {"yuv": f"yuv{alpha}{subsampling}p", "rgb": f"gbr{alpha}p", "gray": f"gray{alpha}"}
        return prefixes[self.color_model] + depth

    def is_chroma_aligned(self, width: int, height: int) -> bool:
        """Return whether `width` and `height` are multiples of the chroma subsampling factors."""
        return not (width % (1 << self.shift_x) or height % (1 << self.shift_y))

    def list_losses(self, source: "Layout") -> list[str]:
        """Return a noun phrase for each thing that a conversion from `source` to this layout loses."""
        has_color = source.color_model != "gray"
        losses = {
            "transparency": source.has_alpha and not self.has_alpha,
            "color": has_color and self.color_model == "gray",
            "linear light outside 0 to 1": source.is_float and not self.is_float,
            f"{source.bit_depth}-bit depth": self.bit_depth < source.bit_depth and self.is_float == source.is_float,
            "full chroma resolution": has_color and (self.shift_x > source.shift_x or self.shift_y > source.shift_y),
        }
        return [description for description, is_lost in losses.items() if is_lost]


@cache
def get_layout(pixel_format: str) -> Layout:
    """Return the planar layout that can represent the samples of FFmpeg's `pixel_format`."""
    video_format = av.VideoFormat(pixel_format, _PROBE_SIDE, _PROBE_SIDE)
    if video_format.has_palette:
        return Layout("rgb", has_alpha=True)
    bit_count = max(component.bits for component in video_format.components)
    bit_depth = 16 if video_format.is_bayer else next((depth for depth in _BIT_DEPTHS if depth >= bit_count), 16)
    channel_count = len(video_format.components)
    if pixel_format.endswith(_FLOAT_SUFFIXES):
        color_model = "gray" if channel_count == 1 else "rgb"
        return Layout(color_model, bit_count, has_alpha=channel_count in (2, 4), is_float=True)
    if channel_count == 1:
        return Layout("gray", bit_depth)
    # FFmpeg has no planar format for gray with alpha.
    if video_format.is_rgb or channel_count == 2 or pixel_format.startswith("xyz"):
        layout = Layout("rgb", bit_depth, has_alpha=channel_count != 3)
    else:
        shift_x = (_PROBE_SIDE // video_format.chroma_width()).bit_length() - 1
        shift_y = (_PROBE_SIDE // video_format.chroma_height()).bit_length() - 1
        layout = Layout("yuv", bit_depth, shift_x, shift_y, has_alpha=channel_count == 4)
    return layout if layout.pixel_format in av.video.format.names else replace(layout, bit_depth=16)


def find_closest_layout(requested: Layout, candidates: Iterable[Layout]) -> Layout | None:
    """Return the smallest of the `candidates` that lose the least of `requested`, or None if none is usable."""

    def compute_cost(layout: Layout) -> tuple[int, ...]:
        return (
            layout.color_model == "gray" and requested.color_model != "gray",
            layout.is_float != requested.is_float,
            requested.has_alpha and not layout.has_alpha,
            max(0, requested.bit_depth - layout.bit_depth),
            len(layout.list_losses(requested)),
            layout.color_model != requested.color_model,
            layout.has_alpha,
            layout.bit_depth,
            -layout.shift_x - layout.shift_y,
        )

    usable_layouts = (layout for layout in candidates if requested.is_float or not layout.is_float)
    return min(usable_layouts, key=compute_cost, default=None)


def get_padded_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return writable 2D views of the planes of a planar `frame`, contiguous because they include the row padding."""
    layout = get_layout(frame.format.name)
    dtype = np.dtype(f"{'f' if layout.is_float else 'u'}{(layout.bit_depth + 7) // 8}")
    return [np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1) for plane in frame.planes]


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return writable 2D views of the planes of a planar `frame`, without the row padding."""
    return [padded[:, : plane.width] for padded, plane in zip(get_padded_planes(frame), frame.planes, strict=True)]


def concatenate_frames(*frames: av.VideoFrame) -> av.VideoFrame:
    """Return a new frame with `frames` from left to right, and without their side data."""
    result = av.VideoFrame(sum(frame.width for frame in frames), frames[0].height, frames[0].format.name)
    for target, *parts in zip(get_planes(result), *map(get_planes, frames), strict=True):
        np.concatenate(parts, axis=1, out=target)
    return result


def count_frame_bytes(frame: av.VideoFrame) -> int:
    """Return the total size of the plane buffers of `frame`."""
    return sum(plane.buffer_size for plane in frame.planes)
