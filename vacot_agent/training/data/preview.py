"""A page that shows a few samples as the student will see them, with the segments that carry a loss marked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vacot_agent.layouts import TrainedLayout
from vacot_agent.runs.pages import thumbnail, write_page
from vacot_agent.training.data.examples import Example
from vacot_agent.training.data.samples import Sample, samples_of


def _blocks(sample: Sample) -> list[dict[str, Any]]:
    """The sample's last lesson holds the earlier ones in its context."""
    last, taught = sample.lessons[-1], [lesson.target for lesson in sample.lessons if isinstance(lesson.target, str)]
    ending = ("evaluation" if isinstance(last.target, str) else "target", last.target, True)
    blocks: Any = [*((s.role, s.content, s.role != "prompt" and s.content in taught) for s in last.context), ending]
    return [
        {
            "role": role,
            "loss": loss,
            **({"text": part} if isinstance(part, str) else {"image": thumbnail(part.read(), 256)}),
        }
        for role, part, loss in blocks
    ]


def write_preview(folder: Path, examples: Sequence[Example]) -> None:
    samples = [(example.id, sample) for example in examples for sample in samples_of(example, folder, TrainedLayout())]
    rows = [{"id": name, "kind": sample.kind, "blocks": _blocks(sample)} for name, sample in samples]
    write_page(folder / "preview.html", "preview.html", samples=rows)
