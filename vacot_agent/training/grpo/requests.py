"""The requests that GRPO rolls out. They need no target, since the reward is its teacher."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vacot_agent.batch.shots import read_shots
from vacot_agent.errors import RequestError
from vacot_agent.jobs.runner import fingerprint
from vacot_agent.training.data.examples import examples_hash, is_held_out, read_examples


@dataclass(frozen=True)
class Requests:
    training: list[dict[str, Any]]
    held_out: list[dict[str, Any]]
    hash: str = ""  # of what they are, wherever their files lie


def _named_requests(source: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each request's name, a hash of it, and itself."""
    if source.is_dir():  # with the teacher's checklist, so that the policy cannot gain by planning less
        for example in read_examples(source):
            images = [source / image.file for image in example.references]
            request = {"prompt": example.prompt, "images": images, "checklist": example.checklist}
            yield example.id, examples_hash([(example, source)]), request
    else:
        for shot, row in read_shots(source, 0):
            if row is None:
                raise RequestError(f"{shot.where}: {shot.error}")
            yield shot.id, shot.fingerprint, dict(row)


def read_requests(source: Path, held_out: float) -> Requests:
    """From what `vacot data` built, or from batch rows."""
    named = list(_named_requests(source))
    requests = Requests([], [], fingerprint([(name, content) for name, content, _ in named]))
    for name, _, request in named:
        (requests.held_out if is_held_out(name, held_out) else requests.training).append(request)
    if not requests.training:
        raise RequestError(f"{source} has no request to train on")
    return requests
