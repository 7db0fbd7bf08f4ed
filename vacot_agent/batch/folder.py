"""A batch's folder. Each version of a row, and each attempt at it, has a run's folder that is never removed."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any

from vacot_agent.backends.events import Usage
from vacot_agent.batch.listing import RESULTS
from vacot_agent.batch.reviews import Review, Reviews
from vacot_agent.batch.shots import Shot, file_name
from vacot_agent.files import FORMAT, content_hash, put_aside, write_atomic
from vacot_agent.jobs.folder import JobFolder
from vacot_agent.jobs.runner import Outcome
from vacot_agent.runs.folder import FINAL, RESULT, RunFolder
from vacot_agent.runs.index import INDEX
from vacot_agent.runs.records import Result
from vacot_agent.runs.report import BATCH
from vacot_agent.runs.trace import total_usage

# Where a row's image is: fit for use, failing a check or rejected, or no longer in the batch's file.
PLACES = USABLE, FAILED, REMOVED = "images", "failed", "removed"
UNSORTED = "unsorted.txt"


class BatchFolder(JobFolder):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, BATCH, "a batch")
        self.reviews = Reviews(self.path)

    @cached_property
    def sorts(self) -> bool:
        """Programs may be reading a folder of format 1, so its images stay together until its owner says otherwise."""
        return not (self.path / UNSORTED).is_file() and self.check().get("format", FORMAT) != 1

    def claim(self, **manifest: Any) -> None:
        if not self.sorts:
            said = "Every image of this batch is in images/. Delete this file to have the next run sort them.\n"
            write_atomic(self.path / UNSORTED, said)
        super().claim(**manifest)

    def image(self, id: str) -> Path:
        name = f"{file_name(id)}.png"
        places = (self.path / place / name for place in PLACES)
        return next((path for path in places if path.is_file()), self.path / USABLE / name)

    def approval(self, shot: Shot) -> Review | None:
        return None if shot.repeats_an_id else self.reviews.approval(shot.id)

    def forget_summaries(self) -> None:
        """Before a change that they do not describe, since a kill would leave them so."""
        for summary in (RESULTS, INDEX):
            (self.path / summary).unlink(missing_ok=True)

    def place(self, id: str, place: str) -> Path:
        """Move a row's image, if it has one, to where it belongs."""
        image = self.image(id)
        target = self.path / (place if self.sorts else USABLE) / image.name
        if image != target and image.is_file():
            self.forget_summaries()
            if target.is_file():
                put_aside(target, self.path)
            target.parent.mkdir(exist_ok=True)
            image.replace(target)
        return target

    def finish(self, id: str, fingerprint: str) -> dict[str, Any]:
        """Publish the best attempt at a row, and give the data of its outcome."""
        attempts = self.attempts(id, fingerprint)
        run, result = attempts.best()
        self._publish(id, run.file(FINAL), FAILED if result.failing else USABLE)
        row = {
            "failing": list(map(str, result.failing)),
            "unchecked": {
                str(item): verdict.reason for item, verdict in result.best.evaluation.unchecked(result.best.checklist)
            },
            "notes": [*([f"An edit was refused: {result.refusal}"] if result.refusal else []), *result.notes],
            "rounds": len(result.rounds),
            "attempts": len(attempts.finished()),
            "seed": run.request.seed,
            "usage": attempts.usage().model_dump(),
        }
        return {"run": run.path.relative_to(self.path).as_posix(), "result": content_hash(run.file(RESULT)), "row": row}

    def _publish(self, id: str, final: Path, place: str) -> None:
        """An approved image stays. Any other that this replaces is put aside, since someone may have retouched it."""
        with self.reviews.lock:
            if self.reviews.approval(id):
                return
            (self.path / USABLE).mkdir(exist_ok=True)
            if (old := self.image(id)).is_file() and content_hash(old) != content_hash(final):
                self.forget_summaries()
                put_aside(old, self.path)
            write_atomic(self.place(id, place), final.read_bytes())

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
        return Attempts(
            (self.path / "runs" / file_name(id)).resolve(), fingerprint, self.reviews.turned_down(id, fingerprint)
        )


@dataclass(frozen=True)
class Attempts:
    """The runs of one version of a row: the first, and then one for each time that it was redone with a new seed."""

    parent: Path
    fingerprint: str
    turned_down: int = 0  # so many of the first were rejected outright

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

        finished = self.finished()
        rivals = finished[self.turned_down :] or finished
        return max(((run, run.read(RESULT, Result)) for run in reversed(rivals)), key=rank)

    def due(self, redo_unsatisfied: bool) -> int | None:
        """The number of the attempt to begin or to go on with, if there is one."""
        finished = len(self.finished())
        redo = finished and redo_unsatisfied and self.best()[1].stop_reason in ("max_edits", "refused")
        return finished if finished <= self.turned_down or redo else None

    def usage(self) -> Usage:
        return sum(map(total_usage, self.begun()), Usage())
