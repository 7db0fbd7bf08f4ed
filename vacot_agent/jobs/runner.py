"""The one resumable runner behind batches, data building and benchmarks: many jobs, over threads and ranks."""

import errno
import hashlib
import json
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vacot_agent.backends.stopping import StoppingPool
from vacot_agent.errors import AccessError, ConfigError, Halted, RequestError, VacotError
from vacot_agent.files import FORMAT, check_format
from vacot_agent.jobs.jsonl import append, open_log, read_log
from vacot_agent.jobs.ranks import rank_and_world

LEDGER = "ledger"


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
    check_format(line.pop("format", 1), path)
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


def _in_threads(do: Callable[[Job], Outcome], jobs: Iterable[Job], workers: int) -> Generator[Outcome, None, None]:
    """Never more than `workers` jobs are taken ahead, so memory stays flat. After a fault that stops everything,
    the jobs under way are still reported."""
    if workers == 1:  # in this thread, so that Ctrl-C is felt at once
        yield from map(do, jobs)
        return
    queue, running, faults = iter(jobs), set[Future[Outcome]](), list[BaseException]()
    with StoppingPool(workers) as pool:
        while True:
            while not faults and len(running) < workers and (job := next(queue, None)):
                running.add(pool.submit(do, job))
            if not running:
                break
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            faults += filter(None, (future.exception() for future in ended))
            faults.sort(key=lambda fault: isinstance(fault, Halted))  # after which the others may still finish
            if faults and not isinstance(faults[0], Halted):
                pool.stop.requested = True
            yield from (future.result() for future in ended if not future.exception())
    if faults:
        raise faults[0]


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
) -> Generator[Outcome, None, None]:
    """Yield an outcome for each of this rank's jobs, doing those that `folder` does not hold as done.

    A job that fails is recorded, stops no other, and is tried again next time. A wrong key, a bad config or a full
    disk stops them all, as Ctrl-C does: the work under way sends no further request. A job that is done is done again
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

        def do(job: Job) -> Outcome:
            """The job's own thread records it, so work that ends after an interrupt is not lost."""
            outcome = _attempt(work, job)
            append(ledger, {"format": FORMAT, **vars(outcome)})
            return outcome

        with closing(_in_threads(do, to_do(), workers)) as outcomes:
            for outcome in outcomes:
                yield from (*skipped, outcome)
                skipped.clear()
        yield from skipped
