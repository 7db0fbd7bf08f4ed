"""The sequence that batches, data building and benchmarks share: claim a folder, run the jobs, wait, and gather."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from vacot_agent.backends.stopping import terminating
from vacot_agent.errors import Halted, RequestError
from vacot_agent.files import FORMAT, check_folder, check_format, write_atomic
from vacot_agent.jobs.ranks import claim_gpus, wait_for_ranks
from vacot_agent.jobs.runner import Job, Outcome, Work, read_outcomes, run_jobs
from vacot_agent.settings import read_yaml_file

Gathered = TypeVar("Gathered")
Gather = Callable[[dict[str, Outcome]], Gathered]
Track = Callable[..., Iterable[Outcome]]  # wraps the outcomes, given their `total`, as a progress bar does


def untracked(outcomes: Iterable[Outcome], total: int | None = None) -> Iterable[Outcome]:
    return outcomes


def telling(tell: Callable[[Outcome], None]) -> Track:
    """A `Track` that tells of each job that is worked on from now, and not of those that were done before."""
    began = time.time()

    def track(outcomes: Iterable[Outcome], total: int | None = None) -> Iterator[Outcome]:
        for outcome in outcomes:
            if outcome.time >= began:
                tell(outcome)
            yield outcome

    return track


@dataclass(frozen=True)
class Jobs:
    """What there is to do, as `run_jobs` takes it."""

    each: Iterable[Job]
    work: Work
    workers: int = 1
    total: int | None = None
    stands: Callable[[Outcome], bool] = lambda _: True
    ledger: str = ""  # the subfolder that keeps their outcomes


class JobFolder:
    """The folder of `what`, which is known by its file `manifest`.

    Make it before any backend, since it also claims this rank's GPUs. Nothing is written until `claim`.
    """

    def __init__(self, path: str | Path, manifest: str, what: str) -> None:
        claim_gpus()
        self.path, self.what = Path(path).expanduser().resolve(), what
        self.manifest = self.path / manifest

    @property
    def exists(self) -> bool:
        return self.manifest.is_file()

    @property
    def marker(self) -> str:
        """The file that shows the folder to be ours."""
        return self.manifest.name

    def check(self) -> dict[str, Any]:
        """What the manifest holds. A folder of other files, or of a later release, is refused."""
        check_folder(self.path, self.marker, self.what)
        stored = read_yaml_file(self.manifest) if self.exists else {}
        if not isinstance(stored, dict):
            raise RequestError(f"{self.manifest} is damaged")
        check_format(stored.get("format", 1), self.path)
        return stored

    def claim(self, **manifest: Any) -> None:
        self.check()
        write_atomic(self.manifest, json.dumps({"format": FORMAT, **manifest}))

    @terminating()
    def complete(
        self, jobs: Jobs, gather: Gather[Gathered], track: Track = untracked, *, even_if_stopped: bool = False
    ) -> Gathered:
        """Do this rank's jobs, wait for the other ranks, and `gather` the outcomes of them all.

        With `even_if_stopped`, what is done so far is also gathered after a fault, Ctrl-C or SIGTERM.
        """
        ledger = self.path / jobs.ledger
        outcomes = run_jobs(jobs.each, jobs.work, ledger, jobs.workers, stands=jobs.stands)
        try:
            with suppress(Halted), closing(outcomes):
                for _ in track(outcomes, total=jobs.total):
                    pass
            wait_for_ranks()
        except BaseException:
            if even_if_stopped:
                with suppress(OSError):  # the fault may be a full disk
                    self._gather(gather, ledger)
            raise
        gathered = self._gather(gather, ledger)
        wait_for_ranks()
        return gathered

    def _gather(self, gather: Gather[Gathered], ledger: Path) -> Gathered:
        with FileLock(self.path / ".lock"):  # every rank does this, so the last one leaves all of their results
            return gather(read_outcomes(ledger))
