"""How a call is paid for. A run names its purses, and whatever makes a call first sets aside the most it could cost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from vacot_agent.backends.events import Usage
from vacot_agent.images import Size
from vacot_agent.transcript import Question

# Upper bounds on what a model counts. No tokenizer makes more than a token of a byte, and no vision encoder that we
# know of makes more than a token of each 14x14 patch, or more than 1,200 of a small picture.
PATCH, SMALL_PICTURE, TEMPLATE = 14, 1200, 1000
UNLIMITED_REPLY = 8192  # tokens, for a reasoner that has no `max_tokens`


class Payer(Protocol):
    dearest_call: Usage

    def charge(self, usage: Usage) -> None: ...

    def holding(self, most: Usage, wait: bool = True) -> AbstractContextManager[None]: ...


_payers: ContextVar[Sequence[Payer]] = ContextVar("payers", default=())


@contextmanager
def paying_from(payers: Sequence[Payer]) -> Iterator[None]:
    token = _payers.set(payers)
    try:
        yield
    finally:
        _payers.reset(token)


def charge(usage: Usage) -> None:
    for payer in _payers.get():
        payer.charge(usage)


@contextmanager
def affording(most: Usage | None, wait: bool = True) -> Iterator[None]:
    """Raise unless every purse can pay `most`. For a call that has no known bound, None is the dearest so far."""
    with ExitStack() as held:
        for payer in _payers.get():
            held.enter_context(payer.holding(payer.dearest_call if most is None else most, wait))
        yield


def picture_tokens(sizes: Iterable[Size], longest: int | None = None) -> int:
    scaled = ((size, min(1, (longest or max(size)) / max(size))) for size in sizes)
    return sum(max(SMALL_PICTURE, math.ceil(math.prod(size) * (scale / PATCH) ** 2)) for size, scale in scaled)


def most_for(questions: Sequence[Question], config: Any) -> Usage:
    """The most that a reasoner with this config could count for one reply to each question."""
    contents = [segment.content for question in questions for segment in question.segments]
    text = sum(len(content.encode(errors="replace")) for content in contents if isinstance(content, str))
    pictures = (content.size for content in contents if not isinstance(content, str))
    return Usage(
        input_tokens=text + picture_tokens(pictures, getattr(config, "max_side", None)) + TEMPLATE * len(questions),
        output_tokens=len(questions) * (getattr(config, "max_tokens", None) or UNLIMITED_REPLY),
    )
