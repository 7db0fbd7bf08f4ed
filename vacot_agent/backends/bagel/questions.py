"""The `stock` layout's questions, in the form that BAGEL learnt to answer. It needs no torch, so vLLM shares it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vacot_agent.backends.bagel.patches import VitSizes
from vacot_agent.images import Size
from vacot_agent.transcript import Segment

# From `vlm_sft` in the reference's data/configs/example.yaml: a sample's images share `max_pixels`.
SHARED_PIXELS = 2_007_040
CLOSE_UP_PIXELS = 2 * 378**2  # for a question's close-ups, on top of that; 378 is its `min_image_size`


@dataclass(frozen=True)
class Shrunk(Segment):
    """An image that the vision tower reads at a smaller size than usual."""

    size: Size | None = None


def shrunk_size(segment: Segment) -> Size | None:
    return segment.size if isinstance(segment, Shrunk) else None


def as_bagel_learnt(segments: Sequence[Segment], sizes: VitSizes) -> list[Segment]:
    """Texts in a row become one, since BAGEL has no chat roles: in its training, the text after a text is the answer.
    Images shrink with their number. The `trained` layout has no `question` segment, and is left as it is."""
    if not any(segment.role == "question" for segment in segments):
        return list(segments)
    roles = [segment.role for segment in segments if not isinstance(segment.content, str)]
    # A share is kept for the generated image even while planning, so that a run reads each reference at one size.
    wholes = sum(role not in ("current", "close-up") for role in roles) + 1
    learnt: list[Segment] = []
    for segment in segments:
        if not isinstance(segment.content, str):
            close = segment.role == "close-up"
            pixels = CLOSE_UP_PIXELS / max(roles.count("close-up"), 2) if close else SHARED_PIXELS / wholes
            size = _within(sizes.usual(segment.content.size), pixels, sizes.patch)
            learnt.append(Shrunk(segment.role, segment.content, segment.latent, size=size) if size else segment)
        elif learnt and isinstance(learnt[-1].content, str):
            learnt[-1] = replace(segment, content=f"{learnt[-1].content}\n{segment.content}")
        else:
            learnt.append(segment)
    return learnt


def _within(size: Size, pixels: float, patch: int) -> Size | None:
    """The largest size of that shape with no more than `pixels`, or None if `size` has no more."""
    if (scale := math.sqrt(pixels / math.prod(size))) >= 1:
        return None
    width, height = (max(int(side * scale / patch), 1) * patch for side in size)
    return width, height
