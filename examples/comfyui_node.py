"""A ComfyUI node that raises the frame rate of an image batch.

Install mvfi in ComfyUI's Python environment, and copy this file into `ComfyUI/custom_nodes`.
"""

import torch

import mvfi_cli


class MvfiInterpolate:
    """ComfyUI passes a clip as one float tensor (frames, H, W, C) in [0, 1]."""

    CATEGORY = "video"
    FUNCTION = "interpolate_images"
    RETURN_TYPES = ("IMAGE", "FLOAT")
    RETURN_NAMES = ("images", "fps")

    @classmethod
    def INPUT_TYPES(cls) -> dict:
        return {
            "required": {
                "images": ("IMAGE",),
                "input_fps": ("FLOAT", {"default": 16.0, "min": 1.0, "max": 1000.0}),
                "fps": ("FLOAT", {"default": 32.0, "min": 1.0, "max": 1000.0}),
                "model": (["fast", "draft", "s", "l"],),
                "loop": ("BOOLEAN", {"default": False}),
            }
        }

    def interpolate_images(
        self, images: torch.Tensor, input_fps: float, fps: float, model: str, loop: bool
    ) -> tuple[torch.Tensor, float]:
        frames = mvfi_cli.interpolate_frames(
            images, input_fps=input_fps, fps=fps, model=model, loop=loop, channels_first=False
        )
        return torch.stack(list(frames)), fps


NODE_CLASS_MAPPINGS = {"MvfiInterpolate": MvfiInterpolate}
NODE_DISPLAY_NAME_MAPPINGS = {"MvfiInterpolate": "Interpolate Frames (mvfi)"}
