"""Fit a small autoencoder in FLUX's form, for a small model to generate in its latents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import structlog
import torch
from diffusers import AutoencoderKL
from PIL import Image
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vacot_agent.backends.bagel.vae import SCALE, SHIFT, new_vae
from vacot_agent.settings import Settings

log = structlog.get_logger()

LATENT_CHANNELS, NORM_GROUPS, STRIDE = 16, 32, 8


class VaeRecipe(Settings):
    channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 32, 64, 64)
    layers_per_block: PositiveInt = 1
    steps: PositiveInt = 9000
    batch_size: PositiveInt = 4
    learning_rate: PositiveFloat = 4e-3
    latent_noise: NonNegativeFloat = 0.5  # the most that the decoder learns to bear, in standard deviations
    bf16: bool = True
    seed: int = 0

    @field_validator("channels")
    @classmethod
    def _fill_norm_groups(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if any(width % NORM_GROUPS for width in channels):
            raise ValueError(f"each width must be a multiple of {NORM_GROUPS}")
        return channels


def fit_vae(images: Iterable[Image.Image], recipe: VaeRecipe) -> AutoencoderKL:
    """The images may differ in size. SCALE * (z - SHIFT) has zero mean and unit variance on them, per channel."""
    stacks = _stack_by_size(images)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        vae = new_vae(recipe.channels, recipe.layers_per_block, LATENT_CHANNELS).to(memory_format=torch.channels_last)
        batches = _batches(stacks, recipe.batch_size)
        _train(vae, batches, recipe)
        _fold_normalisation(vae, [next(batches) for _ in range(min(recipe.steps, 256))])
    vae.zero_grad()
    return vae.to(memory_format=torch.contiguous_format).eval()


def _stack_by_size(images: Iterable[Image.Image]) -> list[Tensor]:
    groups = defaultdict(list)
    for image in images:
        if image.width % STRIDE or image.height % STRIDE:
            raise ValueError(f"image sides must be multiples of {STRIDE}, not {image.width}x{image.height}")
        groups[image.size].append(np.asarray(image.convert("RGB")))
    if not groups:
        raise ValueError("there are no images to fit the VAE on")
    return [torch.from_numpy(np.stack(group)) for group in groups.values()]  # each (images, height, width, 3)


def _batches(stacks: list[Tensor], batch_size: int) -> Iterator[Tensor]:
    shares = torch.tensor([float(len(stack)) for stack in stacks])
    while True:
        stack = stacks[int(torch.multinomial(shares, 1))]
        yield stack[torch.randint(len(stack), (batch_size,))].permute(0, 3, 1, 2) / 127.5 - 1


def _train(vae: AutoencoderKL, batches: Iterator[Tensor], recipe: VaeRecipe) -> None:
    optimizer = _Optimizer(vae)
    normalise = _Renorm()
    for step, pixels in zip(range(recipe.steps), batches, strict=False):
        noise = recipe.latent_noise * min(1, 2 * step / recipe.steps)  # early noise would crowd out the hues
        with torch.autocast("cpu", torch.bfloat16, enabled=recipe.bf16), _FastNorms():
            latents = normalise(_encode(vae, pixels))
            latents = latents + noise * torch.rand(len(pixels), 1, 1, 1) * torch.randn_like(latents)
            error = vae.decoder(latents / SCALE + SHIFT).float() - pixels
        # The square goes after the few wrong cells that change a picture; the absolute value after slight tints.
        loss = error.square().mean() + 0.2 * error.abs().mean()
        if not loss.isfinite():
            raise FloatingPointError(f"the VAE's loss is not finite at step {step}; lower learning_rate")
        vae.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(vae.parameters(), 1.0)
        optimizer.step(recipe.learning_rate * min((step + 1) / 50, 1 - step / recipe.steps))
        if step % 100 == 0:
            log.info("fit_vae", step=step, loss=round(loss.item(), 5))


def _encode(vae: AutoencoderKL, pixels: Tensor) -> Tensor:
    return vae.encoder(pixels)[:, :LATENT_CHANNELS].float()


class _Renorm:
    """Batch renormalisation (Ioffe, 2017): the running statistics' value, with the batch statistics' gradient.

    The encoder cannot escape the noise by growing its output, and the decoder learns on what it will later be given.
    """

    def __init__(self) -> None:
        self.running: Tensor | None = None

    def __call__(self, z: Tensor) -> Tensor:
        variance, mean = torch.var_mean(z, dim=(0, 2, 3), keepdim=True, correction=0)
        std = (variance + 1e-6).sqrt()
        batch = torch.stack([mean, variance + mean.square()]).detach()
        self.running = batch if self.running is None else self.running.lerp(batch, 0.05)
        running_mean, running_square = self.running
        running_std = ((running_square - running_mean.square()).clamp(min=0) + 1e-6).sqrt()
        return ((z - mean) / std * std.detach() + mean.detach() - running_mean) / running_std


class _GroupNorm(torch.autograd.Function):
    """torch's channels-last CPU kernel vectorises within a group, which here is one or two channels: several times
    slower than this, which vectorises across channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        rows = x.movedim(1, -1).flatten(1, -2).to(torch.float32, copy=True)  # (batch, positions, channels)
        rows -= _group_mean(rows.mean(1, keepdim=True))
        scale = (_group_mean((rows * rows).mean(1, keepdim=True)) + eps).rsqrt()
        ctx.save_for_backward(rows.mul_(scale), weight, scale)
        return _shaped_like(torch.addcmul(bias, rows, weight), x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        normed, weight, scale = ctx.saved_tensors
        rows = grad.movedim(1, -1).flatten(1, -2).to(torch.float32, copy=True)
        d_bias, d_weight = rows.sum(1, keepdim=True), (rows * normed).sum(1, keepdim=True)
        centre, slope = (_group_mean(d * weight) * scale / rows.shape[1] for d in (d_bias, d_weight))
        rows.mul_(weight * scale).sub_(centre).addcmul_(normed, -slope)
        return _shaped_like(rows, grad), d_weight.sum((0, 1)), d_bias.sum((0, 1)), None


def _group_mean(values: Tensor) -> Tensor:
    groups = values.unflatten(-1, (NORM_GROUPS, -1))
    return groups.mean(-1, keepdim=True).expand_as(groups).flatten(-2)


def _shaped_like(rows: Tensor, x: Tensor) -> Tensor:
    return rows.to(x.dtype).unflatten(1, x.shape[2:]).movedim(-1, 1)


class _FastNorms(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.group_norm:
            return _GroupNorm.apply(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **(kwargs or {}))


class _Optimizer:
    """Muon on the hidden weights and Adam on the rest. Muon takes only matrices, so it gets views of the kernels."""

    def __init__(self, vae: AutoencoderKL) -> None:
        hidden = {name: p for name, p in vae.named_parameters() if p.ndim > 1 and "_block" in name}
        self.views = [(weight, self._matrix(weight.detach())) for weight in hidden.values()]
        self.optimizers = [
            torch.optim.Muon([view for _, view in self.views], weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam([p for name, p in vae.named_parameters() if name not in hidden], fused=True),
        ]

    @staticmethod
    def _matrix(weight: Tensor) -> Tensor:
        return weight.movedim(1, -1).view(len(weight), -1)  # kernels are channels-last

    def step(self, learning_rate: float) -> None:
        for weight, view in self.views:
            view.grad = None if weight.grad is None else self._matrix(weight.grad)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()


@torch.no_grad()
def _fold_normalisation(vae: AutoencoderKL, batches: list[Tensor]) -> None:
    z = torch.cat([_encode(vae, pixels).movedim(1, -1).flatten(0, 2) for pixels in batches])  # (positions, channels)
    gain = 1 / (SCALE * z.std(0, correction=0).clamp(min=1e-3))
    weight, log_variance_weight = vae.encoder.conv_out.weight.chunk(2)
    bias, log_variance_bias = vae.encoder.conv_out.bias.chunk(2)
    weight.mul_(gain[:, None, None, None])
    bias.sub_(z.mean(0)).mul_(gain).add_(SHIFT)
    # The variance was never trained: make sampling give the mean.
    log_variance_weight.zero_()
    log_variance_bias.fill_(-30.0)
