"""Masks as people save them, to one form: mode L, white where an edit may change the picture and black elsewhere."""

from os import PathLike

import numpy as np
from PIL import Image

from vacot_agent.errors import RequestError
from vacot_agent.images import ImageSource, Size, is_data_url, load_image


def _same_shape(one: Size, other: Size) -> bool:
    """Whether one is a scaled copy of the other, to within 1% or a rounded pixel."""
    (width, height), large = sorted([one, other], key=max)
    scale = max(width, height) / max(large)
    return all(
        abs(side - full * scale) <= max(1, side / 100) for side, full in zip((width, height), large, strict=True)
    )


def _allowance(mask: Image.Image, name: str) -> Image.Image:
    """How far each pixel is marked, from 0 to 255."""
    grey, alpha = mask.convert("L"), np.asarray(mask.convert("RGBA").getchannel("A"))
    painted = np.asarray(grey)[alpha >= 128]
    if painted.size == alpha.size:
        sample = np.asarray(mask.convert("RGB").resize((64, 64), Image.Resampling.NEAREST))
        if (np.ptp(sample, axis=-1) > 24).mean() > 0.1:  # most likely the picture itself, or one that lost its holes
            raise RequestError(f"{name} is in colour: give one in black and white, or with transparent holes")
        return grey
    # White strokes on an empty layer mark themselves. Otherwise the holes are the marks, as in OpenAI's API.
    strokes = 0 < painted.size < alpha.size / 2 and painted.min() >= 240
    return Image.fromarray(alpha if strokes else 255 - alpha)


def read_mask(source: ImageSource, size: Size) -> Image.Image:
    """The mask for a picture of `size`. In `source`, white or transparent marks where change is allowed."""
    name = f"the mask {source}" if isinstance(source, str | PathLike) and not is_data_url(source) else "the mask"
    mask = load_image(source, longest=None, keep_alpha=True)
    if not _same_shape(mask.size, size):
        raise RequestError(
            f"{name} is {mask.width}x{mask.height}, and the picture is {size[0]}x{size[1]}: give it the same shape"
        )
    allowed = _allowance(mask, name).resize(size, Image.Resampling.BILINEAR).point(lambda value: 255 * (value >= 128))
    if not allowed.getbbox():
        raise RequestError(f"{name} allows no change: make it white, or transparent, where the picture may change")
    return allowed
