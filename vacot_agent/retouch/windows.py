"""The window that a local edit cuts out around a subject."""

import math
from collections.abc import Sequence

from PIL import Image

from vacot_agent.images import Size

Window = tuple[int, int, int, int]  # left, top, right and bottom, in pixels

MARGIN = 0.12  # on each side, as a share of the subject's mean side
WIDEST = 1.5  # every generator draws this shape, and a longer one costs more where the short side has a minimum
SMALLEST = 64  # pixels a side, or a quarter of a small picture: less shows a generator too little of the scene


def _span(low: float, high: float, length: float, limit: int) -> tuple[int, int]:
    """`length` pixels centred on low..high, and moved to lie inside 0..limit."""
    length = min(max(math.ceil(length), math.ceil(high) - math.floor(low)), limit)
    start = min(max(round((math.floor(low) + math.ceil(high) - length) / 2), 0), limit - length)
    return start, start + length


def window(box: Sequence[float], size: Size, mask: Image.Image | None = None) -> Window:
    """What to cut out for a subject whose `box` is (left, top, right, bottom) in fractions of the picture.

    The window holds the box, all that `mask` allows, and a margin of the scene by which the crop is aligned again.
    """
    left, top, right, bottom = (min(max(edge, 0), 1) * side for edge, side in zip(box, size * 2, strict=True))
    if mask and (allowed := mask.getbbox()):
        left, top = min(left, allowed[0]), min(top, allowed[1])
        right, bottom = max(right, allowed[2]), max(bottom, allowed[3])
    margins = 2 * MARGIN * math.sqrt(max(right - left, 0) * max(bottom - top, 0))
    width, height = min(right - left + margins, size[0]), min(bottom - top + margins, size[1])
    least = max(min(SMALLEST, max(size) / 4), max(width, height) / WIDEST)
    (left, right), (top, bottom) = (
        _span(left, right, max(width, least), size[0]),
        _span(top, bottom, max(height, least), size[1]),
    )
    return left, top, right, bottom
