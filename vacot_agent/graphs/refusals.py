"""A refused edit ends a run with its best image so far. It is recorded, so the same words are not sent again."""

import secrets
from collections.abc import Callable

from vacot_agent.budget import BudgetSpent
from vacot_agent.errors import Refusal, RequestError
from vacot_agent.graphs.state import State
from vacot_agent.graphs.steps import RunPurse
from vacot_agent.runs.folder import DECISION, REFUSAL, RESULT, RunFolder
from vacot_agent.runs.records import Result, Round
from vacot_agent.runs.trace import Step


class InstructionRefused(RequestError):
    """The reasoner cannot check a person's instruction, such as one outside the practice world's language."""


def surviving_refusal(state: State, step: Step, work: Callable[[], State]) -> State:
    """Before the first judged image there is nothing to deliver, so a refusal is raised like any fault."""
    rounds, name = state["rounds"], REFUSAL.format(len(state["rounds"]))
    if state.get("refusal"):
        return {}
    try:
        return work()
    except (Refusal, InstructionRefused, BudgetSpent) as refusal:
        spent = isinstance(refusal, BudgetSpent)
        if not rounds or (isinstance(refusal, BudgetSpent) and not isinstance(refusal.purse, RunPurse)):
            raise  # a batch's or a server's budget leaves the run to be finished later
        last, result = rounds[-1], step.run.read(RESULT, Result)
        update: State = {"refusal": str(refusal), "over_budget": spent, "draft": None, "checklist": last.checklist}
        if not last.steered:
            if not spent and not step.run.has(name):
                step.run.write(name, str(refusal))
                step.log.info("refusal", text=str(refusal))
            return update
        finished = result if result and len(result.rounds) == len(rounds) else None
        withdraw_edit(step.run, finished.rounds[-1] if finished else last.model_copy(update={"decision": None}))
        step.log.info("withdrawn", text=str(refusal))
        if finished:
            way_on = "under a larger budget" if spent else "in other words"
            refusal.add_note(f"hint: the run's result is as it was. You can ask for the edit again, {way_on}.")
            raise
        return update | {"rounds": step.run.rounds()}  # a review then asks again


def check_not_refused(state: State, step: Step) -> None:
    if (refusal := step.run.read(REFUSAL.format(len(state["rounds"])), str)) is not None:
        raise Refusal(refusal)


def put_aside_round(run: RunFolder, index: int) -> None:
    """Make room for another try at an unjudged round. What was paid for stays, under `abandoned/`."""
    if (folder := run.path / "rounds" / str(index)).is_dir():
        (run.path / "abandoned").mkdir(exist_ok=True)
        folder.rename(run.path / "abandoned" / f"round-{index}-{secrets.token_hex(3)}")


def withdraw_edit(run: RunFolder, last: Round) -> None:
    """Take a person's instruction back. `last` is the last round, as it was before that."""
    put_aside_round(run, last.index + 1)
    if last.decision:
        run.write(DECISION.format(last.index), last.decision)
    else:
        run.file(DECISION.format(last.index)).unlink(missing_ok=True)
