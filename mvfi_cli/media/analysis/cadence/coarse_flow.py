"""Low-resolution optical flow on the CPU, so that no decision depends on the model or the device."""

import av
import numpy as np

from mvfi_cli.media.analysis.cadence.differences import LumaScaler

_WIDTH = 320
_HEIGHT = 192
_MAX_ROUND_TRIP_ERROR = 2.0  # in pixels at this size
_MIN_WARP_ERROR = 10.0  # in 8-bit levels
_LIGHTING_SIGMA = 24.0  # in pixels; broader differences are changes of the lighting


class CoarseFlow:
    """Compares frames with OpenCV's DIS flow. OpenCV is imported on first use, since most jobs never need it."""

    def __init__(self) -> None:
        self._scaler = LumaScaler(_WIDTH, _HEIGHT)

    def measure_displacement(self, first: av.VideoFrame, second: av.VideoFrame) -> float:
        """Return the mean length of the flow from `first` to `second`, weighted by how much each pixel changes."""
        first_luma, second_luma = map(self._scaler.scale_frame, (first, second))
        weights = np.abs(first_luma - second_luma) + 1e-6
        return float(np.average(np.linalg.norm(_estimate_flow(first_luma, second_luma), axis=-1), weights=weights))

    def measure_unmatched_area(self, first: av.VideoFrame, second: av.VideoFrame) -> float:
        """Return the fraction of pixels whose forward and backward flows disagree and lead to another brightness."""
        import cv2

        first_luma, second_luma = map(self._scaler.scale_frame, (first, second))
        forward_flow = _estimate_flow(first_luma, second_luma)
        positions = forward_flow + np.indices((_WIDTH, _HEIGHT), np.float32).T
        backward_flow, warped_luma = (
            cv2.remap(image, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for image in (_estimate_flow(second_luma, first_luma), second_luma)
        )
        warp_error = warped_luma - first_luma
        warp_error -= cv2.GaussianBlur(warp_error, (0, 0), _LIGHTING_SIGMA)
        is_inconsistent = np.linalg.norm(forward_flow + backward_flow, axis=-1) > _MAX_ROUND_TRIP_ERROR
        is_visible = ((positions >= 0) & (positions < (_WIDTH, _HEIGHT))).all(axis=-1)
        return float(np.mean(is_inconsistent & is_visible & (np.abs(warp_error) > _MIN_WARP_ERROR)))


def _estimate_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the flow between two luma arrays, float32 (height, width, 2)."""
    import cv2

    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    first_levels, second_levels = (np.rint(luma).astype(np.uint8) for luma in (first, second))
    return np.asarray(estimator.calc(first_levels, second_levels, None))  # type: ignore[call-overload]
