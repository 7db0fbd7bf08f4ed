"""What a person's instruction does to the checklist. A model proposes, and the instruction's own words must agree."""

import re
from collections.abc import Sequence

from vacot_agent.checklist import SCENE, Item
from vacot_agent.layouts.replies import Effect
from vacot_agent.mentions import mentioned_images, normalize_mentions, strip_mentions

# Asked about after the real checks. No instruction contradicts it, so a model that says one does is guessing.
CONTROL = "the result is an image"
LONGEST_CHANGES = 500  # as in `Item`

_COMMON = re.compile(
    r"an?|the|this|that|it|its|is|are|be|of|on|in|to|at|by|for|from|with|and|or|not?|as|into|more|less|very|please"
    r"|make|add|put|give|change|turn|remove|replace|keep|should|image|picture|whole|main"
)
_POINTS_BACK = re.compile(r"\b(?:it|its|them|their|him|his|her|that|instead|actually|undo|again|back)\b")
_ABOUT_STYLE = re.compile(
    r"styl|paint|watercolou?r|sketch|draw|cartoon|anime|comic|photo|realis|render|pixel|palette|monochrom"
    r"|black.and.white|gr[ae]yscale|sepia|pencil|\b(?:ink|oil|3d|art)\b"
)
_ABOUT_SCENE = re.compile(r"background|backdrop|setting|place|location|surroundings")
_REMOVAL = r"remove|delete|erase|drop|lose|replace|swap|rid of|take (?:out|away)|leave out|instead of|without|no"
_PREPOSITION = r"from|with|for|of|on|in|by|to|and|but|near|behind|beside|under|around"


def amend_items(items: Sequence[Item], effects: Sequence[Effect], instruction: str) -> list[Item]:
    """`effects` has the model's answer for each item, and then for the control."""
    text = " ".join(normalize_mentions(instruction).split())
    *effects, control = effects
    if control != "unaffected":  # nothing is dropped, but a subject that the person names may change as they ask
        return [
            _changed(item, text) if item.check_type == "identity" and _names(text, item) else item for item in items
        ]
    latest = next((item for item in reversed(items) if item.check_type == "prompt"), None)
    subjects = [item for item in items if item.check_type == "identity"]
    flagged = [item for item, effect in zip(items, effects, strict=True) if effect != "unaffected"]
    # "Make it blue", or "the cup" for a mug, names no subject. The model is then believed if it picks just one.
    meant = [item for item in subjects if _names(text, item)] or _only([item for item in subjects if item in flagged])

    def amended(item: Item, effect: Effect) -> Item | None:
        if item not in flagged:
            return item
        if item.check_type == "identity":
            gone = effect == "removed" and _removes(text, item)
            return item if item not in meant else None if gone else _changed(item, text)
        points_back = _POINTS_BACK.search(text.lower()) and not any(_names(text, subject) for subject in subjects)
        follows = (
            item == latest if item.check_type == "prompt" else item.check_type == "attribute" and len(flagged) == 1
        )
        return None if _names(text, item) or (points_back and follows) else item

    return [kept for item, effect in zip(items, effects, strict=True) if (kept := amended(item, effect))]


def _only(items: list[Item]) -> list[Item]:
    return items if len(items) == 1 else []


def _stems(text: str) -> list[str]:
    words = re.findall(r"[^\W_]{2,}", strip_mentions(text).lower().replace("colour", "color"))
    return [word.removesuffix("s") for word in words if not _COMMON.fullmatch(word)]


def _names(text: str, item: Item) -> bool:
    """Whether an instruction speaks of what an item is about."""
    topic = _ABOUT_STYLE if item.check_type == "style" else _ABOUT_SCENE if item.subject == SCENE else None
    return bool(
        set(_stems(text)) & set(_stems(item.source))
        or set(mentioned_images(text)) & set(item.images)
        or (topic and topic.search(text.lower()))
    )


def _removes(text: str, item: Item) -> bool:
    """Whether the subject itself is to go. It stays in "remove the dog's hat" and "replace the cat with the dog"."""
    names = [*map(re.escape, _stems(item.subject)), *(f"image_{number}" for number in item.images)]
    names += [_ABOUT_SCENE.pattern] if item.subject == SCENE else []
    subject = rf"(?:(?!(?:{_PREPOSITION})\b)[\w-]+ ){{0,4}}?(?:{'|'.join(names)})s?"
    ends = rf"(?= ?(?:$|[,.;!]|(?:{_PREPOSITION}|entirely|completely|altogether|please|too)\b))"
    forms = (
        rf"\b(?:{_REMOVAL}) {subject}{ends}",
        rf"\b(?:turn|change|make|take) {subject} (?:into|to an?|for an?|an?|out|away|disappear)\b",
        rf"\b(?:{'|'.join(names)})s? (?:should|must) (?:go|be (?:removed|replaced|gone))\b",
    )
    return any(re.search(form, text.lower()) for form in forms)


def _changed(item: Item, instruction: str) -> Item:
    """The change is put in the person's own words, so that a model cannot widen it."""
    change = f'the change "{instruction[: LONGEST_CHANGES - 20]}"'
    both = f"{item.changes}, and {change}" if item.changes else change
    changes = item.changes if change in item.changes else both if len(both) <= LONGEST_CHANGES else change
    return Item(**dict(item) | {"changes": changes})
