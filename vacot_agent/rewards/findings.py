"""What a measurement found, in the words that a person and a generator are given."""

from pydantic import BaseModel

from vacot_agent.checklist import WHOLE_IMAGE, Item


class Finding(BaseModel, frozen=True):
    passed: bool | None = None  # None: not checked
    reason: str = "only a language judge can check this"
    sure: bool = False  # a failure so plain that it overrules a judge's pass
    instruction: str = ""


def name(item: Item) -> str:
    return item.subject or "the subject" if item.target == WHOLE_IMAGE else item.target


def _apart(item: Item) -> str:
    return f", apart from {item.changes}" if item.changes else ""


def same(item: Item) -> Finding:
    return Finding(passed=True, reason=f"{name(item)} looks like its reference{_apart(item)}")


def missing(item: Item, sure: bool) -> Finding:
    instruction = f"Add {item.source}: it is missing from the image."
    return Finding(passed=False, reason=f"{name(item)} is missing from the image", sure=sure, instruction=instruction)


def different(item: Item, sure: bool, reason: str = "") -> Finding:
    reason = reason or f"the image shows something like {name(item)}, but a different one from its reference"
    instruction = f"Replace {name(item)} with {item.source}, so that it looks exactly like it{_apart(item)}."
    return Finding(passed=False, reason=reason, sure=sure, instruction=instruction)


def recoloured(item: Item, sure: bool) -> Finding:
    reason = f"{name(item)} has the shape of its reference, but other colours"
    return Finding(
        passed=False, reason=reason, sure=sure, instruction=f"Give {name(item)} the colours of {item.source}."
    )


def misspelt(bearer: str, difference: str, expected: str, sure: bool) -> Finding:
    instruction = f'Correct the lettering on {bearer}, so that it reads "{expected}".'
    return Finding(passed=False, reason=f"{bearer} {difference}", sure=sure, instruction=instruction)
