"""`vacot subject`: the library of named subjects."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vacot_agent.cli.common import ConfigOption, JsonOption, SetOption, command, plain

if TYPE_CHECKING:
    from vacot_agent.subjects import Library, Subject

app = typer.Typer(help="Name a subject once, and then write @name in any prompt.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="Like bruno.")]
Kinds = StrEnum("Kinds", ["subject", "style", "scene"])


def _library(config: str | None, overrides: list[str] | None) -> "Library":
    from vacot_agent.config import load_config
    from vacot_agent.subjects import Library

    return Library(load_config(config, overrides or []).subjects)


def _line(subject: "Subject") -> str:
    photos = f"{len(subject.photos)} photo" + "s" * (len(subject.photos) > 1)
    facts = [subject.kind, photos, subject.description, subject.notes and f"keep: {subject.notes}"]
    return plain(f"@{subject.name}: {', '.join(filter(None, facts))}")


@app.command()
@command
def add(
    name: Name,
    photos: Annotated[list[str], typer.Argument(metavar="PHOTO...", help="Photos, or folders of photos.")],
    kind: Annotated[Kinds, typer.Option(help="What to take from the photos.")] = Kinds.subject,
    notes: Annotated[str, typer.Option(metavar="TEXT", help="What must be kept, like 'the red collar'.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Take the place of a subject of this name.")] = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """Add a subject, a style or a scene from its photos."""
    subject = _library(config, overrides).add(name, photos, kind.value, notes, replace)  # type: ignore[arg-type]
    typer.echo(f"{_line(subject)}\nIt is kept in {plain(subject.photos[0].parent)}")
    return subject.model_dump(mode="json")


@app.command("list")
@command
def list_all(config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False) -> dict[str, Any]:
    """List the subjects."""
    subjects = (library := _library(config, overrides)).list()
    typer.echo("\n".join(map(_line, subjects)) or f"There are no subjects in {plain(library.folder)} yet.")
    return {"subjects": [subject.model_dump(mode="json") for subject in subjects]}


@app.command()
@command
def show(
    name: Name, config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> dict[str, Any]:
    """Show a subject and its photos, the best first."""
    subject = _library(config, overrides).get(name)
    typer.echo("\n".join([_line(subject), *map(plain, subject.photos)]))
    return subject.model_dump(mode="json")


@app.command()
@command
def remove(
    name: Name, config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> dict[str, Any]:
    """Remove a subject. Earlier runs keep their own copies of its photos."""
    place = _library(config, overrides).remove(name)
    typer.echo(f"Removed. Its folder is now {plain(place)}, which you can delete.")
    return {"moved_to": place}
