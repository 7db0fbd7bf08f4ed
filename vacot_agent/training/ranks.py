"""One process or many, as torchrun or accelerate launched them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor
from torch import distributed as dist
from torch.distributed.tensor import DTensor

from vacot_agent.hardware import pick_device
from vacot_agent.jobs.ranks import rank_and_world


@dataclass(frozen=True)
class Ranks:
    rank: int
    world: int
    device: torch.device

    @property
    def first(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.world > 1:
            dist.barrier()

    def total(self, values: dict[str, float], op: str = "SUM") -> dict[str, float]:
        """Each value summed over the ranks."""
        tensor = torch.tensor(list(values.values()), dtype=torch.float64, device=self.device)
        if self.world > 1:
            dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
        return dict(zip(values, tensor.tolist(), strict=True))


@contextmanager
def launched(device_name: str) -> Iterator[Ranks]:
    (rank, world), device = rank_and_world(), pick_device(device_name)
    if world > 1:
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        # One rank may be long about its rollouts, or about writing an export.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    yield Ranks(rank, world, device)
    if world > 1:
        dist.destroy_process_group()


def local(tensor: Tensor) -> Tensor:
    """This rank's shard."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every rank must ask."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
