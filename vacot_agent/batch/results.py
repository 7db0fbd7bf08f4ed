"""How each row stands, as records, as `results.csv` and as `index.html`."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from vacot_agent.backends.events import Usage
from vacot_agent.batch.folder import RESULTS, BatchFolder
from vacot_agent.batch.shots import Shot
from vacot_agent.files import atomic
from vacot_agent.jobs.runner import Outcome
from vacot_agent.runs.index import IndexEntry, write_index
from vacot_agent.settings import Settings

COLUMNS = ["id", "status", "image", "failing_checks", "unchecked", "notes", "error", "rounds", "attempts", "images"]
COLUMNS += ["input_tokens", "output_tokens", "seed", "run", "prompt", "row"]

Status = Literal["satisfied", "unverified", "unsatisfied", "error", "invalid", "pending"]


class RowResult(Settings):
    id: str
    where: str
    prompt: str
    status: Status
    error: str | None = None
    image: Path | None = None
    run_dir: Path | None = None  # of the attempt that `image` comes from, or of the one that is not finished
    failing: list[str] = []
    unchecked: dict[str, str] = {}  # each check that was not made, and why
    notes: list[str] = []  # what else its run has to say, such as that an edit was refused
    rounds: int | None = None
    attempts: int = 0
    seed: int | None = None
    usage: Usage = Usage()  # of all the attempts at the row as it now reads

    @property
    def unchecked_lines(self) -> list[str]:
        return [f"{check} ({reason})" if reason else check for check, reason in self.unchecked.items()]

    @property
    def remarks(self) -> list[str]:
        """What is worth saying of it, beside its error and its failing checks."""
        return [*(f"not checked: {line}" for line in self.unchecked_lines), *self.notes]


@dataclass(frozen=True)
class BatchResult:
    folder: Path
    rows: list[RowResult]  # of every rank, in the order given
    capped: bool = False  # this process stopped at its share of `max_images`

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(get_args(Status), 0) | Counter(row.status for row in self.rows)

    @property
    def usage(self) -> Usage:
        return sum((row.usage for row in self.rows), Usage())

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        spent = "{images:,} images, {input_tokens:,} tokens in and {output_tokens:,} out".format(**dict(self.usage))
        return f"{counts}. They have used {spent}."


def row_result(folder: BatchFolder, shot: Shot, outcome: Outcome | None) -> RowResult:
    row: dict[str, Any] = {"id": shot.id, "where": shot.where, "prompt": shot.prompt}
    if shot.error:
        return RowResult(**row, status="invalid", error=shot.error)
    if outcome and (outcome.fingerprint != shot.fingerprint or (outcome.error is None and not folder.holds(outcome))):
        outcome = None
    if outcome and outcome.error is None:
        row |= outcome.data["row"] | {"image": folder.image(shot.id), "run_dir": folder.path / outcome.data["run"]}
        status: Status = "unsatisfied" if row["failing"] else "unverified" if row.get("unchecked") else "satisfied"
        return RowResult(**row, status=status)
    attempts = folder.attempts(shot.id, shot.fingerprint)
    if begun := attempts.begun():
        row |= {"run_dir": begun[-1].path, "attempts": len(begun), "usage": attempts.usage()}
    return RowResult(**row, status="error" if outcome else "pending", error=outcome.error if outcome else None)


def spreadsheet_text(value: object) -> str:
    """One line that no spreadsheet runs as a formula, even one that splits the file at semicolons."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", "" if value is None else str(value))
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""", r"\1'", line)


def _cells(row: RowResult, folder: Path) -> list[str]:
    image, run = (path and path.relative_to(folder).as_posix() for path in (row.image, row.run_dir))
    lists = {"failing_checks": row.failing, "unchecked": row.unchecked_lines, "notes": row.notes}
    named = {"image": image, "run": run, "row": row.where} | {key: " | ".join(lines) for key, lines in lists.items()}
    values = dict(row) | dict(row.usage) | named
    return [spreadsheet_text(values[column]) for column in COLUMNS]


def _entry(row: RowResult) -> IndexEntry:
    tokens = row.usage.input_tokens + row.usage.output_tokens
    notes = [f"{row.where}: {row.error}"] if row.error else row.failing
    values = {"rounds": row.rounds, "images": row.usage.images, "tokens": tokens}
    return IndexEntry(row.id, row.status, row.prompt, row.image, row.run_dir, notes, values, row.remarks)


def write_results(result: BatchResult) -> None:
    # Excel takes a file for UTF-8 only if it starts with the mark.
    with (
        atomic(result.folder / RESULTS) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(COLUMNS)
        table.writerows(_cells(row, result.folder) for row in result.rows)
    write_index(result.folder, result.folder.name, map(_entry, result.rows), result.summary)
