"""A batch's budget. Ranks have equal shares of it."""

import threading
from collections.abc import Iterator, Sequence

from PIL.Image import Image

from vacot_agent.backends.events import Usage
from vacot_agent.backends.protocols import Generator
from vacot_agent.backends.stopping import check_stopped
from vacot_agent.backends.wrapper import Wrapper
from vacot_agent.budget import Budget, BudgetSpent, Purse
from vacot_agent.images import Size
from vacot_agent.jobs.ranks import rank_and_world
from vacot_agent.transcript import Transcript


def own_share(budget: Budget) -> Budget:
    rank, world = rank_and_world()
    whole = {"images": budget.images, "tokens": budget.tokens}
    shares = {name: len(range(rank, limit, world)) for name, limit in whole.items() if limit is not None}
    return budget.model_copy(update={**shares, "cost": budget.cost and budget.cost / world})


class Metered(Wrapper):
    """Pays for an image once it is asked for, since one that fails may still be billed, and draws as many of a
    round's candidates as are left. A run's own purses do neither."""

    def __init__(self, generator: Generator, max_images: int | None) -> None:
        super().__init__(generator)
        self._purse = Purse(Budget(images=max_images))
        self._counting = threading.Lock()

    def take(self, wanted: int) -> int:
        """How many of them may be drawn. It raises if none may."""
        check_stopped()
        with self._counting:
            limit, spent = self._purse.budget.images, self._purse.spent.images
            if limit == spent:
                raise BudgetSpent("the batch reached its --max-images", self._purse)
            granted = wanted if limit is None else min(wanted, limit - spent)
            self._purse.charge(Usage(images=granted))
            return granted

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image]:
        while seeds:
            granted = self.take(len(seeds))
            yield from self.backend.generate(transcript, size, seeds[:granted])
            seeds = seeds[granted:]
