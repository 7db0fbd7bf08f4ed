"""Whether a phrase is about a person. A face detector cannot decide that, since it also fires on dogs and toys."""

import re
from typing import Literal

from vacot_agent.rewards.labels import head_noun

Kind = Literal["one", "several", "maybe"]


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_ONE = _any_of(
    """person man woman boy girl child kid baby toddler infant teen(ager)? adult lady guy gentleman human male female
    he she him her me myself (grand)?(mother|father|son|daughter|ma|pa) m[ou]m dad wife husband bride groom sister
    brother aunt uncle (boy|girl)?friend (business|police|sales|fire|fisher|sports|crafts|chair)(wo)?man
    (school|cow)(boy|girl) act(or|ress) singer dancer musician artist athlete chef doctor nurse teacher student
    scientist astronaut soldier officer worker farmer wait(er|ress) engineer lawyer professor photographer"""
)
_SEVERAL = _any_of("people persons men women boys girls children kids ladies guys couple family friends parents twins")
_MAYBE = _any_of(
    r"""subject character figure individual one model face portrait selfie headshot identity player runner rider
    driver pilot speaker host king queen prince(ss)? (super)?hero(ine)? warrior knight wizard witch blonde? brunette
    elder senior youth \w{3,}ist \w+ician \w+(man|person|boy|girl)"""
)
_IMITATION = re.compile(r"\b(toy|plush|stuffed|lego|clay|wooden|bronze|marble|cartoon|anime|manga|chibi|gingerbread)\b")
_DETERMINER = re.compile(r"(the|an?|this|that|my|his|her|our|their)\s")
_OWNER = re.compile(r"face of (.+)|(.+)['\u2019]s face|(.*(?:clock|watch)) face")
_SIDES = re.compile(r"\b(?:on|at|to) the (?:far )?(left|right)\b|^(?:the )?(left|right)(?:most)?\b")


def person_in(phrase: str) -> Kind | None:
    """`maybe` is for a phrase like "the main subject" or "Alice", which leaves it to the photo."""
    head, lower = head_noun(phrase), phrase.lower()
    before = lower.rpartition(head)[0].split() if head else []
    if not head or _IMITATION.search(lower.partition(head)[0]):
        return None
    if head == "face" and (owner := _OWNER.search(lower)):
        return person_in(phrase[slice(*owner.span(owner.lastindex or 0))])
    if _ONE.fullmatch(head):
        return "several" if "and" in before and _ONE.fullmatch(before[before.index("and") - 1]) else "one"
    if _SEVERAL.fullmatch(head):
        return "several"
    named = not _DETERMINER.match(lower) and head.title() in phrase
    return "maybe" if named or not head.isascii() or _MAYBE.fullmatch(head) else None


def side_in(phrase: str) -> str | None:
    """The side that a phrase like "the man on the left" names."""
    found = _SIDES.search(phrase.lower())
    return (found[1] or found[2]) if found else None
