"""What a reward says about one image."""

from typing import Literal

from pydantic import BaseModel

from vacot_agent.checklist import Crop, Item
from vacot_agent.rewards.findings import Finding

Status = Literal["found", "missing", "not_in_reference", "unmeasured", "off"]


class ItemScore(BaseModel, frozen=True):
    item: Item
    status: Status
    value: float | None = None  # 0 to 1, after the copy penalty; None if the item is left out
    similarity: float | None = None  # before the copy penalty
    copied: float = 0.0  # 0 to 1: how plainly the reference's pixels were pasted
    crops: list[Crop] = []
    finding: Finding = Finding()


class Score(BaseModel, frozen=True):
    total: float
    terms: dict[str, float]  # weighted, so they add up to the total
    items: list[ItemScore]  # the checklist's visual items, in its order
