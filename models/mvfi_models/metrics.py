"""Image metrics by the conventions of the interpolation papers: RGB, rounded to 8 bits.

`predicted` and `target` are (B, 3, H, W) in [0, 1]. Each metric returns one value per image, (B,).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

IDENTICAL_PSNR = 100.0  # dB; replaces infinity, which would make any mean infinite
SSIM_WINDOW_SIZE = 11
SSIM_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2


def _quantize_image(image: Tensor) -> Tensor:
    return (image.float().clamp(0, 1) * 255).round()


def compute_psnr(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the peak signal-to-noise ratio in dB, at most `IDENTICAL_PSNR`."""
    mean_squared_error = (_quantize_image(predicted) - _quantize_image(target)).square().mean((1, 2, 3))
    return (10 * (255**2 / mean_squared_error).log10()).clamp(max=IDENTICAL_PSNR)


def compute_interpolation_error(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the papers' IE: the mean absolute error in 8-bit levels, not Middlebury's root mean square."""
    return (_quantize_image(predicted) - _quantize_image(target)).abs().mean((1, 2, 3))


def _apply_gaussian_window(volume: Tensor) -> Tensor:
    radius = SSIM_WINDOW_SIZE // 2
    offsets = torch.arange(SSIM_WINDOW_SIZE, device=volume.device) - radius
    taps = (-(offsets**2) / (2 * SSIM_SIGMA**2)).exp()
    taps = taps / taps.sum()
    volume = F.pad(volume[:, None], (radius,) * 6, mode="replicate")[:, 0]
    for axis in (1, 2, 3):
        size = volume.shape[axis] - 2 * radius
        volume = sum((volume.narrow(axis, index, size) * tap for index, tap in enumerate(taps)), volume.new_zeros(()))
    return volume


def compute_ssim(predicted: Tensor, target: Tensor) -> Tensor:
    """Return SSIM as in CAIN and RIFE: RGB as one volume, under a 3D Gaussian window with replicate padding."""
    x = _quantize_image(predicted) / 255
    y = _quantize_image(target) / 255
    mean_x = _apply_gaussian_window(x)
    mean_y = _apply_gaussian_window(y)
    variance_sum = _apply_gaussian_window(x * x + y * y) - mean_x * mean_x - mean_y * mean_y
    covariance = _apply_gaussian_window(x * y) - mean_x * mean_y
    numerator = (2 * mean_x * mean_y + SSIM_C1) * (2 * covariance + SSIM_C2)
    denominator = (mean_x * mean_x + mean_y * mean_y + SSIM_C1) * (variance_sum + SSIM_C2)
    return (numerator / denominator).mean((1, 2, 3))
