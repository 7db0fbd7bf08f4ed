"""The world as backends: an exact teacher, and a generator that makes mistakes for it to find."""

from collections.abc import Iterator, Sequence
from random import Random

from PIL.Image import Image
from pydantic import Field

from vacot_agent.backends import BackendConfig, Generator, Reasoner
from vacot_agent.checklist import Evaluation, Item, own_items
from vacot_agent.errors import RequestError
from vacot_agent.images import Size
from vacot_agent.sprites import judging
from vacot_agent.sprites.instructions import amend_items
from vacot_agent.sprites.mistakes import spoil
from vacot_agent.sprites.spec import read_spec
from vacot_agent.sprites.world import SCENE_SIZE, SLOT, draw
from vacot_agent.transcript import Transcript


class CheckerConfig(BackendConfig):
    kind: str = "checker"
    tolerance: float = Field(1, gt=0, le=1)  # under 1 it fails near misses too, as a teacher may want to


class Checker(Reasoner):
    """Plans and judges from the prompt and the pixels. It has no need of the target."""

    Config = CheckerConfig
    config: CheckerConfig

    def plan(self, transcript: Transcript) -> list[Item]:
        return judging.plan(read_spec(transcript.prompt, transcript.references))

    def amend(self, transcript: Transcript, instruction: str) -> list[Item]:
        return amend_items(own_items(transcript.checklist), instruction, transcript.prompt)

    def evaluate(self, transcript: Transcript) -> Evaluation:
        if transcript.current is None:
            raise ValueError("the transcript has no image to evaluate")
        spec = read_spec(transcript.prompt, transcript.references)
        return judging.evaluate(spec, transcript.checklist, transcript.current, self.config.tolerance)


class PainterConfig(BackendConfig):
    kind: str = "painter"
    mistakes: float = Field(0.8, ge=0, le=1)  # the share of images that are wrong


class Painter(Generator):
    """Draws the request and its instructions, often wrongly. An edit is a fresh attempt."""

    Config = PainterConfig
    config: PainterConfig

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image]:
        spec = read_spec(transcript.prompt, transcript.references)
        for seed in seeds:
            rng = Random(f"{seed} {spec}")  # or one seed would make the same kind of mistake in every request
            yield draw(spoil(spec, rng) if rng.random() < self.config.mistakes else spec.target)

    def choose_size(self, requested: Size | None, shape: Size | None, references: int) -> Size:
        if requested and tuple(requested) != SCENE_SIZE:
            raise RequestError(f"the painter cannot draw {requested[0]}x{requested[1]}: its size is {2 * SLOT}x{SLOT}")
        return SCENE_SIZE

    def crop_size(self, shape: Size) -> None:
        """It paints only whole scenes."""
