"""The losses of the flow networks.

Flows are (B, H, W, 2) in pixels, and masks are (B, H, W) weights of 0 or 1. An error above `log_error_threshold`
pixels grows logarithmically, so that a few mismatched objects do not dominate; a threshold of 0 disables this.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mvfi_models.flow.raft.correlation import CorrelationPyramid, correlate_all_pairs
from mvfi_models.flow.raft.update import CELL_SIZE
from mvfi_models.ops import compute_endpoints, downsample_tensor

# FlowNet's weights for its five scales, coarsest first, are 0.32, 0.08, 0.02, 0.01 and 0.005 on sums over pixels.
# Each scale has four times the pixels of the previous one, so these are the equivalent weights on means.
SCALE_WEIGHTS = 1 / 9, 1 / 9, 1 / 9, 2 / 9, 4 / 9
MAX_FLOW_MAGNITUDE = 400  # pixels; RAFT's training ignores larger motion


def _compute_masked_mean(errors: Tensor, mask: Tensor, log_error_threshold: float = 0) -> Tensor:
    if log_error_threshold:
        errors = (errors / log_error_threshold).log1p() * log_error_threshold
    return (errors * mask).sum() / mask.sum().clamp(min=1)


def _sample_cell_centers(tensor: Tensor) -> Tensor:
    return tensor[:, CELL_SIZE // 2 - 1 :: CELL_SIZE, CELL_SIZE // 2 - 1 :: CELL_SIZE]


def compute_multiscale_loss(
    flows: Sequence[Tensor], target: Tensor, valid_mask: Tensor, log_error_threshold: float = 0
) -> Tensor:
    """Return FlowNet's loss: the endpoint error of `flows`, coarsest first, against each cell's mean valid `target`."""
    bottom_padding, right_padding = (-extent % 64 for extent in valid_mask.shape[1:])
    pooled = torch.cat([target * valid_mask[..., None], valid_mask[..., None]], -1)
    pooled = F.pad(pooled, (0, 0, 0, right_padding, 0, bottom_padding))
    terms = []
    for flow, weight in zip(flows[::-1], SCALE_WEIGHTS[::-1], strict=True):
        pooled = downsample_tensor(pooled, pooled.shape[1] // flow.shape[1])
        dx, dy = (flow - pooled[..., :2] / pooled[..., 2:].clamp(min=1e-9)).unbind(-1)
        errors = (dx * dx + dy * dy + 1e-6).sqrt()
        terms.append(weight * _compute_masked_mean(errors, (pooled[..., 2] > 0).float(), log_error_threshold))
    return torch.stack(terms).sum()


def compute_sequence_loss(
    flows: Sequence[Tensor], target: Tensor, valid_mask: Tensor, gamma: float, log_error_threshold: float = 0
) -> Tensor:
    """Return RAFT's loss: the L1 error of iteration i of N, weighted by `gamma`^(N - i).

    Each of `flows` has the resolution of `target` or of RAFT's cells.
    """
    valid_mask = valid_mask * (target[..., 0].hypot(target[..., 1]) < MAX_FLOW_MAGNITUDE)
    terms = []
    for remaining_count, flow in enumerate(flows[::-1]):
        is_upsampled = flow.shape == target.shape
        dx, dy = (flow - (target if is_upsampled else _sample_cell_centers(target))).abs().unbind(-1)
        mask = valid_mask if is_upsampled else _sample_cell_centers(valid_mask)
        terms.append(gamma**remaining_count * _compute_masked_mean((dx + dy) / 2, mask, log_error_threshold))
    return torch.stack(terms).sum()


def _compute_linear_weights(coordinates: Tensor, size: int) -> Tensor:
    return (1 - (coordinates[..., None] - torch.arange(size, device=coordinates.device)).abs()).relu()


def compute_matching_loss(correlation: CorrelationPyramid, target: Tensor, visible_mask: Tensor) -> Tensor:
    """Return the cross-entropy of each cell's correlation scores, with bilinear labels around the `target` match.

    The sequence loss reaches the features only through an update operator that initially ignores them, so it needs
    thousands of steps to make them discriminative.
    """
    scores = correlate_all_pairs(correlation.first, correlation.second)
    height, width = scores.shape[3:]
    x, y = compute_endpoints(_sample_cell_centers(target) / CELL_SIZE)
    inside_mask = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    labels = _compute_linear_weights(y, height)[..., None] * _compute_linear_weights(x, width)[..., None, :]
    cross_entropy = -(scores.flatten(3).log_softmax(3) * labels.flatten(3)).sum(3)
    return _compute_masked_mean(cross_entropy, _sample_cell_centers(visible_mask) * inside_mask)
