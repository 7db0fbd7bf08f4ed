"""Boxes, and how a detector's many boxes become one per object."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from PIL.Image import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the picture
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Detection:
    box: Box
    subjects: Mapping[str, float] = field(default_factory=dict)  # the phrases asked for that name it, and how surely
    confidence: float = 1.0  # that it is an object, under any name

    @property
    def prominence(self) -> float:
        """A photo's subject is clear, large and central. What spans the frame is more often a table or a wall."""
        left, top, right, bottom = self.box
        off_centre = math.hypot(left + right - 1, top + bottom - 1) / 2
        return self.confidence * math.sqrt(min(area(self.box), 0.25)) * math.exp(-((off_centre / 0.25) ** 2))


def area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def intersection(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def within(outer: Box, inner: Box) -> Box:
    """`inner`, which is given in fractions of `outer`, in fractions of the picture."""
    left, top, width, height = outer[0], outer[1], outer[2] - outer[0], outer[3] - outer[1]
    return left + inner[0] * width, top + inner[1] * height, left + inner[2] * width, top + inner[3] * height


def in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    (left, top, right, bottom), (width, height) = box, size
    return int(left * width), int(top * height), math.ceil(right * width), math.ceil(bottom * height)


def crop(image: Image, box: Box) -> Image:
    return image.crop(in_pixels(box, image.size))


def same_object(a: Detection, b: Detection) -> bool:
    """Nearly one box, or under one name a box and a large part of it: a dog, and the dog without its legs."""
    shared = area(intersection(a.box, b.box))
    overlap = shared / (area(a.box) + area(b.box) - shared)
    nested = shared > 0.9 * min(area(a.box), area(b.box))
    return overlap > 0.7 or (nested and overlap > 0.35 and bool(a.subjects.keys() & b.subjects.keys()))


def merge(detections: Iterable[Detection], threshold: float) -> list[Detection]:
    """One detection per object, surest first. A box under `threshold` makes no object, but can add a name to one."""
    objects: list[Detection] = []
    for found in sorted(detections, key=lambda found: -found.confidence):
        twin = next((index for index, kept in enumerate(objects) if same_object(kept, found)), None)
        if twin is not None:
            objects[twin] = replace(objects[twin], subjects={**found.subjects, **objects[twin].subjects})
        elif found.confidence >= threshold:
            objects.append(found)
    return objects
