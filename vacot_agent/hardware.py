"""The one place that picks devices and dtypes, and knows their memory. torch is imported only when it is needed."""

from typing import TYPE_CHECKING, Any

import psutil

from vacot_agent.errors import ConfigError

if TYPE_CHECKING:
    import torch

GIB = 2**30
ALTERNATIVES = (
    "Other ways to run: `vacot demo` needs no GPU, `--config` picks a smaller or a hosted model, and `vacot doctor` "
    "lists those that suit this machine"
)


def pick_device(device: "torch.device | str | None") -> "torch.device":
    import torch

    if device in (None, "auto"):
        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    try:
        device = torch.device(device)
    except RuntimeError:
        raise ConfigError(f"{device!r} is not a device: use auto, cpu, cuda or cuda:N") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"this machine has no GPU {device}. {ALTERNATIVES}")
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def pick_dtype(dtype: "torch.dtype | str | None", device: "torch.device") -> "torch.dtype":
    import torch

    if dtype in (None, "auto"):
        return torch.float32 if device.type == "cpu" else torch.bfloat16
    return getattr(torch, dtype) if isinstance(dtype, str) else dtype


def placement(config: Any) -> tuple["torch.device", "torch.dtype"]:
    """The torch device and dtype that a config's `device` and `dtype` mean on this machine."""
    device = pick_device(config.device)
    return device, pick_dtype(config.dtype, device)


def memory_of(device: str) -> tuple[int, int]:
    """Free and total bytes."""
    import torch

    main = psutil.virtual_memory()
    return torch.cuda.mem_get_info(device) if device.startswith("cuda") else (main.available, main.total)


def total_gib(device: "torch.device") -> float:
    """Unlike `memory_of`, this does not start CUDA on the device."""
    import torch

    cuda = device.type == "cuda"
    return (torch.cuda.get_device_properties(device).total_memory if cuda else psutil.virtual_memory().total) / GIB
