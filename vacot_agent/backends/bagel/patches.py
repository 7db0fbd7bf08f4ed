"""How BAGEL sizes an image and cuts it into patches. It needs no torch, so servers can share it."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from einops import rearrange
from PIL import Image

from vacot_agent.images import Size

Array = TypeVar("Array")
Limits = tuple[int, int]  # (longest side, shortest side)

MAX_AREA = 1_806_336


def _scaled(size: Size, scale: float, stride: int) -> Size:
    width, height = (max(stride, round(round(side * scale) / stride) * stride) for side in size)
    return width, height


def fit_size(size: Size, limits: Limits, stride: int) -> Size:
    """The size at which an encoder reads an image: within `limits`, in whole patches, in the same proportions."""
    longest, shortest = limits
    size = _scaled(size, max(min(longest / max(size), 1), shortest / min(size)), stride)
    if size[0] * size[1] > MAX_AREA:
        size = _scaled(size, MAX_AREA / (size[0] * size[1]), stride)  # not the root: BAGEL was trained so
    if max(size) > longest:
        size = _scaled(size, longest / max(size), stride)
    return size


def fit(image: Image.Image, limits: Limits, stride: int) -> Image.Image:
    return image.resize(fit_size(image.size, limits, stride), Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class VitSizes:
    """The vision tower's image is the VAE's, fitted again."""

    vae_size: Limits
    vae_stride: int
    vit_size: Limits
    patch: int

    def usual(self, size: Size) -> Size:
        return fit_size(fit_size(size, self.vae_size, self.vae_stride), self.vit_size, self.patch)

    def resize(self, image: Image.Image, size: Size | None = None) -> Image.Image:
        for_vae = fit(image, self.vae_size, self.vae_stride)
        return for_vae.resize(size or self.usual(image.size), Image.Resampling.BICUBIC)


def to_pixels(image: Image.Image) -> np.ndarray:
    """(channel, height, width) in [-1, 1]."""
    return np.asarray(image, dtype=np.float32).transpose(2, 0, 1) / 127.5 - 1


def patchify(values: Array, patch: int) -> Array:
    """(..., channel, height, width) to (..., patches, patch * patch * channel), for arrays and tensors."""
    return rearrange(values, "... c (h p) (w q) -> ... (h w) (p q c)", p=patch, q=patch)


def grid_indices(rows: int, columns: int, side: int) -> np.ndarray:
    """Each patch's row in a position table of `side` x `side`."""
    return (np.arange(rows)[:, None] * side + np.arange(columns)).flatten()
