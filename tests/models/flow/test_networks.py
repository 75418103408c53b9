"""RAFT, FlowNet-S, the flow metrics and the color wheel."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mvfi_models
from mvfi_cli.datasets.flow.detection import detect_flow_pairs
from mvfi_models import MvfiError
from mvfi_models.flow.color_wheel import colorize_flow
from mvfi_models.flow.raft.correlation import CorrelationPyramid
from mvfi_models.flow.raft.update import upsample_convex
from mvfi_models.flow.scores import score_flow
from mvfi_models.weights import BUNDLED_DIRECTORY
from tests.support.flow_pairs import make_rgb_image, make_translated_pair, warp_backward
from tests.support.images import build_perturbed_model

NETWORKS = [
    ("raft-s", {}),
    ("raft", {}),
    ("flownet-s", {"width": 0.05, "steps": 3}),
    ("flownet-s", {"width": 0.05, "head": "transposed"}),
]


@pytest.mark.parametrize(("preset", "expected"), [("raft-s", 990_162), ("raft", 5_257_536), ("flownet-s", 38_676_506)])
def test_presets_have_published_parameter_counts(preset, expected):
    with torch.device("meta"):
        network = mvfi_models.build(preset)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(expected, abs=10)


@pytest.mark.parametrize(("preset", "changes"), NETWORKS)
def test_estimate_accepts_any_size_and_is_independent_of_batching(preset, changes):
    network = build_perturbed_model(preset, **changes)
    for size in (1, 1), (3, 70), (67, 131):
        first, second = torch.rand(2, 2, 3, *size)
        flow = network.estimate(first.requires_grad_(), second, steps=2)
        assert (flow.shape, flow.dtype, flow.requires_grad) == ((2, 2, *size), torch.float32, False)
    torch.testing.assert_close(flow[1:], network.estimate(first[1:], second[1:], steps=2), atol=1e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="second must have the shape"):
        network.estimate(first, second[..., 1:])


@pytest.mark.parametrize("precompute_volume", [True, False])
def test_correlation_pyramid_matches_published_lookup(precompute_volume):
    torch.manual_seed(0)
    features = torch.randn(2, 1, 17, 19, 128, requires_grad=True)
    flow = torch.randn(1, 17, 19, 2) * 8
    volume = torch.einsum("ijc,klc->ijkl", *features[:, 0]).flatten(0, 1)[:, None] / 128**0.5
    coordinates = torch.stack(torch.meshgrid(torch.arange(19), torch.arange(17), indexing="xy"), -1)
    endpoints = (flow[0] + coordinates).view(-1, 1, 1, 2)
    offsets = torch.cartesian_prod(torch.arange(-3, 4), torch.arange(-3, 4))
    levels = []
    for level in range(4):
        grid = (endpoints / 2**level + offsets) * 2 / (torch.tensor(volume.shape[:1:-1]) - 1) - 1
        levels.append(F.grid_sample(volume, grid, align_corners=True).view(1, 17, 19, -1))
        volume = F.avg_pool2d(volume, 2)
    expected = torch.cat(levels, -1)
    actual = CorrelationPyramid(*features, 3, precompute_volume).sample_windows(flow)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(scores.square().sum(), features)[0] for scores in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_convex_mask_layout_matches_published_checkpoints():
    flow = torch.randn(1, 2, 3, 3)
    mask = torch.zeros(1, 3, 3, 8, 8, 3, 3)
    mask[0, 1, 1] = 100  # every pixel selects the center cell
    mask[0, 0, 2, 5, 6] = 200  # except pixel (5, 6), which selects the upper right one
    upsampled = upsample_convex(flow, mask.view(1, -1, 3, 3), replicate_padding=False)
    torch.testing.assert_close(upsampled[0, :, 8 + 5, 8 + 6], 8 * flow[0, :, 0, 2])
    torch.testing.assert_close(upsampled[0, :, 8 + 6, 8 + 5], 8 * flow[0, :, 1, 1])


@pytest.mark.parametrize(("name", "tolerance"), [("raft-s", 0.5), ("flownet-s", 1.5)])
def test_bundled_networks_estimate_translation(name, tolerance):
    network = mvfi_models.load(name, "cpu")
    for dx, dy in (0, 0), (3, -1), (-14, 9):
        first, second, ground_truth = make_translated_pair(dx, dy, 160, 192)
        assert score_flow(network.estimate_arrays(first, second), ground_truth).epe < tolerance


def test_bundled_networks_total_under_8_mib():
    paths = [BUNDLED_DIRECTORY / f"{name}.safetensors" for name in ("raft-s", "flownet-s")]
    assert sum(path.stat().st_size for path in paths) < 8 * 2**20


def test_bundled_raft_estimates_strong_zoom():
    second = make_rgb_image(256, 384)
    y, x = np.mgrid[:256, :384]
    expected = np.dstack([192 - x, 128 - y]).astype(np.float32) * 0.4
    first = warp_backward(second, expected).round().astype(np.uint8)
    assert score_flow(mvfi_models.load("raft-s", "cpu").estimate_arrays(first, second), expected).epe < 3


def test_load_rejects_network_for_other_purpose():
    assert mvfi_models.load(purpose="flow").name == "raft-s"
    with pytest.raises(MvfiError, match="raft-s is for flow, not interpolation; choose from: draft, fast"):
        mvfi_models.load("raft-s", purpose="interpolation")
    with pytest.raises(MvfiError, match=re.escape("not flow; choose from: flownet-s, raft-s")):
        mvfi_models.load("fast", purpose="flow")


def test_outlier_exceeds_three_pixels_and_five_percent():
    ground_truth = np.float32([[[0, 0], [0, 0], [100, 0], [100, 0], [np.nan, np.nan]]])
    errors = np.float32([[[0, 0.5], [3, 4], [4, 0], [6, 0], [9, 9]]])
    assert score_flow(np.nan_to_num(ground_truth) + errors, ground_truth) == (15.5 / 4, 50, 25, 25, 50, 4)
    with pytest.raises(MvfiError, match="unknown at every pixel"):
        score_flow(errors, ground_truth * np.nan)


def test_color_wheel_matches_middlebury():
    flow = np.float32([[[0, 0], [4, 0], [2, 0], [0, 4], [-4, 0], [0, -4], [8, 0], [np.nan, 0]]])
    expected = [
        (255, 255, 255),
        (255, 0, 0),
        (255, 128, 128),
        (255, 232, 0),
        (0, 198, 255),
        (103, 0, 255),
        (191, 0, 0),
        (0, 0, 0),
    ]
    np.testing.assert_allclose(colorize_flow(flow, 4)[0], expected, atol=3)


def compute_mean_epe(network, directory):
    errors = [
        score_flow(network.estimate_arrays(first, second), ground_truth).epe
        for first, second, ground_truth in detect_flow_pairs(directory)
    ]
    return np.mean(errors)


@pytest.mark.parametrize(("name", "expected", "tolerance"), [("middlebury", 0.471, 0.01), ("sintel", 2.14, 0.05)])
def test_author_checkpoint_reproduces_reference_epe(data_directory, name, expected, tolerance):
    network = mvfi_models.load(data_directory / "checkpoints/raft-small.pth", "cpu")
    network.precision = torch.float32  # as in the authors' code; bfloat16 changes the Sintel result by 3%
    assert compute_mean_epe(network, data_directory / name) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "max_middlebury_epe", "max_sintel_epe"), [("raft-s", 0.63, 3.8), ("flownet-s", 4.19 / 2, 16.21 / 2)]
)
def test_bundled_networks_meet_epe_thresholds(data_directory, name, max_middlebury_epe, max_sintel_epe):
    network = mvfi_models.load(name, "cpu")
    assert compute_mean_epe(network, data_directory / "middlebury") < max_middlebury_epe
    assert compute_mean_epe(network, data_directory / "sintel") < max_sintel_epe
