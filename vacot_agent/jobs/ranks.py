"""One process among several, as torchrun starts them."""

import itertools
import os
from datetime import timedelta
from functools import cache
from typing import Any

_meetings = itertools.count()


def rank_and_world() -> tuple[int, int]:
    """As torchrun and accelerate set them."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def gpu_share(gpus: list[str], local_rank: int, local_world: int) -> list[str]:
    """An equal part of the machine's GPUs. With more ranks than GPUs, ranks share."""
    each = max(1, len(gpus) // local_world)
    return [gpus[(local_rank * each + n) % len(gpus)] for n in range(each)]


@cache
def claim_gpus() -> None:
    """Hide the other ranks' GPUs. Call it before anything uses CUDA.

    `torch.cuda.set_device` would hold for one thread only, and not for vLLM.
    """
    if (local_world := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) == 1:
        return
    import torch

    if not torch.cuda.is_initialized() and (count := torch.cuda.device_count()):  # counting does not start CUDA
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else list(map(str, range(count)))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_share(gpus, int(os.environ["LOCAL_RANK"]), local_world))


@cache
def _store() -> Any:
    """The launcher's key-value store, and not a process group: vLLM makes the default group its own."""
    from torch.distributed import rendezvous

    return next(rendezvous("env://", timeout=timedelta(days=20)))[0]


def wait_for_ranks() -> None:
    """torchrun kills every rank once one exits with a failure, so none may report its failed jobs before this."""
    rank, world = rank_and_world()
    if world > 1 and "MASTER_ADDR" in os.environ:
        meeting = f"vacot/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_meetings)}"
        _store().set(f"{meeting}/{rank}", "")
        _store().wait([f"{meeting}/{other}" for other in range(world)])
