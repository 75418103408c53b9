"""The storage format and the display metadata of a video stream's frames."""

import struct
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

import av

from mvfi_cli.media.frames.float_frames import TRANSFER_SRGB
from mvfi_cli.media.frames.hdr import HdrMetadata, parse_hdr_metadata
from mvfi_cli.media.frames.layout import Layout, get_layout
from mvfi_cli.media.frames.libav import Filter, read_side_data

# Code points of ITU-T H.273, which FFmpeg's enumerations follow.
MATRIX_RGB = 0
BT709 = 1
UNSPECIFIED = 2
RESERVED = 3  # for matrix, primaries and transfer; filters and encoders reject it
BT601 = 5
BT2020 = 9

RANGE_LIMITED = 1
RANGE_FULL = 2
SD_HEIGHT = 576
SD_WIDTH = 1024
_IDENTITY_2X2 = (1 << 16, 0, 0, 1 << 16)  # in 16.16 fixed point


class FrameSize(NamedTuple):
    """The size of a frame in pixels, and the width of one pixel relative to its height."""

    width: int
    height: int
    sample_aspect_ratio: Fraction | None = None


class Crop(NamedTuple):
    """The number of pixels to remove at each edge, in the order of FFmpeg's side data."""

    top: int
    bottom: int
    left: int
    right: int

    def build_filter(self) -> Filter:
        """Return the FFmpeg filter that applies the crop."""
        return "crop", f"iw-{self.left + self.right}:ih-{self.top + self.bottom}:{self.left}:{self.top}:exact=1"


class Orientation(NamedTuple):
    """A display matrix as operations, applied in this order. Stored job keys depend on the order too."""

    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False


@dataclass(frozen=True)
class VideoProperties:
    """The size, pixel layout, color tags (H.273 code points) and display metadata of a stream."""

    width: int
    height: int
    layout: Layout
    matrix: int = UNSPECIFIED
    range: int = 0
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    chroma_location: int = 0
    sample_aspect_ratio: Fraction | None = None
    display_matrix: tuple[int, ...] | None = None
    hdr: HdrMetadata | None = None
    icc_profile: bytes | None = None
    crop: Crop | None = None
    """The border that the container tells players to hide, before any rotation."""

    @property
    def is_full_range(self) -> bool:
        """Whether samples use all levels, as RGB and untagged gray do."""
        color_model = self.layout.color_model
        return self.range == RANGE_FULL or color_model == "rgb" or (color_model == "gray" and not self.range)

    @property
    def assumed_matrix(self) -> int:
        """The tagged matrix, or else the one that players assume for this frame size."""
        if self.matrix not in (UNSPECIFIED, MATRIX_RGB):
            return self.matrix
        return BT709 if self.height > SD_HEIGHT or self.width > SD_WIDTH else BT601

    @property
    def orientation(self) -> Orientation:
        """The operations that `display_matrix` prescribes."""
        a, b, _, c, d, *_ = self.display_matrix or (1, 0, 0, 0, 1)
        return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)

    def to_upright(self) -> Self:
        """Return the properties after `crop` and `display_matrix` are applied to the pixels."""
        crop = self.crop
        if crop:
            width = self.width - crop.left - crop.right
            height = self.height - crop.top - crop.bottom
            cropped = replace(self, width=width, height=height, crop=None)
            # An untagged matrix is inferred from the size.
            if self.layout.color_model == "yuv" and cropped.assumed_matrix != self.assumed_matrix:
                cropped = replace(cropped, matrix=self.assumed_matrix)
            return cropped.to_upright()
        if not self.orientation.transpose:
            return replace(self, display_matrix=None)
        aspect_ratio = 1 / self.sample_aspect_ratio if self.sample_aspect_ratio else None
        return replace(
            self, width=self.height, height=self.width, sample_aspect_ratio=aspect_ratio, display_matrix=None
        )

    def convert_layout(self, layout: Layout) -> Self:
        """Return the properties after conversion to `layout`, with the color tags of the converted samples."""
        if self.layout.is_float and not layout.is_float:  # `normalize_frames` encodes linear light as sRGB
            srgb = replace(self, layout=replace(self.layout, is_float=False), transfer=TRANSFER_SRGB)
            return srgb.convert_layout(layout)
        if layout.color_model == self.layout.color_model:
            return replace(self, layout=layout)
        if layout.color_model == "rgb":
            return replace(self, layout=layout, matrix=MATRIX_RGB, range=RANGE_FULL, chroma_location=0)
        if self.layout.color_model == "rgb":
            matrix = BT2020 if self.primaries == BT2020 else BT709
            return replace(self, layout=layout, matrix=matrix, range=RANGE_LIMITED)
        return replace(self, layout=layout, range=RANGE_FULL if self.is_full_range else RANGE_LIMITED)

    def write_color_tags(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        """Set the matrix, range, primaries and transfer function of `target`."""
        target.colorspace = self.matrix
        target.color_range = self.range
        target.color_primaries = self.primaries
        target.color_trc = self.transfer


def read_video_properties(frame: av.VideoFrame, sample_aspect_ratio: Fraction | None) -> VideoProperties:
    """Read the properties from a decoded `frame`, since stream headers omit many of them."""
    layout = get_layout(frame.format.name)
    side_data = read_side_data(frame)
    return VideoProperties(
        width=frame.width,
        height=frame.height,
        layout=layout,
        matrix=MATRIX_RGB if layout.color_model == "rgb" else _normalize_code_point(frame.colorspace),
        range=RANGE_FULL if frame.format.name.startswith("yuvj") else int(frame.color_range),
        primaries=_normalize_code_point(frame.color_primaries),
        transfer=_normalize_code_point(frame.color_trc),
        chroma_location=int(frame.chroma_location),
        sample_aspect_ratio=sample_aspect_ratio,
        display_matrix=_parse_display_matrix(side_data.get("DISPLAYMATRIX")),
        hdr=parse_hdr_metadata(side_data.get("MASTERING_DISPLAY_METADATA"), side_data.get("CONTENT_LIGHT_LEVEL")),
        icc_profile=side_data.get("ICC_PROFILE"),
    )


def _normalize_code_point(code_point: int) -> int:
    return UNSPECIFIED if code_point in (0, RESERVED) else int(code_point)


def _parse_display_matrix(data: bytes | None) -> tuple[int, ...] | None:
    """Return the nine elements, or None if there is no matrix or it neither rotates, flips nor scales."""
    if not data:
        return None
    matrix = struct.unpack("9i", data)
    return None if (*matrix[:2], *matrix[3:5]) == _IDENTITY_2X2 else matrix
