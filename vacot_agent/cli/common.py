"""The options that mean the same in every command, and how every command ends."""

import errno
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from vacot_agent.errors import RequestError, Terminated, VacotError

ConfigOption = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A YAML file, or a preset's name.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, like loop.max_edits=3.")
]
SeedOption = Annotated[int | None, typer.Option("--seed", min=0, help="The same seed gives the same result.")]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output, and nothing else.")]
ChecklistOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Your own items, as YAML or JSON.")]
ImagesOption = Annotated[
    list[str] | None,
    typer.Option("--image", "-i", metavar="FILE", help="A reference. NAME=FILE lets the prompt call it @NAME."),
]

MOST_SHOWN = 20
WRONG_PATH = (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


def plain(text: object) -> str:
    """One line without control characters, which a model's or a server's words could use to drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text)).strip()


def first_few(problems: Sequence[str], file: str) -> list[str]:
    """As many as a screen holds. `file` has them all."""
    more = len(problems) - MOST_SHOWN
    return [*map(plain, problems[:MOST_SHOWN]), *([f"... and {more:,} more, which {file} lists"] if more > 0 else [])]


def show_table(title: str, table: Sequence[Sequence[Any]]) -> None:
    """Never cut to the terminal's width, so that a log keeps every digit."""
    rows = [[f"{x:.2f}" if isinstance(x, float) else "-" if x is None else plain(x) for x in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows)
    typer.echo("\n".join([title, *lines, ""]))


def progress_bar(description: str) -> Callable[..., Any]:
    """A function that wraps an iterable, given its `total`."""
    from rich.console import Console
    from rich.progress import track

    return functools.partial(track, description=description, console=Console(stderr=True), transient=True)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the descriptor too, for native libraries and child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _describe(error: BaseException) -> tuple[str, int]:
    if isinstance(error, Terminated):
        return "terminated", 143
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return "interrupted", 130
    if isinstance(error, OSError) and error.strerror:
        place = error.filename2 or error.filename
        return plain(f"{place}: {error.strerror}" if place else error.strerror), 2 if error.errno in WRONG_PATH else 1
    message = str(error) if isinstance(error, VacotError | OSError) else f"{type(error).__name__}: {error}"
    return plain(message), 2 if isinstance(error, RequestError) else 1


def command(function: Callable[..., Any]) -> Callable[..., None]:
    """A command prints for people and returns its JSON object, which is printed instead under `as_json`.

    An error is one line, with the status 2 for a bad request or config and 1 for a fault. VACOT_DEBUG=1 shows the
    traceback. An object with a true `failed` key gives the status 1 as well, and one with `check_failed` gives 3.
    """

    @functools.wraps(function)
    def wrapper(**options: Any) -> None:
        try:
            with _stdout_to_stderr() if options.get("as_json") else nullcontext():
                result = function(**options)
            status = (1 if result.get("failed") else 3 if result.get("check_failed") else 0) if result else 0
        except typer.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get("VACOT_DEBUG"):
                raise
            message, status = _describe(error)
            hints = [plain(note) for note in getattr(error, "__notes__", []) if note.startswith("hint: ")]
            typer.echo("\n".join([f"error: {message}", *hints]), err=True)
            result = {"error": message}
        if options.get("as_json") and result is not None:
            typer.echo(json.dumps(result, default=str))
        raise typer.Exit(status)

    return wrapper
