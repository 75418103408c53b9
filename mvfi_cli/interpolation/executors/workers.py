"""Selecting where a job's segments are rendered: on one device, on several local devices, or on a Ray cluster."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from mvfi_cli.interpolation.executors.cluster import check_cluster, run_on_cluster
from mvfi_cli.interpolation.executors.process_pool import run_in_processes
from mvfi_cli.interpolation.executors.task import SegmentTask, bind_encoder_to_device
from mvfi_cli.interpolation.model import Model
from mvfi_cli.media.encode.encoder_policy import EncoderPolicy
from mvfi_cli.media.output.plan import Plan, make_plan
from mvfi_cli.media.output.segment_files import SegmentFile
from mvfi_models.errors import UsageError

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Workers:
    """The devices or the cluster of a job. By default, the job runs in this process on the best available device."""

    devices: tuple[str, ...] = ()
    cluster_address: str | None = None

    @classmethod
    def from_options(cls, device: str | None, cluster: str | None) -> Self:
        """Parse `--device`, a comma-separated list, and `--cluster`. Raise MvfiError for an unusable cluster."""
        devices = () if device is None else tuple(name.strip() for name in str(device).split(","))
        if cluster is not None:
            if len(devices) > 1:
                raise UsageError(f"specify either --cluster ({cluster}) or a list of devices ({device}), not both")
            check_cluster(cluster)
        return cls(devices, cluster)

    @property
    def local_device(self) -> str | None:
        """The device of this process, or None for the best available."""
        return self.devices[0] if self.devices else None

    @property
    def is_parallel(self) -> bool:
        return self.cluster_address is not None or len(self.devices) > 1

    @property
    def label(self) -> str:
        """The value of `Report.device` for a distributed job."""
        return ",".join(self.devices) if self.cluster_address is None else f"the cluster at {self.cluster_address}"

    def adapt_plan(self, plan: Plan, device: "torch.device") -> Plan:
        """Return `plan` with an encoder that is available on the cluster, or else on `device`."""
        if self.cluster_address is not None and plan.mux_config.encoding.is_hardware:
            # The workers may lack this machine's NVENC: data-center GPUs such as the H100 have none.
            return make_plan(plan.source, [plan.destination], plan.options, EncoderPolicy(allow_hardware=False))
        return plan if self.is_parallel else bind_encoder_to_device(plan, device)

    def distribute_segments(
        self, plan: Plan, model: Model, segments: Sequence[SegmentFile], on_frame: Callable[[], None]
    ) -> None:
        """Render `segments` in worker processes. As each completes, call `on_frame` once for each of its frames."""
        import torch

        source = replace(plan.source, files=tuple(path.absolute() for path in plan.source.files))
        cpu_model = copy.deepcopy(model).to(torch.device("cpu"))
        task = SegmentTask(replace(plan, source=source), cpu_model, plan.mux_config.encoding.read_parameter_sets())
        if self.cluster_address is None:
            frame_counts = run_in_processes(task, segments, self.devices)
        else:
            frame_counts = run_on_cluster(task, segments, self.cluster_address)
        with closing(frame_counts):
            for frame_count in frame_counts:
                for _ in range(frame_count):
                    on_frame()
