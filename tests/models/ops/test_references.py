"""The torch reference implementations against the mathematical definitions."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mvfi_models import ops
from mvfi_models.ops import MacConfig, to_nchw, to_nhwc


def sample_image(image, y, x):
    max_position = torch.tensor([image.shape[2] - 1, image.shape[1] - 1])
    grid = torch.stack([x, y], -1) / max_position * 2 - 1
    return to_nhwc(F.grid_sample(to_nchw(image), grid, padding_mode="border", align_corners=True))


def test_warp_is_bilinear_with_replicated_borders():
    torch.manual_seed(0)
    image = torch.randn(2, 7, 9, 3)
    flow = torch.randn(2, 7, 9, 2) * 5
    expected = sample_image(image, flow[..., 1] + torch.arange(7)[:, None], flow[..., 0] + torch.arange(9))
    with ops.use_launcher(None):
        torch.testing.assert_close(ops.warp_image(image, flow), expected, atol=1e-5, rtol=0)


def test_mac_matches_equations_5_to_7():
    torch.manual_seed(0)
    config = MacConfig(vector_count=3, kernel_size=3, extend=True, normalize=False)
    frames = torch.randn(2, 1, 7, 9, 2)
    heads = torch.randn(1, 7, 9, config.parameter_count, 2, config.vector_count) * 1.5
    weights = heads[..., 2, :, :].flatten(-2).softmax(-1).unflatten(-1, (2, config.vector_count))
    y = torch.arange(7)[:, None]
    x = torch.arange(9)
    expected = 0
    for frame_index, frame in enumerate(frames):
        for rank in range(config.vector_count):
            u, v, _, *taps = heads[..., frame_index, rank].unbind(-1)
            u, v = (torch.where(offset.abs() >= 1, offset + rank * offset.sign(), offset) for offset in (u, v))
            for i in range(config.kernel_size):
                for j in range(config.kernel_size):
                    tap = (taps[config.kernel_size + i] + (i == 1)) * (taps[j] + (j == 1))
                    pixels = sample_image(frame, y + v + i - 1, x + u + j - 1)
                    expected = expected + (tap * weights[..., frame_index, rank])[..., None] * pixels
    with ops.use_launcher(None):
        actual = ops.apply_mac(*frames, heads.flatten(3), torch.zeros(1, 1, 1, 6 * config.vector_count), config)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def test_normalized_mac_preserves_constant_frame():
    torch.manual_seed(0)
    frame = torch.full((1, 8, 8, 4), 0.7)
    heads = F.pad(torch.randn(1, 4, 4, 36), (0, 4))
    actual = ops.apply_mac(frame, frame, heads, torch.randn(1, 2, 2, 12), MacConfig(2, 3), (2, 4))
    torch.testing.assert_close(actual, frame)


def make_quadratic_image(x_shift, y_shift):
    x = torch.arange(-8, 8) + x_shift
    y = torch.arange(-8, 8)[:, None] + y_shift
    return (x**2 - 3 * y**2 + x * y).float()[None, :, :, None] / 10


@given(st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([3, 11]))
def test_cubic_mac_shifts_quadratic_image_exactly(x_shift, y_shift, kernel_size):
    config = MacConfig(1, kernel_size, cubic=True)
    base = torch.tensor([x_shift, x_shift, y_shift, y_shift, 0, 0]).view(1, 1, 1, 6)
    image = make_quadratic_image(0, 0)
    with ops.use_launcher(None):
        actual = ops.apply_mac(image, image, torch.zeros(1, 1, 1, config.channel_count), base, config)
    expected = make_quadratic_image(x_shift, y_shift)
    torch.testing.assert_close(actual[:, 5:-5, 5:-5], expected[:, 5:-5, 5:-5], atol=1e-4, rtol=0)


def test_sumflow_is_weighted_mean_vector_of_each_frame():
    x = [2, 6, 1, 1]
    y = [0, 4, -3, 5]
    logits = [math.log(3), 0, 7, 7]
    taps = [0] * 8
    flows = MacConfig(2, 1).compute_sumflows(torch.tensor([*x, *y, *logits, *taps]), torch.zeros(12))
    torch.testing.assert_close(flows, torch.tensor([3.0, 1, 1, 1]))


def test_correlation_peaks_at_displacement():
    first = F.normalize(torch.randn(1, 9, 9, 32, generator=torch.Generator().manual_seed(0)), dim=-1)
    second = first.roll((1, -2), (1, 2))
    assert ops.correlate_features(first, second, 5)[0, 4, 4].argmax() == 3 * 5 + 0
    assert ops.search_best_match(first, second, 3)[0, 4, 4].tolist() == pytest.approx([-2, 1, 1])


def test_invalid_shapes_raise_value_error():
    with pytest.raises(ValueError, match=r"flow must have shape \(1, any, any, 2\), got \(2, 4, 4, 2\)"):
        ops.warp_image(torch.zeros(1, 4, 4, 3), torch.zeros(2, 4, 4, 2))
    with pytest.raises(ValueError, match="heads must have 36 channels"):
        ops.apply_mac(*torch.zeros(2, 1, 4, 4, 4), torch.zeros(1, 4, 4, 30), torch.zeros(1, 1, 1, 12), MacConfig(2, 3))
    with pytest.raises(ValueError, match="odd kernel size"):
        MacConfig(2, 4)
