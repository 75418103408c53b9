"""A loss on the features of VGG-16 (Simonyan and Zisserman, 2015). It keeps texture that per-pixel losses blur."""

from typing import Annotated

import torch
from torch import Tensor

from mvfi_models.config import Config, NonNegativeFloat, Range
from mvfi_models.vgg import DEFAULT_SOURCE, Vgg16

STAGE_COUNT = 3
NORM_EPSILON = 1e-2  # the direction of a feature vector with a smaller squared norm is unreliable


class PerceptualConfig(Config):
    """A recipe's `[task.perceptual]` table."""

    weight: NonNegativeFloat = 0.0
    side: Annotated[int, Range(8, 2048)] = 64  # of the center crop; VGG-16 costs more per pixel than MVFI-Net
    vgg: str = DEFAULT_SOURCE  # a safetensors file with torchvision's names, or a model on Hugging Face


class PerceptualLoss:
    """The squared distance between normalized VGG-16 features. Raises `MvfiError` if `config.vgg` cannot be loaded."""

    def __init__(self, config: PerceptualConfig, device: torch.device) -> None:
        self._config = config
        self._vgg = Vgg16(config.vgg, "task.perceptual.vgg", STAGE_COUNT, device)

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        return [
            features * (features.square().sum(-1, keepdim=True) + NORM_EPSILON).rsqrt()
            for features in self._vgg.iter_features(images, self._config.side)
        ]

    def __call__(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Return the weighted loss of `predicted` against `target`, both (B, H, W, 4), summed over the stages."""
        with torch.no_grad():
            target_features = self._extract_features(target)
        pairs = zip(self._extract_features(predicted), target_features, strict=True)
        distances = [(actual - expected).square().sum(-1).mean() for actual, expected in pairs]
        return torch.stack(distances).sum() * self._config.weight
