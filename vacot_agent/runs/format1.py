"""Reading the records of format 1, whose rounds share one checklist and whose loop had none of our additions."""

import json
from typing import Any

from pydantic_core import to_json

from vacot_agent.checklist import Checklist
from vacot_agent.config import PLAIN


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """The run goes on with the loop that it began with."""
    return {**stored, "loop": PLAIN | stored.get("loop", {})}


def with_origins(text: bytes, checklist: Checklist) -> bytes:
    """A round, or a result with its rounds, as format 2 has it. Damaged text is left for the reader to describe."""
    try:
        record = json.loads(text)
        for round in record.get("rounds", [record]):
            drawn = round["image"].startswith(f"rounds/{round['index']}/image_")
            round["move"] = "edit" if round.get("edited_from") else "generate" if drawn else "judge"
            round["checklist"] = record.get("checklist", checklist)
    except (ValueError, LookupError, TypeError, AttributeError):
        return text
    return to_json(record)
