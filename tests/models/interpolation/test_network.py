"""Properties of MVFI-Net that hold for any weights."""

from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import mvfi_models
from mvfi_models import MvfiError, ops
from mvfi_models.interpolation import synthesis, tiling
from mvfi_models.interpolation.architecture import PRESETS
from mvfi_models.metrics import compute_psnr
from mvfi_models.runtime import is_out_of_memory
from tests.support.images import TINY_ARCHITECTURE, build_perturbed_model, make_panning_frames, make_texture

NARROW_PAPER_ARCHITECTURE = {
    "widths": [8, 8, 8],
    "unet_encoder_blocks": [1, 1, 1],
    "unet_decoder_blocks": [1, 1, 0],
    "subnet_width": 4,
    "grid_widths": [8, 8, 8],
}
ABLATIONS = [
    {},
    {"maem": False},
    {"context_widths": [], "grid_widths": []},
    {"vectors": 1},
    {"kernel": 1},
    {"vectors": 25, "kernel": 1, "dilation": 1, "maem": False, "unnormalized_kernels": False},
    {"flow_initializer": True},
]


@pytest.fixture(scope="module")
def fast_model():
    return mvfi_models.load("fast", "cpu")


def to_rgba(image):
    return F.pad(ops.to_nhwc(image), (0, 1), value=1).contiguous()


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0, 1))
def test_interpolate_accepts_any_size_and_timestep(fast_model, height, width, t):
    first, second = (make_texture(height, width, seed).repeat(2, 1, 1, 1) for seed in (0, 1))
    output = fast_model.interpolate(first.half(), second.double(), t, before=second)
    assert (output.shape, output.dtype, output.requires_grad) == (first.shape, torch.float32, False)
    assert output.min() >= 0
    assert output.max() <= 1


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("draft", {}),
        ("s", {}),
        ("s", {"refine": True, "feature_encoder_blocks": 1}),
        ("l", {}),
        *(("paper-s", NARROW_PAPER_ARCHITECTURE | ablation) for ablation in ABLATIONS),
    ],
)
def test_every_parameter_receives_gradient(preset, changes):
    network = build_perturbed_model(preset, **changes)
    frames = [to_rgba(image) for image in make_panning_frames([0, 3], 21, 30)]
    with ops.use_launcher(None):  # each variant would compile separate kernels
        first, second = map(network.prepare_frame, frames)
        output = network.render_frame(first, second, network.match_frames(first, second), 0.3)
    assert output.shape == frames[0].shape
    output.square().sum().backward()
    names_without_gradient = [name for name, parameter in network.named_parameters() if parameter.grad is None]
    # The wide search has no gradient; a separate loss trains it.
    assert [name for name in names_without_gradient if "search_conv" not in name] == []


@pytest.mark.parametrize(
    ("preset", "min_cost", "max_cost"), [("paper-s", 0.33e12, 0.37e12), ("paper-l", 0.46e12, 0.52e12)]
)
def test_paper_presets_match_published_multiply_adds(preset, min_cost, max_cost):
    network = mvfi_models.build(preset)
    with ops.use_launcher(None), FlopCounterMode(display=False) as counter:
        network.interpolate(*make_panning_frames([0, 1], 32, 32))
    assert min_cost < counter.get_total_flops() / 2 / 32**2 * 640 * 480 < max_cost


def test_kernels_match_torch_reference(fast_model):
    before, first, second, after = make_panning_frames([0, 4, 10, 18])
    network = build_perturbed_model("fast")
    network.load_state_dict(fast_model.state_dict())
    actual = network.interpolate(first, second, 0.4, before=before, after=after)
    with ops.use_launcher(None):
        reference = network.interpolate(first, second, 0.4, before=before, after=after)
    assert compute_psnr(actual, reference) > 55


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_gpu_output_matches_cpu(fast_model, gpu, precision):
    first, second = make_panning_frames([0, 10])
    network = mvfi_models.load("fast", gpu)
    network.precision = precision
    assert compute_psnr(network.interpolate(first, second), fast_model.interpolate(first, second)) > 45


@given(st.integers(1, 3000), st.integers(1, 900), st.sampled_from([8, 32]), st.integers(0, 4))
def test_tiles_are_aligned_and_cover_each_pixel_once(height, tile_size, alignment, margin_factor):
    frame = ops.Window(0, 0, height, tile_size + 9)
    coverage = torch.zeros(1, frame.height, frame.width)
    margin = margin_factor * alignment
    for tile in tiling.split_window(frame, tile_size, alignment):
        expanded = tile.add_margin(margin, frame)
        tile.relative_to(expanded).crop_tensor(expanded.crop_tensor(coverage)).add_(1)
        assert expanded.top % alignment == expanded.left % alignment == 0
        assert max(tile.height, tile.width) < tile_size + alignment
        assert expanded.top == max(0, tile.top - margin)
        assert expanded.top + expanded.height == min(height, tile.top + tile.height + margin)
    assert (coverage == 1).all()


@pytest.mark.parametrize("preset", ["draft", "fast", "s"])
def test_tiled_output_matches_untiled_when_motion_crosses_tiles(preset):
    network = build_perturbed_model("s") if preset == "s" else mvfi_models.load(preset, "cpu")
    with torch.inference_mode():
        first, second = (network.prepare_frame(to_rgba(image)) for image in make_panning_frames([0, 37], 211, 470))
        motion = network.match_frames(first, second)
        untiled, tiled = (
            ops.to_nchw(network.render_frame(first, second, motion, 0.5, tile_size=size)) for size in (None, 128)
        )
    assert compute_psnr(tiled, untiled) > 55


def test_tiled_context_pyramid_matches_untiled(monkeypatch):
    pyramid = build_perturbed_model("s").context_pyramid
    pixels = to_rgba(make_texture(101, 135))
    expected = pyramid(pixels)
    monkeypatch.setattr(synthesis, "PYRAMID_TILE_SIZE", 40)
    torch.testing.assert_close(pyramid(pixels), expected, atol=1e-4, rtol=0)


def test_tile_size_is_halved_on_out_of_memory():
    pixels = torch.rand(1, 500, 700, 4)

    def render_window(window, max_pixel_count=120_000):
        if window.height * window.width > max_pixel_count:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return window.crop_tensor(pixels)

    assert torch.equal(tiling.render_tiles(render_window, pixels, PRESETS["fast"], None), pixels)
    with pytest.raises(torch.OutOfMemoryError):
        tiling.render_tiles(lambda window: render_window(window, 0), pixels, PRESETS["fast"], None)


def test_is_out_of_memory_matches_only_failed_allocations():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)
    assert is_out_of_memory(RuntimeError("MPS backend out of memory"))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


def test_rotation_tta_is_equivariant_for_each_batch_item():
    network = build_perturbed_model("fast", rotation_tta=True)
    batches = zip(make_panning_frames([0, 4, 10]), make_panning_frames([9, 2, 0]), strict=True)
    before, first, second = map(torch.cat, batches)
    output = network.interpolate(first, second, 0.4, before=before)
    rotated = network.interpolate(first[1:].flip(2, 3), second[1:].flip(2, 3), 0.4, before=before[1:].flip(2, 3))
    assert compute_psnr(rotated.flip(2, 3), output[1:]) > 70


def test_sequence_of_timesteps_matches_pair_once(fast_model, monkeypatch):
    first, second = make_panning_frames([0, 4], 32, 48)
    timesteps = [0, 0.25, 1, 0.75]
    expected = [fast_model.interpolate(first, second, timestep) for timestep in timesteps]
    match_frames = Mock(wraps=fast_model.match_frames)
    monkeypatch.setattr(fast_model, "match_frames", match_frames)
    for sequence in (timesteps, torch.tensor(timesteps)):
        assert torch.equal(torch.stack(fast_model.interpolate(first, second, sequence)), torch.stack(expected))
    assert match_frames.call_count == 2
    assert torch.equal(fast_model.interpolate(first, second, torch.tensor(0.25)), expected[1])


def test_errors_name_value_range(fast_model):
    image = torch.linspace(0, 1, 192).view(1, 3, 8, 8)
    with pytest.raises(ValueError, match=r"first must have values in \[0, 1\], not 0 to 255; .* x / 255"):
        fast_model.interpolate(image * 255, image)
    with pytest.raises(ValueError, match=r"after must have values .* its range is -1 to 1"):
        fast_model.interpolate(image, image, after=image * 2 - 1)
    with pytest.raises(ValueError, match="second has values that are not finite"):
        fast_model.interpolate(image, image / image)
    assert fast_model.interpolate(image * 1.2 - 0.1, image).max() <= 1  # the overshoot of a resized image


def test_errors_name_invalid_argument(fast_model):
    image = make_texture(8, 8)
    with pytest.raises(ValueError, match=r"second must have the shape \(1, 3, 8, 8\), not \(1, 3, 8, 9\)"):
        fast_model.interpolate(image, make_texture(8, 9))
    with pytest.raises(ValueError, match="first must be float"):
        fast_model.interpolate(image.byte(), image)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fast_model.interpolate(image, image, float("nan"))
    with pytest.raises(MvfiError, match=r"architecture.kernel \(4\) must be odd"):
        mvfi_models.build("fast", **TINY_ARCHITECTURE, kernel=4)
