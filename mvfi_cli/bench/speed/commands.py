"""Timing `mvfi interpolate` and peer commands from input file to output file."""

import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import torch

from mvfi_cli.bench.peers import parse_peer, run_command
from mvfi_cli.bench.pixel_model import PixelModel
from mvfi_cli.bench.reporting.results import BYTES_PER_MIB, Row
from mvfi_cli.bench.speed.stages import generate_frames
from mvfi_cli.interpolation.api import interpolate_video
from mvfi_cli.media.frames.libav import open_input, open_output, wrap_io_errors
from mvfi_models.errors import MvfiError
from mvfi_models.interpolation.motion import PreparedFrame

FRAME_RATE = 25
PEER_FACTOR = 2


def _read_source_frames(source_path: Path | None, width: int, height: int, max_count: int) -> Iterator[av.VideoFrame]:
    if source_path is None:
        for pixels in generate_frames(width, height, max_count):
            yield av.VideoFrame.from_ndarray((pixels[0] * 255).round().byte().numpy(), "rgba")
        return
    with wrap_io_errors(f"cannot read {source_path}"), open_input(source_path) as container:
        if not container.streams.video:
            raise MvfiError(f"{source_path} has no video stream")
        yield from islice(container.decode(video=0), max_count)


def _write_clip(path: Path, source_path: Path | None, width: int, height: int, max_frame_count: int) -> int:
    """Encode the first frames of `source_path`, or a synthetic scene, at `width` x `height`. Return the frame count."""
    frame_count = 0
    with open_output(path, "mp4") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "18", "preset": "veryfast"})
        stream.codec_context.width = width
        stream.codec_context.height = height
        stream.codec_context.pix_fmt = "yuv420p"
        for source_frame in _read_source_frames(source_path, width, height, max_frame_count):
            frame = source_frame.reformat(width, height, "yuv420p")
            frame.pts = frame_count
            frame.time_base = Fraction(1, FRAME_RATE)
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
            frame_count += 1
        container.mux(stream.encode())
    if frame_count < 2:
        raise MvfiError(f"{source_path} has fewer than two frames")
    return frame_count


class _IdentityModel(PixelModel):
    """A `Model` that returns its first input, so that a job's duration excludes inference."""

    def render_frame(self, first: PreparedFrame, *args: object, **kwargs: object) -> torch.Tensor:
        return first.pixels


class CommandBenchmark:
    """Times commands on one input clip, which it encodes into `directory`.

    The clip has up to `max_frame_count` frames of `source_path`, or of a synthetic scene, scaled to `size` (width,
    height). Each of `peers` is NAME=COMMAND. Raises `MvfiError` for an invalid peer or source, or a failed command.
    """

    def __init__(
        self,
        directory: Path,
        source_path: Path | None,
        size: tuple[int, int],
        max_frame_count: int,
        peers: Sequence[str],
    ) -> None:
        self._peer_commands = dict(map(parse_peer, peers))
        self._clip_path = directory / "in.mp4"
        self._pair_count = _write_clip(self._clip_path, source_path, *size, max_frame_count) - 1

    def _measure_command(self, name: str, command: Sequence[str], factor: int) -> Row:
        output_path = self._clip_path.with_name("out.mp4")
        elapsed_seconds, peak_bytes = run_command(name, command, self._clip_path, output_path)
        output_path.unlink()
        interpolated_count = self._pair_count * (factor - 1)
        return {"file_seconds": elapsed_seconds / interpolated_count, "memory_mib": peak_bytes / BYTES_PER_MIB}

    def measure_mvfi(self, model_name: str, device: torch.device, factor: int) -> Row:
        """Return the seconds per interpolated frame and the peak memory of `mvfi interpolate`."""
        command = [sys.executable, "-m", "mvfi_cli.main", "interpolate", "{in}", "-o", "{out}", "--quiet"]
        command += [f"--model={model_name}", f"--device={device}", f"--factor={factor}"]
        return self._measure_command(model_name, command, factor)

    def measure_peers(self) -> Iterator[tuple[str, Row]]:
        """Yield each peer's name with its factor, its seconds per interpolated frame and its peak memory."""
        for name, command in self._peer_commands.items():
            yield name, {"factor": PEER_FACTOR, **self._measure_command(name, command, PEER_FACTOR)}

    def measure_media_overhead(self, device: torch.device, factor: int) -> float:
        """Return the seconds per frame pair of decoding, cut detection, color conversion, encoding and muxing."""
        output_path = self._clip_path.with_name("identity.mp4")
        report = interpolate_video(
            self._clip_path, output_path, factor, model=_IdentityModel("identity", device), overwrite=True
        )
        return report.seconds / self._pair_count
