"""The task that a worker process executes, on this machine or on a cluster node."""

import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import av

from mvfi_cli.interpolation.model import Model
from mvfi_cli.media.frames.libav import wrap_io_errors
from mvfi_cli.media.output.plan import Plan
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import MvfiError

if TYPE_CHECKING:
    import torch


def bind_encoder_to_device(plan: Plan, device: "torch.device") -> Plan:
    """Return `plan` with its hardware encoder on `device`, if that GPU writes the same parameter sets."""
    encoding = plan.mux_config.encoding
    if not encoding.is_hardware or device.type != "cuda" or device.index is None:
        return plan
    bound_encoding = replace(encoding, gpu_index=device.index)
    with suppress(av.FFmpegError):  # this GPU has no NVENC, so the GPU that the plan was probed on encodes
        if bound_encoding.read_parameter_sets() == encoding.read_parameter_sets():
            return replace(plan, mux_config=replace(plan.mux_config, encoding=bound_encoding))
    return plan


@dataclass(frozen=True)
class SegmentTask:
    """The picklable state with which another process can render any segment of a job."""

    plan: Plan
    model: Model
    parameter_sets: bytes
    """The parameter sets of the coordinator's encoder. Segments can be concatenated only if the worker's are equal."""

    def write_segment(self, segment: SegmentFile, device_name: str | None) -> int:
        """Render `segment` on `device_name` (None: the best available) and return its frame count.

        Raises MvfiError if the worker cannot access the files or has a different encoder.
        """
        from mvfi_cli.interpolation.segments import write_segments
        from mvfi_models.devices import select_device
        from mvfi_models.runtime import configure_allocator

        for path in (self.plan.source.files[0], segment.directory):
            if not path.exists():
                raise MvfiError(f"a worker cannot access {path}; the input and the output must be on shared storage")
        device = select_device(device_name)
        plan = bind_encoder_to_device(self.plan, device)
        encoding = plan.mux_config.encoding
        with wrap_io_errors(f"worker {socket.gethostname()} cannot open the encoder {encoding.encoder}"):
            if encoding.read_parameter_sets() != self.parameter_sets:
                raise MvfiError("a worker's encoder differs from this machine's; install the same PyAV on all nodes")
        configure_allocator()
        model = self.model.to(device)
        frame_count = 0

        def count_frame() -> None:
            nonlocal frame_count
            frame_count += 1

        # A worker that is presumed dead may still be writing, so each writes to a private directory and then renames.
        with (
            wrap_io_errors(f"cannot write {plan.destination.name}"),
            tempfile.TemporaryDirectory(dir=segment.directory) as staging_name,
        ):
            staging_directory = Path(staging_name)
            write_segments(plan, model, staging_directory, range(segment.index, segment.index + 1), count_frame)
            SegmentFile(staging_directory, segment.index).move_to_directory(segment.directory)
        return frame_count
