"""VMAF (Li et al., 2016), by FFmpeg's libvmaf filter with its default model."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.filter import Graph

from mvfi_cli.bench.metrics.frames import ScoredFrames, compute_luma
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_models.errors import MvfiError

MIN_SIDE = 32  # libvmaf does not check that a frame is large enough for its four scales


def validate_vmaf_support() -> None:
    """Raise MvfiError if PyAV was built without libvmaf."""
    if "libvmaf" not in av.filter.filters_available:
        raise MvfiError("--metric vmaf requires libvmaf, which this build of PyAV lacks")


def _to_luma_frame(image: np.ndarray, pts: int) -> av.VideoFrame:
    """Return the limited-range luma of `image` with neutral chroma, which the default model ignores."""
    planes = np.full((3, *image.shape[:2]), 128, np.uint8)
    planes[0] = np.rint(16 + compute_luma(image) * (219 / 255))
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.pts = pts
    return frame


def _write_log(frames: ScoredFrames, log_path: Path) -> None:
    """Run the filter, which writes `log_path` when its graph is freed on return."""
    height, width = frames.target.shape[:2]
    graph = Graph()
    vmaf_filter = graph.add("libvmaf", log_path=str(log_path), log_fmt="json")
    buffers = [graph.add("buffer", f"video_size={width}x{height}:pix_fmt=yuv444p:time_base=1/25") for _ in range(2)]
    for input_index, buffer in enumerate(buffers):
        buffer.link_to(vmaf_filter, 0, input_index)
    vmaf_filter.link_to(graph.add("buffersink"))
    graph.configure()
    for buffer, middle in zip(buffers, (frames.predicted, frames.target), strict=True):
        for pts, image in enumerate((frames.first, middle, frames.second)):
            buffer.push(_to_luma_frame(image, pts))
        buffer.push(None)
    with suppress(av.EOFError):
        while True:
            graph.pull()


def measure_vmaf(frames: ScoredFrames) -> dict[str, float]:
    """Return `vmaf` of the prediction. The two inputs surround it, since they determine VMAF's motion feature."""
    height, width = frames.target.shape[:2]
    if min(height, width) < MIN_SIDE:
        raise MvfiError(f"--metric vmaf requires at least {MIN_SIDE} pixels per side, got {width}x{height}")
    with tempfile.TemporaryDirectory() as directory, wrap_io_errors("cannot compute VMAF"):
        log_path = Path(directory, "vmaf.json")
        _write_log(frames, log_path)
        return {"vmaf": json.loads(log_path.read_bytes())["frames"][1]["metrics"]["vmaf"]}
