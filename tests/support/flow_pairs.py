"""Small image pairs with ground-truth flow."""

import cv2
import numpy as np

from mvfi_models.training.flow.augmentation import FlowSample
from tests.support.images import make_texture


def make_rgb_image(height, width, seed=0):
    """Return a texture as uint8 (height, width, 3)."""
    return np.ascontiguousarray((make_texture(height, width, seed)[0] * 255).byte().permute(1, 2, 0).numpy())


def make_translated_pair(dx, dy, height=96, width=128):
    """Return a sample whose flow is (`dx`, `dy`) at every pixel."""
    margin = 40
    texture = make_rgb_image(height + 2 * margin, width + 2 * margin)
    first, second = (texture[margin - y :, margin - x :][:height, :width] for x, y in ((0, 0), (dx, dy)))
    return FlowSample(first.copy(), second.copy(), np.tile(np.float32([dx, dy]), (height, width, 1)))


def warp_backward(second, flow):
    """Return `second` sampled at the endpoints of `flow`; NaN outside the image, and where `flow` is NaN."""
    endpoints = np.nan_to_num(flow, nan=-1e4) + np.dstack(np.meshgrid(*map(np.arange, flow.shape[1::-1])))
    return cv2.remap(
        second.astype(np.float32), endpoints.astype(np.float32), None, cv2.INTER_LINEAR, None, 0, [np.nan] * 3
    )


def make_sinusoidal_pair(height=96, width=128):
    """Return a sample whose flow varies along both axes and in both components, which exposes sign and scale errors."""
    y, x = np.mgrid[:height, :width]
    flow = np.dstack([5 + 2 * np.sin(y / 20), -3 + 2 * np.cos(x / 25)]).astype(np.float32)
    second = make_rgb_image(height, width)
    return FlowSample(np.nan_to_num(warp_backward(second, flow)).round().astype(np.uint8), second, flow)


def compute_warp_error(first, second, flow):
    """Return the median absolute difference between `first` and the warped `second`, in 8-bit levels."""
    return np.nanmedian(np.abs(warp_backward(second, flow) - first))


def write_image(path, image):
    """Write a gray, RGB or RGBA `image` to `path`, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image[..., [2, 1, 0, 3][: image.shape[2]]] if image.ndim == 3 else image)
    return path
