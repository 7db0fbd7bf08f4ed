"""What the graph, the trace, the run's folder and a checkpointer add to a round, with backends that take no time."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from PIL.Image import Image

from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.benchmarks.speed.cases import time_nodes
from vacot_agent.benchmarks.speed.machine import Machine
from vacot_agent.benchmarks.speed.models import picture
from vacot_agent.checklist import Evaluation, Item, Verdict
from vacot_agent.config import Config, Loop
from vacot_agent.graphs import build_graph, make_checkpointer
from vacot_agent.images import Size, png_bytes
from vacot_agent.transcript import Transcript

EDITS = 5
SIZES = [(2, 64, 64), (2, 1024, 1024), (5, 2048, 1024)]  # references, their side, and the side of what is drawn


class _Instant(Generator, Reasoner):
    def __init__(self, image: Image) -> None:
        super().__init__()
        self.image = image

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> list[Image]:
        return [self.image for _ in seeds]

    def plan(self, transcript: Transcript) -> list[Item]:
        return []  # the graph gives every reference an item

    def evaluate(self, transcript: Transcript) -> Evaluation:
        return Evaluation(verdicts=[Verdict(passed=False)] * len(transcript.checklist))


def overhead(machine: Machine, references: int, reference_side: int, side: int) -> dict[str, Any]:
    """The median round, the part of it that encodes the new image, and what a run pays once."""
    image = picture((side, side), 0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(references)]
        for seed, path in enumerate(paths):
            picture((reference_side, reference_side), seed).save(path)
        saver = make_checkpointer(Path(folder, "threads.sqlite"))
        graph = build_graph(Config(loop=Loop.plain(max_edits=EDITS)), generator=_Instant(image), checkpointer=saver)
        request = {"prompt": "a picture", "images": list(map(str, paths)), "size": (side, side)}
        start, plan, *rounds, stop = (seconds for _, seconds in time_nodes(graph, request, machine))
        saver.conn.close()
    return {
        "work": f"{references} references of {reference_side} px, drawing {side} px",
        "round": median(draw + judge for draw, judge in zip(rounds[::2], rounds[1::2], strict=True)),
        "png": min(machine.seconds(lambda: png_bytes(image)) for _ in range(3)),
        "once": start + plan + stop,
    }
