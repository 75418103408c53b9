"""A tiny recipe and footage writers, for the tests of training."""

import av
import cv2

from tests.support.images import TINY_ARCHITECTURE

_ARCHITECTURE_LINES = "\n".join(f"{key} = {str(value).lower()}" for key, value in TINY_ARCHITECTURE.items())
TINY_RECIPE = f"""
network = "fast"
validations = 2
budget.steps = 8
optimiser.warmup_steps = 2
task.samples.off_center_probability = 0
task.samples.four_frame_probability = 0
task.samples.crops = [{{ crop_size = 32, window_size = 32, finest_level = 0, batch_size = 2 }}]
[architecture]
{_ARCHITECTURE_LINES}
"""


def write_lossless_video(path, frames):
    """Write `frames`, uint8 RGB (N, H, W, 3), as FFV1."""
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=frames.shape[2], height=frames.shape[1], pix_fmt="bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def write_numbered_frames(directory, frames, name_format="{}.png"):
    """Create `directory` and write the uint8 RGB `frames` to it, numbered from 1."""
    directory.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(str(directory / name_format.format(number)), frame[..., ::-1])
