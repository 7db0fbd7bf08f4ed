"""Subjects and prompts of the practice world, so that the app works at once on `nano`."""

from contextlib import suppress

from vacot_agent.backends.protocols import Generator
from vacot_agent.errors import VacotError
from vacot_agent.sprites.world import SCENE_SIZE, Creature, Hat, Picture, Slot, draw
from vacot_agent.subjects import Kind, Library

SAMPLES: dict[str, tuple[Kind, str, Slot]] = {
    "pip": ("subject", "meadow", Slot(Creature("orange", "rabbit", "shiny", "smile", "patch", "paws"))),
    "moss": ("subject", "desert", Slot(Creature("green", "horns", "happy", "fangs", "spots", "claws"))),
    "luna": ("subject", "candy", Slot(Creature("purple", "cat", "wide", "laugh", "bow", "wings"))),
    "crown": ("subject", "meadow", Slot(hat=Hat("crown", "gold"))),
    "night": ("style", "night", Slot()),
    "sea": ("style", "sea", Slot()),
}
PROMPTS = [
    "@pip left, @moss right with the ears of @pip",
    "@luna left with the hat of @crown, @pip right",
    "@moss left, @luna right, in the style of @night",
]
EDITS = ["give the left one a gold crown", "make left blue", "make style sea"]
CROSSED = ["@each left", "@each right with the hat of @crown", "@each left, in the style of @sea"]


def in_practice_world(generator: Generator) -> bool:
    with suppress(VacotError):
        return generator.choose_size(None, None, 1) == SCENE_SIZE
    return False


def add_samples(library: Library) -> None:
    """A subject that already has one of their names stays as it is."""
    for name in SAMPLES.keys() - library.names():
        kind, style, slot = SAMPLES[name]
        library.add(name, draw(Picture(style, (slot,))), kind)
