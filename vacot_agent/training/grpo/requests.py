"""The requests that GRPO rolls out. They need no target, since the reward is its teacher."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vacot_agent.batch.shots import read_shots
from vacot_agent.errors import RequestError
from vacot_agent.training.data.examples import is_held_out, read_examples


@dataclass(frozen=True)
class Requests:
    training: list[dict[str, Any]]
    held_out: list[dict[str, Any]]


def _named_requests(source: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if source.is_dir():  # with the teacher's checklist, so that the policy cannot gain by planning less
        for example in read_examples(source):
            images = [source / image.file for image in example.references]
            yield example.id, {"prompt": example.prompt, "images": images, "checklist": example.checklist}
    else:
        for shot, request in read_shots(source, 0, ""):
            if request is None:
                raise RequestError(f"{shot.where}: {shot.error}")
            yield shot.id, dict(request)


def read_requests(source: Path, held_out: float) -> Requests:
    """From what `vacot data` built, or from batch rows."""
    requests = Requests([], [])
    for name, request in _named_requests(source):
        (requests.held_out if is_held_out(name, held_out) else requests.training).append(request)
    if not requests.training:
        raise RequestError(f"{source} has no request to train on")
    return requests
