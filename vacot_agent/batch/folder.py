"""A batch's folder. Each version of a row, and each attempt at it, has a run's folder that is never removed."""

from dataclasses import dataclass, replace
from itertools import chain, count, takewhile
from pathlib import Path

from vacot_agent.backends.events import Usage
from vacot_agent.batch.shots import Shot, file_name
from vacot_agent.files import content_hash, put_aside, write_atomic
from vacot_agent.jobs.folder import JobFolder
from vacot_agent.jobs.runner import Outcome
from vacot_agent.runs.folder import FINAL, RESULT, RunFolder
from vacot_agent.runs.index import INDEX
from vacot_agent.runs.records import Result
from vacot_agent.runs.trace import total_usage

RESULTS = "results.csv"


class BatchFolder(JobFolder):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "batch.json", "a batch")

    def image(self, id: str) -> Path:
        return self.path / "images" / f"{file_name(id)}.png"

    def publish(self, id: str, run: RunFolder) -> None:
        """An image that this replaces is put aside, since someone may have retouched it."""
        image, final = self.image(id), run.file(FINAL)
        if image.is_file() and content_hash(image) != content_hash(final):
            for summary in (RESULTS, INDEX):  # they describe the old image, and a kill would leave them so
                (self.path / summary).unlink(missing_ok=True)
            put_aside(image, self.path)
        write_atomic(image, final.read_bytes())

    def holds(self, outcome: Outcome) -> bool:
        """Whether a finished row still is as its outcome says: its run has not been taken further, and its image is
        there and is not that of another of its runs. An image that matches no run was retouched, and is kept."""
        run, image = self.path / outcome.data["run"], self.image(outcome.id)
        if not image.is_file() or ((run / RESULT).is_file() and content_hash(run / RESULT) != outcome.data["result"]):
            return False
        finals = list(run.parent.glob(f"*/{FINAL}"))
        if finals == [run / FINAL]:
            return True
        shown = content_hash(image)
        sources = [final.parent for final in finals if content_hash(final) == shown]
        return not sources or run in sources

    def recognised(self, shot: Shot, outcome: Outcome | None) -> Shot:
        """The shot, under whichever of its fingerprints has work stored here."""
        if not shot.earlier:
            return shot
        known = (shot.fingerprint, *shot.earlier)
        recorded = [outcome.fingerprint] if outcome and outcome.fingerprint in known else []
        begun = (each for each in known if self.attempts(shot.id, each).begun())
        return replace(shot, fingerprint=next(chain(recorded, begun), shot.fingerprint), earlier=())

    def attempts(self, id: str, fingerprint: str) -> "Attempts":
        return Attempts((self.path / "runs" / file_name(id)).resolve(), fingerprint)


@dataclass(frozen=True)
class Attempts:
    """The runs of one version of a row: the first, and then one for each time that it was redone with a new seed."""

    parent: Path
    fingerprint: str

    def run(self, number: int) -> RunFolder:
        return RunFolder(self.parent / f"{self.fingerprint}-{number}")

    def begun(self) -> list[RunFolder]:
        return list(takewhile(lambda run: run.path.is_dir(), map(self.run, count())))

    def finished(self) -> list[RunFolder]:
        return list(takewhile(lambda run: run.has(RESULT), self.begun()))

    def best(self) -> tuple[RunFolder, Result]:
        """Ranked as a run ranks its rounds. One that a person has taken further comes first."""

        def rank(attempt: tuple[RunFolder, Result]) -> tuple[bool, tuple[float, ...]]:
            result = attempt[1]
            return result.stop_reason == "user", result.best.evaluation.rank

        return max(((run, run.read(RESULT, Result)) for run in reversed(self.finished())), key=rank)

    def due(self, redo_unsatisfied: bool) -> int | None:
        """The number of the attempt to begin or to go on with, if there is one."""
        finished = len(self.finished())
        redo = finished and redo_unsatisfied and self.best()[1].stop_reason in ("max_edits", "refused")
        return finished if not finished or redo else None

    def usage(self) -> Usage:
        return sum(map(total_usage, self.begun()), Usage())
