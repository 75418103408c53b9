"""Damped Lucas-Kanade refinement of a network's flow: an extension for weights that have had little training.

Such weights find the motion, but with an error of about half a pixel. In textured regions the image gradients correct
that error; elsewhere the damping leaves the flow unchanged.
"""

import torch
from torch import Tensor

from mvfi_models.ops import blur_tensor, warp_image

CELL_SIZE = 8  # pixels; sums are taken over cells, and then smoothed over their neighbors
ILLUMINATION_SCALE = 16  # pixels; intensity errors that vary more slowly are attributed to illumination
DAMPING = 2e-5  # in squared gradient
OUTLIER_SCALE = 0.01  # in intensity
MAX_UPDATE_PIXELS = 1.0


def _average_neighborhood(tensor: Tensor) -> Tensor:
    return blur_tensor(blur_tensor(tensor, CELL_SIZE), CELL_SIZE)


def refine_flow(first: Tensor, second: Tensor, flow: Tensor, step_count: int) -> Tensor:
    """Return `flow` (B, H, W, 2) between the frames `first` and `second` (B, H, W, 3) after `step_count` updates."""
    if not step_count or min(flow.shape[1:3]) < 2:
        return flow
    first, second = (frame.mean(3, keepdim=True) for frame in (first, second))
    for _ in range(step_count):
        warped = warp_image(second, flow)
        error = warped - first
        error = error - blur_tensor(error, ILLUMINATION_SCALE)
        dy, dx = torch.gradient((first + warped) / 2, dim=(1, 2))
        weight = 1 / (1 + (error / OUTLIER_SCALE).square())
        products = torch.cat([dx * dx, dx * dy, dy * dy, dx * error, dy * error], 3)
        xx, xy, yy, xe, ye = _average_neighborhood(products * weight).split(1, 3)
        xx = xx + DAMPING
        yy = yy + DAMPING
        # Solves the 2x2 normal equations by Cramer's rule.
        update = torch.cat([xy * ye - yy * xe, xy * xe - xx * ye], 3) / (xx * yy - xy * xy)
        flow = flow + update.clamp(-MAX_UPDATE_PIXELS, MAX_UPDATE_PIXELS)
    return flow
