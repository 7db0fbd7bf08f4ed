"""Section 7.3: detect each item's subject in the references and in the images, and take the cosine of the crops."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image
from scipy.optimize import linear_sum_assignment

from vacot_agent.checklist import WHOLE_IMAGE, Crop, Item
from vacot_agent.errors import BackendError
from vacot_agent.images import digest
from vacot_agent.rewards import findings
from vacot_agent.rewards.boxes import WHOLE, Box, Detection, crop
from vacot_agent.rewards.copying import copied, penalised, thumbnail
from vacot_agent.rewards.faces import person_in
from vacot_agent.rewards.findings import Finding
from vacot_agent.rewards.labels import is_place
from vacot_agent.rewards.protocols import Detector, Embedder
from vacot_agent.rewards.recipe import Recipe
from vacot_agent.rewards.scores import ItemScore
from vacot_agent.transcript import Transcript

CACHED_REFERENCES = 1024  # each takes about 50 kB an item


def _part(item: Item, phrase: str) -> str | None:
    whole = item.check_type == "style" or phrase.lower() in ("", WHOLE_IMAGE) or is_place(phrase)
    return None if whole else phrase


def source_phrase(item: Item) -> str | None:
    """What to look for in the item's references. None is the whole picture."""
    return _part(item, item.subject)


def target_phrase(item: Item) -> str | None:
    """What to look for in the generated image. None is the whole picture."""
    return _part(item, item.target)


def is_subject(item: Item) -> bool:
    """Whether it is the identity of a thing or a person, and not of a scene."""
    return item.check_type == "identity" and bool(source_phrase(item) if item.subject else target_phrase(item))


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
        self._cache: LRUCache[Hashable, dict[Item, View]] = LRUCache(CACHED_REFERENCES)

    def score(self, items: Sequence[Item], transcript: Transcript, images: Sequence[Image]) -> list[list[ItemScore]]:
        """Per image, one score per item."""
        views: dict[Item, Views] = {}
        for number, reference in enumerate(transcript.references, 1):
            for item, view in self._views(reference, [item for item in items if number in item.images]).items():
                views.setdefault(item, {})[number] = view
        found = self._candidates(images, [target_phrase(item) for item in views])
        scores = (self._score_image(views, image, each) for image, each in zip(images, found, strict=True))
        absent = {item: _not_in_reference(item) for item in items}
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
        scores = {item: _missing(item, views[item]) for item in views}
        for group in [rivals, *([item] for item in views if item not in rivals)]:
            for row, column in assign([table[item] for item in group]).items():
                item = group[row]
                scores[item] = self._found(item, views[item], image, found[column].box, table[item][column] or 0.0)
        return scores

    def _found(self, item: Item, views: Views, image: Image, box: Box, similarity: float) -> ItemScore:
        # A logo should be copied exactly, so an attribute is penalised only if the whole picture is a copy.
        region = WHOLE if item.check_type == "attribute" else box
        paste = max(copied(view.thumbnail, image, region) for view in views.values()) if self.copy_penalty else 0.0
        return ItemScore(
            item=item,
            status="found",
            value=penalised(similarity, self.copy_penalty * paste, self.identity.threshold),
            similarity=similarity,
            copied=paste,
            crops=[*_crops(views), Crop(box=box)],
            finding=self._judge(item, similarity),
        )

    def _judge(self, item: Item, similarity: float) -> Finding:
        """A cosine is a verdict only on a subject, and only where the recipe has a threshold for its embedder."""
        if not is_subject(item) or (limit := self.identity.fail_below) is None:
            return Finding()
        if similarity < limit:
            return Finding() if item.changes else findings.different(item, sure=True)
        return Finding() if person_in(item.subject) in ("one", "several") else findings.same(item)


def _missing(item: Item, views: Views) -> ItemScore:
    finding = findings.missing(item, sure=True) if is_subject(item) else Finding()
    return ItemScore(item=item, status="missing", value=0.0, crops=_crops(views), finding=finding)


def _not_in_reference(item: Item) -> ItemScore:
    finding = Finding(reason=f"the detector cannot find {item.source}")
    return ItemScore(item=item, status="not_in_reference", finding=finding)


def _crops(views: Views) -> list[Crop]:
    return [Crop(box=view.box, reference=number) for number, view in views.items()]


def assign(table: Sequence[Sequence[float | None]]) -> dict[int, int]:
    """A column for each row, none twice, with the largest sum. None marks a pair that is not allowed."""
    gains = np.array([[0.0 if cell is None else cell + 1e-6 for cell in row] for row in table], ndmin=2)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if gains[row, column] > 0}
