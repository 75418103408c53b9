"""Loading RAFT checkpoints. They are generated layer by layer, with the names and shapes that each source uses."""

import pytest
import torch
import torch.nn.functional as F

import mvfi_models
from mvfi_models import MvfiError

BATCH_NORM_KEYS = "weight", "bias", "running_mean", "running_var", "num_batches_tracked"


def iter_encoder_layers(small, out_channels):
    """Yield each layer's convolution name and norm name by the authors, its torchvision name, and its shape."""
    widths = (32, 32, 64, 96) if small else (64, 64, 96, 128)
    yield "conv1", "norm1", "convnormrelu", (widths[0], 3, 7, 7)
    for stage in 1, 2, 3:
        width = widths[stage]
        bottleneck = width // 4
        for block, in_channels in enumerate((widths[stage - 1], width)):
            prefix = f"layer{stage}.{block}"
            if small:
                shapes = (bottleneck, in_channels, 1, 1), (bottleneck, bottleneck, 3, 3), (width, bottleneck, 1, 1)
            else:
                shapes = (width, in_channels, 3, 3), (width, width, 3, 3)
            for index, shape in enumerate(shapes, 1):
                yield f"{prefix}.conv{index}", f"{prefix}.norm{index}", f"{prefix}.convnormrelu{index}", shape
            if in_channels != width:
                shortcut = f"{prefix}.downsample"
                yield f"{shortcut}.0", f"{shortcut}.1", shortcut, (width, in_channels, 1, 1)
    yield "conv2", None, "conv", (out_channels, widths[3], 1, 1)


def iter_update_layers(small):
    """Yield each layer's name by the authors, its torchvision name, and its shape."""
    if small:
        shapes = {"c1": (96, 196, 1, 1), "f1": (64, 2, 7, 7), "f2": (32, 64, 3, 3), "": (80, 128, 3, 3)}
    else:
        shapes = {
            "c1": (256, 324, 1, 1),
            "c2": (192, 256, 3, 3),
            "f1": (128, 2, 7, 7),
            "f2": (64, 128, 3, 3),
            "": (126, 256, 3, 3),
        }
    for suffix, shape in shapes.items():
        torchvision_suffix = suffix.replace("c", "corr").replace("f", "flow")
        yield f"encoder.conv{suffix}", f"update_block.motion_encoder.conv{torchvision_suffix}.0", shape
    for index, shape in enumerate([(96, 242, 3, 3)] if small else [(128, 384, 1, 5), (128, 384, 5, 1)], 1):
        for gate in "zrq":
            author_name = f"gru.conv{gate}{'' if small else index}"
            yield author_name, f"update_block.recurrent_block.convgru{index}.conv{gate}", shape
    hidden_channels, head_width = (96, 128) if small else (128, 256)
    yield "flow_head.conv1", "update_block.flow_head.conv1", (head_width, hidden_channels, 3, 3)
    yield "flow_head.conv2", "update_block.flow_head.conv2", (2, head_width, 3, 3)
    if not small:
        yield "mask.0", "mask_predictor.convrelu.0", (256, 128, 3, 3)
        yield "mask.2", "mask_predictor.conv", (576, 256, 1, 1)


def make_conv_tensors(shape):
    return {"weight": torch.randn(shape) * 0.02, "bias": torch.randn(shape[0]) * 0.02}


def make_checkpoints(small):
    """Return one set of random weights as two state dicts: with the authors' names, and with torchvision's."""
    author_state = {}
    torchvision_state = {}

    def add_layer(author_name, torchvision_name, tensors):
        for key, tensor in tensors.items():
            author_state[f"module.{author_name}.{key}"] = tensor
            if torchvision_name:
                torchvision_state[f"{torchvision_name}.{key}"] = tensor

    for prefix, encoder, out_channels in ("fnet", "feature_encoder", 128), ("cnet", "context_encoder", 160):
        for conv, norm, layer, shape in iter_encoder_layers(small, out_channels if small else 256):
            add_layer(
                f"{prefix}.{conv}", f"{encoder}.{layer}.0" if norm else f"{encoder}.{layer}", make_conv_tensors(shape)
            )
            if norm and prefix == "cnet" and not small:
                tensors = dict(zip(BATCH_NORM_KEYS, [*torch.rand(4, shape[0]), torch.tensor(1)], strict=True))
                add_layer(f"{prefix}.{norm}", f"{encoder}.{layer}.1", tensors)
                if "downsample" in norm:
                    add_layer(f"{prefix}.{norm.replace('downsample.1', 'norm3')}", None, tensors)
    for author_name, torchvision_name, shape in iter_update_layers(small):
        add_layer(f"update_block.{author_name}", torchvision_name, make_conv_tensors(shape))
    return author_state, torchvision_state


@pytest.mark.parametrize("small", [True, False])
def test_author_and_torchvision_checkpoints_load_identically(tmp_path, small):
    author_state, torchvision_state = make_checkpoints(small)
    torch.save(author_state, tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    torch.save({"model": torchvision_state, "epoch": 3}, tmp_path / "v.pth")
    first, second = (mvfi_models.load(tmp_path / name, "cpu") for name in ("a.pth", "v.pth"))
    assert first.architecture.small is small
    assert first.fingerprint == second.fingerprint


def test_regrouped_gru_matches_published_gru(tmp_path):
    author_state, _ = make_checkpoints(small=False)
    torch.save(author_state, tmp_path / "a.pth")
    gru = mvfi_models.load(tmp_path / "a.pth", "cpu").grus[1]
    hidden, context, motion = torch.randn(3, 1, 128, 6, 7)

    def compute_gate(name, state):
        weight, bias = (author_state[f"module.update_block.gru.conv{name}2.{key}"] for key in ("weight", "bias"))
        return F.conv2d(torch.cat([state, context, motion], 1), weight, bias, padding="same")

    update_gate = compute_gate("z", hidden).sigmoid()
    reset_gate = compute_gate("r", hidden).sigmoid()
    expected = (1 - update_gate) * hidden + update_gate * compute_gate("q", reset_gate * hidden).tanh()
    torch.testing.assert_close(gru(hidden, gru.context_conv(context), motion), expected)


class FileCreatingPayload:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("use_zip_format", [True, False], ids=["zip format", "legacy format"])
def test_invalid_checkpoint_is_rejected_without_running_code(tmp_path, use_zip_format):
    author_state, _ = make_checkpoints(small=True)
    path = tmp_path / "a.pth"
    for content, message in (
        ({"a": FileCreatingPayload(tmp_path / "marker")}, "could run code"),
        ({"fc.weight": torch.zeros(2)}, "not of RAFT"),
        ([1, 2], "not of RAFT"),
        (author_state | {"module.fnet.conv1.bias": torch.zeros(5)}, "do not match"),
        (author_state | {"module.fnet.conv1.bias": torch.full([32], torch.nan)}, "not finite"),
    ):
        torch.save(content, path, _use_new_zipfile_serialization=use_zip_format)
        with pytest.raises(MvfiError, match=message):
            mvfi_models.load(path)
    file_bytes = path.read_bytes()
    for end in (5000, len(file_bytes) // 2, -1):
        path.write_bytes(file_bytes[:end])
        with pytest.raises(MvfiError, match="corrupt"):
            mvfi_models.load(path)
    assert not (tmp_path / "marker").exists()
