"""Equation 4: R = R_visual + R_text, with a user's own terms beside them."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from vacot_agent.checklist import Item, visual_items
from vacot_agent.errors import ConfigError
from vacot_agent.mentions import check_mentions
from vacot_agent.rewards.boxes import Detection
from vacot_agent.rewards.labels import is_lettering
from vacot_agent.rewards.protocols import IMPORT_STRING, Detector, Embedder, Term, import_object
from vacot_agent.rewards.recipe import RecipeSource, load_recipe
from vacot_agent.rewards.scores import ItemScore, Score
from vacot_agent.transcript import Transcript

if TYPE_CHECKING:  # these import SciPy and OpenCV, which a config must not wait for
    from vacot_agent.rewards.matching import Matcher
    from vacot_agent.rewards.subjects import SubjectMatcher

VISUAL_TERMS = ("identity", "attribute", "style")


def _make(name: str, base: type, pretrained: str, *arguments: Any) -> Any:
    """The user's own part if `name` is an import string, and otherwise ours with that checkpoint."""
    if not IMPORT_STRING.fullmatch(name):
        return import_object(f"vacot_agent.rewards.{pretrained}")(name, *arguments)
    part = import_object(name)()
    if not isinstance(part, base):
        raise ConfigError(f"{name} must make a vacot_agent.rewards.{base.__name__}, not a {type(part).__name__}")
    return part


class _NoDetector(Detector):
    def detect(self, images: Sequence[Image], subjects: Sequence[str]) -> list[list[Detection]]:
        return [[] for _ in images]

    def knows(self, subject: str) -> bool:
        return False


class Reward:
    """Making one is cheap. Each model loads when a checklist first needs it. It may be called from several threads."""

    def __init__(
        self, recipe: RecipeSource = "full", *, detector: Detector | None = None, embedder: Embedder | None = None
    ) -> None:
        self.recipe = load_recipe(recipe)
        self._detector, self._embedder = detector, embedder
        self._lock = threading.Lock()

    def check(self) -> None:
        """Load what every subject needs, so that a ConfigError comes now and not after the first images."""
        with self._lock:
            parts: list[object] = [*self._custom_terms.values(), *self._text_terms.values()]
            if "identity" in self.recipe.weights:
                parts += [self.detector, self.embedder]
                if self._subjects:
                    self._subjects.people.check()
            for part in parts:
                getattr(part, "network", None)

    def score(self, transcript: Transcript, images: Sequence[Image]) -> list[Score]:
        """One score per image, all under the transcript's prompt, references and checklist."""
        items = visual_items(transcript.checklist)
        for item in items:
            check_mentions(item.source, len(transcript.references), "the checklist")
        if not images:
            return []
        with self._lock:
            per_image = self._score_items(items, transcript, images)
            terms = {**self._text_terms, **self._custom_terms}
            values = {name: _run_term(name, term, transcript, images) for name, term in terms.items()}
        return [
            self._add_up(scores, {name: column[index] for name, column in values.items()})
            for index, scores in enumerate(per_image)
        ]

    def _score_items(self, items: list[Item], transcript: Transcript, images: Sequence[Image]) -> list[list[ItemScore]]:
        weights = self.recipe.weights
        methods = {item: self._method(item) if item.check_type in weights else None for item in items}
        scores = [
            {item: ItemScore(item=item, status="unmeasured" if item.check_type in weights else "off") for item in items}
            for _ in images
        ]
        for method in dict.fromkeys(filter(None, methods.values())):
            group = [item for item in methods if methods[item] is method]
            for known, new in zip(scores, method.score(group, transcript, images), strict=True):
                known.update(zip(group, new, strict=True))
        for item in methods:
            if (
                item.check_type == "attribute"
                and "attribute" in weights
                and is_lettering(item.subject)
                and self._subjects
            ):
                for known, image in zip(scores, images, strict=True):
                    known[item] = self._subjects.read_lettering(known[item], known.values(), transcript, image)
        return [[known[item] for item in items] for known in scores]

    def _method(self, item: Item) -> "Matcher | SubjectMatcher | None":
        from vacot_agent.rewards.matching import is_subject, source_phrase, target_phrase

        if item.check_type == "style":
            return self._styles
        if is_subject(item) and self._subjects:
            return self._subjects
        needs_detector = source_phrase(item) or target_phrase(item)
        return None if needs_detector and isinstance(self.detector, _NoDetector) else self._crops

    def _add_up(self, items: list[ItemScore], values: dict[str, float]) -> Score:
        """R_visual is the mean over the items scored, so a long checklist does not drown the prompt."""
        counted = [(score.item.check_type, score.value) for score in items if score.value is not None]
        visual: dict[str, float] = {}
        for check_type, value in counted:
            visual[check_type] = visual.get(check_type, 0.0) + value / len(counted)
        terms = {name: self.recipe.weights[name] * value for name, value in (visual | values).items()}
        return Score(total=sum(terms.values()), terms=terms, items=items)

    @cached_property
    def detector(self) -> Detector:
        identity, runtime = self.recipe.identity, self.recipe.runtime
        if identity.detector is None:
            return self._detector or _NoDetector()
        return self._detector or _make(
            identity.detector, Detector, "detectors:TransformersDetector", runtime, identity.box_threshold
        )

    @cached_property
    def embedder(self) -> Embedder:
        return self._embedder or _make(self.recipe.identity.embedder, Embedder, "embedders:Dino", self.recipe.runtime)

    @cached_property
    def _subjects(self) -> "SubjectMatcher | None":
        """Patches are matched with DINOv2-small. Another embedder, or a user's own detector, compares crops."""
        own_detector = self._detector or IMPORT_STRING.fullmatch(self.recipe.identity.detector or "")
        embedder: Any = self.embedder
        if own_detector or not getattr(embedder, "matches_patches", False):
            return None
        from vacot_agent.rewards.subjects import SubjectMatcher

        return SubjectMatcher(embedder.describe, self.detector if self.recipe.identity.detector else None, self.recipe)

    @cached_property
    def _crops(self) -> "Matcher":
        from vacot_agent.rewards.matching import Matcher

        return Matcher(self.detector, self.embedder, self.recipe)

    @cached_property
    def _styles(self) -> "Matcher":
        from vacot_agent.rewards.matching import Matcher

        embedder = _make(self.recipe.style.model, Embedder, "embedders:Csd", self.recipe.runtime)
        return Matcher(self.detector, embedder, self.recipe)

    @cached_property
    def _text_terms(self) -> dict[str, Term]:
        recipe = self.recipe
        terms: dict[str, Term] = {}
        if recipe.clip.weight:
            from vacot_agent.rewards.text import ClipScore

            terms["clip"] = ClipScore(recipe.clip.model, recipe.runtime)
        if recipe.pickscore.weight:
            from vacot_agent.rewards.text import PickScore

            terms["pickscore"] = PickScore(recipe.pickscore.model, recipe.runtime, recipe.pickscore.processor)
        return terms

    @cached_property
    def _custom_terms(self) -> dict[str, Term]:
        return {name: import_object(term.function) for name, term in self.recipe.custom.items() if term.weight}


def _run_term(name: str, term: Term, transcript: Transcript, images: Sequence[Image]) -> list[float]:
    returned = term(transcript, images)
    try:
        return [float(value) for value, _ in zip(returned, images, strict=True)]
    except (TypeError, ValueError):
        raise ConfigError(f"the term {name!r} must return one number for each of the {len(images)} images") from None
