"""Estimate flow and interpolate between two images: python between_images.py FIRST SECOND OUTPUT"""

import sys

import cv2
import torch

import mvfi_models


def read_image(path: str) -> torch.Tensor:
    """Return a float RGB tensor (1, 3, H, W) in [0, 1]."""
    return torch.from_numpy(cv2.imread(path)).flip(2).permute(2, 0, 1)[None] / 255


first_path, second_path, output_path = sys.argv[1:]
first = read_image(first_path)
second = read_image(second_path)

flow = mvfi_models.load("raft-s").estimate(first, second)
print(f"The mean flow magnitude is {flow.norm(dim=1).mean():.1f} px.")

predicted = mvfi_models.load("fast").interpolate(first, second, t=1 / 3)
cv2.imwrite(output_path, (predicted[0].permute(1, 2, 0).flip(2) * 255).round().byte().numpy())
