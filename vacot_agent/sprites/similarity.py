"""The paper's reward at this world's scale: find a subject, crop it, and compare the crop with the reference's.

It knows where things are, as a detector would, and nothing of what they may look like. So the checker, which matches
drawings, is an independent judge of it. `rewards/sprites.yaml` puts these parts together.
"""

from collections.abc import Sequence
from functools import cache
from itertools import compress

import numpy as np
from PIL import Image

from vacot_agent.checklist import Item
from vacot_agent.rewards import Detection, Detector, Embedder
from vacot_agent.rewards.boxes import WHOLE, crop
from vacot_agent.sprites import art
from vacot_agent.sprites.prompts import ATTRIBUTES, HAT
from vacot_agent.sprites.world import DRAWINGS, GRID, SIDES, TRAITS, changed_by, ink_map
from vacot_agent.transcript import Transcript

BOXES = dict(zip(SIDES, [(0.0, 0.0, 0.5, 1.0), (0.5, 0.0, 1.0, 1.0)], strict=True))
EDGE = 0.35  # a step in colour this large counts nearly in full, so that outlines compare across palettes
FACE_EDGES = 0.15  # a backdrop has fewer than this where the eyes would be


@cache
def _region(name: str) -> np.ndarray:
    """(GRID, GRID): the cells that a part can change. For `colour` the bare body, and for `style` all the rest."""
    if name in DRAWINGS:
        return changed_by(name)
    bare = ink_map([art.TORSO]) == ord("o") if name == "colour" else ink_map([art.TORSO, art.STAND]) == 0
    return bare & ~np.any(list(map(_region, DRAWINGS)), axis=0)


@cache
def _borders(name: str) -> np.ndarray:
    """(2, GRID, GRID): the edges that only this part can move, so that a neighbour's likeness does not count for it."""

    def touching(part: str) -> np.ndarray:
        return np.stack([_region(part) | np.roll(_region(part), -1, axis) for axis in (0, 1)])

    return touching(name) & ~np.any([touching(other) for other in DRAWINGS if other != name], axis=0)


def _cells(images: Sequence[Image.Image]) -> np.ndarray:
    """(images, 3, GRID, GRID)"""
    small = np.array([np.asarray(image.resize((GRID, GRID), Image.Resampling.BOX)) for image in images])
    return small.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def _edges(cells: np.ndarray) -> np.ndarray:
    """(images, 2, GRID, GRID): how sharply the colour changes downwards and to the right."""
    steps = [np.linalg.norm(np.roll(cells, -1, axis) - cells, axis=1) for axis in (2, 3)]
    return np.tanh(np.stack(steps, axis=1) / EDGE)


def _unit(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6)


def _hues(cells: np.ndarray, name: str) -> np.ndarray:
    return _unit(cells[..., _region(name)].reshape(len(cells), -1))


def _describe(cells: np.ndarray, edges: np.ndarray, name: str) -> np.ndarray:
    """A unit vector per image: a part by its outlines, the colour by its hues, and a hat by both."""
    if name == "colour":
        return _hues(cells, name)
    outlines = _unit(edges[:, _borders(name)])
    return np.hstack([_hues(cells, name), outlines]) / 2**0.5 if name == HAT else outlines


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
        cells = _cells(images)
        edges = _edges(cells)
        return np.hstack([_describe(cells, edges, trait) for trait in TRAITS])


class Backdrop(Embedder):
    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        slots = [im if im.width == im.height else crop(im, box) for im in images for box in BOXES.values()]
        return _hues(_cells(slots), "style").reshape(len(images), -1)


def _compared(item: Item) -> list[str]:
    """The parts that an item asks for: one that is borrowed, or all that a creature keeps."""
    if item.check_type == "identity":
        return [trait for trait in TRAITS if trait not in item.changes.split()]
    return [name for name in ATTRIBUTES if item.subject == f"the {name}"]


def _distance(cells: np.ndarray, edges: np.ndarray, name: str) -> np.ndarray:
    """From the first image's part to each other's: about 1 between two values of a trait."""
    if name == "colour":  # not by hue alone, or it would be free to fade
        return np.linalg.norm((cells[1:] - cells[0])[..., _region(name)], axis=1).mean(1) / EDGE
    described = _describe(cells, edges, name)
    return np.linalg.norm(described[1:] - described[0], axis=1)


def parts(transcript: Transcript, images: Sequence[Image.Image]) -> list[float]:
    """The mean similarity of every part to the same part of its source. Kept and borrowed parts count alike, or a
    policy learns to borrow the mouth along with the eyes.

    A similarity is exp(-distance). A cosine is flat at a match, so it would hardly tell a match from a blend.
    """
    similarities = []
    for item in transcript.checklist:
        if box := BOXES.get(item.target):
            cells = _cells([transcript.references[item.images[0] - 1], *(crop(image, box) for image in images)])
            edges = _edges(cells)
            similarities += [np.exp(-_distance(cells, edges, name)) for name in _compared(item)]
    return np.mean(similarities or [np.zeros(len(images))], axis=0).tolist()
