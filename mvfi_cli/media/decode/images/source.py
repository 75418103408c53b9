"""Still images as a source: a pair, a numbered sequence, a directory or the pages of a TIFF."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from mvfi_cli.common.timeline import Interval
from mvfi_cli.media.decode.frame_sizes import choose_size, describe_resizing
from mvfi_cli.media.decode.images.decoder import ImageFormat, decode_image, read_image_format
from mvfi_cli.media.decode.images.sequences import assign_frame_indices
from mvfi_cli.media.decode.source import CONTEXT_FRAMES, DEFAULT_RATE, Source, StreamTiming, TimedFrame
from mvfi_cli.media.formats.image_headers import count_pages, is_animated, list_exr_losses
from mvfi_cli.media.frames.layout import Layout, get_layout
from mvfi_cli.media.frames.properties import FrameSize, read_video_properties
from mvfi_models.errors import MvfiError


@dataclass(kw_only=True)
class ImageSource(Source):
    """A source with one frame per file, or per page if there is only one file."""

    frame_indices: list[int]
    """The frame index of each image, followed by the frame count. A missing file leaves a gap."""

    def decode_frames(self, start: Fraction) -> Iterator[TimedFrame]:
        frame_duration = self.timing.frame_duration
        is_paged = len(self.files) == 1
        first_index = max(0, bisect_right(self.frame_indices, start / frame_duration) - 1 - CONTEXT_FRAMES)
        for index in range(first_index, len(self.frame_indices) - 1):
            frame, aspect_ratio = decode_image(self.files[0], index) if is_paged else decode_image(self.files[index])
            start_index, end_index = self.frame_indices[index : index + 2]
            interval = Interval(start_index * frame_duration, end_index * frame_duration)
            size = FrameSize(frame.width, frame.height, aspect_ratio)
            yield TimedFrame(frame, interval, interval, size, frame.is_corrupt)


def open_images(name: str, files: Sequence[Path], rate: Fraction | None, warnings: Sequence[str] = ()) -> ImageSource:
    """Open `files` as a source called `name` with `rate` frames per second. `warnings` come from selecting the files.

    Raises MvfiError if a file is corrupt or animated, or if the files cannot form one clip.
    """
    rate = rate or DEFAULT_RATE
    properties = read_video_properties(*decode_image(files[0]))
    checksum = 0
    for file in files:
        if is_animated(file) or (len(files) > 1 and count_pages(file) > 1):
            raise MvfiError(f"{file} is an animation, not one frame of a sequence; pass it as a separate input")
        checksum = zlib.crc32(file.read_bytes(), checksum)
    formats = [read_image_format(file) for file in files]
    layout = _merge_layouts(properties.layout, files, formats)
    frame_indices, numbering_warnings = assign_frame_indices(files)
    if numbering_warnings and frame_indices[-1] >= len(files):
        checksum = zlib.crc32(repr(frame_indices).encode(), checksum)
    if len(files) == 1:
        frame_indices = list(range(count_pages(files[0])))
    warnings = [*warnings, *numbering_warnings, *list_exr_losses(files[0])]
    sizes = [FrameSize(image_format.width, image_format.height) for image_format in formats]
    if len(set(sizes)) > 1:
        if len(files) == 2:
            size_list = " and ".join(f"{size.width}x{size.height}" for size in sizes)
            raise MvfiError(f"the two images differ in size: {size_list}")
        size = choose_size([(size, 1 / rate) for size in sizes], sizes[0])
        properties = replace(properties, width=size.width, height=size.height)
        warnings.append(describe_resizing(size.width, size.height))
    frame_count = frame_indices[-1] + 1
    return ImageSource(
        name=name,
        files=tuple(files),
        properties=properties.convert_layout(layout),
        timing=StreamTiming.from_rate(rate, frame_count),
        fingerprint=f"{len(files)}:{checksum:08x}",
        warnings=warnings,
        frame_indices=[*frame_indices, frame_count],
    )


def _merge_layouts(layout: Layout, files: Sequence[Path], formats: Sequence[ImageFormat]) -> Layout:
    """Return `layout`, widened until it represents all `formats`. Image optimizers minimize each file's format."""
    for file, image_format in zip(files, formats, strict=True):
        file_layout = get_layout(image_format.pixel_format)
        if file_layout.is_float != layout.is_float:
            raise MvfiError(f"{files[0]} and {file} cannot be one clip: only one of them has floating-point samples")
        if layout.list_losses(file_layout):
            bit_depth = max(layout.bit_depth, file_layout.bit_depth)
            has_alpha = layout.has_alpha or file_layout.has_alpha
            layout = Layout("rgb", bit_depth, has_alpha=has_alpha, is_float=layout.is_float)
    return layout
