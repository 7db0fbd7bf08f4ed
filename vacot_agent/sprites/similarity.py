"""The paper's reward at this world's scale: find a subject, crop it, and compare the crop with the reference's.

It knows where things are, as a detector would, and nothing of what they may look like. So the checker, which matches
drawings, is an independent judge of it. `rewards/sprites.yaml` puts these parts together.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress

import numpy as np
from PIL import Image

from vacot_agent.rewards import Detection, Detector, Embedder
from vacot_agent.rewards.boxes import WHOLE, crop
from vacot_agent.sprites import art
from vacot_agent.sprites.prompts import ATTRIBUTES, HAT
from vacot_agent.sprites.world import GRID, SIDES, TRAITS, ink_map
from vacot_agent.transcript import Transcript

BOXES = dict(zip(SIDES, [(0.0, 0.0, 0.5, 1.0), (0.5, 0.0, 1.0, 1.0)], strict=True))
EDGE = 0.35  # a step in colour this large counts nearly in full, so that outlines compare across palettes
FACE_EDGES = 0.15  # a backdrop has fewer than this where the eyes would be


@cache
def _region(name: str) -> np.ndarray:
    """(GRID, GRID): the cells that a part can cover. For `colour` the bare body, and for `style` all the rest."""
    parts = {trait: list(values.values()) for trait, values in (art.PARTS | {HAT: art.HATS}).items()}
    if name in parts:
        return ink_map(parts[name]) > 0
    everything = [part for values in parts.values() for part in values]
    if name == "style":
        return ink_map([art.TORSO, art.STAND, *everything]) == 0
    return np.all([ink_map([art.TORSO, part]) == ord("o") for part in everything], axis=0)


def _cells(images: Sequence[Image.Image]) -> np.ndarray:
    """(images, 3, GRID, GRID)"""
    small = np.array([np.asarray(image.resize((GRID, GRID), Image.Resampling.BOX)) for image in images])
    return small.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def _edges(cells: np.ndarray) -> np.ndarray:
    """(images, 2, GRID, GRID): how sharply the colour changes downwards and to the right."""
    steps = [np.linalg.norm(np.roll(cells, -1, axis) - cells, axis=1) for axis in (2, 3)]
    return np.tanh(np.stack(steps, axis=1) / EDGE)


def _unit(values: np.ndarray, name: str) -> np.ndarray:
    inside = values[..., _region(name)].reshape(len(values), -1)
    centred = inside - inside.mean(1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6)


def _describe(images: Sequence[Image.Image], names: Iterable[str]) -> np.ndarray:
    """A row per image, of a unit vector per name: a part by its outlines, a colour or a backdrop by its hues, and a
    hat by both."""
    edges = _edges(cells := _cells(images))

    def described(name: str) -> np.ndarray:
        if name == HAT:
            return np.hstack([_unit(cells, name), _unit(edges, name)]) / 2**0.5
        return _unit(edges if name in art.PARTS else cells, name)

    return np.hstack(list(map(described, names)))


class Slots(Detector):
    def detect(self, images: Sequence[Image.Image], subjects: Sequence[str]) -> list[list[Detection]]:
        def found(image: Image.Image) -> list[Detection]:
            square = image.width == image.height
            slots = [Detection(box, {side: 1.0}) for side, box in BOXES.items()]
            slots = [Detection(WHOLE, dict.fromkeys(subjects, 1.0))] if square else slots
            faces = _edges(_cells([crop(image, slot.box) for slot in slots]))[..., _region("eyes")]
            return list(compress(slots, faces.mean((1, 2)) > FACE_EDGES))

        return list(map(found, images))


class Looks(Embedder):
    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        return _describe(images, TRAITS)


class Backdrop(Embedder):
    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        slots = [im if im.width == im.height else crop(im, box) for im in images for box in BOXES.values()]
        return _describe(slots, ["style"]).reshape(len(images), -1)


def attributes(transcript: Transcript, images: Sequence[Image.Image]) -> list[float]:
    """The product of the similarities of what is borrowed. An item's target is only a side, so its source says which
    part to crop.

    Each is exp(-distance), not a cosine. A cosine is flat at a match, while the identity term still gains from the
    creature's own part, so the best reward would go to a blend of the two.
    """
    distance = np.zeros(len(images))
    for item in transcript.checklist:
        if (name := item.subject.removeprefix("the ")) in ATTRIBUTES and item.target in BOXES:
            wanted = _describe([transcript.references[item.images[0] - 1]], [name])
            seen = _describe([crop(image, BOXES[item.target]) for image in images], [name])
            distance += np.linalg.norm(seen - wanted, axis=1)
    return np.exp(-distance).tolist()
