"""Flow visualizations as uint8 RGB images: a color map, arrows on the frame, and an error map."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mvfi_models.flow.color_wheel import colorize_flow
from mvfi_models.flow.scores import compute_magnitudes

MIN_SCALE = 1.0  # pixels; a smaller scale would display noise as motion
SCALE_PERCENTILE = 99  # a few outliers must not desaturate the image
SCALE_MANTISSAS = 1, 1.5, 2, 3, 4, 5, 6, 8, 10
ARROWS_PER_SIDE = 40  # along the longer side
MIN_ARROW_SPACING = 12  # pixels
MIN_ARROW_LENGTH = 1.0  # pixels; shorter motion is drawn as a dot
ERROR_LEGEND_VALUES = 0.1, 1, 3, 10, 30  # pixels; the color map is logarithmic from the first to the last
LEGEND_FRACTION = 0.17  # of the image's shorter side
MIN_LEGEND_SIZE = 56  # pixels
MIN_TEXT_HEIGHT = 11  # pixels
BLACK = (0, 0, 0)
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class FlowStyle:
    """How a flow is visualized."""

    arrows: bool = False
    legend: bool = True
    scale: float | None = None
    """The magnitude at full saturation, in pixels. None derives it from the flow."""

    def draw_flow(self, frame: np.ndarray, flow: np.ndarray, scale: float, may_extend: bool = True) -> np.ndarray:
        """Draw `flow` (H, W, 2) with full saturation at `scale` pixels. Arrows are drawn on the RGB image `frame`.

        If the image is too small to contain the legend, it is extended if `may_extend`, and otherwise has no legend.
        """
        image = _draw_arrows(frame, flow, scale) if self.arrows else colorize_flow(flow, scale)
        if not self.legend:
            return image
        return _add_legend(image, _draw_wheel_legend(_compute_legend_size(image), scale), may_extend)

    def draw_error(self, flow: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
        """Draw the end-point error of `flow`, in black where `ground_truth` is NaN."""
        image = _colorize_errors(compute_magnitudes(flow - ground_truth))
        if not self.legend:
            return image
        return _add_legend(image, _draw_error_legend(_compute_legend_size(image)), may_extend=True)


def compute_motion_range(flow: np.ndarray) -> float:
    """Return the SCALE_PERCENTILE percentile of the magnitudes in `flow` (H, W, 2), in pixels."""
    return float(np.percentile(compute_magnitudes(flow[::4, ::4]), SCALE_PERCENTILE))


def round_scale(magnitude: float) -> float:
    """Round `magnitude` up to one of SCALE_MANTISSAS times a power of ten, and to at least MIN_SCALE."""
    magnitude = max(MIN_SCALE, magnitude)
    decade = 10 ** math.floor(math.log10(magnitude))
    return float(next(mantissa * decade for mantissa in SCALE_MANTISSAS if mantissa * decade >= magnitude))


def _draw_label(image: np.ndarray, text: str, center_x: float, baseline_y: float, text_height: int) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = cv2.getFontScaleFromHeight(font, text_height)
    (text_width, _), _ = cv2.getTextSize(text, font, font_scale, 1)
    origin = round(center_x - text_width / 2), round(baseline_y)
    cv2.putText(image, text, origin, font, font_scale, BLACK, 1 + text_height // 24, cv2.LINE_AA)


def _compute_legend_size(image: np.ndarray) -> int:
    return max(MIN_LEGEND_SIZE, round(min(image.shape[:2]) * LEGEND_FRACTION))


def _draw_wheel_legend(size: int, scale: float) -> np.ndarray:
    """Draw the color wheel, labeled with the magnitude `scale` at its rim."""
    text_height = max(MIN_TEXT_HEIGHT, size // 7)
    coordinates = np.linspace(-1.1, 1.1, size, dtype=np.float32)
    vectors = np.dstack(np.meshgrid(coordinates, coordinates))
    radii = compute_magnitudes(vectors)
    coverage = ((1 - radii) * size / 2).clip(0, 1)[..., None]
    wheel = colorize_flow(vectors / np.maximum(radii, 1)[..., None], 1) * coverage + 255 * (1 - coverage)
    legend = np.pad(wheel.round().astype(np.uint8), ((0, text_height * 3 // 2), (0, 0), (0, 0)), constant_values=255)
    _draw_label(legend, f"{scale:g} px", size / 2, size + text_height, text_height)
    return legend


def _colorize_errors(errors: np.ndarray) -> np.ndarray:
    min_error = ERROR_LEGEND_VALUES[0]
    max_error = ERROR_LEGEND_VALUES[-1]
    log_errors = np.log(np.nan_to_num(errors).clip(min_error, max_error) / min_error)
    levels = log_errors * (255 / math.log(max_error / min_error))
    image = cv2.cvtColor(cv2.applyColorMap(levels.round().astype(np.uint8), cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    image[np.isnan(errors)] = BLACK
    return image


def _draw_error_legend(size: int) -> np.ndarray:
    text_height = max(MIN_TEXT_HEIGHT, size // 7)
    margin = 2 * text_height
    errors = np.geomspace(ERROR_LEGEND_VALUES[0], ERROR_LEGEND_VALUES[-1], 3 * size)
    color_bar = _colorize_errors(np.tile(errors, (text_height, 1)))
    legend = np.pad(color_bar, ((text_height // 2, margin), (margin, margin), (0, 0)), constant_values=255)
    for value in ERROR_LEGEND_VALUES:
        text = f"{value:g} px" if value == ERROR_LEGEND_VALUES[-1] else f"{value:g}"
        _draw_label(legend, text, margin + int(np.searchsorted(errors, value)), 2.9 * text_height, text_height)
    return legend


def _add_legend(image: np.ndarray, legend: np.ndarray, may_extend: bool) -> np.ndarray:
    """Paste `legend` into the bottom right corner, or below `image` if it would cover more than half of a side."""
    height, width = legend.shape[:2]
    if 2 * height > image.shape[0] or 2 * width > image.shape[1]:
        if not may_extend:
            return image
        image = np.pad(image, ((0, height), (0, max(0, width - image.shape[1])), (0, 0)), constant_values=255)
    image[-height:, -width:] = legend
    return image


def _draw_arrows(frame: np.ndarray, flow: np.ndarray, scale: float) -> np.ndarray:
    """Draw a grid of unscaled flow vectors, in the color wheel's colors, on a dimmed copy of `frame`."""
    image = cv2.convertScaleAbs(frame, alpha=0.7 * 255 / np.iinfo(frame.dtype).max)
    spacing = max(MIN_ARROW_SPACING, max(flow.shape[:2]) // ARROWS_PER_SIDE)
    thickness = 1 + spacing // 40
    y, x = np.meshgrid(*(np.arange(min(spacing, side) // 2, side, spacing) for side in flow.shape[:2]), indexing="ij")
    origins = np.dstack([x, y]).reshape(-1, 2)
    vectors = flow[y, x]
    colors = colorize_flow(vectors, scale).reshape(-1, 3).tolist()
    for origin, vector, color in zip(origins, vectors.reshape(-1, 2), colors, strict=True):
        length = float(compute_magnitudes(vector))
        if length < MIN_ARROW_LENGTH:
            cv2.circle(image, origin.tolist(), thickness, color, cv2.FILLED, cv2.LINE_AA)
            continue
        tail, head = ((point * 2**SUBPIXEL_BITS).round().astype(int).tolist() for point in (origin, origin + vector))
        tip_fraction = min(0.5, spacing / 4 / length)
        cv2.arrowedLine(image, tail, head, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS, tip_fraction)
    return image
