"""The machine under test: its clock, and the two rates that floors are worked out from."""

import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


@dataclass(frozen=True)
class Machine:
    device: torch.device
    dtype: torch.dtype

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def own_time(self) -> bool:
        """On one thread, the process's CPU time is what a clock would show if nothing else were running."""
        return not self.gpu and torch.get_num_threads() == 1

    def now(self) -> float:
        if self.gpu:
            torch.cuda.synchronize(self.device)
        return time.process_time() if self.own_time else time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        began = self.now()
        work()
        return self.now() - began

    @cached_property
    def flops(self) -> float:
        """A second, in a large matrix product."""
        side = 8192 if self.gpu else 1024
        x = torch.randn(side, side, dtype=self.dtype, device=self.device)
        return 2 * side**3 / min(self.seconds(lambda: F.linear(x, x)) for _ in range(8))

    @cached_property
    def bandwidth(self) -> float:
        """Bytes read a second, from more memory than any cache holds."""
        x = torch.ones(2**29 if self.gpu else 2**26, device=self.device)
        return x.nbytes / min(self.seconds(x.sum) for _ in range(8))

    def reset_peak(self) -> None:
        if self.gpu:
            torch.cuda.reset_peak_memory_stats(self.device)

    def peak_bytes(self) -> int | None:
        """A GPU's since the last reset. On a CPU, the whole process's since it began."""
        if self.gpu:
            return torch.cuda.max_memory_allocated(self.device)
        if sys.platform != "linux":
            return None
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.gpu else _cpu_name()
        return {
            "name": name if self.gpu else f"{name}, {torch.get_num_threads()} thread(s)",
            "dtype": str(self.dtype).removeprefix("torch."),
            "torch": torch.__version__,
            "clock": "process CPU time" if self.own_time else "wall clock",
            "flops": self.flops,
            "bandwidth": self.bandwidth,
        }
