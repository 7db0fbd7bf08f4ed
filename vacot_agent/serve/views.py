"""What a client is shown. A picture is a URL on this server, and never a path on its disk."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from vacot_agent.backends.events import Usage
from vacot_agent.checklist import Evaluation, Item, Verdict
from vacot_agent.runs.folder import RESULT, RunFolder
from vacot_agent.runs.records import Move, Result, Round
from vacot_agent.runs.trace import total_usage
from vacot_agent.serve.errors import Problem, safe_line

Kind = Literal["make", "refine", "check"]
Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
ENDED = ("done", "failed", "cancelled")
THUMBNAIL = 256  # pixels along the longer side


def file_url(job: str, name: str) -> str:
    return f"/api/jobs/{job}/files/{name}"


class CheckView(BaseModel):
    text: str = Field(description="The item as a phrase.")
    item: Item = Field(description="What to send back, to keep this item in a checklist.")
    verdict: Verdict | None = None


def check_views(checklist: Iterable[Item], evaluation: Evaluation | None = None) -> list[CheckView]:
    return [
        CheckView(text=str(item), item=item, verdict=evaluation.verdicts[number] if evaluation else None)
        for number, item in enumerate(checklist)
    ]


class CandidateView(BaseModel):
    image: str
    checks: list[CheckView]


class RoundView(CandidateView):
    index: int
    move: Move
    instruction: str = Field(description="What the generator was told, if this round is an edit.")
    edited_from: str | None
    mask: str | None
    suggestion: str = Field(description="The edit that the judge suggests next.")
    others: list[CandidateView]

    @classmethod
    def of(cls, job: str, round: Round) -> "RoundView":
        return cls(
            index=round.index,
            move=round.move,
            image=file_url(job, round.image),
            checks=check_views(round.checklist, round.evaluation),
            instruction=round.instruction if round.edited_from else "",
            edited_from=round.edited_from and file_url(job, round.edited_from),
            mask=round.mask and file_url(job, round.mask),
            suggestion=round.evaluation.instruction,
            others=[
                CandidateView(image=file_url(job, other.image), checks=check_views(round.checklist, other.evaluation))
                for other in round.others
            ],
        )


class Question(BaseModel):
    number: int = Field(description="It counts the job's questions from 0.")
    review: Literal["checklist", "round"]
    checks: list[CheckView]
    round: int | None = None
    image: str | None = None
    error: str | None = Field(None, description="Why the last instruction could not be followed.")


class JobSummary(BaseModel):
    """A line of the history. Making one opens no run's folder."""

    id: str
    kind: Kind
    status: Status
    created: float = Field(description="Seconds since 1970.")
    prompt: str
    edit: str | None = None
    parent: str | None = Field(None, description="The job that this one refines.")
    parent_round: int | None = None
    stop_reason: str | None = None
    best_round: int | None = None
    image: str | None = Field(None, description="The result, or the best image so far of a job that broke off.")
    thumbnail: str | None = None
    failing: list[str] = Field([], description="The checks that `image` fails.")
    unchecked: list[str] = []
    error: Problem | None = None
    question: Question | None = None


class Job(JobSummary):
    position: int | None = Field(description="How many queued jobs are ahead of it, while it is queued.")
    size: tuple[int, int] | None
    seed: int | None
    references: list[str]
    subjects: dict[str, list[int]] = Field(description="The references of each `@name`, counted from 1.")
    checks: list[CheckView] = Field(description="The checklist, with the verdicts on `image` once there is one.")
    rounds: list[RoundView]
    ending: str | None = Field(description="`stop_reason` in words.")
    notes: list[str]
    usage: Usage
    report: str

    @classmethod
    def of(cls, summary: JobSummary, run: RunFolder, position: int | None) -> "Job":
        job, request = summary.id, run.request
        result = run.read(RESULT, Result) if summary.status == "done" else None
        rounds = [RoundView.of(job, round) for round in (result.rounds if result else run.rounds())]
        shown = rounds[summary.best_round] if summary.best_round is not None else None
        return cls(
            **dict(summary),
            position=position,
            size=request.size,
            seed=request.seed,
            references=[file_url(job, name) for name in request.images],
            subjects={part.name: part.images for part in request.cast},
            checks=shown.checks if shown else check_views(run.checklist or []),
            rounds=rounds,
            ending=result and result.ending,
            notes=[safe_line(note) for note in (result.refusal, *result.notes) if note] if result else [],
            usage=result.usage if result else total_usage(run),
            report=file_url(job, "report.html"),
        )


def outcome(job: str, best: Round | None) -> dict[str, Any]:
    """The part of a summary that says what a job has made."""
    if best is None:
        return {}
    return {
        "best_round": best.index,
        "image": file_url(job, best.image),
        "thumbnail": f"{file_url(job, best.image)}?side={THUMBNAIL}",
        "failing": [str(item) for item, _ in best.evaluation.failures(best.checklist)],
        "unchecked": [str(item) for item, _ in best.evaluation.unchecked(best.checklist)],
    }


class History(BaseModel):
    jobs: list[JobSummary] = Field(description="The newest first.")
    next: int | None = Field(description="Give it as `before` for the next page.")


class Event(BaseModel):
    id: int
    type: Literal["status", "plan", "progress", "image", "verdict", "review", "end"]
    data: dict[str, Any]
