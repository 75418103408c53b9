"""The features of VGG-16 (Simonyan and Zisserman, 2015), for the perceptual loss and for LPIPS."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mvfi_models.errors import MvfiError
from mvfi_models.ops import apply_convolution, to_nchw, to_nhwc

DEFAULT_SOURCE = "timm/vgg16.tv_in1k"
# The convolutions of each stage, as torchvision numbers them.
STAGE_LAYER_INDICES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


def _fetch_weights(source: str, setting_name: str) -> str:
    if Path(source).is_file():
        return source
    try:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(source, "model.safetensors")
    except ImportError:
        raise MvfiError(f"{setting_name} ({source}) is not a file; to download it, install mvfi[perceptual]") from None
    except (OSError, ValueError) as error:
        raise MvfiError(
            f"{setting_name} ({source}) is not a file, and could not be downloaded ({type(error).__name__})"
        ) from error


class Vgg16:
    """The first `stage_count` stages of VGG-16.

    `source` is a safetensors file with torchvision's names, or a model on Hugging Face. If it cannot be loaded, the
    `MvfiError` names `setting_name`, the option that selected it.
    """

    def __init__(self, source: str, setting_name: str, stage_count: int, device: torch.device) -> None:
        self._mean = torch.tensor(IMAGENET_MEAN, device=device)
        self._std = torch.tensor(IMAGENET_STD, device=device)
        try:
            with safe_open(_fetch_weights(source, setting_name), "pt", str(device)) as file:
                self._stages = [
                    [
                        [file.get_tensor(f"features.{index}.{name}").float() for name in ("weight", "bias")]
                        for index in layer_indices
                    ]
                    for layer_indices in STAGE_LAYER_INDICES[:stage_count]
                ]
        except SafetensorError as error:
            raise MvfiError(f"{source} does not hold VGG-16: {error}") from error

    @property
    def channel_counts(self) -> list[int]:
        """The number of features of each stage."""
        return [len(layers[-1][0]) for layers in self._stages]

    def iter_features(self, images: Tensor, crop_side: int | None = None) -> Iterator[Tensor]:
        """Yield each stage's float32 features (B, h, w, C) of `images`, (B, H, W, 3 or 4) in [0, 1].

        `crop_side` limits the input to a central square.
        """
        if crop_side:
            top, left = (max(0, extent - crop_side) // 2 for extent in images.shape[1:3])
            images = images[:, top : top + crop_side, left : left + crop_side]
        x = to_nchw((images[..., :3] - self._mean) / self._std)
        for stage_index, layers in enumerate(self._stages):
            if stage_index > 0:
                x = F.max_pool2d(x, 2)
            for weight, bias in layers:
                x = apply_convolution(x, weight, bias, negative_slope=0)
            yield to_nhwc(x).float()
