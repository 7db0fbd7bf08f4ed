"""`--review`: the graph's interrupts, put to the person at the terminal."""

from typing import Any

import typer

from vacot_agent.checklist import Item, freeze_checklist, own_items
from vacot_agent.cli.common import plain
from vacot_agent.errors import RequestError
from vacot_agent.settings import parse

CHECKLIST_HELP = (
    "Enter to go on, `drop N`, or add an item like `identity: the dog in image_1` (or style, attribute, prompt)"
)


def _changed(items: list[Item], line: str, references: int) -> list[Item]:
    drops = [f"drop {number}" for number in range(1, len(items) + 1)]
    if line.lower() in drops:
        return [item for item, drop in zip(items, drops, strict=True) if drop != line.lower()]
    check_type, colon, source = line.partition(":")
    if not colon:
        raise RequestError("it is neither `drop` with an item's number nor a new item")
    added = parse(Item, {"check_type": check_type.strip().lower(), "source": source}, "the item", error=RequestError)
    return own_items(freeze_checklist([*items, added], references))


def _edit_checklist(items: list[Item], references: int) -> list[Item]:
    while True:
        for number, item in enumerate(items, 1):
            typer.echo(f"  {number}. {plain(item)}")
        if not (line := typer.prompt(CHECKLIST_HELP, "", show_default=False).strip()):
            return items
        try:
            items = _changed(items, line, references)
        except RequestError as error:
            typer.echo(f"That cannot be used: {plain(error)}")


def ask_person(question: dict[str, Any]) -> Any:
    if "error" in question:
        typer.echo(f"That cannot be used: {plain(question['error'])}")
    if question["review"] == "checklist":
        return _edit_checklist(own_items(question["checklist"]), question["references"])
    typer.echo(f"Look at {question['image']}")
    if instruction := question["round"].evaluation.instruction:
        typer.echo(f"The model would edit it: {plain(instruction)}")
    line = typer.prompt("Enter to accept, `stop`, or your own instruction", "accept", show_default=False).strip()
    return line.lower() if line.lower() in ("accept", "stop") else {"instruction": line}
