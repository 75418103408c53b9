"""The quality of the bundled weights, on scenes with exact ground truth."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mvfi_models
from mvfi_models import ops
from mvfi_models.metrics import compute_psnr
from tests.support.images import compute_interior_psnr, make_panning_frames, make_texture, paste_patch


@pytest.fixture(scope="module", params=["draft", "fast", "s", "l"])
def model(request):
    return mvfi_models.load(request.param, "cpu")


@pytest.mark.parametrize("t", [0.05, 0.25, 0.5, 0.9])
def test_pan_is_interpolated_at_timestep(model, t):
    first, target, second = make_panning_frames([0, round(20 * t), 20])
    assert compute_interior_psnr(model.interpolate(first, second, t), target) > 36


def test_neighbor_frames_improve_accelerating_pan(model):
    before, first, target, second, after = make_panning_frames([0, 0, 6, 16, 48], width=256)  # 8 t (t + 1)
    linear_psnr = compute_interior_psnr(model.interpolate(first, second), target, 64)
    curved_psnr = compute_interior_psnr(model.interpolate(first, second, before=before, after=after), target, 64)
    assert curved_psnr > linear_psnr + 3


@pytest.mark.parametrize("offsets", [(-20, 0, 0, 0), (-20, 0, 0, -20)])
def test_abrupt_stop_does_not_overshoot(model, offsets):
    before, first, second, after = make_panning_frames(offsets)
    assert compute_interior_psnr(model.interpolate(first, second, before=before, after=after), first) > 50


def test_alpha_is_warped_with_color(model):
    alphas = (paste_patch(torch.zeros(1, 1, 96, 128), torch.ones(1, 1, 40, 40), 28, left) for left in (30, 38, 46))
    first, target, second = (
        ops.to_nhwc(torch.cat([image * alpha, alpha], 1)).contiguous()
        for image, alpha in zip(make_panning_frames([0, 8, 16]), alphas, strict=True)
    )
    with torch.inference_mode():
        frames = model.prepare_frame(first), model.prepare_frame(second)
        predicted = model.render_frame(*frames, model.match_frames(*frames), 0.5)
    assert F.l1_loss(predicted[..., 3], target[..., 3]) < 0.01


@pytest.mark.parametrize(("name", "min_width"), [("draft", 6), ("fast", 3)])
def test_static_poles_occlude_panning_background(name, min_width):
    first, expected, second = (image.clone() for image in make_panning_frames([0, 12, 24], 128, 256))
    pole_xs = [*range(70, 76), *range(171, 171 + min_width)]
    for image in first, expected, second:
        image[..., pole_xs] = 0.05
    actual = mvfi_models.load(name, "cpu").interpolate(first, second)
    assert (actual - expected)[..., pole_xs].abs().mean() < 0.01
    assert compute_interior_psnr(actual, expected) > 32


@pytest.mark.parametrize("name", ["draft", "fast"])
def test_thin_line_moves_over_flat_region(name):
    first, expected, second = (image.clone() for image in make_panning_frames([0, 8, 16], 128, 256))
    for image, offset in (first, 0), (expected, 8), (second, 16):
        image[..., 40:88, 80 + offset : 160 + offset] = 0.8
        image[..., 40:88, 120 + offset : 123 + offset] = 0.1
    actual = mvfi_models.load(name, "cpu").interpolate(first, second)
    assert (actual - expected)[..., 44:84, 116:144].abs().mean() < 0.03


def draw_arm(timestep):
    """Return a sky with an outlined arm that swings by 28 degrees from timestep 0 to 1."""
    image = np.full((256, 320, 3), (110, 165, 230), np.uint8)
    angle = np.radians(28 * timestep - 20)
    hand = round(100 + 110 * np.cos(angle)), round(140 + 110 * np.sin(angle))
    for color, width in ((20, 20, 20), 20), ((250, 200, 160), 14):
        cv2.line(image, (100, 140), hand, color, width, cv2.LINE_AA)
        cv2.circle(image, hand, width - 2, color, -1, cv2.LINE_AA)
    return ops.to_nchw(torch.from_numpy(image)[None] / 255)


def test_swinging_drawn_arm_stays_connected():
    actual = mvfi_models.load("fast", "cpu").interpolate(draw_arm(0), draw_arm(1))
    arm_mask = actual[0, 0, 115:150, 105:205] > 0.8  # by the red channel
    assert arm_mask.any(0).all()


@pytest.mark.parametrize("name", ["draft", "fast", "s", "l"])
def test_interpolation_preserves_grain(name):
    generator = torch.Generator().manual_seed(0)
    # Low contrast, because grain is not detected in a strong texture.
    images = (0.4 + image / 5 for image in make_panning_frames([0, 4], 128, 192))
    first, second = (image + torch.randn(1, 1, 128, 192, generator=generator) * 0.025 for image in images)
    actual = mvfi_models.load(name, "cpu").interpolate(first, second)
    laplacians = [x.diff(2, 2)[..., 1:-1] + x.diff(2, 3)[..., 1:-1, :] for x in (actual, first)]
    assert 0.85 < laplacians[0].std() / laplacians[1].std() < 1.1


def test_object_with_large_displacement_is_rendered_at_midpoint(model):
    background = torch.cat([make_texture(270, 480, seed) for seed in (0, 2, 4, 6)])
    tint = torch.tensor([1, 0.5, 0.2]).view(3, 1, 1)
    patch = torch.cat([make_texture(48, 48, seed) for seed in (1, 3, 5, 7)]) * tint
    offset = 16 if model.name == "draft" else 30  # at half resolution, a larger displacement is not matched
    first, target, second = (paste_patch(background, patch, 110, left) for left in (210 - offset, 210, 210 + offset))
    predicted = model.interpolate(first, second)
    blend = (first + second) / 2
    region = (..., slice(110, 158), slice(210, 258))
    assert compute_psnr(predicted[region], patch).mean() > compute_psnr(blend[region], patch).mean() + 8
    assert compute_psnr(predicted, target).mean() > compute_psnr(blend, target).mean() + 6
