"""Numba kernels that convert between planes and premultiplied RGBA, one row at a time to stay within the CPU cache.

`converter.py` explains the arithmetic. Planes keep their row padding; `pixels` is float32 (height, 4 * width).
"""

import numpy as np
from numba import njit, prange

# Only fastmath flags that change no result: freshly compiled and cached kernels must give the same pixels.
_JIT_OPTIONS = {"fastmath": {"nnan", "ninf", "nsz"}, "cache": True, "error_model": "numpy"}
_ROWS_PER_TASK = 16
MIN_ALPHA = 1e-6


@njit(inline="always", **_JIT_OPTIONS)
def _compute_slope_weight(index: int, shift: int) -> np.float32:
    """Return the weight of (next sample - previous sample) in the upsampled chroma of the pixel at `index`."""
    return np.float32((((index & ((1 << shift) - 1)) + 0.5) / (1 << shift) - 0.5) / 2)


@njit(**_JIT_OPTIONS)
def _upsample_chroma_row(
    plane: np.ndarray, y: int, shift_x: int, shift_y: int, scratch_buffer: np.ndarray, output: np.ndarray
) -> None:
    """Write the chroma of pixel row `y` to `output`. `scratch_buffer` has one element per chroma sample of a row."""
    row_index = y >> shift_y
    sample_count = len(scratch_buffer)
    is_interior = 0 < row_index < len(plane) - 1
    center = plane[row_index]
    above = plane[row_index - is_interior]
    below = plane[row_index + is_interior]
    slope_weight = _compute_slope_weight(y, shift_y)
    target = scratch_buffer if shift_x else output
    for x in range(sample_count):
        target[x] = np.float32(center[x]) + slope_weight * (np.float32(below[x]) - np.float32(above[x]))
    if not shift_x:
        return
    factor = 1 << shift_x
    output[:factor] = scratch_buffer[0]
    output[(sample_count - 1) * factor :] = scratch_buffer[sample_count - 1]
    left, middle, right = scratch_buffer, scratch_buffer[1:], scratch_buffer[2:]
    interior = output[factor:]
    if factor == 2:  # the common case, unrolled so that it vectorizes
        for x in range(sample_count - 2):
            slope = np.float32(0.125) * (right[x] - left[x])
            interior[2 * x], interior[2 * x + 1] = middle[x] - slope, middle[x] + slope
    else:
        for x in range((sample_count - 2) * factor):
            index = x >> shift_x
            interior[x] = middle[index] + _compute_slope_weight(x, shift_x) * (right[index] - left[index])


@njit(parallel=True, nogil=True, **_JIT_OPTIONS)
def to_pixels(
    y_plane: np.ndarray,
    u_plane: np.ndarray,
    v_plane: np.ndarray,
    alpha_plane: np.ndarray,
    shift_x: int,
    shift_y: int,
    matrix: np.ndarray,
    max_level: float,
    pixels: np.ndarray,
) -> None:
    """Fill `pixels` from the planes. `matrix` is the 4x4 affine map from samples to RGB.

    An RGB layout passes G, B and R as Y, U and V. A plane that the layout lacks has height 0.
    """
    height, width = pixels.shape[0], pixels.shape[1] // 4
    chroma_width = -(-width >> shift_x)
    for task_index in prange(-(-height // _ROWS_PER_TASK)):
        scratch_buffer = np.empty(chroma_width, np.float32)
        u_row = np.zeros(chroma_width << shift_x, np.float32)
        v_row = np.zeros(chroma_width << shift_x, np.float32)
        alpha_row = np.ones(width, np.float32)
        for y in range(task_index * _ROWS_PER_TASK, min(height, (task_index + 1) * _ROWS_PER_TASK)):
            if len(u_plane):
                _upsample_chroma_row(u_plane, y, shift_x, shift_y, scratch_buffer, u_row)
                _upsample_chroma_row(v_plane, y, shift_x, shift_y, scratch_buffer, v_row)
            if len(alpha_plane):
                for x in range(width):
                    alpha_row[x] = np.float32(alpha_plane[y, x]) / np.float32(max_level)
            _convert_row_to_rgba(y_plane[y], u_row, v_row, alpha_row, matrix, pixels[y])


@njit(**_JIT_OPTIONS)
def _convert_row_to_rgba(
    y_row: np.ndarray,
    u_row: np.ndarray,
    v_row: np.ndarray,
    alpha_row: np.ndarray,
    matrix: np.ndarray,
    output: np.ndarray,
) -> None:
    r0, r1, r2, r3 = matrix[0]
    g0, g1, g2, g3 = matrix[1]
    b0, b1, b2, b3 = matrix[2]
    for x in range(len(alpha_row)):
        luma, u, v, alpha = np.float32(y_row[x]), u_row[x], v_row[x], alpha_row[x]
        output[4 * x] = (r0 * luma + r1 * u + r2 * v + r3) * alpha
        output[4 * x + 1] = (g0 * luma + g1 * u + g2 * v + g3) * alpha
        output[4 * x + 2] = (b0 * luma + b1 * u + b2 * v + b3) * alpha
        output[4 * x + 3] = alpha


@njit(inline="always", **_JIT_OPTIONS)
def _quantize_sample(value: np.float32, max_level: np.float32) -> np.int32:
    return np.int32(min(max(value + np.float32(0.5), np.float32(0)), max_level))


@njit(**_JIT_OPTIONS)
def _convert_row_to_samples(
    rgba_row: np.ndarray,
    matrix: np.ndarray,
    is_opaque: bool,
    max_level: np.float32,
    y_row: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write `y_row`, and add the premultiplied U, the premultiplied V and the alpha to `sums`, shaped (3, width)."""
    y0, y1, y2, y3 = matrix[0]
    u0, u1, u2, _ = matrix[1]
    v0, v1, v2, _ = matrix[2]
    u_sums, v_sums, weight_sums = sums[0], sums[1], sums[2]
    for x in range(len(rgba_row) // 4):
        red, green, blue, alpha = rgba_row[4 * x], rgba_row[4 * x + 1], rgba_row[4 * x + 2], rgba_row[4 * x + 3]
        weight = np.float32(1) if is_opaque else max(alpha, np.float32(MIN_ALPHA))
        y_row[x] = _quantize_sample((y0 * red + y1 * green + y2 * blue) / weight + y3, max_level)
        u_sums[x] += u0 * red + u1 * green + u2 * blue
        v_sums[x] += v0 * red + v1 * green + v2 * blue
        weight_sums[x] += weight


@njit(**_JIT_OPTIONS)
def _downsample_chroma_row(
    sums: np.ndarray, weights: np.ndarray, shift: int, offset: float, max_level: float, output: np.ndarray
) -> None:
    """Write `offset` plus the ratio of `sums` to `weights` within each group of 2**shift pixels to `output`."""
    sample_count = len(sums) >> shift
    if shift == 0:
        for x in range(sample_count):
            output[x] = _quantize_sample(sums[x] / weights[x] + offset, max_level)
    elif shift == 1:
        for x in range(sample_count):
            mean = (sums[2 * x] + sums[2 * x + 1]) / (weights[2 * x] + weights[2 * x + 1])
            output[x] = _quantize_sample(mean + offset, max_level)
    else:
        for x in range(sample_count):
            start, end = x << shift, (x + 1) << shift
            output[x] = _quantize_sample(sums[start:end].sum() / weights[start:end].sum() + offset, max_level)


@njit(parallel=True, nogil=True, **_JIT_OPTIONS)
def to_planes(
    y_plane: np.ndarray,
    u_plane: np.ndarray,
    v_plane: np.ndarray,
    alpha_plane: np.ndarray,
    shift_x: int,
    shift_y: int,
    matrix: np.ndarray,
    max_level: float,
    pixels: np.ndarray,
) -> None:
    """Fill the planes from `pixels`; the inverse of `to_pixels`. `matrix` is the 4x4 affine map from RGB to samples."""
    height, width = pixels.shape[0], pixels.shape[1] // 4
    peak = np.float32(max_level)
    for task_index in prange(-(-height // _ROWS_PER_TASK)):
        sums = np.empty((3, -(-width >> shift_x) << shift_x), np.float32)
        for top in range(task_index * _ROWS_PER_TASK, min(height, (task_index + 1) * _ROWS_PER_TASK), 1 << shift_y):
            sums.fill(0)
            for y in range(top, min(height, top + (1 << shift_y))):
                _convert_row_to_samples(pixels[y], matrix, len(alpha_plane) == 0, peak, y_plane[y], sums)
                if len(alpha_plane):
                    for x in range(width):
                        alpha_plane[y, x] = _quantize_sample(pixels[y, 4 * x + 3] * peak, peak)
            if len(u_plane):
                _downsample_chroma_row(sums[0], sums[2], shift_x, matrix[1, 3], peak, u_plane[top >> shift_y])
                _downsample_chroma_row(sums[1], sums[2], shift_x, matrix[2, 3], peak, v_plane[top >> shift_y])
