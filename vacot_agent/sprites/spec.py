"""A request as data, and how to recover it from a prompt and pixels."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from PIL import Image

from vacot_agent.errors import RequestError
from vacot_agent.sprites.instructions import read_prompt
from vacot_agent.sprites.prompts import Brief, Role
from vacot_agent.sprites.reading import read
from vacot_agent.sprites.wishes import BARE, HAT_ASPECTS, STYLE, Instruction, Wish
from vacot_agent.sprites.world import DEFAULT_STYLE, REFERENCE_SIZE, SIDES, SLOT, TRAITS, Creature, Hat, Picture, Slot

DEFAULT_HAT = Hat("topper", "gold")  # for what an instruction leaves unsaid of a new hat


class Spec(NamedTuple):
    brief: Brief
    references: tuple[Picture, ...]
    instructions: tuple[Instruction, ...] = ()  # a person's, since the request

    @property
    def wishes(self) -> list[Wish]:
        return [wish for instruction in self.instructions for wish in instruction]

    @property
    def earlier(self) -> "Spec":
        """As it was before the last instruction."""
        return self._replace(instructions=self.instructions[:-1])

    @property
    def target(self) -> Picture:
        """The one scene that answers the request, and then each instruction."""
        slots = {
            role.side: Slot(self.cast(role), self.hat(role.hat) if role.hat else None) for role in self.brief.roles
        }
        style = self.style(self.brief.style) if self.brief.style else DEFAULT_STYLE
        return reduce(grant, self.wishes, Picture(style, tuple(slots.get(side, Slot()) for side in SIDES)))

    def cast(self, role: Role) -> Creature:
        """The role's creature, with the traits that it borrows."""
        borrowed = {trait: getattr(self.creature(image), trait) for trait, image in role.borrowed.items()}
        return self.creature(role.creature)._replace(**borrowed)

    def creature(self, image: int) -> Creature:
        if creature := self.references[image - 1].slots[0].creature:
            return creature
        raise RequestError(f"image_{image} shows no creature of the sprites' world")

    def hat(self, image: int) -> Hat:
        if hat := self.references[image - 1].slots[0].hat:
            return hat
        raise RequestError(f"image_{image} shows no hat of the sprites' world")

    def style(self, image: int) -> str:
        return self.references[image - 1].style


def grant(scene: Picture, wish: Wish) -> Picture:
    if wish.place == STYLE:
        return scene._replace(style=wish.value)
    slots, index = list(scene.slots), SIDES.index(wish.place)
    creature, hat = slots[index]
    if creature and wish.aspect in TRAITS:
        creature = creature._replace(**{wish.aspect: wish.value})
    elif creature and wish.aspect in HAT_ASPECTS:
        hat = (hat or DEFAULT_HAT)._replace(**{wish.aspect.removeprefix("hat "): wish.value})
    slots[index] = Slot(creature, None if wish.aspect == BARE else hat)
    return scene._replace(slots=tuple(slots))


def read_spec(prompt: str, references: Sequence[Image.Image]) -> Spec:
    """Raises a RequestError unless the world can answer the request."""
    brief, instructions = read_prompt(prompt, len(references))
    pictures = tuple(_read_reference(image, number) for number, image in enumerate(references, 1))
    spec = Spec(brief, pictures, instructions)
    _ = spec.target  # fails if a reference lacks what the prompt takes from it
    return spec


def _read_reference(image: Image.Image, number: int) -> Picture:
    if image.size != REFERENCE_SIZE:
        raise RequestError(f"image_{number} is {image.width}x{image.height}, but a sprite is {SLOT}x{SLOT}")
    [seen] = read(image)
    if seen.style is None:
        raise RequestError(f"image_{number} is not a picture of the sprites' world")
    return Picture(seen.style, (Slot(seen.creature, seen.hat),))
