"""LPIPS 0.1 on VGG-16 (Zhang et al., 2018)."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F

from mvfi_cli.bench.metrics.frames import ScoredFrames
from mvfi_models.errors import MvfiError
from mvfi_models.flow.raft.checkpoints import is_checkpoint, read_torch_file
from mvfi_models.vgg import STAGE_LAYER_INDICES, Vgg16

MIN_SIDE = 16  # VGG-16 halves the image four times
NORM_EPSILON = 1e-10


def _find_packaged_weights() -> Path:
    """Return the linear layers' file in the `lpips` package, without importing it."""
    spec = find_spec("lpips")
    if spec is None or spec.origin is None:
        raise MvfiError("--metric lpips requires mvfi's lpips extra, or the file of its linear layers: --lpips-weights")
    return Path(spec.origin).parent / "weights/v0.1/vgg.pth"


def _read_linear_layers(path: Path) -> list[torch.Tensor]:
    try:
        content = read_torch_file(path) if is_checkpoint(path) else safetensors.torch.load_file(path)
    except OSError as error:
        raise MvfiError(f"cannot read {path}: {error.strerror}") from error
    except (MvfiError, safetensors.SafetensorError) as error:
        raise MvfiError(f"cannot load {path}: {error}") from error
    tensors = content if isinstance(content, dict) else {}
    layers = [tensors.get(f"lin{index}.model.1.weight") for index in range(len(STAGE_LAYER_INDICES))]
    return [layer.flatten().float() for layer in layers if isinstance(layer, torch.Tensor)]


class Lpips:
    """The distance over the central `crop_side` pixels, or the full frame. Raises `MvfiError` for invalid weights.

    `linear_path` is the file of the linear layers; None selects that of the `lpips` package.
    """

    def __init__(self, linear_path: Path | None, vgg_source: str, crop_side: int | None, device: torch.device) -> None:
        linear_path = linear_path or _find_packaged_weights()
        self._linear_layers = [layer.to(device) for layer in _read_linear_layers(linear_path)]
        self._vgg = Vgg16(vgg_source, "--vgg-weights", len(STAGE_LAYER_INDICES), device)
        if [len(layer) for layer in self._linear_layers] != self._vgg.channel_counts:
            raise MvfiError(f"{linear_path} does not hold LPIPS's linear layers for VGG-16")
        self._crop_side = crop_side
        self._device = device

    @torch.inference_mode()
    def measure_distance(self, frames: ScoredFrames) -> dict[str, float]:
        """Return `lpips` between the prediction and the ground truth."""
        height, width = frames.target.shape[:2]
        if min(height, width) < MIN_SIDE:
            raise MvfiError(f"--metric lpips requires at least {MIN_SIDE} pixels per side, got {width}x{height}")
        images = torch.from_numpy(np.stack([frames.predicted, frames.target])).to(self._device) / 255
        distance = 0.0
        for features, weights in zip(
            self._vgg.iter_features(images, self._crop_side), self._linear_layers, strict=True
        ):
            predicted, target = F.normalize(features, dim=-1, eps=NORM_EPSILON)
            distance += (predicted.sub_(target).square_() @ weights).mean().item()
        return {"lpips": distance}
