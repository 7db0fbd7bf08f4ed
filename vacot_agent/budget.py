"""Limits on images, tokens and money. The most that a call could cost is set aside first, so none is overspent."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from pydantic import Field, model_validator

from vacot_agent.backends.events import Usage
from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.backends.stopping import POLL, check_stopped
from vacot_agent.backends.wrapper import Wrapper
from vacot_agent.errors import Halted
from vacot_agent.settings import Settings


class Prices(Settings):
    """In any one currency."""

    image: float = Field(0, ge=0)
    million_input_tokens: float = Field(0, ge=0)
    million_output_tokens: float = Field(0, ge=0)

    def of(self, usage: Usage) -> float:
        tokens = usage.input_tokens * self.million_input_tokens + usage.output_tokens * self.million_output_tokens
        return usage.images * self.image + tokens / 1e6


class Budget(Settings):
    images: int | None = Field(None, ge=0)
    tokens: int | None = Field(None, ge=0)  # in and out together
    cost: float | None = Field(None, ge=0)  # at `prices`
    prices: Prices | None = None

    @model_validator(mode="after")
    def _cost_has_prices(self) -> Self:
        if self.cost is not None and not (self.prices and any(dict(self.prices).values())):
            raise ValueError("a limit on `cost` needs `prices`")
        return self

    @property
    def limited(self) -> bool:
        return (self.images, self.tokens, self.cost) != (None, None, None)

    def exceeded_by(self, usage: Usage) -> str | None:
        """The limit that `usage` is over, in words."""
        if self.images is not None and usage.images > self.images:
            return f"{self.images:,} images"
        if self.tokens is not None and usage.tokens > self.tokens:
            return f"{self.tokens:,} tokens"
        if self.cost is not None and self.prices and self.prices.of(usage) > self.cost + 1e-9:
            return f"a cost of {self.cost:g}"
        return None


class BudgetSpent(Halted):
    """What is left of a budget might not pay for the next call. The run can be resumed under a larger one."""

    def __init__(self, message: str, purse: "Purse | None" = None) -> None:
        super().__init__(message)
        self.purse = purse


class Purse:
    """What has been spent of a budget. Any number of runs and threads may share it."""

    def __init__(self, budget: Budget, spent: Usage | None = None, calls: Iterable[Usage] = ()) -> None:
        self.budget, self.spent = budget, spent or Usage()
        self.dearest_call = max(calls, key=lambda call: call.tokens, default=Usage())
        self._held: list[Usage] = []
        self._changed = threading.Condition()

    def guard(self, generator: Generator, reasoner: Reasoner) -> tuple[Any, Any]:
        """The backends, such that every run on them pays from this purse."""
        guarded = _Guarded(generator, self)
        return guarded, guarded if reasoner is generator else _Guarded(reasoner, self)  # type: ignore[comparison-overlap]

    def charge(self, usage: Usage) -> None:
        with self._changed:
            self.spent += usage
            self.dearest_call = max(self.dearest_call, usage.model_copy(update={"images": 0}), key=lambda u: u.tokens)

    @contextmanager
    def holding(self, most: Usage, wait: bool = True) -> Iterator[None]:
        """Set `most` aside during a call. If only what others have set aside is in the way, wait for them."""
        with self._changed:
            while limit := self.budget.exceeded_by(sum(self._held, self.spent + most)):
                if not wait or self.budget.exceeded_by(self.spent + most):
                    raise BudgetSpent(f"the budget of {limit} might not cover the next call, so it was not made", self)
                check_stopped()
                self._changed.wait(POLL)
            self._held.append(most)
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(most)
                self._changed.notify_all()


class _Guarded(Wrapper):
    def __init__(self, backend: Generator | Reasoner, purse: Purse) -> None:
        super().__init__(backend)
        self.purses = [*getattr(backend, "purses", []), purse]


def purses_of(*backends: Generator | Reasoner) -> list[Purse]:
    return list(dict.fromkeys(purse for backend in backends for purse in getattr(backend, "purses", [])))
