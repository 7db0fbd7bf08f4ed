"""Section 7.3: find each item's subject in the references and in the images, and compare the crops."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from vacot_agent.checklist import SCENE, WHOLE_IMAGE, Crop, Item
from vacot_agent.errors import BackendError, require
from vacot_agent.images import digest
from vacot_agent.rewards.boxes import WHOLE, Box, Detection, crop
from vacot_agent.rewards.copying import copied, thumbnail
from vacot_agent.rewards.protocols import Detector, Embedder
from vacot_agent.rewards.recipe import Recipe
from vacot_agent.rewards.scores import ItemScore

CACHED_REFERENCES = 1024  # each takes about 50 kB an item
_WHOLE_PICTURE = ("", SCENE, WHOLE_IMAGE)


def source_phrase(item: Item) -> str | None:
    """What to look for in the item's references. None is the whole picture."""
    return None if item.check_type == "style" or item.subject.lower() in _WHOLE_PICTURE else item.subject


def target_phrase(item: Item) -> str | None:
    """What to look for in the generated image. None is the whole picture."""
    phrase = item.target
    return None if item.check_type == "style" or phrase.lower() in _WHOLE_PICTURE else phrase


@dataclass(frozen=True)
class View:
    """A subject as one reference shows it."""

    box: Box
    embedding: np.ndarray
    thumbnail: Image


@dataclass(frozen=True)
class Candidate:
    """An object in a generated image, or the whole of it."""

    box: Box
    embedding: np.ndarray
    subjects: Mapping[str, float] | None  # None for the whole picture


Views = dict[int, View]  # by reference number


class Matcher:
    def __init__(self, detector: Detector, embedder: Embedder, recipe: Recipe) -> None:
        self.detector = detector
        self.embedder = embedder
        self.identity = recipe.identity
        self.copy_penalty = recipe.copy_penalty
        self._cache: OrderedDict[Hashable, dict[Item, View]] = OrderedDict()

    def score(
        self, items: Sequence[Item], references: Sequence[Image], images: Sequence[Image]
    ) -> list[list[ItemScore]]:
        """Per image, one score per item."""
        views: dict[Item, Views] = {}
        for number, reference in enumerate(references, 1):
            for item, view in self._views(reference, [item for item in items if number in item.images]).items():
                views.setdefault(item, {})[number] = view
        found = self._candidates(images, [target_phrase(item) for item in views])
        scores = (self._score_image(views, image, each) for image, each in zip(images, found, strict=True))
        absent = {item: ItemScore(item=item, status="not_in_reference") for item in items}
        return [[each.get(item, absent[item]) for item in items] for each in scores]

    def _embed(self, crops: Sequence[Image]) -> np.ndarray:
        if not crops:
            return np.empty((0, 0))
        rows = np.asarray(self.embedder.embed(crops)).astype(np.float64)
        if not np.isfinite(rows).all():
            raise BackendError("the reward's embedder returned numbers that are not finite")
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)

    def _views(self, reference: Image, items: Sequence[Item]) -> dict[Item, View]:
        if not items:
            return {}
        key = digest(reference), tuple(items)
        if key not in self._cache:
            boxes = self._locate(reference, items)
            crops = [crop(reference, box) for box in boxes.values()]
            self._cache[key] = {
                item: View(box, embedding, thumbnail(reference if item.check_type == "attribute" else part))
                for (item, box), part, embedding in zip(boxes.items(), crops, self._embed(crops), strict=True)
            }
        self._cache.move_to_end(key)
        if len(self._cache) > CACHED_REFERENCES:
            self._cache.popitem(last=False)
        return self._cache[key]

    def _locate(self, reference: Image, items: Sequence[Item]) -> dict[Item, Box]:
        """Each item's box in one reference. Two subjects do not share a box, but an attribute may share one."""
        phrases = {item: phrase for item in items if (phrase := source_phrase(item))}
        boxes = {item: WHOLE for item in items if item not in phrases}
        objects = self.detector.detect([reference], list(dict.fromkeys(phrases.values())))[0] if phrases else []
        owners: dict[Box, str] = {}
        for item, phrase in sorted(phrases.items(), key=lambda pair: not self.detector.knows(pair[1])):
            exclusive = item.check_type == "identity"
            free = [one for one in objects if not exclusive or owners.get(one.box, phrase) == phrase]
            if box := self._choose(free, phrase):
                boxes[item] = box
                if exclusive:
                    owners[box] = phrase
        return boxes

    def _choose(self, objects: Sequence[Detection], phrase: str) -> Box | None:
        """The checklist says that the subject is there, so the faintest name is believed."""
        if self.detector.knows(phrase):
            named = [one for one in objects if phrase in one.subjects]
            return max(named, key=lambda one: one.subjects[phrase]).box if named else None
        return max(objects, key=lambda one: one.prominence).box if objects else WHOLE

    def _candidates(self, images: Sequence[Image], targets: Sequence[str | None]) -> list[list[Candidate]]:
        phrases = list(dict.fromkeys(filter(None, targets)))
        found = self.detector.detect(images, phrases) if phrases else [[] for _ in images]
        if not all(map(self.detector.knows, phrases)):
            found = [objects or [Detection(WHOLE)] for objects in found]
        whole = [(WHOLE, None)] if None in targets else []
        regions = [[*((one.box, one.subjects) for one in objects), *whole] for objects in found]
        crops = [crop(image, box) for image, each in zip(images, regions, strict=True) for box, _ in each]
        embeddings = iter(self._embed(crops))
        return [[Candidate(box, next(embeddings), subjects) for box, subjects in each] for each in regions]

    def _similarity(self, item: Item, views: Views, candidate: Candidate) -> float | None:
        """The cosine to the nearest view, or None if this candidate cannot be the item's target."""
        cosine = float(np.clip(max(view.embedding @ candidate.embedding for view in views.values()), 0, 1))
        phrase = target_phrase(item)
        if phrase is None or candidate.subjects is None:
            return cosine if phrase is None and candidate.subjects is None else None
        named = candidate.subjects.get(phrase, -1) >= self.identity.box_threshold
        return cosine if named or cosine >= self.identity.recognise_above else None

    def _score_image(self, views: dict[Item, Views], image: Image, found: list[Candidate]) -> dict[Item, ItemScore]:
        table = {item: [self._similarity(item, views[item], one) for one in found] for item in views}
        rivals = [item for item in views if item.check_type == "identity" and target_phrase(item)]
        scores = {item: ItemScore(item=item, status="missing", value=0.0, crops=_crops(views[item])) for item in views}
        for group in [rivals, *([item] for item in views if item not in rivals)]:
            for row, column in assign([table[item] for item in group]).items():
                item = group[row]
                scores[item] = self._found(item, views[item], image, found[column].box, table[item][column] or 0.0)
        return scores

    def _found(self, item: Item, views: Views, image: Image, box: Box, similarity: float) -> ItemScore:
        # A logo should be copied exactly, so an attribute is penalised only if the whole picture is a copy.
        region = WHOLE if item.check_type == "attribute" else box
        paste = max(copied(view.thumbnail, image, region) for view in views.values()) if self.copy_penalty else 0.0
        value, crops = similarity * (1 - self.copy_penalty * paste), [*_crops(views), Crop(box=box)]
        return ItemScore(item=item, status="found", value=value, similarity=similarity, copied=paste, crops=crops)


def _crops(views: Views) -> list[Crop]:
    return [Crop(box=view.box, reference=number) for number, view in views.items()]


def assign(table: Sequence[Sequence[float | None]]) -> dict[int, int]:
    """A column for each row, none twice, with the largest sum. None marks a pair that is not allowed."""
    gains = np.array([[0.0 if cell is None else cell + 1e-6 for cell in row] for row in table], ndmin=2)
    rows, columns = require("scipy.optimize", "rewards").linear_sum_assignment(gains, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if gains[row, column] > 0}
