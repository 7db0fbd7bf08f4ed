"""Whether BAGEL fits a device, with or without quantised weights. It is known before anything large is downloaded."""

from importlib.util import find_spec

import torch

from vacot_agent.backends.bagel.card import Quantize
from vacot_agent.backends.bagel.checkpoint import Checkpoint
from vacot_agent.errors import ConfigError, require
from vacot_agent.hardware import ALTERNATIVES, GIB, pick_device, pick_dtype, total_gib

WORKING_SHARE = 0.15  # contexts and activations, as a share of the unquantised weights
QUANTIZED_SHARE = 0.888  # of BAGEL-7B's weights: the decoder's matrices
FP8_CAPABILITY = (8, 9)
CPU_PARAMETERS = 2e9  # above this, an image takes a CPU hours


def pick_quantize(scheme: Quantize | None, device: torch.device, dtype: torch.dtype) -> Quantize | None:
    """`auto` is fp8 where it is fast, and otherwise int8. A CPU can do fp8's arithmetic, to show its effect."""
    if scheme is None:
        return None
    if not find_spec("torchao"):
        require("torchao", "quant")
    gpu = device.type == "cuda"
    fast = gpu and dtype == torch.bfloat16 and torch.cuda.get_device_capability(device) >= FP8_CAPABILITY
    if scheme == "fp8" and gpu and not fast:
        raise ConfigError("quantize: fp8 needs bfloat16 on a GPU from Ada or Hopper onwards: use int8")
    return ("fp8" if fast else "int8") if scheme == "auto" else scheme


def weight_bytes(parameters: int, dtype: torch.dtype, quantized: bool) -> int:
    share = QUANTIZED_SHARE * quantized
    return round(parameters * (share + (1 - share) * dtype.itemsize))


def needed_gib(parameters: int, dtype: torch.dtype, quantized: bool = False) -> float:
    return (weight_bytes(parameters, dtype, quantized) + WORKING_SHARE * parameters * dtype.itemsize) / GIB


def check_fits(checkpoint: Checkpoint, device_name: str, dtype_name: str, quantize: Quantize | None = None) -> None:
    device, parameters = pick_device(device_name), checkpoint.parameters
    if device.type == "cpu" and device_name == "auto" and parameters > CPU_PARAMETERS:
        need = needed_gib(parameters, torch.bfloat16, bool(quantize))
        raise ConfigError(
            f"{checkpoint.source} needs a GPU with {need:.0f} GiB, and this machine has no GPU. {ALTERNATIVES}"
        )
    dtype, total = pick_dtype(dtype_name, device), total_gib(device)
    if (need := needed_gib(parameters, dtype, bool(quantize))) > total:
        fits = needed_gib(parameters, dtype, quantized=True) <= total
        advice = "It fits with 8-bit weights, as in `--config bagel-24gb`" if fits else ALTERNATIVES
        raise ConfigError(f"{checkpoint.source} needs {need:.0f} GiB on {device}, which has {total:.0f}. {advice}")
    pick_quantize(quantize, device, dtype)
