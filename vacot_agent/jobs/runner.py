"""The one resumable runner behind batches, data building and benchmarks: many jobs, over threads and ranks."""

import errno
import hashlib
import json
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vacot_agent.errors import AccessError, ConfigError, RequestError, VacotError
from vacot_agent.jobs.jsonl import append, open_log, read_log
from vacot_agent.jobs.ranks import rank_and_world

FORMAT = 1
LEDGER = "ledger"


class Halted(AccessError):
    """No more work may start, though nothing is wrong. Like any fault, it leaves a job to be done next time."""


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Job:
    id: str
    fingerprint: str  # of all that decides its result: a job whose fingerprint has changed is done again
    payload: Any = None
    where: str = ""  # like "rows.csv, line 7"


Work = Callable[[Job], dict[str, Any]]


@dataclass(frozen=True)
class Outcome:
    id: str
    fingerprint: str
    where: str = ""
    data: dict[str, Any] = field(default_factory=dict)  # what the work returned
    error: str | None = None
    time: float = field(default_factory=time.time)

    def settles(self, fingerprint: str) -> bool:
        return self.error is None and self.fingerprint == fingerprint


def _outcome(line: dict[str, Any], path: Path) -> Outcome:
    if (version := line.pop("format", FORMAT)) != FORMAT:
        raise RequestError(f"{path} has the format {version}, and this release reads {FORMAT}: upgrade vacot-agent")
    return Outcome(**line)


def read_outcomes(folder: Path) -> dict[str, Outcome]:
    """Each job's latest outcome, whichever rank had it."""
    latest: dict[str, Outcome] = {}
    for path in sorted((folder / LEDGER).glob("*.jsonl")):
        for outcome in (_outcome(line, path) for line in read_log(path)):
            if outcome.id not in latest or latest[outcome.id].time <= outcome.time:
                latest[outcome.id] = outcome
    return latest


def _stops_everything(error: Exception) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
    return full or isinstance(error, AccessError | ConfigError)


def _attempt(work: Work, job: Job) -> Outcome:
    try:
        return Outcome(job.id, job.fingerprint, job.where, data=work(job))
    except Exception as error:
        if _stops_everything(error):
            raise
        reason = str(error) if isinstance(error, VacotError) else f"{type(error).__name__}: {error}"
        return Outcome(job.id, job.fingerprint, job.where, error=reason)


def _attempts(work: Work, jobs: Iterable[Job], workers: int, stop: threading.Event) -> Generator[Outcome, None, None]:
    """Never more than `workers` jobs are taken ahead, so memory stays flat. After a fault that stops everything,
    the jobs under way are still reported."""
    if workers == 1:  # in this thread, so that Ctrl-C is felt at once
        yield from (_attempt(work, job) for job in jobs)
        return
    queue, running, fault = iter(jobs), set[Future[Outcome]](), None
    with ThreadPoolExecutor(workers) as pool, ExitStack() as leaving:
        leaving.callback(stop.set)  # on Ctrl-C, before the pool waits for its threads
        while True:
            while fault is None and len(running) < workers and (job := next(queue, None)):
                running.add(pool.submit(_attempt, work, job))
            if not running:
                break
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            fault = fault or next(filter(None, (future.exception() for future in ended)), None)
            if fault:
                stop.set()
            yield from (future.result() for future in ended if not future.exception())
    if fault:
        raise fault


@contextmanager
def exclusive(lock: Path, what: Path) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise RequestError(f"another process is working on {what}") from None
    with held:
        yield


def run_jobs(
    jobs: Iterable[Job],
    work: Work,
    folder: Path,
    workers: int = 1,
    *,
    stands: Callable[[Outcome], bool] = lambda _: True,
    stop: threading.Event | None = None,
) -> Generator[Outcome, None, None]:
    """Yield an outcome for each of this rank's jobs, doing those that `folder` does not hold as done.

    A job that fails is recorded, stops no other, and is tried again next time. A wrong key, a bad config or a full
    disk stops them all, and sets `stop` so that the work under way can end early. A job that is done is done again
    if `stands` refuses its outcome.
    """
    rank, world = rank_and_world()
    with exclusive(folder / LEDGER / f".{rank}.lock", folder), open_log(folder / LEDGER / f"{rank}.jsonl") as ledger:
        earlier = read_outcomes(folder)
        skipped: list[Outcome] = []

        def to_do() -> Iterator[Job]:
            for job in (job for number, job in enumerate(jobs) if number % world == rank):
                if (outcome := earlier.get(job.id)) and outcome.settles(job.fingerprint) and stands(outcome):
                    skipped.append(outcome)
                else:
                    yield job

        with closing(_attempts(work, to_do(), workers, stop or threading.Event())) as outcomes:
            for outcome in outcomes:
                append(ledger, {"format": FORMAT, **asdict(outcome)})
                yield from (*skipped, outcome)
                skipped.clear()
        yield from skipped
