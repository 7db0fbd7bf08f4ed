"""The words of an instruction, such as "make left red horns; make right hat crown gold; make style sea".

That is how the checker writes them. People may also write "Please give the left one a gold crown."
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from vacot_agent.errors import RequestError
from vacot_agent.sprites import art
from vacot_agent.sprites.world import SIDES, TRAITS

EXAMPLES = "'make left red', 'make right horns happy', 'make left hat crown gold', 'make left bare' or 'make style sea'"
STYLE, SLOT, BARE = "style", "slot", "bare"
HAT_ASPECTS = {"hat shape": tuple(art.HATS), "hat colour": tuple(art.HAT_COLOURS)}
# Every aspect that an instruction can set, with its values, in the order in which they are written.
ASPECTS = {SLOT: ("filled", "empty"), **TRAITS, **HAT_ASPECTS, BARE: (BARE,), STYLE: tuple(art.STYLES)}

_PHRASE_END = re.compile(r"[;,.!\n]|\b(?:and|with|then)\b")
_NO_HAT = re.compile(r"\b(?:remove|take off|no|without)\b(.*)\bhat\b")
_SYNONYMS = {"color": "colour", "background": STYLE, "backdrop": STYLE, "smiling": "smile", "laughing": "laugh"}
_VERBS = {"make", "turn", "paint", "give", "change", "set", "put", "add", "use", "have", "wear", "be"}
_FILLERS = _VERBS | {"please", "now", "the", "a", "an", "one", "creature", "it", "its", "on", "of", "to", "into"}


class Wish(NamedTuple):
    """One value that an instruction asks for."""

    place: str  # a side, or STYLE
    aspect: str
    value: str

    @property
    def about_hat(self) -> bool:
        return self.aspect in (*HAT_ASPECTS, BARE)

    def replaces(self, other: "Wish") -> bool:
        both_hats = self.about_hat and other.about_hat and BARE in (self.aspect, other.aspect)
        return self.place == other.place and (self.aspect == other.aspect or both_hats)


Instruction = tuple[Wish, ...]


def in_order(wishes: Iterable[Wish]) -> Instruction:
    return tuple(sorted(wishes, key=lambda wish: (wish.place, list(ASPECTS).index(wish.aspect))))


def clauses(instruction: Instruction) -> list[tuple[str, list[Wish]]]:
    """Its wishes, under the words that come after "make": "left", "left hat" or "style"."""

    def kind(wish: Wish) -> tuple[str, str]:
        return wish.place + " hat" * (wish.aspect in HAT_ASPECTS), wish.aspect if wish.aspect in (SLOT, BARE) else ""

    return [(heading, list(wishes)) for (heading, _), wishes in groupby(instruction, kind)]


def write_instruction(instruction: Instruction) -> str:
    return "; ".join(f"make {heading} {' '.join(w.value for w in wishes)}" for heading, wishes in clauses(instruction))


def parse_instruction(text: str, sides: Sequence[str]) -> Instruction:
    """`sides` are those with a creature. Where there is just one, the instruction need not name it."""
    wishes: list[Wish] = []
    side = sides[0] if len(sides) == 1 else None
    try:
        for words in filter(None, map(_words, _PHRASE_END.split(text.lower()))):
            side = next((word for word in words if word in SIDES), side)
            wishes = list(dict.fromkeys(wishes + _parse_phrase(words, side)))
        _check_possible(wishes, sides)
    except ValueError as error:
        raise RequestError(
            f"{text[:80]!r} is not in the sprites' language ({error}): write it like {EXAMPLES}"
        ) from None
    return in_order(wishes)


def _words(phrase: str) -> list[str]:
    words = re.sub(r"['\u2019]s\b", "", _NO_HAT.sub(rf"\1 {BARE}", phrase)).split()
    return [_SYNONYMS.get(word, word) for word in words if word not in _FILLERS]


def _parse_phrase(words: list[str], side: str | None) -> list[Wish]:
    """A phrase is about the style, or a hat, or a creature itself. In "left red hat" the colour is the hat's."""
    if {STYLE, *art.STYLES} & set(words):
        place, aspects = STYLE, [STYLE]
    elif side is None:
        place, aspects = "", list(ASPECTS)
    else:
        place, aspects = side, list(HAT_ASPECTS) if {"hat", *art.HATS} & set(words) else [SLOT, *TRAITS, BARE]
    aspect_of = {value: aspect for aspect in aspects for value in ASPECTS[aspect]}
    wishes = [Wish(place, aspect_of[word], word) for word in words if word in aspect_of]
    names = {name for wish in wishes for name in wish.aspect.split()}  # "ears" may stand beside "cat"
    if "colour" in {wish.aspect for wish in wishes}:
        names = {"colour"}  # but not beside "red", which is the colour of a whole creature
    unknown = [word for word in words if word not in {*aspect_of, *names, place}]
    if unknown or not wishes:
        word = next((word for word in unknown if word not in (*ASPECTS, "hat")), [*unknown, *words][0])
        raise ValueError(f"{word[:20]!r} has no meaning there")
    if not place:
        raise ValueError("it does not say whether left or right")
    return wishes


def _check_possible(wishes: list[Wish], sides: Sequence[str]) -> None:
    if not wishes:
        raise ValueError("it asks for nothing")
    for number, wish in enumerate(wishes):
        if clash := next(filter(wish.replaces, wishes[:number]), None):
            raise ValueError(f"it asks for both {clash.value} and {wish.value}")
        if wish.place != STYLE and (wish.place in sides) == (wish.value == "empty"):
            raise ValueError(f"the prompt has {'a' if wish.place in sides else 'no'} creature on the {wish.place}")
