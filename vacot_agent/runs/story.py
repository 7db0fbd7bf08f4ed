"""What happened in a run, read from its folder, whether it finished or not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vacot_agent.backends.events import Usage
from vacot_agent.checklist import PROMPT_ITEM, Checklist, own_items
from vacot_agent.runs.folder import MANIFEST, RESULT, RunFolder
from vacot_agent.runs.records import Result, Round, kept_round, rivals
from vacot_agent.runs.request import Request
from vacot_agent.runs.trace import read_trace, usage_of


@dataclass(frozen=True)
class Cost:
    visits: int
    seconds: float
    calls: int
    usage: Usage


@dataclass(frozen=True)
class Story:
    request: Request
    config: dict[str, Any]  # as stored: reading it imports no backend
    planned: Checklist
    rounds: list[Round]
    unjudged: list[str]  # drawn, before the run stopped
    result: Result | None
    events: list[dict[str, Any]]
    fork_of: str | None  # the name of the folder beside it whose history it shares

    @classmethod
    def read(cls, run: RunFolder) -> "Story":
        rounds = run.rounds()
        return cls(
            request=run.request,
            config=run.config,
            planned=run.checklist or [],
            rounds=rounds,
            unjudged=[
                f"rounds/{len(rounds)}/{path.name}" for path in sorted(run.path.glob(f"rounds/{len(rounds)}/*.png"))
            ],
            result=run.read(RESULT, Result),
            events=read_trace(run),
            fork_of=run.read(MANIFEST, dict).get("fork_of"),
        )

    @property
    def checklist(self) -> Checklist:
        """The one that the best image answers to."""
        return self.best.checklist if self.best else self.planned

    @property
    def items(self) -> Checklist:
        """Those of every round, since a person's instructions change the checklist."""
        return [*dict.fromkeys(own_items(item for round in self.rounds for item in round.checklist)), PROMPT_ITEM]

    def blends(self, round: Round) -> list[dict[str, Any]]:
        """How the editor's images became the round's."""
        return [event for event in self.events if event["event"] == "blend" and event["file"] == round.image]

    @property
    def path(self) -> list[dict[str, Any]]:
        """Each visit to a node, as the event that ended it."""
        return [event for event in self.events if event["event"] in ("node", "fault")]

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] == "call"]

    @property
    def fault(self) -> dict[str, Any] | None:
        """The one that the run has not got past."""
        last = [event["event"] for event in self.events[-2:]]
        return self.events[-1] if last[-1:] == ["fault"] and last[0] != "withdrawn" else None

    @property
    def keep(self) -> str:
        return self.config["loop"]["keep"]

    @property
    def finished(self) -> bool:
        """A run that is given more edits keeps its old result until it has a new one."""
        return self.result is not None and self.result.rounds == self.rounds and not self.fault

    @property
    def headline(self) -> str:
        if self.result and self.finished:
            return self.result.ending
        return f"Stopped in {self.fault['node']}" if self.fault else "Not finished"

    @cached_property
    def best(self) -> Round | None:
        return kept_round(self.rounds, self.keep) if self.rounds else None

    @property
    def costs(self) -> dict[str, Cost]:
        nodes = dict.fromkeys(event["node"] for event in self.events)
        return {node: _cost([event for event in self.events if event["node"] == node]) for node in nodes}

    @property
    def total(self) -> Cost:
        return _cost(self.events)

    def applied_in(self, round: Round) -> Round | None:
        """The round that was made by the edit that `round`'s evaluation suggests."""
        asked = round.image, round.evaluation.instruction
        return next((later for later in self.rounds if (later.edited_from, later.instruction) == asked), None)

    def fate(self, round: Round) -> str:
        """What became of that suggestion."""
        if applied := self.applied_in(round):
            return f"Applied in round {applied.index}:"
        if round.steered:
            return "Not applied, since you gave an instruction:"
        if round is self.rounds[-1]:
            return "Not applied, since the run ended here:" if self.finished else "Not applied yet:"
        following = self.rounds[round.index + 1]
        if not following.edited_from:
            return f"Not applied, since round {following.index} is no edit:"
        return f"Not applied, since round {following.index} used " + (
            "other words:" if following.edited_from == round.image else "an earlier image:"
        )

    def why_not(self, other: Round) -> str:
        """Why the best round was kept in place of `other`: the first rule of `kept_round` that tells them apart."""
        assert self.best
        if self.keep == "last":
            return "the loop is set to keep the last image"
        if any(round.steered for round in self.rounds[other.index : -1]):
            return "it is from before your instruction"
        if other not in rivals(self.rounds):
            return "it was judged on another checklist or request"
        rank, best = other.evaluation.rank, self.best.evaluation.rank
        if rank.follows_prompt != best.follows_prompt:
            return "it does not follow the prompt, which counts before any other check"
        if rank.passed < best.passed:
            return f"it passes fewer checks: {rank.passed} against {best.passed}"
        if rank.not_failed != best.not_failed:
            return "it fails more checks"
        if rank.score != best.score:
            scored = any(verdict.score is not None for verdict in other.evaluation.verdicts)
            measure = "reward score" if scored else "chance of passing, by the judge's confidence,"
            return (
                f"it passes as many checks, but its mean {measure} is lower: {rank.score:.3f} against {best.score:.3f}"
            )
        return "it ties, and a tie goes to the newer image"


def _cost(events: list[dict[str, Any]]) -> Cost:
    durations = [event["duration"] for event in events if "duration" in event]
    return Cost(len(durations), sum(durations), sum(event["event"] == "call" for event in events), usage_of(events))
