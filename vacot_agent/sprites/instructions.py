"""A person's instructions: as the prompt's later lines, and as checks. All of this works on words alone.

`check_request`, `spell_prompt`, `spell_item` and `amend_items` are the `sprites` language of the trained layout.
"""

from contextlib import suppress
from functools import lru_cache

from vacot_agent.checklist import Item
from vacot_agent.errors import RequestError
from vacot_agent.mentions import mentioned_images
from vacot_agent.sprites.prompts import ATTRIBUTES, HAT, Brief, parse_prompt
from vacot_agent.sprites.wishes import BARE, STYLE, Instruction, Wish, parse_instruction, write_instruction
from vacot_agent.sprites.world import SIDES, SLOT, TRAITS, Hat
from vacot_agent.transcript import Transcript


@lru_cache(maxsize=64)  # a layout asks once for each item
def read_prompt(prompt: str, references: int | None = None) -> tuple[Brief, tuple[Instruction, ...]]:
    """The request, and the instruction on each line after it."""
    references = max(mentioned_images(prompt), default=0) if references is None else references
    request, lines = _split(prompt, references)
    brief = parse_prompt(request, references)
    return brief, tuple(parse_instruction(line, brief.sides) for line in lines)


def _split(prompt: str, references: int) -> tuple[str, list[str]]:
    """A request may have line breaks of its own, so it is the most lines that read as one."""
    lines = [line for line in prompt.splitlines() if line.strip()]
    for end in range(len(lines), 0, -1):
        with suppress(RequestError):
            parse_prompt(" ".join(lines[:end]), references)
            return " ".join(lines[:end]), lines[end:]
    return prompt, []


def check_request(transcript: Transcript) -> None:
    read_prompt(transcript.prompt, len(transcript.references))
    for number, reference in enumerate(transcript.references, 1):
        if reference.size != (SLOT, SLOT):
            raise RequestError(f"image_{number} is not one of the practice world's {SLOT}x{SLOT} pictures")


def spell_prompt(prompt: str) -> str:
    request, _ = _split(prompt, max(mentioned_images(prompt), default=0))
    return "\n".join([request, *map(write_instruction, read_prompt(prompt)[1])])


def spell_item(item: Item, prompt: str) -> Item:
    if item.check_type != "prompt":
        check_known(item)
        return item
    brief, instructions = read_prompt(prompt)
    wishes = parse_instruction(item.source, brief.sides)
    if not set(wishes) <= {wish for instruction in instructions for wish in instruction}:
        raise RequestError(f"no instruction in the prompt asks for '{item}'")
    return item_for(wishes)


def amend_items(items: list[Item], instruction: str, prompt: str) -> list[Item]:
    brief, _ = read_prompt(prompt)
    return amend(items, parse_instruction(instruction, brief.sides), brief)


def item_for(instruction: Instruction) -> Item:
    return Item(check_type="prompt", source=write_instruction(instruction))


def part_of(item: Item) -> str:
    """What an attribute item compares: a trait, or the hat."""
    return item.subject.removeprefix("the ")


def changes_of(item: Item) -> list[str]:
    return item.changes.split(" and ") if item.changes else []


def check_known(item: Item) -> None:
    """Raise a RequestError unless this comparison with a reference is one that the world has."""
    if item.check_type == "style":
        known = not item.subject and not item.changes
    elif item.check_type == "identity":
        known = item.target in SIDES and part_of(item) == "creature" and set(changes_of(item)) <= set(TRAITS)
    else:
        may_change = Hat._fields if part_of(item) == HAT else ()
        known = item.target in SIDES and part_of(item) in ATTRIBUTES and set(changes_of(item)) <= set(may_change)
    if len(item.images) != 1 or not known:
        raise RequestError(
            f"the checker cannot judge '{item}': write it like 'the ears in image_1', with a side as target"
        )


def amend(items: list[Item], instruction: Instruction, brief: Brief) -> list[Item]:
    """The items, less whatever the instruction replaces."""
    for wish in instruction:
        items = [kept for item in items if (kept := _after(item, wish, brief))]
    return items


def _after(item: Item, wish: Wish, brief: Brief) -> Item | None:
    if item.check_type == "prompt":
        return _earlier_after(item, wish, brief)
    if item.check_type == "style" or item.target != wish.place:
        return None if item.check_type == "style" and wish.place == STYLE else item
    if item.check_type == "identity":
        return _changing(item, wish.aspect) if wish.aspect in TRAITS else item
    if part_of(item) != HAT or not wish.about_hat:
        return None if part_of(item) == wish.aspect else item
    hat = _changing(item, wish.aspect.removeprefix("hat "))
    return None if wish.aspect == BARE or len(changes_of(hat)) == len(Hat._fields) else hat


def _changing(item: Item, part: str) -> Item:
    return item.model_copy(update={"changes": " and ".join(dict.fromkeys([*changes_of(item), part]))})


def _earlier_after(item: Item, wish: Wish, brief: Brief) -> Item | None:
    """After "make left blue", what remains of "make left red horns" is "make left horns"."""
    try:
        earlier = parse_instruction(item.source, brief.sides)
    except RequestError:
        return item
    remaining = tuple(old for old in earlier if not wish.replaces(old))
    return item if remaining == earlier else item_for(remaining) if remaining else None
