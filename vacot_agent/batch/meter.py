"""The cap on a batch's images, at the one place where they are asked for."""

import math
import threading
from collections.abc import Iterator, Sequence

from PIL.Image import Image

from vacot_agent.backends.protocols import Generator
from vacot_agent.backends.stopping import check_stopped
from vacot_agent.backends.wrapper import Wrapper
from vacot_agent.errors import Halted
from vacot_agent.images import Size
from vacot_agent.jobs.ranks import rank_and_world
from vacot_agent.transcript import Transcript


class Metered(Wrapper):
    """An image counts once it is asked for: one that fails may still be billed. Ranks have equal shares of the cap."""

    def __init__(self, generator: Generator, max_images: int | None) -> None:
        super().__init__(generator)
        rank, world = rank_and_world()
        self.capped = False
        self._left = math.inf if max_images is None else len(range(rank, max_images, world))
        self._counting = threading.Lock()

    def take(self, wanted: int) -> int:
        """How many of them may be drawn. It raises if none may."""
        check_stopped()
        with self._counting:
            if not self._left:
                self.capped = True
                raise Halted("the batch reached its --max-images")
            granted = int(min(wanted, self._left))
            self._left -= granted
            return granted

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image]:
        while seeds:
            granted = self.take(len(seeds))
            yield from self.backend.generate(transcript, size, seeds[:granted])
            seeds = seeds[granted:]
