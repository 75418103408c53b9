"""Middlebury's color wheel (Baker et al., 2011): hue encodes the direction of flow, and saturation its magnitude."""

import cv2
import numpy as np

# Red, yellow, green, cyan, blue, magenta and red again, and the number of perceptually even steps between them.
ANCHOR_COLORS = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
HUE_STEP_COUNTS = 15, 6, 4, 11, 13, 6
OUT_OF_RANGE_BRIGHTNESS = 0.75
ANGLE_COUNT = 1024
RADIUS_COUNT = 256
OUT_OF_RANGE_RADIUS = RADIUS_COUNT + 1
INVALID_RADIUS = RADIUS_COUNT + 2


def _build_color_table() -> np.ndarray:
    """Return 8-bit RGB by radius and angle. The last two radii are `OUT_OF_RANGE_RADIUS` and `INVALID_RADIUS`."""
    positions = np.arange(ANGLE_COUNT + 1) / ANGLE_COUNT * sum(HUE_STEP_COUNTS)
    anchor_positions = np.cumsum([0, *HUE_STEP_COUNTS])
    hues = np.stack([np.interp(positions, anchor_positions, channel) for channel in ANCHOR_COLORS.T], -1)
    in_range = 1 - np.linspace(0, 1, RADIUS_COUNT + 1)[:, None, None] * (1 - hues)
    return (np.concatenate([in_range, [hues * OUT_OF_RANGE_BRIGHTNESS, hues * 0]]) * 255).round().astype(np.uint8)


COLOR_TABLE = _build_color_table()


def colorize_flow(flow: np.ndarray, scale: float) -> np.ndarray:
    """Return 8-bit RGB (H, W, 3) for `flow` (H, W, 2).

    Zero flow is white, a magnitude of `scale` pixels is saturated, a larger one is darker, and non-finite is black.
    """
    x, y = (np.ascontiguousarray(flow[..., axis], np.float32) for axis in (0, 1))
    invalid_mask = ~np.isfinite(x + y)
    magnitude, angle = cv2.cartToPolar(np.where(invalid_mask, 0, x), np.where(invalid_mask, 0, y))
    radius = np.minimum(magnitude * (RADIUS_COUNT / max(scale, 1e-6)), OUT_OF_RANGE_RADIUS).round()
    radius[invalid_mask] = INVALID_RADIUS
    return cv2.remap(COLOR_TABLE, angle * np.float32(ANGLE_COUNT / (2 * np.pi)), radius, cv2.INTER_NEAREST)
