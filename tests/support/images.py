"""Small images with ground-truth motion, and a tiny network, for the tests of the networks."""

import numpy as np
import torch
import torch.nn.functional as F

import mvfi_models
from mvfi_models.metrics import compute_psnr

# A minimal form of the paper's network. Its MAC has the size of `fast`'s, so no further kernels are compiled.
TINY_ARCHITECTURE = {
    "flow_initializer": False,
    "widths": [8, 16],
    "unet_encoder_blocks": [0, 1],
    "unet_decoder_blocks": [0, 0],
    "head": 16,
}


def make_texture(height, width, seed=0):
    """Return an image (1, 3, height, width) with detail at several scales."""
    generator = torch.Generator().manual_seed(seed)
    octaves = [torch.rand(1, 3, height // cell + 2, width // cell + 2, generator=generator) for cell in (4, 11, 37)]
    return (sum(F.interpolate(octave, (height, width), mode="bicubic") for octave in octaves) / 2 - 0.25).clamp(0, 1)


def make_panning_frames(offsets, height=96, width=128):
    """Return one texture translated to the right by each of `offsets` pixels."""
    texture = make_texture(height, width + 200)
    return [texture[..., 100 - offset : 100 - offset + width] for offset in offsets]


def paste_patch(background, patch, top, left):
    """Return a copy of `background` with `patch` at (`top`, `left`). Both are NCHW."""
    image = background.clone()
    image[..., top : top + patch.shape[2], left : left + patch.shape[3]] = patch
    return image


def compute_interior_psnr(predicted, target, border=24):
    """Return the PSNR without `border` pixels on the left and the right."""
    return compute_psnr(predicted[..., border:-border], target[..., border:-border]).item()


def make_panning_shot(frame_count=12, height=72, width=96):
    """Return a pan of one pixel per frame as training footage: uint8 (frame_count, height, width, 3)."""
    frames = torch.cat(make_panning_frames(range(frame_count), height, width))
    return np.ascontiguousarray((frames * 255).byte().permute(0, 2, 3, 1).numpy())


def build_perturbed_model(preset, **changes):
    """Return an untrained float32 network with noise added to its parameters, so that no layer is zero."""
    torch.manual_seed(0)
    network = mvfi_models.build(preset, **changes).eval()
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) * 0.005
    network.precision = torch.float32
    return network
