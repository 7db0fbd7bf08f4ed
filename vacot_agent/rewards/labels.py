"""What a phrase names: its head noun, its kind, and a detector's labels for it."""

import re
from collections.abc import Iterable

_QUALIFIER = re.compile(r"\s(?:in|on|at|of|with|from|by|near|next|behind|under|that|who|which|wearing|holding)\b|[,(]")
_PEOPLE = {"man", "woman", "men", "women", "people", "boy", "girl", "child", "children", "kid", "baby", "lady", "guy"}


UNNAMED = "the main subject"  # of a reference that neither the prompt nor the plan describes


def any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(words.split())})\b")


COLOUR = any_word(
    """red orange yellow green blue purple violet pink brown black white gr[ae]y gold(?:en)? silver teal turquoise cyan
    magenta beige navy crimson"""
)
_PLACE = any_word(
    r"""scene(?:ry)? background backdrop setting environment surroundings landscape location place \w*room interior
    kitchen office studio hall(?:way)? street road alley city(?:scape)? town village beach coast forest woods jungle
    park garden yard field meadow desert mountains valley lake river sea ocean sky(?:line)?
    caf[eé] restaurant library"""
)
_WORN = any_word(
    r"""hat cap beanie helmet crown \w*glasses \w*shirt blouse top sweater hoodie jacket coat suit dress gown skirt
    jeans trousers pants shorts uniform outfit costume cloth(?:es|ing) scarf tie necklace earrings hair(?:style|cut)?"""
)
_CARRIED = any_word(r"\w*bag backpack purse watch shoes? sneakers? boots? guitar umbrella phone cup mug bottle book")
_LETTERING = any_word(r"lettering text writing words? inscription slogan logo label")
_IMITATION = any_word("toy plush stuffed model miniature lego rc")


def is_place(phrase: str) -> bool:
    return bool(_PLACE.fullmatch(head_noun(phrase)))


def is_worn(phrase: str) -> bool:
    return bool(_WORN.fullmatch(head_noun(phrase)))


def is_carried(phrase: str) -> bool:
    return bool(_CARRIED.fullmatch(head_noun(phrase)))


def is_lettering(phrase: str) -> bool:
    return bool(_LETTERING.fullmatch(head_noun(phrase)))


def head_noun(phrase: str) -> str:
    """The word that says what it is: 'backpack' in 'the dog backpack with straps'."""
    words = re.findall(r"\w+", _QUALIFIER.split(phrase.lower())[0])
    return words[-1] if words else ""


def labels_for(subject: str, labels: Iterable[str]) -> set[str]:
    head = head_noun(subject)
    if head and _IMITATION.search(subject.lower().partition(head)[0]):
        return set()  # a detector that knows cars would find a real one
    nouns = {head, head.removesuffix("s"), head.removesuffix("es"), "person" if head in _PEOPLE else head}
    return {label for label in labels if head_noun(label) in nouns}
