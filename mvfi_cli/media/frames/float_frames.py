"""Floating-point frames: linear light with premultiplied alpha, as in OpenEXR.

FFmpeg's scaler clamps float samples to [0, 1], so every conversion of such frames is done here. The network and the
cut and repeat detectors expect display-encoded images. They get a tone-mapped view, asinh(x / 0.05) / 5, which is
linear near zero, logarithmic in the highlights and invertible for every value: 0.18 maps to 0.40, 1 to 0.74 and 12 to
1.23.
"""

from collections.abc import Sequence

import av
import numpy as np

from mvfi_cli.media.frames.layout import Layout, get_layout, get_planes

TRANSFER_SRGB = 13
_TONE_MAP_KNEE = np.float32(0.05)
_TONE_MAP_RANGE = np.float32(5)
_MAX_HALF = float(np.finfo(np.float16).max)
_MAX_LINEAR = 1e30  # stays finite when divided by the knee
_MIN_ALPHA = 1e-6
_EXR_PIXEL_FORMATS = ("grayf32le", "gbrpf32le", "gbrapf32le")


def is_float_frame(frame: av.VideoFrame) -> bool:
    """Return whether `frame` has floating-point samples."""
    return get_layout(frame.format.name).is_float


def get_exr_pixel_formats() -> dict[Layout, str]:
    """Return the encoder's pixel format for each layout. It takes 32-bit samples even when it stores halves."""
    return {get_layout(name.replace("32", depth)): name for name in _EXR_PIXEL_FORMATS for depth in ("16", "32")}


def create_planar_frame(samples: Sequence[np.ndarray], layout: Layout) -> av.VideoFrame:
    """Return a frame filled from `samples`, which holds one (height, width) array for each plane of `layout`."""
    height, width = samples[0].shape
    frame = av.VideoFrame(width, height, layout.pixel_format)
    for plane, values in zip(get_planes(frame), samples, strict=True):
        plane[:] = values
    return frame


def read_rgba(frame: av.VideoFrame) -> np.ndarray:
    """Return float32 (height, width, 4) from a frame in any float pixel format."""
    pixel_format = frame.format
    layout = get_layout(pixel_format.name)
    dtype = np.dtype(f"{'>' if pixel_format.is_big_endian else '<'}f{layout.bit_depth // 8}")
    channel_count = len(pixel_format.components)
    planes = [np.frombuffer(memoryview(plane), dtype).reshape(frame.height, -1) for plane in frame.planes]
    if len(planes) == channel_count:
        channels = [planes[component.plane][:, : frame.width] for component in pixel_format.components]
    else:
        channels = [planes[0][:, index::channel_count][:, : frame.width] for index in range(channel_count)]
    rgba = np.ones((frame.height, frame.width, 4), np.float32)
    for index in range(3):
        rgba[..., index] = channels[index if channel_count >= 3 else 0]
    if layout.has_alpha:
        rgba[..., 3] = channels[-1]
    return rgba


def create_float_frame(rgba: np.ndarray, layout: Layout) -> av.VideoFrame:
    """Return a frame in `layout` with the samples of `rgba`, shaped (height, width, 4)."""
    channel_order = [0] if layout.color_model == "gray" else [1, 2, 0]
    if layout.has_alpha:
        channel_order.append(3)
    return create_planar_frame([rgba[..., index] for index in channel_order], layout)


def convert_for_encoder(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    """Widen half samples to the encoder's `pixel_format`. Any other frame is returned as it is."""
    if frame.format.name == pixel_format or not is_float_frame(frame):
        return frame
    return create_planar_frame(get_planes(frame), get_layout(pixel_format))


def apply_tone_map(frame: av.VideoFrame) -> np.ndarray:
    """Return the network's view of `frame` as finite float32 (height, width, 4). Alpha is not mapped."""
    rgba = np.nan_to_num(read_rgba(frame), copy=False, posinf=_MAX_HALF, neginf=-_MAX_HALF)
    rgba[..., :3] = np.arcsinh(rgba[..., :3].clip(-_MAX_LINEAR, _MAX_LINEAR) / _TONE_MAP_KNEE) / _TONE_MAP_RANGE
    return rgba


def invert_tone_map(view: np.ndarray, layout: Layout) -> av.VideoFrame:
    """Return the frame whose tone-mapped view is `view`. Colors are limited only to what `layout` can store."""
    limit = _MAX_HALF if layout.bit_depth == 16 else _MAX_LINEAR
    with np.errstate(over="ignore"):
        rgba = (np.sinh(view * _TONE_MAP_RANGE) * _TONE_MAP_KNEE).clip(-limit, limit)
    rgba[..., 3] = view[..., 3].clip(0, 1)
    return create_float_frame(rgba, layout)


def create_preview(frame: av.VideoFrame, min_side: int) -> av.VideoFrame:
    """Return the tone-mapped view in 8 bits, subsampled as far as both sides stay at least `min_side`."""
    stride = max(1, min(frame.width, frame.height) // min_side)
    planes = [plane[::stride, ::stride] for plane in get_planes(frame)]
    subsampled = create_planar_frame(planes, get_layout(frame.format.name))
    levels = np.rint(apply_tone_map(subsampled)[..., :3].clip(0, 1) * 255).astype(np.uint8)
    return av.VideoFrame.from_ndarray(levels, "rgb24")


def measure_difference(first: av.VideoFrame, second: av.VideoFrame, block_side: int) -> float:
    """Return the largest mean difference of the views within a block, in levels of 255. It is 0 for equal frames."""
    difference = np.abs(apply_tone_map(first) - apply_tone_map(second))
    for axis in (0, 1):
        length = difference.shape[axis]
        difference = np.add.reduceat(difference, np.arange(0, length, block_side), axis) / min(block_side, length)
    return 255 * float(difference.max())


def encode_srgb(frame: av.VideoFrame) -> av.VideoFrame:
    """Return a 16-bit sRGB frame with straight alpha. Values outside [0, 1] are clipped."""
    layout = get_layout(frame.format.name)
    rgba = np.nan_to_num(read_rgba(frame), copy=False).clip(0, 1)
    linear = np.minimum(rgba[..., :3] / np.maximum(rgba[..., 3:], _MIN_ALPHA), 1)
    rgba[..., :3] = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return create_float_frame(np.rint(rgba * 65535), Layout(layout.color_model, 16, has_alpha=layout.has_alpha))


def fit_frame(
    frame: av.VideoFrame, layout: Layout, size: tuple[int, int], canvas_size: tuple[int, int]
) -> av.VideoFrame:
    """Scale `frame` to `size`, center it on an empty canvas and store it in `layout`. Sizes are (width, height)."""
    rgba = read_rgba(frame)
    if size != (frame.width, frame.height):
        import cv2

        rgba = cv2.resize(rgba, size, interpolation=cv2.INTER_AREA if size[0] < frame.width else cv2.INTER_LINEAR)
    margins = [canvas - side for canvas, side in zip(canvas_size, size, strict=True)]
    padding = [(margin // 2, margin - margin // 2) for margin in reversed(margins)]
    return create_float_frame(np.pad(rgba, [*padding, (0, 0)]), layout)
