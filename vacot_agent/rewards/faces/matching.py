"""Which face in an image belongs to which checklist item, and whether it is the reference's person."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from vacot_agent.checklist import Item
from vacot_agent.errors import ConfigError
from vacot_agent.images import digest
from vacot_agent.rewards.boxes import Box
from vacot_agent.rewards.faces.model import Face, FaceModel, FaceSettings
from vacot_agent.rewards.faces.phrases import person_in, side_in
from vacot_agent.rewards.protocols import IMPORT_STRING, import_object

MOST_FACES = 16  # only the largest in a picture are embedded
USABLE_WIDTH, CLEAR_WIDTH = 32, 48  # in pixels
USABLE_CONFIDENCE, CLEAR_CONFIDENCE = 0.8, 0.9
PROFILE_BELOW = 0.25  # the distance between the eyes over the face's width, which is about 0.47 from the front
BYSTANDER_BELOW = 0.6  # a face's width over that of the largest face
PORTRAIT_ABOVE = 0.1  # a face's width over the picture's shorter side

Status = Literal["same", "different", "not_a_person", "no_face_in_reference", "no_face_in_image"]


@dataclass(frozen=True)
class FaceMatch:
    """Only `same` and `different` are verdicts. After any other status, the caller falls back on the general method."""

    status: Status
    reason: str = ""
    sure: bool = False  # a plain view of another person; or, for `same`, no doubt about who in the reference is meant
    similarity: float | None = None  # the cosine
    value: float | None = None  # the cosine on one scale for all models: from 0 to 1, with the threshold at 0.5
    box: Box | None = None
    reference: int | None = None  # counted from 1
    reference_box: Box | None = None


@dataclass(frozen=True, eq=False)
class _Seen:
    """A face that was found, with what is needed to compare it."""

    face: Face
    width: float  # in pixels
    clear: bool  # large, frontal and surely human
    embedding: np.ndarray | None  # of unit length; None if the face is too small or doubtful to use


@dataclass(frozen=True)
class _Person:
    """Someone to look for: the reference faces that may be theirs, each with its image's number."""

    faces: tuple[tuple[int, _Seen], ...]
    ambiguous: str = ""  # the phrase, if the faces are different people and it does not say which is meant


class FaceMatcher:
    """Making one is cheap, and the model loads on first use. It may be called from several threads."""

    def __init__(self, settings: FaceSettings | None = None, model: FaceModel | None = None) -> None:
        self.settings, self._given = settings or FaceSettings(), model
        self._pictures: LRUCache[str, list[_Seen]] = LRUCache(256)
        self._lock = threading.Lock()

    @cached_property
    def model(self) -> FaceModel:
        """Raises a ConfigError if the model cannot be had."""
        if self._given:
            return self._given
        if not IMPORT_STRING.fullmatch(name := self.settings.model):
            from vacot_agent.rewards.faces.opencv import OpenCVFaces

            return OpenCVFaces(self.settings.detector, name)
        if not isinstance(model := import_object(name)(), FaceModel):
            raise ConfigError(f"{name} must make a {__package__}.FaceModel, not a {type(model).__name__}")
        return model

    @cached_property
    def thresholds(self) -> tuple[float, float]:
        """The cosine from which a face is the same person, and that under which it surely is not."""
        same, other = self.settings.same_above, self.settings.other_below
        same = self.model.same_above if same is None else same
        return same, min(same, self.model.other_below if other is None else other)

    def compare(self, items: Sequence[Item], references: Sequence[Image], image: Image) -> list[FaceMatch]:
        """One match for each item. The model is not loaded unless some item may be a person."""
        with self._lock:
            wanted = [self._people(item, references) for item in items]
            people = list(dict.fromkeys(person for group in wanted for person in group or ()))
            matches = self._match(people, self._faces(image)) if people else {}
        return [_for_item(item, group, matches) for item, group in zip(items, wanted, strict=True)]

    def _faces(self, image: Image) -> list[_Seen]:
        """Largest first."""
        if (key := digest(image)) not in self._pictures:
            faces = sorted(self.model.detect(image), key=lambda face: -_width(face, image))[:MOST_FACES]
            usable = [f for f in faces if _width(f, image) >= USABLE_WIDTH and f.confidence >= USABLE_CONFIDENCE]
            rows = np.asarray(self.model.embed(image, usable), dtype=float) if usable else ()
            units = {face: row / (np.linalg.norm(row) or 1) for face, row in zip(usable, rows, strict=True)}
            self._pictures[key] = [_Seen(f, _width(f, image), _is_clear(f, image), units.get(f)) for f in faces]
        return self._pictures[key]

    def _people(self, item: Item, references: Sequence[Image]) -> list[_Person] | None:
        """Who an item is about. The list is empty for a person whose face does not show, and None for a thing."""
        kind = person_in(item.subject) if item.check_type == "identity" else None
        if kind is None:
            return None
        photos = []
        for number in item.images:
            faces = _subjects(self._faces(references[number - 1]), side_in(item.subject))
            if kind == "maybe":
                least = PORTRAIT_ABOVE * min(references[number - 1].size)
                faces = [seen for seen in faces if seen.clear and seen.width >= least]
            photos.append([(number, seen) for seen in faces])
        if not any(photos):
            return None if kind == "maybe" else []
        if kind == "several":
            return [_Person((face,)) for face in max(photos, key=len)]
        alone = tuple(faces[0] for faces in photos if len(faces) == 1)
        return [_Person(alone) if alone else _Person(tuple(face for faces in photos for face in faces), item.source)]

    def _match(self, people: list[_Person], found: list[_Seen]) -> dict[_Person, FaceMatch]:
        assigned = _assign(people, found)
        recognised = {seen for cosine, _, seen in assigned.values() if cosine >= self.thresholds[0]}
        others = [seen for seen in found if seen not in recognised]
        # Any unrecognised face in the foreground that is hard to read may yet be the right person.
        plain = all(seen.clear for seen in others if seen.width >= BYSTANDER_BELOW * others[0].width)
        # Of two items that share a photo's faces, either may be the one that is wrong.
        shared = Counter(person.faces for person in people)
        return {p: self._verdict(p, *pair, plain and shared[p.faces] == 1) for p, pair in assigned.items()}

    def _verdict(
        self, person: _Person, cosine: float, source: tuple[int, _Seen], seen: _Seen, plain: bool
    ) -> FaceMatch:
        (same_above, other_below), (number, reference) = self.thresholds, source
        same = cosine >= same_above
        sure = not person.ambiguous if same else cosine < other_below and plain and reference.clear
        figures = f"similarity {cosine:.3f}, {'at least' if same else 'under'} {same_above:.3f}"
        whose = f"one of those in image_{number}" if person.ambiguous else f"the one in image_{number}"
        return FaceMatch(
            status="same" if same else "different",
            reason=f"the face is {'' if same else 'not '}{whose} ({figures})",
            sure=sure,
            similarity=cosine,
            value=float(np.interp(cosine, [min(2 * other_below - same_above, same_above), same_above, 1], [0, 0.5, 1])),
            box=seen.face.box,
            reference=number,
            reference_box=reference.face.box,
        )


def _width(face: Face, image: Image) -> float:
    return (face.box[2] - face.box[0]) * image.width


def _is_clear(face: Face, image: Image) -> bool:
    width = _width(face, image)
    eyes = math.dist(*np.multiply(face.landmarks[:2], image.size)) if face.landmarks else width
    return width >= CLEAR_WIDTH and face.confidence >= CLEAR_CONFIDENCE and eyes >= PROFILE_BELOW * width


def _subjects(faces: list[_Seen], side: str | None) -> list[_Seen]:
    """The faces that a photo is of: not a bystander's, nor a pet's beside a surely human one."""
    human = [seen for seen in faces if seen.face.confidence >= CLEAR_CONFIDENCE] or faces
    main = [seen for seen in human if seen.embedding is not None and seen.width >= BYSTANDER_BELOW * human[0].width]
    if side and main:
        return [(min if side == "left" else max)(main, key=lambda seen: seen.face.box[0])]
    return main


def _assign(people: list[_Person], found: list[_Seen]) -> dict[_Person, tuple[float, tuple[int, _Seen], _Seen]]:
    """One to one, closest pair first. Maximising the sum instead could trade a right match for two middling ones."""
    pairs = [
        (float(source[1].embedding @ seen.embedding), person, source, seen)
        for person in people
        for source, seen in product(person.faces, found)
        if source[1].embedding is not None and seen.embedding is not None
    ]
    assigned: dict[_Person, tuple[float, tuple[int, _Seen], _Seen]] = {}
    for cosine, person, source, seen in sorted(pairs, key=lambda pair: -pair[0]):
        if person not in assigned and not any(source == s or seen is f for _, s, f in assigned.values()):
            assigned[person] = cosine, source, seen
    return assigned


def _for_item(item: Item, people: list[_Person] | None, matches: dict[_Person, FaceMatch]) -> FaceMatch:
    """An item about several people is as good as its worst match."""
    if people is None:
        return FaceMatch("not_a_person")
    if not people:
        return FaceMatch("no_face_in_reference", f"{item.source} shows no face that can be compared")
    made = [matches[person] for person in people if person in matches]
    if len(made) < len(people) and all(match.status == "same" for match in made):
        return FaceMatch("no_face_in_image", f"the image shows no face that can be compared with {item.source}")
    return min(made, key=lambda match: match.similarity or 0)
