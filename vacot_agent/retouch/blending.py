"""An editor's image, reduced to what it really changed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from vacot_agent.errors import RequestError
from vacot_agent.images import to_srgb
from vacot_agent.retouch.windows import Window


@dataclass(frozen=True)
class Blend:
    image: Image.Image  # of the earlier picture's size
    kind: Literal["local", "whole", "none"]  # only the change was taken, the editor's image was kept, or no change
    share: float  # of the pixels, those that differ from the earlier picture


def _colour(image: Image.Image) -> Image.Image:
    return image if image.mode in ("RGB", "RGBA") else to_srgb(image, keep_alpha=True)


def _grey(mask: Image.Image | None, picture: Image.Image) -> Image.Image | None:
    if mask and mask.size != picture.size:
        raise RequestError(f"the mask's size is {mask.size} and the picture's is {picture.size}: use `read_mask`")
    return mask and mask.convert("L")


def _result(before: Image.Image, image: Image.Image, whole: bool) -> Blend:
    old, new = (np.asarray(picture.convert("RGBA")).view(np.uint32) for picture in (before, image))
    share = float(np.count_nonzero(old != new) / old.size)
    return Blend(image, "whole" if whole else "local", share) if share else Blend(before, "none", 0.0)


def blend(
    before: Image.Image, edited: Image.Image, mask: Image.Image | None = None, *, local: bool | None = None
) -> Blend:
    """`before` with the change that `edited` makes to it, and with every other pixel as it was.

    If the change is to the whole picture, or cannot be told from the editor's drift, the editor's image is kept.
    `local` is True if only subjects were to change, False if the whole look was, and None if that is not known.
    Nothing changes where `mask` is black.
    """
    from vacot_agent.retouch.compositing import composite  # OpenCV is loaded on first use

    before = _colour(before)
    return _result(before, *composite(before, _colour(edited), _grey(mask, before), local, None))


def stitch(before: Image.Image, window: Window, edited_crop: Image.Image, mask: Image.Image | None = None) -> Blend:
    """`before` with what changed in a redrawn `window`. The crop may have any resolution, and `mask` is of `before`.

    The kind is "whole" if the scene around the subject was redrawn too, so that the window would show.
    """
    from vacot_agent.retouch.compositing import composite

    before, mask = _colour(before), _grey(mask, before)
    left, top, right, bottom = window
    cuts = left > 0, top > 0, right < before.width, bottom < before.height
    crop, whole = composite(before.crop(window), _colour(edited_crop), mask and mask.crop(window), True, cuts)
    image = before.convert(crop.mode)
    image.paste(crop, window)
    return _result(before, image, whole)
