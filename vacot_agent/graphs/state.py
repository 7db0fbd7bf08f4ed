"""The graph's state: paths and small typed records, never pixels, tensors or a model."""

from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, BeforeValidator, Field, WithJsonSchema, field_validator
from typing_extensions import TypedDict

from vacot_agent.backends.events import Usage
from vacot_agent.checklist import Checklist, freeze_checklist
from vacot_agent.errors import RequestError
from vacot_agent.runs.records import Draft, Round, StopReason
from vacot_agent.runs.request import Request
from vacot_agent.settings import Settings, parse


class InputState(TypedDict, total=False):
    """A request. The node that reads a key clears it, and any pixels with it. Set later, a key changes the request."""

    prompt: str
    images: list[Any]
    size: Any
    seed: int | None
    start_image: Any
    mask: Any
    messages: list[Any]
    checklist: Checklist


Picture = Annotated[Any, WithJsonSchema({"type": "string", "description": "A data URL, or a path if not served"})]


class Input(BaseModel):
    """`InputState` as Studio and a tool's caller are shown it."""

    prompt: str = Field(description="What to draw. Call the references image_1, image_2, and named subjects @name.")
    images: list[Picture] = Field([], description="The reference photos")
    size: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(None, description="Like 1024x768")
    seed: int | None = None
    checklist: Checklist | None = Field(None, description="Your own checks, in place of planning")
    start_image: Picture = Field(None, description="A first image to check and repair")
    mask: Picture = Field(None, description="White or transparent where the start image may change")


class Context(Settings):
    """The loop's settings for one request. Those that are left out are the config's."""

    max_edits: int | None = Field(None, ge=0, le=100)
    candidates: int | None = Field(None, ge=1, le=64)
    keep: Literal["best", "last"] | None = None
    plan: bool | None = None
    blend: bool | None = None
    local_edits: bool | None = None
    redraw: bool | None = None


class OutputState(TypedDict, total=False):
    image: Path | str | None  # a data URL, for a LangGraph server's client
    previews: dict[str, str]  # for such a client, each round's image as a data URL
    checklist: Checklist
    rounds: list[Round]
    stop_reason: StopReason | None
    run_dir: Path
    best_round: int | None
    failing: Checklist
    unchecked: Checklist
    refusal: str | None
    notes: list[str]
    usage: Usage


class State(InputState, OutputState, total=False):  # type: ignore[misc]
    request: Request  # as the run's folder stores it
    draft: Draft | None
    context: dict[str, Any]  # the loop's settings for this request
    over_budget: bool  # whether it was the run's budget that gave the `refusal`
    setup: str  # a fingerprint of the backends and the loop that the folder's work comes from
    recorded: list[str] | None  # in a resumed run, the records that its folder held; the loop follows those


CLEARED = cast(State, dict.fromkeys(InputState.__annotations__.keys() - {"checklist"}))
UNFINISHED: State = {
    "image": None,
    "stop_reason": None,
    "best_round": None,
    "failing": [],
    "unchecked": [],
    "refusal": None,
    "over_budget": False,
    "notes": [],
    "usage": Usage(),
}


def _joined(path: Any) -> Any:
    """LangGraph's server shows a path in a thread's state as the list of its parts, and a client sends that back."""
    return Path(*map(str, path)) if isinstance(path, list | tuple) else path


class _Records(BaseModel):
    run_dir: Annotated[Path, BeforeValidator(_joined)]
    request: Request
    checklist: Checklist | None = None
    rounds: list[Round] = []
    draft: Draft | None = None

    @field_validator("rounds")
    @classmethod
    def _in_order(cls, rounds: list[Round]) -> list[Round]:
        if any(round.index != index for index, round in enumerate(rounds)):
            raise ValueError("they must be the run's first rounds, in order")
        return rounds


def typed(state: State) -> State:
    """Records come back as dicts from a client's `update_state`, and from a checkpointer that does not know them."""
    records = parse(_Records, state, "the graph's state", error=RequestError)
    references = len(state.get("images") or records.request.images)
    checklist = freeze_checklist(records.checklist, references) if records.checklist else []
    if records.rounds and not checklist:  # an emptied checklist must not pass for a met one
        checklist = records.rounds[-1].checklist
    return cast(State, {**state, **dict(records), "checklist": checklist})
