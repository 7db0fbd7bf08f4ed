"""What a person says to a job is written into its run's folder, where the resumed run finds it and asks no more."""

from collections.abc import Iterable
from typing import Any

from vacot_agent.checklist import Item, freeze_checklist
from vacot_agent.errors import RequestError
from vacot_agent.graphs.review import edit_decision
from vacot_agent.mentions import strip_mentions
from vacot_agent.runs.folder import CHECKLIST, DECISION, REVIEWED, RunFolder
from vacot_agent.runs.records import Decision
from vacot_agent.runs.request import read_request
from vacot_agent.serve.requests import Answer
from vacot_agent.serve.views import Question
from vacot_agent.subjects.naming import names_in, with_images


def as_written(items: Iterable[Item]) -> list[dict[str, Any]]:
    """Without the target that an item took from a source whose `@name` is still to be resolved."""

    def derived(item: Item) -> bool:
        return bool(names_in(item.source)) and item.target == strip_mentions(item.source)

    return [item.model_dump(exclude={"planned", "target"} if derived(item) else {"planned"}) for item in items]


def record_edit(run: RunFolder, round: int, image: str, instruction: str, mask: bytes | None) -> None:
    decision, allowed = edit_decision({"instruction": instruction, "mask": mask}, run, image)
    if allowed and decision.mask:
        run.save_image(decision.mask, allowed)
    run.write(DECISION.format(round), decision)


def record_answer(run: RunFolder, question: Question, answer: Answer) -> None:
    if question.round is None:
        return _answer_plan(run, question, answer)
    edits = answer.action == "edit"
    if answer.checklist is not None or edits != bool(answer.instruction) or (answer.mask and not edits):
        raise RequestError("the job asks about a round: answer `accept`, `stop`, or `edit` with an `instruction`")
    if answer.instruction:
        record_edit(run, question.round, run.rounds()[question.round].image, answer.instruction, answer.mask)
    else:
        run.write(DECISION.format(question.round), Decision(action=answer.action))


def _answer_plan(run: RunFolder, question: Question, answer: Answer) -> None:
    if answer.action != "accept" or answer.instruction or answer.mask:
        raise RequestError("the job asks about its checklist: accept it, send your own `checklist`, or cancel the job")
    request, items = run.request, [check.item for check in question.checks]
    if answer.checklist is not None:
        named = [item | {"source": with_images(item["source"], request.cast)} for item in as_written(answer.checklist)]
        items = read_request(dict(request) | {"checklist": named}).checklist or []
    for name in (CHECKLIST, REVIEWED):  # a graph that asks nothing more reads the first
        run.write(name, freeze_checklist(items, len(request.images)))
