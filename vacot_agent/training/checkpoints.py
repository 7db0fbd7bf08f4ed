"""Training state on disk: a safetensors file per rank and no pickle, in a folder that appears only when whole."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from vacot_agent.backends.bagel.weights import save_tensors
from vacot_agent.files import FORMAT, check_format
from vacot_agent.training.ranks import Ranks, local

STATE = "state.json"


def checkpoints_in(out: Path) -> list[Path]:
    """Oldest first."""
    return sorted((out / "checkpoints").glob("step-*"))


def save_checkpoint(out: Path, state: dict[str, Any], tensors: dict[str, Tensor], ranks: Ranks, keep: int) -> None:
    draft = out / "checkpoints" / ".draft"
    if ranks.first:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
    ranks.wait()
    save_tensors(
        {name: local(t.detach()).cpu() for name, t in tensors.items()}, draft / f"rank-{ranks.rank}.safetensors"
    )
    ranks.wait()
    if ranks.first:
        (draft / STATE).write_text(json.dumps({"format": FORMAT, "world": ranks.world, **state}))
        draft.rename(draft.with_name(f"step-{state['step']:08d}"))
        for old in checkpoints_in(out)[:-keep]:
            shutil.rmtree(old.rename(draft))


def load_checkpoint(folder: Path, ranks: Ranks) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The state, and this rank's shard of each tensor, however many ranks wrote them."""
    state = json.loads((folder / STATE).read_bytes())
    check_format(state.pop("format"), folder)
    world = state.pop("world")
    with ExitStack() as stack:
        writers = [ranks.rank] if world == ranks.world else range(world)
        files = [stack.enter_context(safe_open(folder / f"rank-{rank}.safetensors", "pt")) for rank in writers]

        def shard(name: str) -> Tensor:
            parts = [file.get_tensor(name) for file in files]
            if world == ranks.world or parts[0].ndim == 0:
                return parts[0].clone()
            joined = torch.cat(parts)
            rows = -(-len(joined) // ranks.world)  # FSDP cuts the first dimension as `torch.chunk` does
            return joined[ranks.rank * rows : (ranks.rank + 1) * rows].clone()

        return state, {name: shard(name) for name in files[0].keys()}  # noqa: SIM118
