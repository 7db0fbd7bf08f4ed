"""Logs of JSON lines that are appended to, and that a kill may cut short."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO


def open_log(path: Path) -> BinaryIO:
    """For appending, at the start of a line."""
    file = path.open("a+b")
    if file.tell():
        file.seek(-1, 2)
        if file.read() != b"\n":
            file.write(b"\n")
    return file


def append(file: BinaryIO, record: Any) -> None:
    file.write(json.dumps(record).encode() + b"\n")
    file.flush()


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    """Every whole line. A log that is not there yet has none."""
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line)
