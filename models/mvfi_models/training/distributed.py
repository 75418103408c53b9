"""The processes of one run: a single process, or the group that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from mvfi_models.devices import select_device


class DistributedContext(NamedTuple):
    """This process's device and rank. The defaults describe a single process."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        """Whether this is rank 0, the only process that validates and writes files."""
        return self.rank == 0

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return `module`, wrapped in DDP if there are several processes."""
        if self.world_size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each of `values` over all ranks, so that they make the same decisions."""
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()


@contextmanager
def initialize_distributed(device_name: str | None) -> Iterator[DistributedContext]:
    """Join the process group if `WORLD_SIZE` exceeds 1. On CUDA, each process then uses GPU `LOCAL_RANK`."""
    device = select_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
