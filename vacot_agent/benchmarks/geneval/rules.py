"""GenEval's prompts, and its rules for whether the objects in an image satisfy one. No model is needed here."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from PIL.Image import Image
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

Task = Literal["single_object", "two_object", "counting", "colors", "position", "color_attr"]
Colour = Literal["red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white"]
Relation = Literal["left of", "right of", "above", "below"]
Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels

TASKS: tuple[str, ...] = get_args(Task)
COLOURS: tuple[str, ...] = get_args(Colour)
THRESHOLD, COUNTING_THRESHOLD = 0.3, 0.9
MAX_OBJECTS = 16  # of one class
MARGIN = 0.1  # of two objects' sizes: an offset within it counts for nothing


class Clause(BaseModel):
    model_config = ConfigDict(extra="forbid")  # an unknown condition would go unchecked

    name: str = Field(alias="class")
    count: PositiveInt
    color: Colour | None = None
    position: tuple[Relation, NonNegativeInt] | None = None  # relative to the objects of an earlier clause


class Prompt(BaseModel):
    model_config = ConfigDict(extra="allow")  # files of rewritten prompts keep the short one too

    tag: Task
    include: list[Clause] = Field(min_length=1)
    exclude: list[Clause] = []
    prompt: str

    @model_validator(mode="after")
    def _positions_look_back(self) -> Self:
        if any(clause.position and clause.position[1] >= number for number, clause in enumerate(self.include)):
            raise ValueError("a position must refer to an earlier clause")
        return self

    def as_given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


@dataclass(frozen=True)
class Instance:
    name: str
    confidence: float
    box: Box
    mask: Image | None = None  # as large as the picture


Objects = dict[str, list[Instance]]
ColourOf = Callable[[Sequence[Instance]], list[str]]


def believed(instances: Iterable[Instance], task: str) -> Objects:
    """By class, surest first. Overlapping ones are all kept."""
    objects: Objects = {}
    for found in sorted(instances, key=lambda found: -found.confidence):
        if found.confidence > (COUNTING_THRESHOLD if task == "counting" else THRESHOLD):
            objects.setdefault(found.name, []).append(found)
    return {name: found[:MAX_OBJECTS] for name, found in objects.items()}


def relations(a: Box, b: Box) -> list[str]:
    """Where `a` is from `b`. On a diagonal two relations hold, and for near neighbours none does."""
    offsets = [(a[axis] + a[axis + 2] - b[axis] - b[axis + 2]) / 2 for axis in (0, 1)]
    sizes = [a[axis + 2] - a[axis] + b[axis + 2] - b[axis] for axis in (0, 1)]
    sides = ("left of", "right of"), ("above", "below")
    return [
        names[offset > 0]
        for offset, size, names in zip(offsets, sizes, sides, strict=True)
        if abs(offset) - MARGIN * size > math.hypot(*offsets) / 2
    ]


def _fault(
    clause: Clause, found: list[Instance], earlier: list[list[Instance] | None], colour_of: ColourOf
) -> str | None:
    if len(found) < clause.count:
        return f"{clause.name}: {len(found)} found, {clause.count} wanted"
    if clause.color and set(colours := colour_of(found)) != {clause.color}:
        return f"{clause.name}: {', '.join(colours)}, not {clause.color}"
    if clause.position:
        wanted, anchors = clause.position[0], earlier[clause.position[1]]
        if anchors is None:
            return f"{clause.name}: nothing for it to be {wanted}"
        for one, anchor in ((one, anchor) for one in found for anchor in anchors):
            if wanted not in (held := relations(one.box, anchor.box)):
                return f"{clause.name}: {' and '.join(held) or 'too near'} the {anchor.name}, not {wanted} it"
    return None


def faults(prompt: Prompt, objects: Objects, colour_of: ColourOf) -> list[str]:
    """An image is correct if it has none. Only the surest `count` objects of a class are looked at."""
    found_faults, matched = [], list[list[Instance] | None]()
    for clause in prompt.include:
        found = objects.get(clause.name, [])[: clause.count]
        if fault := _fault(clause, found, matched, colour_of):
            found_faults.append(fault)
        matched.append(None if fault else found)
    for clause in prompt.exclude:
        if (count := len(objects.get(clause.name, []))) >= clause.count:
            found_faults.append(f"{clause.name}: {count} found, fewer than {clause.count} wanted")
    return found_faults
