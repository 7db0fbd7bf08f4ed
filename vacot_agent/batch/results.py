"""How each row stands, as records, as `results.csv` and as `index.html`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from vacot_agent.backends.events import Usage
from vacot_agent.batch.folder import FAILED, REMOVED, USABLE, BatchFolder
from vacot_agent.batch.listing import RESULTS, Listing
from vacot_agent.batch.reviews import Review, version
from vacot_agent.batch.shots import Shot, folded
from vacot_agent.files import content_hash, write_atomic
from vacot_agent.jobs.runner import Outcome
from vacot_agent.runs.index import IndexEntry, write_index
from vacot_agent.settings import Settings

COLUMNS = ["id", "status", "image", "failing_checks", "unchecked", "notes", "error", "rounds", "attempts", "images"]
COLUMNS += ["input_tokens", "output_tokens", "seed", "run", "prompt", "row", "review", "review_note"]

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
    review: Literal["approved", "rejected"] | None = None  # what a person said of `image`
    review_note: str = ""

    @property
    def place(self) -> str:
        """The folder that its image belongs in."""
        return FAILED if self.review == "rejected" or (self.failing and not self.review) else USABLE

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
    capped: bool = False  # this process stopped at its share of a budget
    fault: str | None = None  # what stopped it, as "TypeName: its message"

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
        reviews = Counter(row.review for row in self.rows if row.review)
        reviewed = " and ".join(f"{count:,} {review}" for review, count in sorted(reviews.items()))
        return f"{counts}. They have used {spent}." + (f" You have {reviewed}." if reviews else "")


def status_of(data: dict[str, Any]) -> Status:
    """Of a finished row, from the data of its outcome."""
    return "unsatisfied" if data["row"]["failing"] else "unverified" if data["row"].get("unchecked") else "satisfied"


def _finished(folder: BatchFolder, shot: Shot, data: dict[str, Any], review: Review | None) -> RowResult:
    row = {"id": shot.id, "where": shot.where, "prompt": shot.prompt, "status": status_of(data), **data["row"]}
    row |= {"image": folder.image(shot.id), "run_dir": folder.path / data["run"]}
    if review:
        row |= {"review": review.decision, "review_note": review.note, "prompt": review.prompt}
        row["notes"] = [*row.get("notes", []), *_since(review, shot, row["image"])]
    return RowResult(**row)


def _since(review: Review, shot: Shot, image: Path) -> Iterable[str]:
    if review.refusal:
        yield f"Your note could not be made into an edit: {review.refusal}"
    if review.decision == "approved" and review.fingerprint != shot.fingerprint:
        yield "The row or the settings have changed since you approved it. The approved image is kept."
    if review.decision == "approved" and image.is_file() and content_hash(image) != review.image:
        yield "Its file has changed since you approved it. Approve it again to export the change."


def row_result(folder: BatchFolder, shot: Shot, outcome: Outcome | None) -> RowResult:
    row: dict[str, Any] = {"id": shot.id, "where": shot.where, "prompt": shot.prompt}
    if approval := folder.approval(shot):
        return _finished(folder, shot, approval.data, approval)
    if shot.error:
        return RowResult(**row, status="invalid", error=shot.error)
    if outcome and (outcome.fingerprint != shot.fingerprint or (outcome.error is None and not folder.holds(outcome))):
        outcome = None
    if outcome and outcome.error is None:
        return _finished(folder, shot, outcome.data, folder.reviews.rejection(shot.id, outcome.data))
    attempts = folder.attempts(shot.id, shot.fingerprint)
    if begun := attempts.begun():
        row |= {"run_dir": begun[-1].path, "attempts": len(begun), "usage": attempts.usage()}
    return RowResult(**row, status="error" if outcome else "pending", error=outcome.error if outcome else None)


def spreadsheet_text(value: object) -> str:
    """One line that no spreadsheet runs as a formula, even one that splits the file at semicolons."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", "" if value is None else str(value))
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""", r"\1'", line)


def table_text(rows: Iterable[Iterable[object]]) -> bytes:
    """Excel takes a file for UTF-8 only if it starts with the mark."""
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(spreadsheet_text, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _cells(row: RowResult, folder: Path) -> list[object]:
    image, run = (path and path.relative_to(folder).as_posix() for path in (row.image, row.run_dir))
    lists = {"failing_checks": row.failing, "unchecked": row.unchecked_lines, "notes": row.notes}
    named = {"image": image, "run": run, "row": row.where} | {key: " | ".join(lines) for key, lines in lists.items()}
    values = dict(row) | dict(row.usage) | named
    return [values[column] for column in COLUMNS]


def _entry(row: RowResult) -> IndexEntry:
    tokens = row.usage.input_tokens + row.usage.output_tokens
    notes = [f"{row.where}: {row.error}"] if row.error else row.failing
    values = {"rounds": row.rounds, "images": row.usage.images, "tokens": tokens}
    remarks = [*([f"Your note: {row.review_note}"] if row.review_note else []), *row.remarks]
    return IndexEntry(row.id, row.review or row.status, row.prompt, row.image, row.run_dir, notes, values, remarks)


def _placed(folder: BatchFolder, row: RowResult) -> RowResult:
    if not row.image:
        return row
    image = folder.place(row.id, row.place)
    if (approval := folder.reviews.approval(row.id)) and not image.is_file():
        with suppress(FileNotFoundError):  # an export says so
            write_atomic(image, folder.reviews.copy(approval).read_bytes())
    return row if image == row.image else row.model_copy(update={"image": image})


def gather(folder: BatchFolder, listing: Listing, outcomes: dict[str, Outcome], capped: bool = False) -> BatchResult:
    """How every row stands. Each image is moved to where it belongs, and results.csv and index.html are written."""
    listing.save(folder.path)
    listed = {folded(shot.id) for shot in listing.shots}
    with folder.reviews.lock:
        for id in outcomes:
            if folded(id) not in listed:
                folder.place(id, REMOVED)
        rows = [_placed(folder, row_result(folder, shot, outcomes.get(shot.id))) for shot in listing.shots]
        reviewed = version(folder.reviews.log)
    result = BatchResult(folder.path, rows, capped, listing.fault)
    write_atomic(folder.path / RESULTS, table_text([COLUMNS, *(_cells(row, folder.path) for row in rows)]))
    write_index(folder.path, folder.path.name, map(_entry, rows), result.summary, fault=listing.fault)
    if version(folder.reviews.log) != reviewed:  # thumbnails take a while, and nobody is kept from reviewing meanwhile
        folder.forget_summaries()
    return result
