import pytest
import torch
from safetensors.torch import save_file

from mvfi_models import MvfiError, load
from mvfi_models.ops import blur_tensor, to_nhwc
from mvfi_models.training.interpolation.perceptual import PerceptualConfig, PerceptualLoss
from mvfi_models.training.recipe import read_recipe
from mvfi_models.training.task import TrainingData
from mvfi_models.training.trainer import train_network
from tests.support.images import TINY_ARCHITECTURE, make_panning_shot, make_texture
from tests.support.vgg import write_vgg_weights


@pytest.fixture
def vgg_path(tmp_path):
    return str(write_vgg_weights(tmp_path / "vgg.safetensors"))


def test_loss_increases_with_blur_and_covers_only_the_center_crop(vgg_path):
    loss = PerceptualLoss(PerceptualConfig(weight=1, side=32, vgg=vgg_path), torch.device("cpu"))
    target = to_nhwc(make_texture(48, 64)).contiguous()
    assert 0 == loss(target, target) < loss(blur_tensor(target, 2), target) < loss(blur_tensor(target, 8), target)
    predicted = blur_tensor(target, 2).requires_grad_()
    loss(predicted, target).backward()
    assert predicted.grad[:, 8:40, 16:48].count_nonzero() == predicted.grad.count_nonzero() > 32 * 32


@pytest.mark.parametrize("shots", [[], [make_panning_shot()]], ids=["scenes", "footage"])
def test_loss_changes_the_trained_weights(vgg_path, tmp_path, shots):
    fingerprints = set()
    for weight in 0, 1:
        samples = {"crops": [{"crop_size": 32, "window_size": 32, "finest_level": 0, "batch_size": 4}]}
        task = {"perceptual": {"weight": weight, "vgg": vgg_path}, "samples": samples}
        recipe = read_recipe(
            "fast", start=None, frozen=[], architecture=TINY_ARCHITECTURE, budget={"steps": 3}, task=task
        )
        data = TrainingData(shots, validation_set=[make_panning_shot(3)])
        fingerprints.add(load(train_network(recipe, data, tmp_path / str(weight)).last_weights_path).fingerprint)
    assert len(fingerprints) == 2


def test_error_names_a_file_without_vgg_weights(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(MvfiError, match=r"other\.safetensors does not hold VGG-16"):
        PerceptualLoss(PerceptualConfig(vgg=str(tmp_path / "other.safetensors")), torch.device("cpu"))
