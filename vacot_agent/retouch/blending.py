"""An editor's image, reduced to what it really changed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

Kind = Literal["local", "whole", "none"]


@dataclass(frozen=True)
class Blend:
    image: Image.Image  # of the earlier picture's size
    kind: Kind  # only what changed was taken, the editor's image was kept, or nothing changed
    share: float  # of the pixels, those that differ from the earlier picture


def blend(
    before: Image.Image, edited: Image.Image, mask: Image.Image | None = None, *, local: bool | None = None
) -> Blend:
    """`before` with the change that `edited` makes to it, and with every other pixel as it was.

    `local` is True if only subjects were to change, False if the whole look was, and None if that is not known.
    """
    import cv2

    edited = edited.convert(before.mode).resize(before.size, Image.Resampling.LANCZOS)
    old, new = np.asarray(before, np.float32), np.asarray(edited, np.float32)
    gap = np.abs(cv2.GaussianBlur(new - old, (0, 0), 1)).max(-1)
    changed = cv2.dilate((gap > 12).astype(np.uint8), np.ones((9, 9), np.uint8)) > 0
    whole = local is False or changed.mean() > 0.5 or max(before.size) <= 128
    taken = (changed | whole) & (np.asarray(mask) >= 128 if mask else True)
    result = np.where(taken[..., None], new, old)
    share = float((result != old).any(-1).mean())
    return Blend(
        Image.fromarray(result.astype(np.uint8)), "none" if not share else "whole" if whole else "local", share
    )
