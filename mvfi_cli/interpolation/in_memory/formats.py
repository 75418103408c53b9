"""Conversion between a caller's images and the planar frames that the renderer takes.

Float images are display-encoded, unlike the linear light of float files, so they become 16-bit integer frames.
"""

import sys
from dataclasses import dataclass
from typing import Any, Self

import av
import numpy as np
import torch

from mvfi_cli.common.options import check_frame_size
from mvfi_cli.media.frames.float_frames import create_planar_frame
from mvfi_cli.media.frames.layout import Layout, get_planes
from mvfi_cli.media.frames.properties import MATRIX_RGB, RANGE_FULL, UNSPECIFIED, VideoProperties
from mvfi_models.errors import MvfiError
from mvfi_models.network import validate_value_range

# The channel of each plane (gray, or G, B, R and alpha), by channel count.
_PLANE_CHANNELS = {1: (0,), 3: (1, 2, 0), 4: (1, 2, 0, 3)}
_NATIVE_PIL_MODES = "RGB", "RGBA", "L", "I;16", "F"
_MAX_16_BIT_LEVEL = np.float32(65535)


class InvalidFrameError(MvfiError, ValueError):
    """A frame with an unsupported type, shape, dtype or value range."""


def _is_pil_image(image: object) -> bool:
    pil_module = sys.modules.get("PIL.Image")  # if it is not imported, the caller has no PIL image
    return pil_module is not None and isinstance(image, pil_module.Image)


def _to_array(image: Any, name: str, pil_mode: str | None) -> np.ndarray:
    """Return the samples of `image`, possibly without copying them. A PIL image is first converted to `pil_mode`."""
    if isinstance(image, torch.Tensor):
        return (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    if isinstance(image, np.ndarray):
        return image
    if _is_pil_image(image):
        return np.asarray(image if pil_mode in (None, image.mode) else image.convert(pil_mode))
    raise InvalidFrameError(f"{name} must be a NumPy array, a tensor or a PIL image, not {type(image).__name__}")


def _select_pil_mode(image: Any) -> str | None:
    """Return the mode of the outputs for `image`, or None if it needs no conversion, as PIL's would clip it."""
    if image.mode in _NATIVE_PIL_MODES:
        return image.mode
    if image.mode.startswith("I"):
        return None
    return "RGBA" if image.has_transparency_data else "RGB"


def _is_channels_first(shape: tuple[int, ...], channels_first: bool | None) -> bool:
    """Return the channel order of an image of `shape`, which has three axes. `channels_first` overrides detection."""
    orders = [True, False] if channels_first is None else [channels_first]
    orders = [is_first for is_first in orders if shape[0 if is_first else -1] in _PLANE_CHANNELS]
    if not orders:
        expected = {None: "(H, W, C) or (C, H, W)", True: "(C, H, W)", False: "(H, W, C)"}[channels_first]
        raise InvalidFrameError(f"frame 0 must be {expected} with 1, 3 or 4 channels, not {shape}")
    if len(orders) > 1:
        raise InvalidFrameError(f"the channel axis of the shape {shape} is ambiguous; set channels_first")
    return orders[0]


@dataclass(frozen=True)
class FrameFormat:
    """The type, shape and dtype of a caller's images."""

    shape: tuple[int, ...]
    dtype: np.dtype
    properties: VideoProperties
    is_channels_first: bool
    is_pil: bool
    pil_mode: str | None
    tensor_template: torch.Tensor | None
    """An empty tensor with the images' dtype and device, if they are tensors."""

    @classmethod
    def from_image(cls, image: Any, channels_first: bool | None) -> Self:
        """Return the format of the first frame, `image`. Raise InvalidFrameError if it is not supported."""
        is_pil = _is_pil_image(image)
        pil_mode = _select_pil_mode(image) if is_pil else None
        samples = _to_array(image, "frame 0", pil_mode)
        dtype = samples.dtype
        if not (dtype.kind == "f" or (dtype.kind == "u" and dtype.itemsize <= 2)):
            raise InvalidFrameError(f"frame 0 must be uint8, uint16 or float, not {dtype}")
        shape = samples.shape[1:] if samples.ndim == 4 and len(samples) == 1 else samples.shape
        if len(shape) not in (2, 3) or not samples.size:
            raise InvalidFrameError(
                f"frame 0 must be one nonempty image, (H, W, C), (C, H, W) or (H, W), not {samples.shape}"
            )
        is_first = len(shape) == 2 or _is_channels_first(shape, False if is_pil else channels_first)
        height, width = shape[-2:] if is_first else shape[:2]
        check_frame_size(width, height, "the clip")
        channel_count = samples.size // (height * width)
        is_gray = channel_count == 1
        layout = Layout("gray" if is_gray else "rgb", 8 if dtype == np.uint8 else 16, has_alpha=channel_count == 4)
        return cls(
            shape=samples.shape,
            dtype=dtype,
            properties=VideoProperties(width, height, layout, UNSPECIFIED if is_gray else MATRIX_RGB, RANGE_FULL),
            is_channels_first=is_first,
            is_pil=is_pil,
            pil_mode=pil_mode,
            tensor_template=image.new_empty(0) if isinstance(image, torch.Tensor) else None,
        )

    def read_samples(self, image: Any, index: int) -> np.ndarray:
        """Return the samples of `image`, which is frame `index`, possibly as a view. Raise InvalidFrameError."""
        name = f"frame {index}"
        samples = _to_array(image, name, self.pil_mode)
        if (samples.shape, samples.dtype) != (self.shape, self.dtype):
            raise InvalidFrameError(
                f"{name} must be {self.dtype} {self.shape} like frame 0, not {samples.dtype} {samples.shape}"
            )
        if self.dtype.kind == "f":
            try:
                validate_value_range(name, float(samples.min()), float(samples.max()))
            except ValueError as error:
                raise InvalidFrameError(str(error)) from None
        return samples

    def to_frame(self, samples: np.ndarray) -> av.VideoFrame:
        """Return the result of `read_samples` as a planar frame."""
        if self.dtype.kind == "f":
            samples = np.multiply(samples, _MAX_16_BIT_LEVEL, dtype=np.float32)
            np.rint(samples.clip(0, _MAX_16_BIT_LEVEL, out=samples), out=samples)
        frame = create_planar_frame(self._get_planes(samples), self.properties.layout)
        self.properties.write_color_tags(frame)
        return frame

    def to_samples(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `frame` with the shape and dtype of the caller's images."""
        samples = np.empty(self.shape, self.dtype)
        for target, plane in zip(self._get_planes(samples), get_planes(frame), strict=True):
            target[:] = plane / _MAX_16_BIT_LEVEL if self.dtype.kind == "f" else plane
        return samples

    def to_image(self, samples: np.ndarray) -> Any:
        """Return `samples` as the caller's type. The result may share their memory."""
        if self.tensor_template is not None:
            return torch.from_numpy(samples).to(self.tensor_template)
        return sys.modules["PIL.Image"].fromarray(samples) if self.is_pil else samples

    def _get_planes(self, samples: np.ndarray) -> list[np.ndarray]:
        """Return the (H, W) channels of `samples` in the order of a frame's planes, as views if it is contiguous."""
        size = self.properties.height, self.properties.width
        channels = (
            samples.reshape(-1, *size) if self.is_channels_first else samples.reshape(*size, -1).transpose(2, 0, 1)
        )
        return [channels[index] for index in _PLANE_CHANNELS[len(channels)]]
