"""Reading images as RGB arrays in display orientation."""

from fractions import Fraction

import cv2
import numpy as np

from mvfi_cli.common.options import InputOptions
from mvfi_cli.media.decode.inputs import open_source
from mvfi_cli.media.decode.normalize import normalize_frames
from mvfi_cli.media.frames.layout import Layout, get_planes
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_models.errors import MvfiError


def format_size(array: np.ndarray) -> str:
    """Return `WxH` for an `array` of shape (H, W, ...)."""
    return f"{array.shape[1]}x{array.shape[0]}"


def read_image(name: str) -> np.ndarray:
    """Read the file `name` as upright uint8 or uint16 RGB (H, W, 3), composited over black, or raise MvfiError."""
    with wrap_io_errors(f"cannot read {name}"):
        source = open_source([name], InputOptions())
        source_layout = source.properties.layout
        layout = Layout("rgb", 8 if source_layout.bit_depth == 8 else 16, has_alpha=source_layout.has_alpha)
        rgb_properties = source.properties.to_upright().convert_layout(layout)
        image, *_ = normalize_frames(source.decode_frames(Fraction(0)), source.properties, rgb_properties)
    green, blue, red, *alpha_planes = get_planes(image.frame)
    rgb = np.dstack([red, green, blue])
    if not alpha_planes:
        return rgb
    return cv2.multiply(rgb, np.dstack(alpha_planes * 3), scale=1 / np.iinfo(rgb.dtype).max)


def read_image_pair(first_name: str, second_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Read two images with `read_image`. Raise MvfiError if their sizes differ."""
    first = read_image(first_name)
    second = read_image(second_name)
    if first.shape != second.shape:
        sizes = f"{first_name} is {format_size(first)} and {second_name} is {format_size(second)}"
        raise MvfiError(f"the images differ in size: {sizes}")
    return first, second
