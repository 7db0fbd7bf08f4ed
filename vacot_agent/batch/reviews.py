"""What a person said of each row's image: a log that is only added to, and a copy of every image that was approved."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock
from pydantic import Field

from vacot_agent.errors import RequestError
from vacot_agent.files import FORMAT, check_format, content_hash, write_atomic
from vacot_agent.jobs.jsonl import append, open_log, read_log
from vacot_agent.runs.request import MAX_PROMPT
from vacot_agent.settings import Settings, parse

REVIEWS = "reviews"


class Review(Settings):
    """It holds the row as it was then, so that an approved row needs nothing that a rerun could change."""

    format: int = FORMAT
    id: str
    decision: Literal["approved", "rejected", "withdrawn"]
    note: str = Field("", max_length=MAX_PROMPT)  # of a rejection: the edit to make. With none, the row is drawn afresh
    refusal: str | None = None  # why that edit cannot be made
    prompt: str = ""
    fingerprint: str = ""
    data: dict[str, Any] = {}  # of the row's outcome
    image: str = Field("", pattern="^[0-9a-f]*$")  # the hash of the file that was reviewed
    time: float = Field(default_factory=time.time)

    def is_about(self, data: dict[str, Any]) -> bool:
        return all(self.data.get(key) == data.get(key) for key in ("run", "result"))


def version(path: Path) -> tuple[int, int] | None:
    """It differs once the file has been added to or replaced."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_mtime_ns, stat.st_size


@lru_cache(maxsize=8)
def _standing(log: Path, _version: object) -> dict[str, list[Review]]:
    """Each row's reviews that stand, oldest first. A later word on the same image takes the place of the earlier."""
    rows: dict[str, list[Review]] = {}
    for line in read_log(log):
        check_format(line.get("format"), log)
        review = parse(Review, line, str(log), error=RequestError)
        earlier = rows.setdefault(review.id, [])
        if earlier and (review.decision == "withdrawn" or earlier[-1].is_about(review.data)):
            earlier.pop()
        if review.decision != "withdrawn":
            earlier.append(review)
    return rows


class Reviews:
    def __init__(self, batch: Path) -> None:
        self.path = batch / REVIEWS
        self.log = self.path / "log.jsonl"
        self.lock: BaseFileLock = FileLock(batch / ".reviews.lock")  # held to review an image, and to replace one

    def all(self) -> dict[str, list[Review]]:
        return _standing(self.log, version(self.log))

    def latest(self, id: str) -> Review | None:
        return next(reversed(self.all().get(id, [])), None)

    def approval(self, id: str) -> Review | None:
        return review if (review := self.latest(id)) and review.decision == "approved" else None

    def rejection(self, id: str, data: dict[str, Any]) -> Review | None:
        """The one of the image that an outcome's `data` describes."""
        review = self.latest(id)
        return review if review and review.decision == "rejected" and review.is_about(data) else None

    def turned_down(self, id: str, fingerprint: str) -> int:
        """How many attempts at this version of a row a person has rejected outright."""
        outright = (each for each in self.all().get(id, []) if each.decision == "rejected" and not each.note)
        return max((each.data["row"]["attempts"] for each in outright if each.fingerprint == fingerprint), default=0)

    def copy(self, approval: Review) -> Path:
        return self.path / f"{approval.image}.png"

    def keep(self, image: Path) -> None:
        write_atomic(self.path / f"{content_hash(image)}.png", image.read_bytes())

    def add(self, *reviews: Review) -> None:
        self.path.mkdir(exist_ok=True)
        with self.lock, open_log(self.log) as file:
            for review in reviews:
                append(file, review.model_dump())
