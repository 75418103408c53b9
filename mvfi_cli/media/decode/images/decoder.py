"""Decoding one still image strictly: a corrupt file is an error, never a partial frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from mvfi_cli.common.options import check_frame_size
from mvfi_cli.media.formats import tiff
from mvfi_cli.media.formats.image_headers import map_file
from mvfi_cli.media.formats.tiff import Tag
from mvfi_cli.media.frames.float_frames import create_planar_frame
from mvfi_cli.media.frames.layout import Layout, get_layout, get_planes
from mvfi_cli.media.frames.libav import open_input, to_fraction
from mvfi_models.errors import MvfiError

# None, CCITT, LZW, Deflate and PackBits. FFmpeg returns a black frame for JPEG compression, without an error.
_FFMPEG_TIFF_COMPRESSIONS = {1, 2, 3, 4, 5, 8, 32773, 32946}
_ASSOCIATED_ALPHA = 1
_UNASSOCIATED_ALPHA = 2
_TGA_GRAY_TYPES = (3, 11)


class DecodedImage(NamedTuple):
    """The result of `decode_image`."""

    frame: av.VideoFrame
    sample_aspect_ratio: Fraction | None


class ImageFormat(NamedTuple):
    """The size of an image in pixels, and FFmpeg's name for its decoded pixel format."""

    width: int
    height: int
    pixel_format: str


def decode_image(file: Path, page_index: int = 0) -> DecodedImage:
    """Decode `file`. `page_index` counts the full-size pages of a TIFF. Raises MvfiError if decoding fails."""
    with _wrap_decoding_errors(file), map_file(file) as data:
        if data[:4] in tiff.MAGICS:
            return _decode_tiff(file, data, tiff.list_pages(data)[page_index])
        with _open_stream(file, file) as stream:
            image = _decode_stream(stream, strict=True)
            if stream.codec_context.name == "targa" and data[2] in _TGA_GRAY_TYPES and data[16] == 16:
                return image._replace(frame=_reinterpret_as_gray_alpha(image.frame))
            return image


def read_image_format(file: Path) -> ImageFormat:
    """Return the format of `file`, decoding the image only if FFmpeg cannot determine it from the header."""
    with _wrap_decoding_errors(file), map_file(file) as data:
        if data[:4] not in tiff.MAGICS and file.suffix.lower() != ".tga":
            with _open_stream(file, file) as stream:
                decoder = stream.codec_context
                if decoder.pix_fmt and decoder.width:
                    return ImageFormat(decoder.width, decoder.height, decoder.pix_fmt)
    frame = decode_image(file).frame
    return ImageFormat(frame.width, frame.height, frame.format.name)


@contextmanager
def _wrap_decoding_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (av.FFmpegError, IndexError, StopIteration, ValueError) as error:
        raise MvfiError(f"{file} is not an image, or is corrupt") from error


@contextmanager
def _open_stream(content: Path | BytesIO, file: Path) -> Iterator[av.VideoStream]:
    with open_input(content) as container:
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise MvfiError(f"{file} uses an image format that cannot be decoded")
        check_frame_size(stream.codec_context.width, stream.codec_context.height, str(file))
        yield stream


def _decode_stream(stream: av.VideoStream, strict: bool) -> DecodedImage:
    if strict:
        stream.codec_context.options = {"err_detect": "explode"}  # otherwise a truncated JPEG is accepted
    container = stream.container
    assert isinstance(container, av.container.InputContainer)
    return DecodedImage(next(container.decode(stream)), to_fraction(stream.sample_aspect_ratio))


def _reinterpret_as_gray_alpha(frame: av.VideoFrame) -> av.VideoFrame:
    """FFmpeg labels every 16-bit TGA as RGB555, also one that holds a gray byte and an alpha byte."""
    samples = np.frombuffer(memoryview(frame.planes[0]), np.uint8).reshape(frame.height, -1)[:, : 2 * frame.width]
    gray = samples[:, 0::2]
    return create_planar_frame([gray, gray, gray, samples[:, 1::2]], Layout("rgb", has_alpha=True))


def _decode_tiff(file: Path, data: tiff.Buffer, page: tiff.Page) -> DecodedImage:
    check_frame_size(*page.size, str(file))
    if _needs_libtiff(page):
        return DecodedImage(_decode_with_libtiff(file, data, page), None)
    with _open_stream(BytesIO(tiff.extract_page(data, page, keep_orientation=False)), file) as stream:
        image = _decode_stream(stream, strict=True)
    if page.values.get(Tag.ORIENTATION, 1) != 1:  # strict mode rejects this tag
        with _open_stream(BytesIO(tiff.extract_page(data, page, keep_orientation=True)), file) as stream:
            image = _decode_stream(stream, strict=False)
    if page.values.get(Tag.EXTRA_SAMPLES) == _ASSOCIATED_ALPHA and get_layout(image.frame.format.name).has_alpha:
        return image._replace(frame=_unpremultiply_alpha(image.frame))
    return image


def _needs_libtiff(page: tiff.Page) -> bool:
    return (
        page.is_big_tiff
        or Tag.TILE_WIDTH in page.values
        or page.values.get(Tag.COMPRESSION, 1) not in _FFMPEG_TIFF_COMPRESSIONS
        or page.values.get(Tag.SAMPLE_FORMAT, 1) != 1
    )


def _unpremultiply_alpha(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` with straight alpha, which integer frames have throughout the pipeline."""
    frame = frame.reformat(format=get_layout(frame.format.name).pixel_format)
    *color_planes, alpha = get_planes(frame)
    peak = np.iinfo(alpha.dtype).max
    gain = np.float32(peak) / np.maximum(alpha, 1)
    for plane in color_planes:
        plane[:] = np.minimum(np.rint(plane * gain), peak)
    return frame


def _decode_with_libtiff(file: Path, data: tiff.Buffer, page: tiff.Page) -> av.VideoFrame:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    error = MvfiError(f"{file} is corrupt, or is a TIFF whose compression or sample format is not supported")
    try:
        _, images = cv2.imdecodemulti(
            np.frombuffer(data[:], np.uint8), cv2.IMREAD_UNCHANGED, None, (page.index, page.index + 1)
        )
    except cv2.error as cause:
        raise error from cause
    if not images or images[0].dtype not in (np.uint8, np.uint16, np.float32, np.float64):
        raise error
    samples = np.atleast_3d(images[0])
    channel_count = samples.shape[2]
    is_float = samples.dtype.kind == "f"
    if is_float and channel_count == 4 and page.values.get(Tag.EXTRA_SAMPLES) == _UNASSOCIATED_ALPHA:
        samples[..., :3] = samples[..., :3] * samples[..., 3:]  # float frames carry premultiplied alpha
    bit_depth = min(32, 8 * samples.itemsize)
    color_model = "gray" if channel_count == 1 else "rgb"
    layout = Layout(color_model, bit_depth, has_alpha=channel_count in (2, 4), is_float=is_float)
    plane_order = {1: [0], 2: [0, 0, 0, 1], 3: [1, 0, 2], 4: [1, 0, 2, 3]}[channel_count]  # BGRA to GBRA
    frame = create_planar_frame([samples[..., index] for index in plane_order], layout)
    # libtiff premultiplies every 8-bit image that it converts to RGBA.
    is_premultiplied = bit_depth == 8 or page.values.get(Tag.EXTRA_SAMPLES) == _ASSOCIATED_ALPHA
    return _unpremultiply_alpha(frame) if layout.has_alpha and is_premultiplied and not is_float else frame
