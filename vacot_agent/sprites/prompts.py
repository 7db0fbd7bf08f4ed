"""The world's language. A prompt says who stands where, and never what anyone looks like."""

import re
from random import Random
from typing import NamedTuple

from vacot_agent.errors import RequestError
from vacot_agent.mentions import check_mentions, normalize_mentions
from vacot_agent.sprites.world import TRAITS

EXAMPLE = "image_2 left with the ears of image_1, image_1 right with the hat of image_3, in the style of image_1"
PLACE_WORDS = ("", "on the ")
STYLE_WORDS = ("style of", "in the style of")
HAT = "hat"
ATTRIBUTES = (*TRAITS, HAT)

_IMAGE = r"image_(\d{1,4})"
_LOAN = re.compile(f"the ({'|'.join(ATTRIBUTES)}) of {_IMAGE}")
_ROLE = re.compile(f"{_IMAGE} (?:{'|'.join(PLACE_WORDS)})(left|right)(?: with (.+))?")
_STYLE = re.compile(f"(?:{'|'.join(STYLE_WORDS)}) {_IMAGE}")


class Role(NamedTuple):
    side: str
    creature: int
    loans: tuple[tuple[str, int], ...] = ()  # (a trait or the hat, the reference that lends it), in the prompt's order

    @property
    def hat(self) -> int | None:
        return dict(self.loans).get(HAT)

    @property
    def borrowed(self) -> dict[str, int]:
        return {trait: image for trait, image in self.loans if trait != HAT}


class Brief(NamedTuple):
    """What a prompt means. The numbers are references, counted from 1, and the left role comes first."""

    roles: tuple[Role, ...]
    style: int | None = None

    @property
    def sides(self) -> list[str]:
        return [role.side for role in self.roles]

    @property
    def images(self) -> set[int]:
        numbers = [
            self.style,
            *(number for role in self.roles for number in (role.creature, *dict(role.loans).values())),
        ]
        return {number for number in numbers if number is not None}


def write_prompt(brief: Brief, rng: Random) -> str:
    place = rng.choice(PLACE_WORDS)
    clauses = []
    for role in rng.sample(brief.roles, len(brief.roles)):
        loans = " and ".join(f"the {attribute} of image_{image}" for attribute, image in role.loans)
        clauses.append(f"image_{role.creature} {place}{role.side}" + (f" with {loans}" if loans else ""))
    if brief.style:
        clauses.append(f"{rng.choice(STYLE_WORDS)} image_{brief.style}")
    return ", ".join(clauses)


def parse_prompt(prompt: str, references: int) -> Brief:
    text = " ".join(normalize_mentions(prompt).lower().split()).removesuffix(".")
    clauses = [clause.strip() for clause in text.split(",")]
    style = _STYLE.fullmatch(clauses[-1])
    roles = sorted((_parse_role(clause) for clause in (clauses[:-1] if style else clauses)), key=lambda role: role.side)
    if not roles or len({role.side for role in roles}) < len(roles):
        raise RequestError(f"a sprites prompt puts a creature on one side or one on each: write it like {EXAMPLE!r}")
    check_mentions(text, references, "the prompt")
    brief = Brief(tuple(roles), int(style[1]) if style else None)
    if unused := set(range(1, references + 1)) - brief.images:
        raise RequestError(f"the prompt does not say what image_{min(unused)} is for")
    return brief


def _parse_role(clause: str) -> Role:
    match = _ROLE.fullmatch(clause)
    phrases = match[3].split(" and ") if match and match[3] else []
    loans = {loan[1]: int(loan[2]) for phrase in phrases if (loan := _LOAN.fullmatch(phrase))}
    if not match or len(loans) < len(phrases):
        raise RequestError(f"{clause[:80]!r} is not in the sprites' language: write a prompt like {EXAMPLE!r}")
    return Role(match[2], int(match[1]), tuple(loans.items()))
