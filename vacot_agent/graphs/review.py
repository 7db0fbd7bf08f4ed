"""The two places where a person can step in. A node that interrupts restarts from its first line, so these call no
model. What the person says is committed, so a resumed run does not ask again."""

from collections.abc import Callable
from typing import Any, TypeVar

from langgraph.types import interrupt

from vacot_agent.checklist import Checklist, freeze_checklist
from vacot_agent.errors import RequestError
from vacot_agent.graphs.state import State
from vacot_agent.graphs.steps import step_of
from vacot_agent.mentions import check_mentions
from vacot_agent.runs.folder import DECISION, REVIEWED, RunFolder
from vacot_agent.runs.records import Decision
from vacot_agent.runs.request import Prompt, read_request
from vacot_agent.settings import Settings, parse

Reply = TypeVar("Reply")


class _Instruction(Settings):
    instruction: Prompt


def edit_decision(reply: Any, image: str, references: int) -> Decision:
    instruction = parse(_Instruction, reply, "the edit", error=RequestError).instruction
    check_mentions(instruction, references, "the instruction")
    return Decision(action="edit", instruction=instruction, image=image)


def _ask(question: dict[str, Any], read: Callable[[Any], Reply]) -> Reply:
    """Ask until the reply can be used. Raising would leave the thread stuck on the bad one."""
    while True:
        try:
            return read(interrupt(question))
        except RequestError as error:
            question = {**question, "error": str(error)}


def review_plan(state: State) -> State:
    """Resume with "accept", or with the list of items to use."""
    run, request = RunFolder(state["run_dir"]), state["request"]

    def read(reply: Any) -> Checklist:
        if reply == "accept":
            return state["checklist"]
        return freeze_checklist(
            read_request({**dict(request), "checklist": reply}).checklist or [], len(request.images)
        )

    question = {"review": "checklist", "checklist": state["checklist"], "references": len(request.images)}
    checklist = run.read(REVIEWED, Checklist) or _ask(question, read)
    with step_of(state, "review_plan"):
        return {"checklist": run.once(REVIEWED, Checklist, lambda: checklist)}


def review(state: State) -> State:
    """Resume with "accept" to let the loop go on, with "stop", or with {"instruction": "..."}."""
    run, (*earlier, last) = RunFolder(state["run_dir"]), state["rounds"]

    def read(reply: Any) -> Decision:
        if reply in ("accept", "stop"):
            return Decision(action=reply)
        if not isinstance(reply, dict):
            raise RequestError('reply with "accept", "stop" or {"instruction": "..."}')
        return edit_decision(reply, last.image, len(state["request"].images))

    question = {"review": "round", "image": run.file(last.image), "checklist": state["checklist"], "round": last}
    decision = last.decision or _ask(question, read)
    with step_of({**state, "rounds": earlier}, "review"):
        decision = run.once(DECISION.format(last.index), Decision, lambda: decision)
    return {"rounds": [*earlier, last.model_copy(update={"decision": decision})]}
