"""The jobs and their events, in one SQLite file that several processes may share.

A worker claims a job with a lock on a file, which the system lets go of when the process dies. So a job that says
"running" and whose lock is free has lost its worker, and any other may go on with it at once.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import to_json

from vacot_agent.files import FORMAT, check_format
from vacot_agent.serve.errors import Conflict, NotFound, QueueFull
from vacot_agent.serve.views import ENDED, Event, History, JobSummary

DATABASE = "queue.sqlite"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, status TEXT, key TEXT UNIQUE, ticket TEXT);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status, number);
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, name TEXT, type TEXT, data TEXT, UNIQUE (job, name));
CREATE TABLE IF NOT EXISTS totals (name TEXT PRIMARY KEY, value REAL);
CREATE TABLE IF NOT EXISTS holds (name TEXT PRIMARY KEY, usage TEXT);
PRAGMA user_version = {FORMAT};
"""


class Ticket(BaseModel):
    """A job, and what a worker must know of it beyond its run's folder."""

    job: JobSummary
    digest: str = ""  # of the request, where it came with an idempotency key
    loop: dict[str, Any] = {}
    review: list[str] = []
    first_round: int = 0  # the earlier ones are those of the job that it refines, or the picture that it edits
    questions: int = 0
    crashes: int = 0  # how often a process died while it had this job
    cancelling: bool = False


class Queue:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._local = threading.local()
        self._watchers: dict[Callable[[], object], str | None] = {}
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".setup"):  # SQLite does not wait for its turn to change the journal's mode
            check_format(self.db.execute("PRAGMA user_version").fetchone()[0] or FORMAT, folder)
            self.db.executescript(_SCHEMA)

    @property
    def db(self) -> sqlite3.Connection:
        if not hasattr(self._local, "db"):
            self._local.db = sqlite3.connect(self.folder / DATABASE, timeout=60, isolation_level=None)
            self._local.db.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256")
        return self._local.db

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def run_dir(self, job: str) -> Path:
        return self.folder / "jobs" / job

    def get(self, job: str) -> Ticket:
        if not (ticket := self._find("id", job)):
            raise NotFound("there is no such job")
        return ticket

    def earlier(self, key: str | None, digest: str) -> Ticket | None:
        """The job that an idempotency key has already made."""
        ticket = self._find("key", key) if key else None
        if ticket and ticket.digest != digest:
            raise Conflict("this idempotency key was used for another request")
        return ticket

    def _find(self, column: str, value: str) -> Ticket | None:
        row = self.db.execute(f"SELECT ticket FROM jobs WHERE {column} = ?", [value]).fetchone()
        return row and Ticket.model_validate_json(row[0])

    def check_room(self, wanted: int = 1) -> None:
        if self.db.execute("SELECT count(*) FROM jobs WHERE status = 'queued'").fetchone()[0] + wanted > self.limit:
            raise QueueFull(f"the queue holds at most {self.limit} jobs: try again shortly")

    def add(self, ticket: Ticket, key: str | None) -> Ticket:
        """It gives the earlier job instead, if another request with this key has just got in first."""
        with self.transaction() as db:
            if earlier := self.earlier(key, ticket.digest):
                return earlier
            self.check_room()
            row = [ticket.job.id, key, ticket.model_dump_json()]
            db.execute("INSERT INTO jobs (id, status, key, ticket) VALUES (?, 'queued', ?, ?)", row)
            self._announce(ticket.job)
        self._wake(ticket.job.id, workers=True)
        return ticket

    @contextmanager
    def changing(self, job: str) -> Iterator[Ticket]:
        """What the block does to the ticket is stored together with the events that tell of it, or not at all."""
        with self.transaction() as db:
            ticket = self.get(job)
            before = ticket.job.status
            yield ticket
            row = [ticket.job.status, ticket.model_dump_json(), job]
            db.execute("UPDATE jobs SET status = ?, ticket = ? WHERE id = ?", row)
            if ticket.job.status != before:
                self._announce(ticket.job)
        self._wake(job, workers=ticket.job.status == "queued")

    def _announce(self, job: JobSummary) -> None:
        """Only the latest status, question and end are kept, so a late client is told nothing that is out of date."""
        stale = "DELETE FROM events WHERE job = ? AND name IN ('status', 'progress', 'review', 'end')"
        self.db.execute(stale, [job.id])
        self._write(job.id, "status", "status", {"status": job.status})
        if job.question:
            self._write(job.id, "review", "review", job.question)
        if job.status in ENDED:
            self._write(job.id, "end", "end", job)

    def _write(self, job: str, name: str, type: str, data: Any, repeated: str = "IGNORE") -> None:
        row = [job, name, type, to_json(data).decode()]
        self.db.execute(f"INSERT OR {repeated} INTO events (job, name, type, data) VALUES (?, ?, ?, ?)", row)

    def emit(self, job: str, name: str, type: str, data: Any) -> None:
        """An event is told once under its name, however often its run is resumed. Progress replaces progress."""
        self._write(job, name, type, data, "REPLACE" if type == "progress" else "IGNORE")
        self._wake(job)

    def events(self, job: str, after: int = 0) -> list[Event]:
        query = "SELECT number, type, data FROM events WHERE job = ? AND number > ? ORDER BY number"
        rows = self.db.execute(query, [job, after]).fetchall()
        return [Event(id=number, type=type, data=json.loads(data)) for number, type, data in rows]

    @contextmanager
    def watching(self, job: str | None, wake: Callable[[], object]) -> Iterator[None]:
        """Hear at once of this process's changes to a job, or with None of work to do. Other processes are polled."""
        self._watchers[wake] = job
        try:
            yield
        finally:
            del self._watchers[wake]

    def _wake(self, job: str, workers: bool = False) -> None:
        for wake, watched in self._watchers.copy().items():
            if watched == job or (workers and watched is None):
                with suppress(RuntimeError):  # its event loop has closed
                    wake()

    @contextmanager
    def claim(self) -> Iterator[Ticket | None]:
        """The oldest job that needs a worker, which is this one's until the block ends."""
        query = "SELECT id FROM jobs WHERE status IN ('queued', 'running') ORDER BY number"
        for (job,) in self.db.execute(query).fetchall():
            with suppress(Timeout), FileLock(self.run_dir(job) / ".claim", timeout=0):
                if ticket := self._take(job):
                    yield ticket
                    return
        yield None

    def _take(self, job: str) -> Ticket | None:
        with suppress(NotFound), self.changing(job) as ticket:
            if ticket.job.status in ("queued", "running"):
                ticket.crashes += ticket.job.status == "running"
                ticket.job.status = "running"
                return ticket
        return None

    def remove(self, job: str) -> None:
        with self.transaction() as db:
            if self.get(job).job.status not in ENDED:
                raise Conflict("the job has not ended: cancel it first")
            db.execute("DELETE FROM jobs WHERE id = ?", [job])
            db.execute("DELETE FROM events WHERE job = ?", [job])

    def position(self, job: str) -> int:
        query = "SELECT count(*) FROM jobs WHERE status = 'queued' AND number < (SELECT number FROM jobs WHERE id = ?)"
        return self.db.execute(query, [job]).fetchone()[0]

    def counts(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT status, count(*) FROM jobs GROUP BY status").fetchall())

    def count(self, **amounts: float) -> None:
        """Add to the folder's running totals, which removing a job leaves as they are."""
        query = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"
        self.db.executemany(query, [pair for pair in amounts.items() if pair[1]])

    def totals(self) -> dict[str, float]:
        return dict(self.db.execute("SELECT name, value FROM totals").fetchall())

    def history(
        self, limit: int = 50, before: int | None = None, search: str = "", attention: bool = False, **equal: str | None
    ) -> History:
        """`equal` may give a `status`, a `kind` or a `parent`."""
        tests: dict[str, Any] = {
            "number < ?": before,
            "instr(lower(json_extract(ticket, '$.job.prompt', '$.job.edit')), lower(?))": search or None,
            "(status IN ('waiting', 'failed') OR json_array_length(ticket, '$.job.failing') >= ?)": attention or None,
            "status = ?": equal.get("status"),
            "json_extract(ticket, '$.job.kind') = ?": equal.get("kind"),
            "json_extract(ticket, '$.job.parent') = ?": equal.get("parent"),
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        query = f"SELECT number, ticket FROM jobs WHERE {' AND '.join(tests) or 1} ORDER BY number DESC LIMIT ?"
        rows = self.db.execute(query, [*tests.values(), limit + 1]).fetchall()
        jobs = [Ticket.model_validate_json(ticket).job for _, ticket in rows[:limit]]
        return History(jobs=jobs, next=rows[limit - 1][0] if len(rows) > limit else None)
